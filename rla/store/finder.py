"""Finds runs in a data root from directory names alone.

A folder that cannot be listed raises UnreadableError, because the run that is looked for may be in it. Mere looking
passes `warn`, and goes on without that folder. Other users' private folders are always passed over.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from rla.errors import RunNotFoundError, UnreadableError, did_you_mean
from rla.store import reader
from rla.store.assignment import current_assignment
from rla.store.departures import warn_of_half_moved
from rla.store.paths import (
    ARCHIVE,
    BATCH_FOLDER,
    LOG,
    TIME_LENGTH,
    TIME_PATTERN,
    RunPaths,
    format_record_date,
    parse_record_date,
    task_folder,
)
from rla.text.notices import Warn

MAX_TASK_DEPTH = 8

_YEAR = re.compile(r"[0-9]{4}")
_MONTH_OR_DAY = re.compile(r"[0-9]{2}")


def list_runs(root: Path, task: str | None = None, warn: Warn | None = None) -> list[RunPaths]:
    """The runs of one task, or of all, oldest first."""
    warn_of_half_moved(root, None if task is None else task_folder(task))
    folders = list_tasks(root / LOG, warn) if task is None else [task_folder(task)]
    found = [
        RunPaths(root, folder, day, name)
        for folder in folders
        for day, name in _dated_entries(root / LOG / folder, directories=True, warn=warn)
    ]
    return sorted(found, key=lambda paths: (paths.record_date, paths.task_folder))


def list_runs_without_log(root: Path, task: str | None = None) -> list[RunPaths]:
    """Those of which only an archive or checkpoints are here."""
    # Without `warn`, so that it raises: a run whose log could not be listed is not one without a log.
    known = {(paths.task_folder, paths.record_date) for paths in list_runs(root, task)}
    found: dict[tuple[str, str], RunPaths] = {}
    for kind in (ARCHIVE, "checkpoint"):
        for folder in list_tasks(root / kind) if task is None else [task_folder(task)]:
            for day, name in _dated_entries(root / kind / folder, directories=kind != ARCHIVE):
                paths = RunPaths(root, folder, day, name.removesuffix(".pkl") if kind == ARCHIVE else name)
                found.setdefault((folder, paths.record_date), paths)
    return [paths for key, paths in found.items() if key not in known]


def find_archived(root: Path, task: str, record_date: str | datetime) -> RunPaths:
    """Like `find_run`, for a run that may have been copied without its logs."""
    try:
        return find_run(root, task, record_date)
    except RunNotFoundError:
        moment = parse_record_date(record_date)
        for paths in list_runs_without_log(root, task):
            if parse_record_date(paths.record_date) == moment:
                return paths
        raise


def find_run(root: Path, task: str, record_date: str | datetime) -> RunPaths:
    try:
        return RunPaths(root, task_folder(task), *find_entry(root / LOG, task, record_date, directories=True))
    except RunNotFoundError:
        # A trial's runs are in its sweep's root, whichever root the script names.
        if (assignment := current_assignment()) and Path(assignment.root) != root:
            return find_run(Path(assignment.root), task, record_date)
        warn_of_half_moved(root, task_folder(task))
        raise


def find_entry(kind_root: Path, task: str, record_date: str | datetime, directories: bool) -> tuple[str, str]:
    """The day and the name of a run's directory, or file, under one kind such as `<root>/log`."""
    task_root = kind_root / task_folder(task)
    if moment := parse_record_date(record_date):
        day, _, time = format_record_date(moment).rpartition("/")
        for name in _names(task_root / day, directories):
            if name.startswith(time) and TIME_PATTERN.match(name):
                return day, name
    dates = [f"{day}/{name[:TIME_LENGTH]}" for day, name in _dated_entries(task_root, directories)]
    if not dates:
        hint = did_you_mean(task, list_tasks(kind_root)) or " Check the data root."
        raise RunNotFoundError(f"{kind_root} has no runs of task {task!r}.{hint}")
    form = "" if moment else " A record date has the form YYYY/MM/DD/HH-MM-SS-ffffff."
    listed = "".join(f"\n  {date}" for date in _nearest(dates, moment, str(record_date)))
    raise RunNotFoundError(f"Task {task!r} has no run {str(record_date)!r}.{form} The nearest are:{listed}")


def list_tasks(kind_root: Path, warn: Warn | None = None, with_batches: bool = False) -> list[str]:
    def below(folder: Path, prefix: str, depth: int) -> Iterator[str]:
        for name in _names(folder, directories=True, warn=warn):
            if prefix and next(_days(folder, [name], warn), None):
                yield prefix[:-1]
            elif prefix and name == BATCH_FOLDER and not with_batches:
                continue
            elif depth < MAX_TASK_DEPTH or (depth == MAX_TASK_DEPTH and name == BATCH_FOLDER):
                yield from below(folder / name, f"{prefix}{name}/", depth + 1)

    return list(dict.fromkeys(below(kind_root, "", 0)))


def _nearest(dates: list[str], moment: datetime | None, typed: str) -> list[str]:
    if moment is None:
        return ([date for date in dates if typed in date] or dates)[::-1][:5]
    return sorted(dates, key=lambda date: abs((parse_record_date(date) or datetime.min) - moment))[:5]


def _dated_entries(task_root: Path, directories: bool, warn: Warn | None = None) -> Iterator[tuple[str, str]]:
    for day in _days(task_root, _names(task_root, directories=True, warn=warn), warn):
        for name in _names(task_root / day, directories, warn):
            if TIME_PATTERN.match(name):
                yield day, name


def _days(task_root: Path, names: list[str], warn: Warn | None) -> Iterator[str]:
    for year in filter(_YEAR.fullmatch, names):
        for month in filter(_MONTH_OR_DAY.fullmatch, _names(task_root / year, directories=True, warn=warn)):
            for day in filter(_MONTH_OR_DAY.fullmatch, _names(task_root / year / month, directories=True, warn=warn)):
                yield f"{year}/{month}/{day}"


def _names(folder: Path, directories: bool, warn: Warn | None = None) -> list[str]:
    try:
        return [entry.name for entry in reader.entries(folder) if entry.is_folder == directories]
    except UnreadableError as error:
        if warn:
            warn(f"runs may be left out. {error}")
        elif not isinstance(error, reader.PrivateError):
            raise
        return []
