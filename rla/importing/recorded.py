"""Knows the event files of scripts that rla recorded as they ran, as `rla run` does.

Such a run has the events' own wall times, to the microsecond, which no other run shares.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from rla.errors import RlaError
from rla.importing.event_files import first_events
from rla.importing.files import is_date
from rla.importing.folders import Source
from rla.metrics import history
from rla.metrics.rows import STEP, TIMESTAMP
from rla.store.manifest import read_manifest
from rla.store.paths import RunPaths

_EVENTS_TO_COMPARE = 100
_ROWS_TO_COMPARE = 1000
#: From a run's start to its first event. Record dates are in the time zone of the machine that made them.
_DAYS_APART = range(-2, 2)
#: A run starts just after its first event was made, and a killed one ends after its last heartbeat.
_SLACK_SECONDS = 120


class RecordedRuns:
    def __init__(self, runs: Iterable[RunPaths]) -> None:
        self._by_day: dict[str, list[RunPaths]] = {}
        for paths in runs:
            self._by_day.setdefault(paths.day, []).append(paths)
        self._span = functools.cache(_span)
        self._first_rows = functools.lru_cache(64)(_first_rows)

    def find(self, source: Source) -> tuple[RunPaths | None, bool]:
        """A run that has events of the source, and whether the source holds nothing that was not recorded."""
        if not self._by_day:
            return None, False
        # The folders of `add_scalars` and `add_hparams` go with the writer's own.
        files = [file for part in source.parts if not (part.scalar or part.is_session) for file in part.files]
        found = [self._run_with(moments) for moments in map(_first_moments, files) if moments]
        return next(filter(None, found), None), all(found) and not source.tables

    def _run_with(self, moments: set[tuple[int, float]]) -> RunPaths | None:
        first = min(wall_time for _, wall_time in moments)
        for days in _DAYS_APART:
            for paths in self._by_day.get(f"{datetime.fromtimestamp(first) + timedelta(days):%Y/%m/%d}", ()):
                start, end = self._span(paths.log)
                if start <= first <= end and moments & self._first_rows(paths.log):
                    return paths
        return None


def _first_moments(file: Path) -> set[tuple[int, float]]:
    events = first_events(file, _EVENTS_TO_COMPARE)
    # A script may give whole seconds as its wall times, and so may its neighbour.
    dated = (event for event in events if is_date(event.wall_time) and event.wall_time % 1)
    return {(event.step, event.wall_time) for event in dated if event.summary.value}


def _span(log_dir: Path) -> tuple[float, float]:
    """Empty for a run that cannot be read. Its events are then imported."""
    with contextlib.suppress(RlaError, OSError, KeyError, TypeError, ValueError):
        manifest = read_manifest(log_dir)
        start, end = (datetime.fromisoformat(text).timestamp() for text in (manifest["start"], manifest["heartbeat"]))
        return start - _SLACK_SECONDS, end + _SLACK_SECONDS
    return 0, 0


def _first_rows(log_dir: Path) -> set[tuple[int, float]]:
    with contextlib.suppress(RlaError, OSError):
        record = log_dir / history.RECORD_FILE
        rows = history.rows_between(record, 0, history.end_of_whole_lines(record))
        return {(row.cells[STEP], row.cells[TIMESTAMP]) for row in itertools.islice(rows, _ROWS_TO_COMPARE)}
    return set()
