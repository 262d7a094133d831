"""One line of `metrics.jsonl`, and its encoding as strict JSON. docs/format.md describes it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import orjson

from rla.metrics.values import MAX_REPR, Histogram, Value

STEP = "time-step"
TIMESTAMP = "timestamp"
#: Holds everything in a line that is not the user's.
META = "$rla"
RESERVED_KEYS = frozenset({STEP, TIMESTAMP, META})
RESUME_AFTER = "resume_after_line"
#: Marks a row logged after a checkpoint within the same step of the loop.
AFTER_CHECKPOINT = "after_checkpoint"
#: Marks values that were still pending when the run failed. A resume logs them in their own time.
AT_FAILURE = "at_failure"
#: In a line's meta entry: a file's place in the results directory.
MEDIA = "media"
#: Readers skip a longer line.
MAX_LINE_BYTES = 64 << 20
#: Well below that, so that a line stays readable after the torn half of another, and is cheap to parse.
MAX_WRITTEN_BYTES = 16 << 20
#: Fewer rows are written faster one by one.
MIN_SLAB_ROWS = 8

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_NUMBER_TYPES = frozenset({int, float})
_LINE_START = b'{"time-step":'
_MAX_STEP = 2**63 - 1


class Row:
    """`cells` starts with the step and the timestamp.

    `is_simple` promises finite numbers only and no `meta`, which lets every view take a fast path.
    """

    __slots__ = ("cells", "is_simple", "line", "meta")

    def __init__(self, cells: dict[str, Any], meta: dict[str, Any] | None, line: bytes, is_simple: bool) -> None:
        self.cells = cells
        self.meta = meta
        self.line = line
        self.is_simple = is_simple

    @property
    def has_metrics(self) -> bool:
        return len(self.cells) > 2

    def cells_for(self, view: str) -> dict[str, Any]:
        if not self.meta or "exclude" not in self.meta:
            return self.cells
        excluded = self.meta["exclude"]
        return {key: value for key, value in self.cells.items() if view not in excluded.get(key, ())}


def encode(cells: dict[str, Any], meta: dict[str, Any] | None = None) -> Row:
    if not meta and _NUMBER_TYPES.issuperset(map(type, cells.values())):
        line = orjson.dumps(cells, option=orjson.OPT_APPEND_NEWLINE)
        if b":null" not in line:  # how orjson writes NaN and the infinities
            return Row(cells, None, line, True)
    stored = {key: _to_stored(value) for key, value in cells.items()}
    if meta:
        stored[META] = meta
    return Row(cells, meta, orjson.dumps(stored, option=orjson.OPT_APPEND_NEWLINE), False)


def split(row: Row, warn: Callable[[str], None]) -> Iterator[Row]:
    """Rows of the same step that share out the cells, each short enough to be written."""
    if len(row.line) <= MAX_WRITTEN_BYTES:
        yield row
        return
    items = list(row.cells.items())
    head = dict(items[:2])
    cells = items[2:]
    meta = row.meta or {}
    if len(cells) > 1:
        middle = len(cells) // 2
        for half in (dict(cells[:middle]), dict(cells[middle:])):
            exclude = {key: views for key, views in meta.get("exclude", {}).items() if key in half}
            yield from split(encode(head | half, meta and meta | {"exclude": exclude}), warn)
        return
    limit = f"over {MAX_WRITTEN_BYTES >> 20} MB"
    marks = {name: entry for name, entry in meta.items() if name not in ("event", "exclude")}
    if not cells:
        warn(f"an item of {limit} for TensorBoard is lost, as its file cannot be written. Check the free space.")
        yield encode(head, marks)
        return
    key, value = cells[0]
    warn(f"the key or the value of {key[:80]!r} is {limit}, so it is cut short. Save data of that size as a file.")
    if isinstance(value, str | Histogram):
        value = str(value)[:MAX_REPR]
    yield encode(head | {key[:MAX_REPR]: value}, marks)


def decode(line: bytes) -> Row | None:
    """None for a line that is not a row, such as the half that a kill left. What it returns, every view can write."""
    try:
        cells = orjson.loads(line)
    except orjson.JSONDecodeError:
        # A whole row can follow a byte-order mark, or the torn one of another process.
        start = line.rfind(_LINE_START)
        return decode(line[start:]) if start > 0 else None
    if type(cells) is not dict or type(cells.get(STEP)) is not int or type(cells.get(TIMESTAMP)) not in _NUMBER_TYPES:
        return None
    if cells[STEP] > _MAX_STEP:
        return None
    if not line.startswith(_LINE_START):
        cells = {STEP: cells[STEP], TIMESTAMP: cells[TIMESTAMP]} | cells
    if META not in cells and _NUMBER_TYPES.issuperset(map(type, cells.values())):
        return Row(cells, None, line, line.endswith(b"}\n"))
    meta = cells.pop(META, None)
    if not isinstance(meta, dict) or not _names_views(meta.get("exclude", {})):
        meta = None
    return Row({key: from_stored(value) for key, value in cells.items()}, meta, line, False)


def spell_non_finite(number: float) -> float | str:
    if math.isfinite(number):
        return number
    if math.isnan(number):
        return "NaN"
    return "Infinity" if number > 0 else "-Infinity"


def _to_stored(value: Value) -> Any:
    if type(value) is float:
        return spell_non_finite(value)
    if isinstance(value, Histogram):
        return {"histogram": value._asdict()}
    return {"text": value} if type(value) is str and value in _NON_FINITE else value


def from_stored(value: Any) -> Any:
    if type(value) is str:
        return _NON_FINITE.get(value, value)
    if type(value) not in (dict, list):
        return value
    try:
        return _histogram_from(**value["histogram"]) if "histogram" in value else str(value["text"])
    except (KeyError, TypeError, ValueError):
        return repr(value)


def _histogram_from(size: Any, edges: Any, counts: Any, **statistics: Any) -> Histogram:
    floats = {name: float(number) for name, number in statistics.items()}
    return Histogram(size=int(size), edges=list(map(float, edges)), counts=list(map(int, counts)), **floats)


def _names_views(exclude: Any) -> bool:
    return type(exclude) is dict and all(type(views) is list for views in exclude.values())
