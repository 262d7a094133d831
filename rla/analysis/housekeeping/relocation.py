"""Removing, archiving and moving runs. Each is a plan, which can be shown before it is carried out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rla.analysis.housekeeping import entries, moving, transfer
from rla.analysis.housekeeping.entries import Entry
from rla.analysis.housekeeping.parts import PartFinder, refuse_live
from rla.errors import ConfigError, RlaError, StorageError
from rla.store.departures import ARCHIVE_FOLDER
from rla.store.finder import MAX_TASK_DEPTH
from rla.store.paths import RunPaths, task_folder
from rla.stored.run import StoredRun, paths_of

REMOVAL = "rm"
ARCHIVING = "archive"


class Plan(NamedTuple):
    runs: Sequence[StoredRun]
    entry: Entry

    def carry_out(self, request: str = "") -> None:
        """`request` is the command as it can be typed again."""
        with entries.taking_turns(self.entry.root):
            # Another command may have had its turn while the user was reading the preview.
            transfer.check_free(self.entry.steps)
            moving.carry_out(self.entry._replace(request=request or f"rla {self.entry.command}"))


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
    with entries.taking_turns(entry.root):
        current = entries.read_entry(entry.folder)
        if current and not current.is_unfinished:
            return  # its command was still at work
        if current is None and entry.copies:
            return
        if current is None or current.is_restore:
            raise StorageError(f"`{entry.request}` has been undone meanwhile. Run it again if it is still wanted.")
        try:
            moving.carry_out(current)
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
    moving.refuse_half_moved(entry)
    transfer.check_free(steps)
    return Plan(runs, entry)
