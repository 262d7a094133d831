"""All that one source holds, as one stream of points."""

from __future__ import annotations

import collections
import heapq
import itertools
import math
import operator
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from rla.errors import RlaError
from rla.importing import csv_files, parameters
from rla.importing.csv_files import Monitor, Table
from rla.importing.event_blocks import TornError
from rla.importing.event_files import EventFile, EventFolder
from rla.importing.files import Point, is_date, metric_key
from rla.importing.folders import Source, describe
from rla.importing.marks import Marks
from rla.store import params
from rla.text.notices import warn

# A value and its twin come close together, unless a restart has set the steps back.
_MAX_VALUES_AWAITING_TWIN = 100_000
_POINTS_TO_GLANCE_AT = 2000
_by_step = operator.itemgetter(0)


class Contents:
    """Making it checks the files, and fills in their marks. Those that cannot be read are reported and left out."""

    def __init__(self, source: Source, marks: Marks, report: Callable[[str], None]) -> None:
        self.source = source
        #: Whether all that the logs hold could be read.
        self.is_whole = True
        self.tables: list[Table] = []
        self._monitors: list[Monitor] = []
        self._report = report
        self._event_files: list[EventFile] = []
        self._folders: list[EventFolder] = []
        self._sessions: list[EventFolder] = []
        self._from_files = parameters.read_files(source.parameter_files, report)
        for part in source.parts:
            files = list(map(EventFile, part.files))
            self._check_events(files, marks)
            (self._sessions if part.is_session else self._folders).append(EventFolder(files, part.key_of, report))
        self._check_tables(marks)
        starts = [file.start for file in self._event_files] + [each.start or math.inf for each in self._monitors]
        #: Whether the logs have wall times. Without them, two runs can have the very same logs.
        self.is_dated = min(starts, default=math.inf) < math.inf
        self.start = min(starts) if self.is_dated else self._start_by_file_times()

    @property
    def size(self) -> int:
        return sum(file.size for file in self._event_files)

    @property
    def params(self) -> dict[str, Any]:
        """Masked. Those in events are known once the points are read."""
        found: dict[str, Any] = {}
        for folder in [*self._folders, *self._sessions]:
            found |= folder.params
        environments = {each.env_id for each in self._monitors}
        if len(environments) == 1 and None not in environments:
            found |= params.to_json({"env_id": environments.pop()})
        return found | self._from_files

    def points(self) -> Iterator[Point]:
        """In the order of their steps, as far as each file has them so."""
        streams = [folder.points() for folder in self._folders]
        if self._monitors:
            streams.append(csv_files.episode_points(self._monitors, self.start))
        points = streams[0] if len(streams) == 1 else heapq.merge(*streams, key=_by_step)
        for table in self.tables:
            points = _with_table(points, table, self.start) if streams else table.points(self.start)
            streams.append(points)
        return self._with_sessions(iter(points)) if self._sessions else iter(points)

    def _with_sessions(self, points: Iterator[Point]) -> Iterator[Point]:
        """`add_hparams` stores a final score at step 0, which must not end up in the curve of the same name."""
        keys = set()
        for point in points:
            keys.add(point[2])
            yield point
        for session in self._sessions:
            for step, wall_time, key, value in session.points():
                yield step, wall_time, f"hparams/{key}" if key and key in keys else key, value

    def _check_events(self, files: list[EventFile], marks: Marks) -> None:
        for file in files:
            try:
                file.check(marks)
            except TornError as error:
                warn(str(error))
            except OSError as error:
                self._leave_out(error)
        self._event_files += files

    def _check_tables(self, marks: Marks) -> None:
        for path in self.source.tables:
            try:
                table = Monitor(path) if csv_files.is_monitor(path) else Table(path)
                table.check(marks, self._report)
            except (RlaError, OSError) as error:
                self._leave_out(error)
                continue
            if isinstance(table, Monitor):
                self._monitors.append(table)
            elif table.count:
                self.tables.append(table)

    def _leave_out(self, error: Exception) -> None:
        self.is_whole = False
        self._report(describe(error))

    def _start_by_file_times(self) -> float:
        starts = [table.modified - table.seconds for table in [*self.tables, *self._monitors]]
        return min(filter(is_date, starts), default=time.time())


def _with_table(others: Iterator[Point], table: Table, start: float) -> Iterator[Point]:
    """A value that both have comes once. The table's values take the wall time of the point before them."""
    assert table.header
    first = _first_numbers(others)
    others = itertools.chain(first, others)
    if _count_other_steps(first, metric_key(table.header.step)):
        in_table = set(map(metric_key, table.header.keys))
        others = (point for point in others if point[2] not in in_table)
    sides = [zip(others, itertools.repeat(False)), zip(table.points(start), itertools.repeat(True))]
    waiting: collections.OrderedDict[Any, list[bool]] = collections.OrderedDict()
    latest = start
    for (step, wall_time, key, value), is_from_table in heapq.merge(*sides, key=lambda pair: pair[0][0]):
        if not is_from_table:
            latest = wall_time
        if isinstance(value, int | float):
            twins = waiting.setdefault((step, key, _as_in_events(value)), [])
            if twins and twins[-1] != is_from_table:
                twins.pop()
                continue
            twins.append(is_from_table)
            if len(waiting) > _MAX_VALUES_AWAITING_TWIN:
                waiting.popitem(last=False)
        yield step, max(latest, wall_time) if is_from_table and latest == start else latest, key, value


def _first_numbers(points: Iterator[Point]) -> list[Point]:
    """And the first point that is something else, which may be large."""
    found = []
    for point in itertools.islice(points, _POINTS_TO_GLANCE_AT):
        found.append(point)
        if point[2] is None:
            break
    return found


def _count_other_steps(points: list[Point], step_key: str) -> bool:
    """baselines writes its table to events too, but numbers those 1, 2, 3."""
    pairs = ((step, value) for step, _, key, value in points if key == step_key and isinstance(value, float))
    return any(_as_in_events(value) != _as_in_events(step) for step, value in pairs)


def _as_in_events(value: float) -> str:
    """In 32 bits. As text, so that NaN equals itself."""
    with numpy.errstate(over="ignore"):
        return str(numpy.float32(value))
