"""Removing, archiving and moving runs. Each is a plan, which can be shown before it is carried out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rla.analysis.housekeeping import transfer, trash
from rla.analysis.housekeeping.parts import PartFinder, refuse_live
from rla.analysis.stored import StoredRun, paths_of
from rla.errors import ConfigError, StorageError
from rla.store.finder import MAX_TASK_DEPTH
from rla.store.names import task_folder
from rla.store.paths import RunPaths


class Plan(NamedTuple):
    runs: Sequence[StoredRun]
    entry: trash.Entry
    keeps_originals: bool

    def carry_out(self) -> None:
        # Again, since a run may have been resumed while the user was reading the preview.
        refuse_live(self.runs)
        transfer.check_free(self.entry.steps)
        if self.keeps_originals:
            transfer.copy_all(self.entry.steps)
        else:
            trash.carry_out(self.entry)


def plan_removal(root: Path, runs: Sequence[StoredRun]) -> Plan:
    folder = trash.new_folder(root)
    return _plan(runs, "rm", folder, lambda paths: paths._replace(root=folder), False)


def plan_archiving(root: Path, runs: Sequence[StoredRun], copy: bool = False) -> Plan:
    archive = root / trash.ARCHIVE_FOLDER
    return _plan(runs, "archive", trash.new_folder(root), lambda paths: paths._replace(root=archive), copy)


def plan_move(root: Path, runs: Sequence[StoredRun], task: str, copy: bool = False) -> Plan:
    folder = task_folder(task)
    if folder.count("/") >= MAX_TASK_DEPTH:
        raise ConfigError(f"A task has at most {MAX_TASK_DEPTH} levels. Choose a shorter name than {task!r}.")
    if already := [run for run in runs if paths_of(run).task_folder == folder]:
        raise ConfigError(
            f"{already[0].record_date} is in task {task!r} already. Name the task to move from with --task."
        )
    return _plan(runs, f"mv to {task}", trash.new_folder(root), lambda paths: paths._replace(task_folder=folder), copy)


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
    transfer.check_free(steps)
    return Plan(runs, trash.Entry(folder, command, [f"{run.task} {run.record_date}" for run in runs], steps), copy)
