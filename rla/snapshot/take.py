"""Copies the chosen files into a run, and compares them with an earlier copy."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rla.config import Config
from rla.snapshot.credentials import is_credentials_file, is_private_yaml
from rla.snapshot.environment import FIRST_DIRECTORY, main_script
from rla.snapshot.git import Repository
from rla.snapshot.selection import Selection, SourceOptions, locate_project
from rla.store import reader
from rla.store.assignment import SOURCE_FILES, SOURCE_RECORD, Assignment, current_assignment
from rla.store.atomic import write_atomically
from rla.store.lease import attempt_directory
from rla.store.manifest import Manifest, read_json, read_manifest
from rla.store.paths import RunPaths
from rla.text.decoding import rewritten
from rla.text.notices import Warn, first_of
from rla.text.redaction import holds_remote_password, redact_bytes, redact_remote_password
from rla.text.redaction.commands import redact_command
from rla.text.redaction.refilling import Masking, describe_masking

if TYPE_CHECKING:
    from rla.store.manifest_fields import SourceEntry

DIFF_FILE = "git.diff"
RESUMED_PREFIX = "rla-resume-"


class _Plan(NamedTuple):
    files: dict[Path, Path]
    script: str | None
    git: dict[str, Any] | None
    diff: bytes
    launch: dict[str, Any]
    #: By place, the files that were masked before they got here.
    masked: dict[str, Masking]


def take_snapshot(
    paths: RunPaths, config: Config, options: SourceOptions, attempt: int, earlier: str | None, warn: Warn
) -> Manifest:
    """Returns the manifest's `source`, `git` and `launch` entries.

    `earlier` is the folder, within the code directory, of a resumed run's last complete snapshot.
    """
    try:
        assignment = current_assignment()
        plan = _of_trial(assignment, config) if assignment else _of_project(paths, config, options, warn)
        masked = dict(plan.masked)
        folder = "." if earlier is None else earlier
        if earlier is None:
            _copy(plan.files, paths.code, masked, warn)
        elif changed := _changes(plan.files, paths.code / earlier, masked) or _changed_under_masks(paths, masked):
            folder = f"{RESUMED_PREFIX}{attempt}"
            _copy(plan.files, paths.code / folder, masked, warn)
            # A run that was pulled without its code has nothing to compare with.
            if any(not name.startswith(RESUMED_PREFIX) for name in reader.names(paths.code / earlier)):
                warn(
                    f"the source changed since the run last started ({first_of(changed)}). "
                    f"Both snapshots are kept: the new one is in {paths.code / folder}"
                )
        if plan.diff:
            diff_folder = paths.log if attempt == 1 else attempt_directory(paths.log, attempt)
            write_atomically(diff_folder / DIFF_FILE, plan.diff)
        source: SourceEntry = {"snapshot": folder, "script": plan.script}
        if masked:
            source["masked"] = sorted(masked)
        if masking := {place: details for place, details in masked.items() if details}:
            source["masking"] = masking
        return {"source": source, "git": plan.git, "launch": plan.launch}
    except Exception as error:
        warn(f"the source snapshot is incomplete ({type(error).__name__}: {error}). The run goes on.")
        return {}


def files_in(folder: Path) -> dict[Path, Path]:
    """By their place in it."""
    return {path.relative_to(folder): path for path in sorted(reader.files_under(folder)) if reader.is_file(path)}


def without_secrets(place: Path, data: bytes) -> bytes:
    """A file of secrets is here only if it was asked for, and then keeps all but the remote's password."""
    if not is_credentials_file(place):
        return redact_bytes(data, place.name)
    return rewritten(data, lambda text: redact_remote_password("", text))


