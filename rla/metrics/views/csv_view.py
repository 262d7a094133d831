"""`progress.csv`: RFC 4180 in which text stays text, with a column added for each new key.

A new column means rewriting the file. So that late keys cannot make logging quadratic, rewrites have
a budget. Past it, rows are still appended at once with the columns there are, and the new columns are
filled in from the record when the file has grown enough, at an idle moment, or at the end.
"""

from __future__ import annotations

import operator
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import orjson

from rla.metrics import history
from rla.metrics.rows import STEP, TIMESTAMP, Row
from rla.metrics.values import Value
from rla.metrics.views.base import FileView
from rla.store.atomic import replacing

CSV_FILE = "progress.csv"

# Bytes rewritten may reach the allowance plus twice the file's size; a rewrite counts as at least the minimum.
_ALLOWANCE_BYTES = 4 << 20
_MINIMUM_COST_BYTES = 64 << 10
# Rewrites at idle moments may take up this share of the time.
_IDLE_SHARE = 0.01
_MAX_CACHED_CELLS = 100_000

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class CsvView(FileView):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._set_columns([STEP, TIMESTAMP])
        self._new_columns: dict[str, None] = {}
        #: The mark before the first row that lacks cells.
        self._complete: tuple[int, int] | None = None
        self._rewritten_bytes = 0
        self._next_idle_rewrite = 0.0
        self._may_defer = True

    def render(self, row: Row) -> bytes:
        cells = row.cells if row.is_simple else row.cells_for("csv")
        keys = tuple(cells)
        layout = self._layouts.get(keys) or self._new_layout(keys)
        if row.is_simple:
            return layout.line_of_numbers(tuple(cells.values()))
        return layout.line(tuple(cells.values())) if len(cells) > 2 else b""

    def header(self, record: Path, end: int) -> bytes:
        columns = dict.fromkeys([STEP, TIMESTAMP])
        for row in history.current_rows(record, end):
            columns |= dict.fromkeys(row.cells_for("csv"))
        self._set_columns(columns)
        self._new_columns, self._complete = {}, None
        return csv_line(list(self._columns))

    def add(self, row: Row, end: int) -> None:
        super().add(row, end)
        if self._new_columns and self._is_within_budget():
            self._add_new_columns(self.path.with_name(history.RECORD_FILE))

    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        super().catch_up(record, end, thorough)
        is_idle = thorough and time.monotonic() >= self._next_idle_rewrite
        if self._new_columns and (is_idle or not self._may_defer or self._is_within_budget()):
            self._add_new_columns(record)

    def stop_deferring(self) -> None:
        self._may_defer = False

    def _set_columns(self, names: Iterable[str]) -> None:
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._columns = {name: index for index, name in enumerate(names)}

    def _new_layout(self, keys: tuple[str, ...]) -> _Layout:
        if unknown := {key: None for key in keys if key not in self._columns}:
            self._new_columns |= unknown
            self._complete = self._complete or self._mark
        if len(self._layouts) * len(self._columns) > _MAX_CACHED_CELLS:
            self._layouts.clear()
        layout = self._layouts[keys] = _Layout(keys, self._columns)
        return layout

    def _is_within_budget(self) -> bool:
        assert self._mark is not None
        return self._rewritten_bytes <= _ALLOWANCE_BYTES + self._mark[1]

    def _add_new_columns(self, record: Path) -> None:
        assert self._mark is not None and self._complete is not None
        began = time.monotonic()
        mark, columns = self._mark, self._columns
        start, complete_size = self._complete
        self._rewritten_bytes += max(mark[1], _MINIMUM_COST_BYTES)
        self.close()
        self._mark = None  # an interrupt from here on leads to a rebuild
        try:
            self._set_columns([*columns, *self._new_columns])
            with replacing(self.path) as wide, self.path.open("rb") as narrow:
                wide.write(csv_line(list(self._columns)))
                header_size = narrow.seek(len(csv_line(list(columns))))
                _copy_padded(narrow, wide, complete_size - header_size, b"," * len(self._new_columns))
                wide.writelines(map(self.render, history.rows_between(record, start, mark[0])))
                size = wide.tell()
        except OSError:
            self._set_columns(columns)
            self._mark = mark
            raise
        finally:
            self._next_idle_rewrite = began + (time.monotonic() - began) / _IDLE_SHARE
        self._new_columns, self._complete = {}, None
        self._continue_at(mark[0], size)


def _copy_padded(source: BinaryIO, target: BinaryIO, size: int, padding: bytes) -> None:
    """Outside quotes a CR only ever ends a row, so rows can be padded without parsing them."""
    in_quotes = 0
    while size > 0 and (chunk := source.read(min(size, 1 << 18))):
        size -= len(chunk)
        parts = chunk.split(b'"')
        parts[in_quotes::2] = [part.replace(b"\r", padding + b"\r") for part in parts[in_quotes::2]]
        in_quotes = (in_quotes + len(parts) - 1) % 2
        target.write(b'"'.join(parts))


class _Layout:
    """Puts the values of rows with these keys into their columns. Empty columns cost only their commas."""

    def __init__(self, keys: Sequence[str], columns: Mapping[str, int]) -> None:
        """At least two keys must have a column. The others are left out."""
        places = sorted((columns[key], index) for index, key in enumerate(keys) if key in columns)
        self._pick = operator.itemgetter(*(index for _, index in places))
        self._has_gaps = places[-1][0] >= len(places)
        self._ending = b"," * (len(columns) - len(places)) + b"\r\n"
        slots = [b""] * len(columns)
        for column, _ in places:
            slots[column] = b"%b"
        self._template = b",".join(slots) + b"\r\n"

    def line(self, values: Sequence[Value]) -> bytes:
        return self._template % tuple(_cell(value).encode() for value in self._pick(values))

    def line_of_numbers(self, values: Sequence[float]) -> bytes:
        # A JSON array of numbers is nearly a CSV line, and orjson formats floats ten times faster.
        cells = orjson.dumps(self._pick(values))[1:-1]
        return self._template % tuple(cells.split(b",")) if self._has_gaps else cells + self._ending


def csv_line(values: list[Value]) -> bytes:
    return (",".join(map(_cell, values)) + "\r\n").encode()


def _cell(value: Value) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = as_text(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def as_text(value: str) -> str:
    # pandas and older csv modules stop at a NUL. The apostrophe keeps a spreadsheet from running text.
    return ("'" if _FORMULA.match(value) else "") + value.replace("\0", "\\0")
