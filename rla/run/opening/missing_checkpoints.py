"""Refuses to go on from a run whose checkpoint is elsewhere: on the remote, on another machine or unmounted.

Such a start would supersede the history and train from the beginning, or from further back than need be.
"""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterable
from typing import cast

from rla.checkpoints.listing import Checkpoint, resumable, scan
from rla.checkpoints.packs import DAMAGED_DIR
from rla.config import Config
from rla.errors import CheckpointNotFoundError, ConfigError, DamagedError, SyncError, UnreadableError
from rla.metrics.history import RECORD_FILE
from rla.store import reader
from rla.store.batches import find_members, is_batch, user_task
from rla.store.departures import former_tasks
from rla.store.manifest import MANIFEST_FILE, Manifest
from rla.store.paths import PathLike, RunPaths
from rla.sync.inventory import name_and_step, stems_in
from rla.sync.link import Link, explained
from rla.sync.remote import command_for, remote_of
from rla.sync.selection import Selection
from rla.sync.state import SYNC_STATE_DIR, RemoteCheckpoints, remote_checkpoints_of, sync_states_of
from rla.text import notices


def has_checkpoint(paths: RunPaths, manifest: Manifest) -> bool:
    """Here or elsewhere. Without one, a finished run would start over, and its history would be superseded."""
    return bool(manifest.get("has_checkpoint") or scan(paths.checkpoint))


def require_checkpoint(paths: RunPaths, config: Config, which: str | int = "latest") -> None:
    """Changes nothing. Passes if the checkpoint is here, or if the run never saved one."""
    try:
        manifest = cast(Manifest, reader.read_json(paths.log / MANIFEST_FILE))
    except (FileNotFoundError, DamagedError):
        return  # the caller has its own words for these
    here = scan(paths.checkpoint)
    whole = [checkpoint for checkpoint in here if not checkpoint.problem]
    has_saved = manifest.get("has_checkpoint")
    remotes = _known_remotes(paths, may_be_unreadable=bool(whole))
    if not remotes and not whole and has_saved is None:
        remotes = _ask_remote(paths, config)

    for place, remote in remotes:
        stems = set(remote.stems)
        if whole or has_saved is False:
            stems &= set(remote.left_out)  # what this root once held, it may have dropped on purpose
        if needed := _needed(_parsed(paths, stems), whole, which):
            pull = _pull_command(paths, manifest, place, remote.config_file or config.path, remote.has_ignore_rules)
            raise CheckpointNotFoundError(
                f"{_title(paths)} has {needed.stem} on the remote, but not in {paths.checkpoint}. "
                f"Nothing was changed. Fetch it with:\n  {pull}\n{_other_ways(paths, whole)}"
            )

    # A resume says itself what it does about damaged ones.
    if here or reader.exists(paths.checkpoint / DAMAGED_DIR):
        return
    if has_saved:
        cause = f"saved a checkpoint, but there is none in {paths.checkpoint}"
        raise _not_here(paths, config, manifest, cause)
    # Every start makes the folder, so without it nothing shows that the run never saved.
    if has_saved is None and not remotes and not reader.is_folder(paths.checkpoint) and _has_rows(paths):
        hint = f"\nIf it never saved one, let it restart with:\n  mkdir -p {shlex.quote(str(paths.checkpoint))}"
        raise _not_here(paths, config, manifest, f"has rows, but its folder {paths.checkpoint} is missing", hint)


def _title(paths: RunPaths) -> str:
    return f"The {'batch' if is_batch(paths) else 'run'} {paths.record_date}"


def _places(paths: RunPaths) -> list[RunPaths]:
    """Where a remote may have the run: `rla mv` changes only this root."""
    return [paths, *(paths._replace(task_folder=task) for task in former_tasks(paths.root, paths.record_date))]


def _known_remotes(paths: RunPaths, may_be_unreadable: bool) -> list[tuple[RunPaths, RemoteCheckpoints]]:
    try:
        if not reader.exists(paths.root / SYNC_STATE_DIR):
            return []
        return [(place, remote) for place in _places(paths) for remote in remote_checkpoints_of(place)]
    except UnreadableError as error:
        if not may_be_unreadable:
            raise
        notices.warn(f"the remote may have a later checkpoint than this root. {error}")
        return []


