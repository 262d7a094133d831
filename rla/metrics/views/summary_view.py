"""The last, least and greatest value of each metric, for `run.json`.

A histogram counts as its mean, and text that spells a number as that number.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.metrics import history
from rla.metrics.rows import Row
from rla.metrics.values import Value, as_number, is_blank
from rla.metrics.views.base import View
from rla.metrics.views.json_view import plain_json
from rla.text import activity

if TYPE_CHECKING:
    from rla.metrics.slab import Slab

_BATCH_ROWS = 128
# Past this many characters, last values are cut short, or `run.json` could outgrow what readers accept.
_MAX_TEXT_IN_ALL = 1_000_000
_SHORT_TEXT = 100
# Such as 007 or a commit's hash. No format writes a number so, and shown as one it would be another name.
_IDENTIFIER = re.compile(r"0\d+|\d+[eE]\d+|\d{19,}")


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
        #: By key, how many values were text that is no number.
        self._texts: Counter[str] = Counter()
        self._highest_step = -math.inf
        #: Not zero if an interrupt has left a row half counted. A bookmark would pass that on to every resume.
        self._unfinished_changes = 0

    def add(self, row: Row | Slab, end: int) -> None:
        self._unfinished_changes += 1
        values: Iterable[Value]
        if isinstance(row, Row):
            keys, values, count = tuple(row.cells), row.cells.values(), 1
        else:
            keys, values, count = row.keys, row.values, row.count
        # Kept in order of last use, so that the newest row gives each metric its last value.
        self._batches[keys] = batch = self._batches.pop(keys, [])
        batch += values
        self._end = end
        self._batched += count
        self._unfinished_changes -= 1
        if self._batched >= _BATCH_ROWS:
            self._reduce()

    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        start = self._end
        try:
            if start is None:
                with activity.showing(f"rebuilding {self.label}", end):
                    self._add_all(history.current_rows(record, end, activity.advance), end)
            elif start < end:
                self._add_all(history.rows_between(record, start, end), end)
        except BaseException:
            self.invalidate()
            raise
        self._end = end

    def bookmark(self) -> dict[str, Any] | None:
        if self._unfinished_changes:
            return None
        self._reduce()
        return {
            "end": self._end,
            "metrics": {key: dict(stats) for key, stats in self._metrics.items()},
            "texts": dict(self._texts),
            "highest_step": self._highest_step,
        }

    def cut_back(self, bookmark: dict[str, Any]) -> None:
        self.invalidate()
        self._metrics = {key: dict(stats) for key, stats in bookmark["metrics"].items()}
        self._texts = Counter(bookmark["texts"])
        self._highest_step = bookmark["highest_step"]
        self._end = bookmark["end"]

    def skip_to(self, record: Path, end: int) -> None:
        self._end = end

    def as_json(self) -> dict[str, dict[str, Any]]:
        self._reduce()
        found = {key: {name: plain_json(each) for name, each in stats.items()} for key, stats in self._metrics.items()}
        texts = [facts for facts in found.values() if type(facts["last"]) is str]
        if sum(len(facts["last"]) for facts in texts) > _MAX_TEXT_IN_ALL:
            for facts in texts:
                facts["last"] = facts["last"][:_SHORT_TEXT]
        for key, count in self._texts.items():
            if "min" in found[key]:
                found[key]["not_numbers"] = count
        return found

    def furthest(self, step: int) -> int:
        """`step`, or the highest one logged: a program may set its clock back, or never move it."""
        self._reduce()
        return int(max(step, self._highest_step))

    def _add_all(self, rows: Iterable[Row], end: int) -> None:
        for row in rows:
            self.add(row, end)

    def _reduce(self) -> None:
        self._unfinished_changes += 1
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
                    column = self._numbers_in(key, column, batch[::width])
                if column:
                    low, high = min(column), max(column)
                    # Of equal values, such as 0.0 and -0.0, the earlier stays, wherever a batch ends.
                    stats.update(min=min(stats.get("min", low), low), max=max(stats.get("max", high), high))
        self._unfinished_changes -= 1

    def _numbers_in(self, key: str, column: list[Value], steps: list[int]) -> list[float]:
        """Those but NaN. Counts what a curve passes over."""
        stats, numbers = self._metrics[key], []
        for step, value in zip(steps, column, strict=True):
            number = as_number(value)
            if number is None:
                if not is_blank(value):
                    self._texts[key] += 1
                continue
            if not math.isfinite(number):
                stats["non_finite"] = stats.get("non_finite", 0) + 1
                stats["non_finite_from"] = min(step, stats.get("non_finite_from", step))
            if not math.isnan(number):
                numbers.append(number)
        stats["last"] = as_last(column[-1])
        return numbers


def as_last(value: Value) -> Value:
    """A metric's last value as the summary has it, so that runs sort and compare by it."""
    number = as_number(value)
    if number is None or (isinstance(value, str) and _IDENTIFIER.fullmatch(value)):
        return value
    return number


def _are_finite_numbers(column: list[Any]) -> bool:
    try:
        return math.isfinite(sum(column))
    except (TypeError, OverflowError):
        return False
