"""RLAssistant's log tools, as calls of what `rla rm`, `archive --copy`, `mv --copy` and `tail` do."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rla.analysis.housekeeping import relocation
from rla.analysis.housekeeping.choosing import is_surely_short
from rla.analysis.housekeeping.parts import PartFinder, live_runs
from rla.compat._selection import matching_checked, nothing_found
from rla.errors import ConfigError
from rla.metrics.text_log import BACKUP_FILE
from rla.store import params, reader
from rla.store.departures import ARCHIVE_FOLDER
from rla.store.manifest import PARAMETER_FILE, write_json
from rla.store.paths import PathLike, RunPaths, absolute, task_folder
from rla.stored import logs
from rla.stored.run import StoredRun, paths_of, shared_or_own_paths
from rla.text import notices

_ABOUT_THE_TRASH = "`rla restore` undoes this and `rla trash --empty` frees the space. Both take --root."


class Filter:
    ALL = "all"
    SMALL_TIMESTEP = "small_ts"

    def __init__(self) -> None:
        self.config()

    def config(self, type: str = ALL, timstep_bound: float | None = None) -> None:
        if type not in (self.ALL, self.SMALL_TIMESTEP):
            raise ConfigError(f"type is Filter.ALL or Filter.SMALL_TIMESTEP, not {type!r}.")
        self.type, self.timstep_bound = type, timstep_bound


class _Tool:
    def __init__(self, proj_root: PathLike, task_table_name: str, regex: str) -> None:
        self.proj_root, self.task_table_name, self.regex = proj_root, task_table_name, regex

    @property
    def _root(self) -> Path:
        return absolute(self.proj_root)

    def _runs(self, regex: str | None = None, with_remains: bool = False) -> list[StoredRun]:
        pattern = self.regex if regex is None else regex
        if not (runs := matching_checked(self._root, task_folder(self.task_table_name), pattern, with_remains)):
            _say(str(nothing_found(self._root, self.task_table_name, [pattern])))
        return runs

    def _not_yet_at(self, home: Callable[[RunPaths], RunPaths]) -> list[StoredRun]:
        finder, runs = PartFinder(), self._runs()
        return _without(runs, [run for run in runs if finder.parts(home(paths_of(run)))], "has a copy there already")

    def _finish_stopped(self, command: str, copy: bool, skip_ask: bool) -> int:
        """Finishes earlier calls that were killed. Returns how many directories and files they had to move or copy."""
        parts = 0
        for entry in relocation.stopped(self._root, command, copy):
            _say(f"`{entry.request}` was stopped half-way. Its runs are: {notices.first_of(entry.runs)}.")
            if skip_ask or _agrees("Finish it?"):
                relocation.finish(entry)
                _say("Finished it.")
                parts += len(entry.steps)
        return parts

    def _carry_out(
        self, runs: list[StoredRun], plan_for: Callable[[list[StoredRun]], relocation.Plan], where: str, skip_ask: bool
    ) -> int:
        """Returns how many directories and files were moved or copied."""
        from rla.cli.output import counted
        from rla.cli.stored.confirmation import preview

        if not (runs := _without(runs, live_runs(runs), "is still running")):
            return 0
        plan, what = plan_for(runs), f"{counted(len(runs))} to {where}"
        preview(runs, plan.shares)
        if not (skip_ask or _agrees(f"{'Copy' if plan.entry.copies else 'Move'} {what}?")):
            _say("Nothing was changed. Answer y, or pass skip_ask=True.")
            return 0
        plan.carry_out(f"{type(self).__name__}(..., {self.task_table_name!r}, {self.regex!r})")
        _say(f"Copied {what}." if plan.entry.copies else f"Moved {what}. {_ABOUT_THE_TRASH}")
        return len(plan.entry.steps)


class DeleteLogTool(_Tool):
    """Both methods return the number of top-level directories and files that went to the trash."""

    def __init__(self, proj_root: PathLike, task_table_name: str, regex: str, filter: Filter | None = None) -> None:
        super().__init__(proj_root, task_table_name, regex)
        self.filter = filter or Filter()

    def delete_related_log(self, skip_ask: bool = False) -> int:
        if self.filter.type == Filter.SMALL_TIMESTEP:
            return self.delete_small_timestep_log(skip_ask)
        finished = self._finish_stopped(relocation.REMOVAL, False, skip_ask)
        return finished + self._delete(self._runs(with_remains=True), skip_ask)

    def delete_small_timestep_log(self, skip_ask: bool = False) -> int:
        """Runs whose last step is at most the filter's bound. One whose metrics make no sense stays."""
        if (bound := self.filter.timstep_bound) is None:
            raise ConfigError("The filter has no bound. Call filter.config(Filter.SMALL_TIMESTEP, timstep_bound=100).")
        finished = self._finish_stopped(relocation.REMOVAL, False, skip_ask)
        return finished + self._delete([run for run in self._runs() if is_surely_short(run, float(bound))], skip_ask)

    def _delete(self, runs: list[StoredRun], skip_ask: bool) -> int:
        return self._carry_out(runs, lambda chosen: relocation.plan_removal(self._root, chosen), "the trash", skip_ask)


