"""What push and pull do about runs that were removed, moved or archived in the local root."""

from __future__ import annotations

import shlex

from rla.errors import SyncError
from rla.store import reader
from rla.store.departures import MOVED, REMOVED, Departure, departures, forget, half_moved
from rla.store.paths import LOG, TIME_LENGTH, RunPaths
from rla.sync.link import Link


class Departed:
    """For one command, with the runs that it has chosen and its `--date`."""

    def __init__(self, link: Link, runs: list[RunPaths], date: str | None) -> None:
        self._date = date or ""
        self._is_push = link.ends.is_push
        self._departures = departures(link.root)
        self._half_moved = half_moved(link.root)
        #: By record date, the tasks that a run has been moved out of.
        self._former_tasks: dict[str, list[str]] = {}
        for (task, record_date), departure in self._departures.items():
            if departure.how == MOVED:
                self._former_tasks.setdefault(record_date, []).append(task)
        self._first_task = {(run.day, run.name): run.task_folder for run in reversed(runs)}

    def reason_to_leave_out(self, run: RunPaths) -> str | None:
        """Raises SyncError for a run that is on its way."""
        key = run.task_folder, run.record_date
        self.refuse_half_moved(run)
        if self._is_push or key not in self._departures or self._is_named(run):
            return None
        return f"it was {_in_words(self._departures[key])} here. To fetch it again, pass --date {run.record_date}"

    def refuse_half_moved(self, run: RunPaths) -> None:
        if work := self._half_moved.get((run.task_folder, run.record_date)):
            raise SyncError(f"It is left out: {work.advice}")

    def after_transfer(self, link: Link, run: RunPaths, dry_run: bool) -> list[str]:
        """A run that is back has not departed. Returns a note for each other place that it is in."""
        if self._is_push:
            return [
                f"the remote also has it under its former task, {task}. To remove that copy, run this there: "
                + shlex.join(["rla", "rm", "--root", link.remote.root, "--task", task, run.record_date])
                for task in self._former_tasks.get(run.record_date, ())
                if _remote_has(link, task, run)
            ]
        departure = self._departures.get((run.task_folder, run.record_date))
        if departure is None:
            first = self._first_task[run.day, run.name]
            if first != run.task_folder and (first, run.record_date) not in self._departures:
                return [f"the remote has this run under the task {first} too, so it is here twice."]
            return []
        if not dry_run and reader.exists(run.log):
            forget(run.root, run.task_folder, run.record_date)
        if departure.how == REMOVED:
            return []
        return [f"this is a second copy: the first was {_in_words(departure)}."]

    def _is_named(self, run: RunPaths) -> bool:
        """A pattern such as 2026/12 chooses among runs, and names none."""
        return run.name[:TIME_LENGTH] in self._date


def _in_words(departure: Departure) -> str:
    if departure.how == MOVED:
        return f"moved to the task {departure.where}"
    return departure.how


def _remote_has(link: Link, task: str, run: RunPaths) -> bool:
    try:
        link.ends.remote.list(f"{LOG}/{task}/{run.day}/{run.name}")
    except FileNotFoundError:
        return False
    return True
