"""Copies the chosen files into a run, and compares them with an earlier copy."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rla.config import Config
from rla.notices import Warn, first_of
from rla.redaction import redact_bytes, redact_value
from rla.snapshot.environment import FIRST_DIRECTORY, main_script
from rla.snapshot.git import Repository
from rla.snapshot.project import SourceOptions, locate_project
from rla.snapshot.selection import Selection
from rla.store.assignment import SOURCE_FILES, SOURCE_RECORD, Assignment, current_assignment
from rla.store.atomic import write_atomically
from rla.store.manifest import read_json
from rla.store.paths import RunPaths
from rla.store.takeover import attempt_directory

DIFF_FILE = "git.diff"
RESUMED_PREFIX = "rla-resume-"

PRIVATE_YAML = re.compile(rb"(?im)^\W{0,3}remote_setting\W?\s*:")
_PASSWORD_SET = re.compile(rb"(?i)password\W?[ \t]*:[ \t]*(?!''|\"\"|#\s|\$\{|null\b)\S")


class _Chosen(NamedTuple):
    files: dict[Path, Path]
    script: str | None
    git: dict[str, Any] | None
    diff: bytes
    launch: dict[str, Any]


def take_snapshot(
    paths: RunPaths, config: Config, options: SourceOptions, attempt: int, earlier: str | None, warn: Warn
) -> dict[str, Any]:
    """Returns the manifest's `source`, `git` and `launch` entries.

    `earlier` is the folder, within the code directory, of a resumed run's last complete snapshot.
    """
    try:
        assignment = current_assignment()
        files, script, git, diff, launch = (
            _of_trial(assignment, config) if assignment else _of_project(paths, config, options, warn)
        )
        folder = "." if earlier is None else earlier
        if earlier is None:
            _copy(files, paths.code, warn)
        elif changed := _changes(files, paths.code / earlier):
            folder = f"{RESUMED_PREFIX}{attempt}"
            _copy(files, paths.code / folder, warn)
            listed = first_of(changed)
            warn(
                f"the source changed since the run last started ({listed}). "
                f"Both snapshots are kept: the new one is in {paths.code / folder}"
            )
        if diff:
            write_atomically((paths.log if attempt == 1 else attempt_directory(paths.log, attempt)) / DIFF_FILE, diff)
        return {"source": {"snapshot": folder, "script": script}, "git": git, "launch": launch}
    except Exception as error:
        warn(f"the source snapshot is incomplete ({type(error).__name__}: {error}). The run goes on.")
        return {}


def files_in(folder: Path) -> dict[Path, Path]:
    """By their place in it."""
    return {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _of_project(paths: RunPaths, config: Config, options: SourceOptions, warn: Warn) -> _Chosen:
    project = locate_project(config, options, warn)
    if repository := Repository.around(project.root, warn):
        repository.ask_ahead()
    files = Selection(project, config, paths.root, repository).collect(warn)
    script = next((target.as_posix() for target, source in files.items() if source == project.script), None)
    left_out = [Path(os.path.realpath(path)) for path in (paths.root, *config.private_files)]
    git, diff = repository.state(left_out) if repository else (None, b"")
    return _Chosen(files, script, git, diff, {"project": str(project.root), "cwd": FIRST_DIRECTORY})


def _of_trial(assignment: Assignment, config: Config) -> _Chosen:
    """A trial runs a frozen source, whatever the project has since become."""
    source, workspace = Path(assignment.source), Path(os.path.realpath(assignment.workspace))
    record, running = read_json(source / SOURCE_RECORD), main_script()
    private = {os.path.realpath(path) for path in config.private_files}
    files = {
        place: file for place, file in files_in(source / SOURCE_FILES).items() if str(workspace / place) not in private
    }
    script = next((place.as_posix() for place in files if workspace / place == running), None)
    diff = redact_bytes((source / DIFF_FILE).read_bytes()) if (source / DIFF_FILE).exists() else b""
    words = assignment.command
    command = [redact_value(flag, word) for flag, word in zip(["", *words], words, strict=False)]
    return _Chosen(
        files, script, record["git"], diff, {"project": record["project"], "cwd": record["cwd"], "command": command}
    )


def _contents(files: dict[Path, Path], warn: Warn) -> Iterator[tuple[Path, bytes]]:
    for target, source in files.items():
        try:
            data = source.read_bytes()
        except OSError as error:
            warn(f"the source snapshot leaves out {target}: {error.strerror}.")
            continue
        # The settings for another machine, or a backup of the file in use.
        if re.search(r"(?i)\.ya?ml", source.name) and PRIVATE_YAML.search(data) and _PASSWORD_SET.search(data):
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
    before = {path for path in files_in(earlier) if not path.parts[0].startswith(RESUMED_PREFIX)}
    changed = []
    for target, data in _contents(files, warn=lambda text: None):
        if target not in before or (earlier / target).read_bytes() != data:
            changed.append(target)
        before.discard(target)
    return sorted(path.as_posix() for path in [*changed, *before])