class ArchiveLogTool(_Tool):
    def archive_log(self, skip_ask: bool = False) -> int:
        archive = self._root / ARCHIVE_FOLDER
        finished = self._finish_stopped(relocation.ARCHIVING, True, skip_ask)
        runs = self._not_yet_at(lambda paths: paths._replace(root=archive))
        return finished + self._carry_out(
            runs, lambda chosen: relocation.plan_archiving(self._root, chosen, copy=True), str(archive), skip_ask
        )


class MigrateLogTool(_Tool):
    def __init__(self, proj_root: PathLike, task_table_name: str, regex: str, target_task_table_name: str) -> None:
        super().__init__(proj_root, task_table_name, regex)
        self.target_task_table_name = target_task_table_name

    def migrate_log(self, skip_ask: bool = False) -> int:
        task = self.target_task_table_name
        finished = self._finish_stopped(relocation.move_to(task), True, skip_ask)
        runs = self._not_yet_at(lambda paths: paths._replace(task_folder=task_folder(task)))
        return finished + self._carry_out(
            runs, lambda chosen: relocation.plan_move(self._root, chosen, task, copy=True), f"task {task!r}", skip_ask
        )


class ViewLogTool(_Tool):
    def view_log(self, skip_ask: bool = False) -> None:
        for run in self._runs():
            _say(f"{run.log_dir}")
            if not (file := shared_or_own_paths(run).log / BACKUP_FILE).is_file():
                _say(f"  It has no {BACKUP_FILE}.")
            elif skip_ask or _agrees(f"Show its {BACKUP_FILE}?"):
                _say("\n".join(logs.tail(run, file, sys.maxsize)))


class PrettyPlotterTool(_Tool):
    def __init__(self, proj_root: PathLike, task_table_name: str, regex: str = "*") -> None:
        super().__init__(proj_root, task_table_name, regex)

    def gen_json(self, regex: str | None = None, skip_ask: bool = False) -> None:
        """Writes `parameter.json` into each log directory that lacks it. Nothing is replaced, so it never asks."""
        for run in self._runs(regex):
            found = reader.status(run.log_dir / PARAMETER_FILE)
            if found is None or not found.st_size:
                write_json(run.log_dir / PARAMETER_FILE, params.to_json(_parameters(run)))


def _parameters(run: StoredRun) -> dict[str, Any]:
    """If one of their sources is damaged, those of the next, with a warning."""
    return run.params or StoredRun(paths_of(run)).params


def _without(runs: list[StoredRun], unwanted: list[StoredRun], reason: str) -> list[StoredRun]:
    for run in unwanted:
        notices.warn(f"{run.record_date} is left out: it {reason}.")
    left_out = set(unwanted)
    return [run for run in runs if run not in left_out]


def _agrees(question: str) -> bool:
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _say(text: str) -> None:
    notices.show(sys.stdout, notices.printable_lines(text) + "\n")