def _ask_remote(paths: RunPaths, config: Config) -> list[tuple[RunPaths, RemoteCheckpoints]]:
    """Earlier versions noted nothing about checkpoints, neither in the run nor when pulling it."""
    if not config.values["REMOTE_SETTING"]["remote_data_root"] or not _has_rows(paths):
        return []
    found, places = [], _places(paths)
    try:
        remote = remote_of(config)
        with explained(remote), Link(paths.root, remote, is_push=False) as link:
            for place in places:
                with contextlib.suppress(FileNotFoundError):
                    stems = sorted(stems_in(link.ends.remote.list(Selection(place, remote).checkpoints)))
                    found.append((place, RemoteCheckpoints(stems, stems, remote.config_file, bool(remote.ignore))))
    except (ConfigError, SyncError) as error:
        notices.warn(f"the run has no checkpoint here, and the remote cannot be asked for one. {error}")
    return found


def _parsed(paths: RunPaths, stems: Iterable[str]) -> list[Checkpoint]:
    return [Checkpoint(paths.checkpoint, *name_and_step(stem), {}) for stem in sorted(stems)]


def _needed(elsewhere: list[Checkpoint], whole: list[Checkpoint], which: str | int) -> Checkpoint | None:
    """The one of `elsewhere` that the start would take, or might, if it were here."""
    held = {checkpoint.stem for checkpoint in whole}
    both = whole + [checkpoint for checkpoint in elsewhere if checkpoint.stem not in held]
    candidates = sorted(resumable(both), key=lambda checkpoint: checkpoint.step)
    if which in ("latest", None):
        candidates = candidates[-1:]
    elif which != "best":
        candidates = [checkpoint for checkpoint in candidates if str(checkpoint.step) == str(which)]
    return next((checkpoint for checkpoint in reversed(candidates) if checkpoint.stem not in held), None)


def _has_rows(paths: RunPaths) -> bool:
    record = reader.status(paths.log / RECORD_FILE)
    return record is not None and record.st_size > 0


def _not_here(
    paths: RunPaths, config: Config, manifest: Manifest, cause: str, hint: str = ""
) -> CheckpointNotFoundError:
    # The machine that trained it knows nothing of a move here.
    place = next((former for former in _places(paths)[1:] if sync_states_of(former)), paths)
    pull = _pull_command(paths, manifest, place, config.path, bool(config.values["REMOTE_SETTING"]["ignore"]))
    return CheckpointNotFoundError(
        f"{_title(paths)} {cause}. Nothing was changed. If a remote has its checkpoints, fetch them with:\n"
        f"  {pull}\n"
        f"Otherwise mount the folder, or first push them from where the run last trained ({manifest.get('host')}).\n"
        f"{_other_ways(paths, [])}{hint}"
    )


def _pull_command(
    paths: RunPaths, manifest: Manifest, place: RunPaths, config_file: PathLike | None, has_ignore_rules: bool
) -> str:
    """`place` is where the remote has the run. If that is a former task, the run goes back there for the pull."""
    options = ["--kinds", "log,checkpoint,code"]  # a resume compares the source with its snapshot
    if has_ignore_rules:
        options += ["--ignore", "!/checkpoint/", "--ignore", "!/checkpoint/**"]
    pull = command_for("pull", place, config_file, *options)
    if place == paths:
        return pull
    task = user_task(paths) if is_batch(paths) else paths.task_name(manifest.get("task"))
    return " && ".join([_move_command(paths, user_task(place)), pull, _move_command(place, task)])


def _move_command(paths: RunPaths, task: str) -> str:
    run = ["--root", str(paths.root), "--task", user_task(paths), paths.record_date]
    return shlex.join(["rla", "mv", *run, "--to", task, "--yes"])


def _other_ways(paths: RunPaths, whole: list[Checkpoint]) -> str:
    remove = shlex.join(["rla", "rm", "--root", str(paths.root), "--task", user_task(paths), paths.record_date])
    ways = f"To start over as a new run, leave out resume= and fork=, or remove this one:\n  {remove}"
    if whole:
        step = resumable(whole)[-1].step
        run = next(filter(None, find_members(paths)), paths) if is_batch(paths) else paths
        return f"To go on from what is here, pass fork={run.record_date!r}, fork_at={step}.\n{ways}"
    return ways
