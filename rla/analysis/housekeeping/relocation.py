"""Removing, archiving and moving runs. Each is a plan, which can be shown before it is carried out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rla.analysis.housekeeping import entries, sharing, transfer
from rla.analysis.housekeeping.entries import Entry
from rla.analysis.housekeeping.parts import PartFinder, is_running, other_parts, refuse_live, run_of_log, runs_at
from rla.analysis.housekeeping.transfer import Transfer
from rla.errors import ConfigError, RlaError, RunIsLiveError, StorageError, UnreadableError
from rla.store import atomic, departures, reader
from rla.store.departures import ARCHIVE_FOLDER, DEPARTURES_FOLDER, MOVES_FILE, half_moved, key_of
from rla.store.finder import MAX_TASK_DEPTH
from rla.store.paths import BATCH_FOLDER, RunPaths, task_folder
from rla.stored.run import StoredRun, paths_of
from rla.text.notices import warn

REMOVAL = "rm"
ARCHIVING = "archive"


class Plan(NamedTuple):
    #: With the steps of the runs alone.
    entry: Entry
    #: What becomes of their batches, as things stand.
    shares: list[sharing.Share]

    def carry_out(self, request: str = "") -> None:
        """`request` is the command as it can be typed again."""
        with entries.locking(self.entry.root):
            # Another command may have run while the user was reading the preview.
            entry = sharing.with_batches(self.entry, sharing.plan(self.entry))
            transfer.check_free([*entry.steps, *entry.batch_copies])
            carry_out(entry._replace(request=request or f"rla {self.entry.command}"))


def plan_removal(root: Path, runs: Sequence[StoredRun]) -> Plan:
    folder = entries.new_folder(root)
    return _plan(runs, REMOVAL, folder, lambda paths: paths._replace(root=folder), False)


def plan_archiving(root: Path, runs: Sequence[StoredRun], copy: bool = False) -> Plan:
    archive = root / ARCHIVE_FOLDER
    return _plan(runs, ARCHIVING, entries.new_folder(root), lambda paths: paths._replace(root=archive), copy)


def plan_move(root: Path, runs: Sequence[StoredRun], task: str, copy: bool = False) -> Plan:
    folder = task_folder(task)
    if folder.count("/") >= MAX_TASK_DEPTH:
        raise ConfigError(f"A task has at most {MAX_TASK_DEPTH} levels. Choose a shorter name than {task!r}.")
    if folder.endswith(f"/{BATCH_FOLDER}"):
        raise ConfigError(f"A task cannot end in /{BATCH_FOLDER}: rla keeps batches there. Choose another name.")
    if already := [run for run in runs if paths_of(run).task_folder == folder]:
        raise ConfigError(
            f"{already[0].record_date} is in task {task!r} already. Name the task to move from with --task."
        )
    return _plan(runs, move_to(task), entries.new_folder(root), lambda paths: paths._replace(task_folder=folder), copy)


def move_to(task: str) -> str:
    """What the trash calls such a command."""
    return f"mv to {task}"


def stopped(root: Path, command: str, copy: bool) -> list[Entry]:
    """The unfinished entries of that command, however their runs were chosen."""
    found = entries.unfinished_entries(root)
    return [entry for entry in found if (entry.command, entry.copies) == (command, copy) and not entry.is_restore]


def finish(entry: Entry) -> None:
    with entries.locking(entry.root):
        current = entries.read_entry(entry.folder)
        if current and not current.is_unfinished:
            return  # its command was still at work
        if current is None and entry.copies:
            return
        if current is None or current.is_restore:
            raise StorageError(f"`{entry.request}` has been undone meanwhile. Run it again if it is still wanted.")
        try:
            carry_out(current)
        except RlaError as error:
            raise type(error)(
                f"`{entry.request}` is not finished. {error} To undo it instead: `rla restore {entry.folder.name}`."
            ) from error


def not_among(runs: Sequence[StoredRun], finished: Sequence[Entry]) -> list[StoredRun]:
    """Without the runs that these entries took, in their old place or their new one."""
    taken = {path for entry in finished for step in entry.steps for path in step}
    return [run for run in runs if run.log_dir not in taken]


def _plan(
    runs: Sequence[StoredRun], command: str, folder: Path, new_home: Callable[[RunPaths], RunPaths], copy: bool
) -> Plan:
    refuse_live(runs)
    finder, steps = PartFinder(), []
    for paths in map(paths_of, runs):
        home = new_home(paths)
        if taken := finder.parts(home):
            raise StorageError(
                f"Nothing was changed, because {taken[0][1]} has the same record date. Remove that first."
            )
        steps += [(part, home.day_directory(kind) / part.name) for kind, part in finder.parts(paths)]
    entry = Entry(folder, command, [f"{run.task} {run.record_date}" for run in runs], steps, copies=copy)
    refuse_half_moved(entry)
    transfer.check_free(steps)
    return Plan(entry, sharing.plan(entry))


def carry_out(entry: Entry) -> None:
    """Moves or copies, and records which runs have left. The caller holds the lock.

    All or, after a failure or Ctrl-C, none. An entry that was unfinished before stays so instead.
    """
    entry = _checked(entry)
    try:
        entries.write_plan(entry)
        if entry.copies:
            _transfer(entry).copy()
        else:
            _batch_copies(entry).copy()
            _record_departures(entry)
            _move(entry)
    except BaseException:
        if not entry.is_unfinished:
            _roll_back(entry)
        raise
    if entry.copies:
        entries.drop(entry)
    else:
        entries.close(entry)


def move_back(entry: Entry) -> None:
    """All or none, in the same way."""
    back = _reversed(entry)
    if not entry.is_unfinished:
        back = sharing.for_restore(back)
    back = _checked(back)
    try:
        entries.write_plan(_reversed(back))
        _batch_copies(back).copy()
        # Runs that reached their new task may have been pushed there.
        if reader.exists(entry.folder / MOVES_FILE):
            _record_departures(back)
        _move(back)
    except BaseException:
        if not entry.is_unfinished:
            _roll_back(back)
        raise
    entries.drop(entry)
    with contextlib.suppress(UnreadableError):  # the restore is done
        sharing.warn_of_stale_runs(entry)


def without_batch_copies(entry: Entry) -> Entry:
    """For undoing it. A finished entry's copies stay for now, since later commands may have come to rely on them."""
    if entry.is_unfinished:
        _batch_copies(entry).undo_copy()
        _batch_copies(entry).prune(entry.root)
    return entry._replace(batch_copies=())


