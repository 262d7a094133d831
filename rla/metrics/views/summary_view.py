"""The last, least and greatest value of each metric, for `run.json`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from rla.metrics import history
from rla.metrics.rows import Row
from rla.metrics.views.base import View
from rla.metrics.views.json_view import plain_json

_BATCH_ROWS = 128


class SummaryView(View):
    label = "the summary in run.json"

    def __init__(self) -> None:
        self.invalidate()

    def invalidate(self) -> None:
        self.offset = None
        self._end: int | None = None
        self._metrics: dict[str, dict[str, Any]] = {}
        # Reduced in batches, because `min` over a column costs far less than a comparison per value.
        # A batch is its rows' values end to end: a tuple per row would keep the garbage collector busy.
        self._batches: dict[tuple[str, ...], list[Any]] = {}
        self._batched = 0
        self._highest_step = -math.inf

    def add(self, row: Row, end: int) -> None:
        keys = tuple(row.cells)
        # Kept in order of last use, so that the newest row gives each metric its last value.
        self._batches[keys] = batch = self._batches.pop(keys, [])
        batch += row.cells.values()
        self._end = end
        self._batched += 1
        if self._batched >= _BATCH_ROWS:
            self._reduce()

    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        start = self._end
        try:
            for row in history.current_rows(record, end) if start is None else history.rows_between(record, start, end):
                self.add(row, end)
        except BaseException:
            self.invalidate()
            raise
        self._end = end

    def as_json(self) -> dict[str, dict[str, Any]]:
        self._reduce()
        return {key: {name: plain_json(value) for name, value in stats.items()} for key, stats in self._metrics.items()}

    def furthest(self, step: int) -> int:
        """`step`, or the highest one logged: a program may set its clock back, or never move it."""
        self._reduce()
        return int(max(step, self._highest_step))

    def _reduce(self) -> None:
        batches, self._batches, self._batched = self._batches, {}, 0
        for keys, batch in batches.items():
            width = len(keys)
            if width > 2:
                self._highest_step = max(self._highest_step, *batch[::width])
            for index, key in enumerate(keys[2:], 2):
                column = batch[index::width]
                stats = self._metrics.setdefault(key, {"count": 0})
                stats.update(count=stats["count"] + len(column), last=column[-1], step=batch[-width])
                if not _are_finite_numbers(column):
                    _count_non_finite(stats, column, batch[::width])
                    column = [value for value in column if isinstance(value, int | float) and value == value]
                if column:
                    low, high = min(column), max(column)
                    stats.update(min=min(low, stats.get("min", low)), max=max(high, stats.get("max", high)))


def _are_finite_numbers(column: list[Any]) -> bool:
    try:
        return math.isfinite(sum(column))
    except (TypeError, OverflowError):
        return False


def _count_non_finite(stats: dict[str, Any], column: list[Any], steps: list[int]) -> None:
    for step, value in zip(steps, column, strict=True):
        if type(value) is float and not math.isfinite(value):
            stats["non_finite"] = stats.get("non_finite", 0) + 1
            stats["non_finite_from"] = min(step, stats.get("non_finite_from", step))