def _of_project(paths: RunPaths, config: Config, options: SourceOptions, warn: Warn) -> _Plan:
    project = locate_project(config, options, warn)
    if repository := Repository.around(project.root, warn):
        repository.prefetch()
    selection = Selection(project, config, paths.root, repository)
    files = selection.collect(warn)
    script = next((target.as_posix() for target, source in files.items() if source == project.script), None)
    left_out = [Path(os.path.realpath(path)) for path in (paths.root, *config.private_files)]
    git, diff = repository.state(left_out, selection.may_show_changes) if repository else (None, b"")
    return _Plan(files, script, git, diff, {"project": str(project.root), "cwd": FIRST_DIRECTORY}, {})


def _of_trial(assignment: Assignment, config: Config) -> _Plan:
    """A trial runs a frozen source, whatever the project has since become."""
    source, workspace = Path(assignment.source), Path(os.path.realpath(assignment.workspace))
    record = read_json(source / SOURCE_RECORD)
    running = main_script()
    private = {os.path.realpath(path) for path in config.private_files}
    files = {
        place: file for place, file in files_in(source / SOURCE_FILES).items() if str(workspace / place) not in private
    }
    script = next((place.as_posix() for place in files if workspace / place == running), None)
    diff = redact_bytes(stored_diff(source))
    launch = {"project": record["project"], "cwd": record["cwd"], "command": redact_command(assignment.command)}
    masked = {place: record.get("masking", {}).get(place, {}) for place in record.get("masked", ())}
    return _Plan(files, script, record["git"], diff, launch, masked)


def stored_diff(folder: Path) -> bytes:
    try:
        return reader.read_bytes(folder / DIFF_FILE)
    except FileNotFoundError:
        return b""


def _contents(files: dict[Path, Path], masked: dict[str, Masking], warn: Warn) -> Iterator[tuple[Path, bytes]]:
    """Adds to `masked` the files in which it masks something."""
    with_secrets = []
    for target, source in files.items():
        try:
            data = reader.read_bytes(source)
        except OSError as error:
            warn(f"the source snapshot leaves out {target}: {getattr(error.__cause__ or error, 'strerror', error)}.")
            continue
        if is_private_yaml(source.name, data):
            continue
        stored = without_secrets(target, data)
        if stored != data:
            masked.setdefault(target.as_posix(), describe_masking(data, stored, target.name))
            if holds_remote_password(data):
                warn(f"{target} contains the remote password. It is masked in the source snapshot.")
            else:
                with_secrets.append(target.as_posix())
        yield target, stored
    if with_secrets:
        warn(f"the source snapshot masks secrets in {first_of(with_secrets)}. A rerun takes them from the project.")


def _copy(files: dict[Path, Path], destination: Path, masked: dict[str, Masking], warn: Warn) -> None:
    for target, data in _contents(files, masked, warn):
        copy = destination / target
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            copy.write_bytes(data)
            shutil.copymode(files[target], copy)
        except (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            warn(f"the source snapshot leaves out {target}: {error.strerror}.")


def _changed_under_masks(paths: RunPaths, masked: dict[str, Masking]) -> list[str]:
    """The files in which a masked value that may be a setting is not what it was at the last start."""
    now = {place: details["checksum"] for place, details in masked.items() if "checksum" in details}
    if not now:
        return []
    before = (read_manifest(paths.log).get("source") or {}).get("masking", {})
    return sorted(place for place in now if before.get(place, {}).get("checksum", now[place]) != now[place])


def _changes(files: dict[Path, Path], earlier: Path, masked: dict[str, Masking]) -> list[str]:
    """A snapshot by an earlier version holds secrets that today's does not. That is no change."""
    before = {path for path in files_in(earlier) if not path.parts[0].startswith(RESUMED_PREFIX)}
    changed = []
    for target, data in _contents(files, masked, warn=lambda text: None):
        stored = reader.read_bytes(earlier / target) if target in before else None
        if stored is None or (stored != data and without_secrets(target, stored) != data):
            changed.append(target)
        before.discard(target)
    changed += [path for path in before if not is_credentials_file(path)]
    return sorted(path.as_posix() for path in changed)