def cancel_copy(entry: Entry) -> None:
    _transfer(entry).cancel_copy()
    _transfer(entry).prune(entry.root)
    entries.drop(entry)


def refuse_half_moved(entry: Entry) -> None:
    others = {key: work for key, work in half_moved(entry.root).items() if work.entry != entry.folder.name}
    for key in _keys(entry, side=0) + _keys(entry, side=1):
        if key in others:
            raise StorageError(f"Nothing was changed, because {key[1]} is half-moved. {others[key].advice}")


def _checked(entry: Entry) -> Entry:
    """With the parts that its runs have gained. They may have been resumed since the entry was planned."""
    refuse_half_moved(entry)
    refuse_live(runs_at(entry.root, [source for source, _ in [*entry.steps, *entry.batch_copies]]))
    if not entry.copies:
        entry = entry._replace(steps=entry.steps + other_parts(entry.root, entry.steps))
        _transfer(entry).check()
    return entry


def _record_departures(entry: Entry) -> None:
    for key, departure in departures.of_moves(entry.moves).items():
        departures.record(entry.root, key, departure)


def _move(entry: Entry) -> None:
    batch_logs = sharing.batch_logs(entry)
    for part, hidden in _transfer(entry).hide():
        # From here on no start can find the run. One that found it since the last look shows now.
        if run_of_log(entry.root, part) and is_running(hidden):
            raise RunIsLiveError(f"The run in {part} has just been resumed. Stop it, or leave it out.")
    for log in filter(is_running, batch_logs):
        raise RunIsLiveError(f"The batch in {log} has just been resumed. Stop it, or leave its runs out.")
    _complete(entry)


def _complete(entry: Entry) -> None:
    _transfer(entry).carry_over()
    for key in _keys(entry, side=1):
        departures.forget(entry.root, *key)
    if entry.is_unfinished:
        atomic.remove_leftovers(entry.root / DEPARTURES_FOLDER)
    _transfer(entry).prune(entry.root)


def _roll_back(entry: Entry) -> None:
    try:
        if entry.copies:
            cancel_copy(entry)
            return
        _transfer(_reversed(entry)).hide()
        _complete(_reversed(entry))
        _batch_copies(entry).undo_copy()
        _batch_copies(entry).prune(entry.root)
        if entry.is_restore:
            entry.plan_file.unlink(missing_ok=True)
        else:
            entries.drop(entry)
    except OSError as error:
        warn(f"not all could be put back, but nothing is lost. {error} Then run `{entry.request}` again.")


def _transfer(entry: Entry) -> Transfer:
    return Transfer(entry.steps, entry.folder.name)


def _batch_copies(entry: Entry) -> Transfer:
    return Transfer(entry.batch_copies, entry.folder.name)


def _reversed(entry: Entry) -> Entry:
    return entry._replace(steps=[(target, source) for source, target in entry.steps])


def _keys(entry: Entry, side: int) -> list[departures.Key]:
    """The runs, as they are called before (0) or after (1) the move."""
    return list(dict.fromkeys(filter(None, (key_of(move[side]) for move in entry.moves))))
