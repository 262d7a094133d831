"""Copies the chosen files into a run, and compares them with an earlier copy."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rla.config import Config
from rla.notices import Warn
from rla.redaction import redact_bytes
from rla.snapshot.git import Repository
from rla.snapshot.project import SourceOptions, locate_project
from rla.snapshot.selection import Selection
from rla.store.atomic import write_atomically
from rla.store.paths import RunPaths
from rla.store.takeover import attempt_directory

DIFF_FILE = "git.diff"
RESUMED_PREFIX = "rla-resume-"

_PRIVATE_YAML = re.compile(rb"(?im)^\W{0,3}remote_setting\W?\s*:")
_PASSWORD_SET = re.compile(rb"(?i)password\W?[ \t]*:[ \t]*(?!''|\"\"|#\s|\$\{|null\b)\S")


def take_snapshot(
    paths: RunPaths, config: Config, options: SourceOptions, attempt: int, earlier: str | None, warn: Warn
) -> dict[str, Any]:
    """Returns the manifest's `source` and `git` entries.

    `earlier` is the folder, within the code directory, of a resumed run's last complete snapshot.
    """
    try:
        project = locate_project(config, options, warn)
        repository = Repository.around(project.root, warn)
        files = Selection(project, config, paths.root, repository).collect(warn)
        folder = "." if earlier is None else earlier
        if earlier is None:
            _copy(files, paths.code, warn)
        elif changed := _changes(files, paths.code / earlier):
            folder = f"{RESUMED_PREFIX}{attempt}"
            _copy(files, paths.code / folder, warn)
            listed = ", ".join(changed[:5]) + (f" and {len(changed) - 5} more" if len(changed) > 5 else "")
            warn(
                f"the source changed since the run last started ({listed}). "
                f"Both snapshots are kept: the new one is in {paths.code / folder}"
            )
        script = next((target.as_posix() for target, source in files.items() if source == project.script), None)
        entries: dict[str, Any] = {"source": {"snapshot": folder, "script": script}, "git": None}
        if repository:
            left_out = [Path(os.path.realpath(path)) for path in (paths.root, *config.private_files)]
            entries["git"], diff = repository.state(left_out)
            if diff:
                home = paths.log if attempt == 1 else attempt_directory(paths.log, attempt)
                write_atomically(home / DIFF_FILE, diff)
        return entries
    except Exception as error:
        warn(f"the source snapshot is incomplete ({type(error).__name__}: {error}). The run goes on.")
        return {}


def _contents(files: dict[Path, Path], warn: Warn) -> Iterator[tuple[Path, bytes]]:
    for target, source in files.items():
        try:
            data = source.read_bytes()
        except OSError as error:
            warn(f"the source snapshot leaves out {target}: {error.strerror}.")
            continue
        # The settings for another machine, or a backup of the file in use.
        if re.search(r"(?i)\.ya?ml", source.name) and _PRIVATE_YAML.search(data) and _PASSWORD_SET.search(data):
            continue
        if (masked := redact_bytes(data)) != data:
            warn(f"{target} contains the remote password. It is masked in the source snapshot.")
        yield target, masked


def _copy(files: dict[Path, Path], destination: Path, warn: Warn) -> None:
    for target, data in _contents(files, warn):
        copy = destination / target
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            copy.write_bytes(data)
            shutil.copymode(files[target], copy)
        except (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            warn(f"the source snapshot leaves out {target}: {error.strerror}.")


def _changes(files: dict[Path, Path], earlier: Path) -> list[str]:
    before = {path.relative_to(earlier) for path in earlier.rglob("*") if path.is_file()}
    before = {path for path in before if not path.parts[0].startswith(RESUMED_PREFIX)}
    changed = []
    for target, data in _contents(files, warn=lambda text: None):
        if target not in before or (earlier / target).read_bytes() != data:
            changed.append(target)
        before.discard(target)
    return sorted(path.as_posix() for path in [*changed, *before])
