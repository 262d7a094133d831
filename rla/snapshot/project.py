"""Turns the snapshot settings into the places to copy from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rla.config import Config, hydra
from rla.snapshot.environment import main_script
from rla.store.paths import PathLike
from rla.text.notices import Warn


class SourceOptions(NamedTuple):
    code_root: Path | None = None
    run_files: Sequence[PathLike] = ()
    ignore_file: PathLike | None = None


class Origin(NamedTuple):
    path: Path
    #: Its place in the snapshot.
    target: Path
    #: Set when rla chose the folder: then only files that look like source are taken.
    is_guess: bool = False


class Project(NamedTuple):
    root: Path
    origins: list[Origin]
    ignore_file: Path | None
    script: Path | None


def locate_project(config: Config, options: SourceOptions, warn: Warn) -> Project:
    backup = config.values["BACKUP_CONFIG"]
    script = main_script()
    root = Path(os.path.realpath(options.code_root or (config.path.parent if config.path else hydra.working_dir())))

    def find(setting: str, path: PathLike) -> Path | None:
        spellings = [os.path.expanduser(path), os.fspath(path).replace("\\", "/")]
        # `run_file=__file__` and `sys.argv[0]` are relative to where the command was typed.
        for candidate in (base / spelling for base in (root, Path(hydra.working_dir())) for spelling in spellings):
            if os.path.exists(candidate):
                return Path(os.path.abspath(candidate))
        warn(f"{setting} names {os.fspath(path)!r}, which does not exist in {root}. The snapshot goes on without it.")
        return None

    origins = []
    is_lib = config.values["PROJECT_TYPE"]["backup_code_by"] == "lib"
    if is_lib and not backup["lib_dir"]:
        warn("backup_code_by is 'lib' but BACKUP_CONFIG.lib_dir is not set. The project's source is copied instead.")
        is_lib = False
    if is_lib:
        if library := find("lib_dir", backup["lib_dir"]):
            origins.append(Origin(library, Path() if library.is_dir() else Path(library.name)))
    elif backup["backup_code_dir"] is not None:
        folders = [find("backup_code_dir", path) for path in backup["backup_code_dir"]]
        origins += [Origin(folder, _target(folder, root)) for folder in folders if folder]
    run_files = [file for path in options.run_files if (file := find("run_file", path))]
    ignore_file = find("ignore_file_path", options.ignore_file) if options.ignore_file else None
    if not is_lib and backup["backup_code_dir"] is None:
        if script and not options.code_root and (root not in script.parents or is_shared_folder(root)):
            root = script.parent
        if not is_shared_folder(root):
            origins.append(Origin(root, Path(), is_guess=True))
    if script and not options.run_files:
        run_files.append(script)
    # First, so that no limit can crowd them out.
    origins[:0] = [Origin(file, Path(file.name) if is_lib else _target(file, root)) for file in run_files]
    return Project(root, origins, ignore_file, script)


def _target(path: Path, root: Path) -> Path:
    for candidate in (path, Path(os.path.realpath(path))):
        if candidate.is_relative_to(root):
            return candidate.relative_to(root)
    return Path(path.name)


def is_shared_folder(folder: Path) -> bool:
    """A home or temp folder holds much that is not this project."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    temporary = [Path(os.path.realpath(os.environ.get(name, "/tmp"))) for name in ("TMPDIR", "TEMP")]
    return folder in (home, *home.parents, *temporary)
