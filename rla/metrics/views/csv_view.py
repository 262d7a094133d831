"""`progress.csv`: RFC 4180, with a column added for each new key.

A new column means rewriting the file. So that late keys cannot make logging quadratic, rewrites have
a budget. Past it, rows are still appended at once with the columns there are, and the new columns are
filled in from the record when the file has grown enough, at an idle moment, or at the end.
"""

from __future__ import annotations

import re
import time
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

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class CsvView(FileView):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._columns = dict.fromkeys([STEP, TIMESTAMP])
        self._new_columns: dict[str, None] = {}
        #: The mark before the first row that lacks cells.
        self._complete: tuple[int, int] | None = None
        self._rewritten_bytes = 0
        self._next_idle_rewrite = 0.0
        self._may_defer = True

    def render(self, row: Row) -> bytes:
        cells = row.cells if row.is_simple else row.cells_for("csv")
        if not cells.keys() <= self._columns.keys():
            self._new_columns |= {key: None for key in cells if key not in self._columns}
            self._complete = self._complete or self._mark
        values = list(map(cells.get, self._columns))
        if row.is_simple:
            # A JSON array of numbers is nearly a CSV line, and orjson formats floats ten times faster.
            return orjson.dumps(values)[1:-1].replace(b"null", b"") + b"\r\n"
        return csv_line(values) if len(cells) > 2 else b""

    def header(self, record: Path, end: int) -> bytes:
        self._columns = dict.fromkeys([STEP, TIMESTAMP])
        for row in history.current_rows(record, end):
            self._columns |= dict.fromkeys(row.cells_for("csv"))
        self._new_columns, self._complete = {}, None
        return csv_line(list(self._columns))

    def add(self, row: Row, end: int) -> None:
        super().add(row, end)
        if self._new_columns and self._is_within_budget():
            self._widen(self.path.with_name(history.RECORD_FILE))

    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        super().catch_up(record, end, thorough)
        is_idle = thorough and time.monotonic() >= self._next_idle_rewrite
        if self._new_columns and (is_idle or not self._may_defer or self._is_within_budget()):
            self._widen(record)

    def stop_deferring(self) -> None:
        self._may_defer = False

    def _is_within_budget(self) -> bool:
        assert self._mark is not None
        return self._rewritten_bytes <= _ALLOWANCE_BYTES + self._mark[1]

    def _widen(self, record: Path) -> None:
        assert self._mark is not None and self._complete is not None
        began = time.monotonic()
        mark, (start, complete_size), columns = self._mark, self._complete, self._columns
        self._rewritten_bytes += max(mark[1], _MINIMUM_COST_BYTES)
        self.close()
        self._mark = None  # an interrupt from here on leads to a rebuild
        try:
            self._columns = columns | self._new_columns
            with replacing(self.path) as wide, self.path.open("rb") as narrow:
                wide.write(csv_line(list(self._columns)))
                header_size = narrow.seek(len(csv_line(list(columns))))
                _copy_padded(narrow, wide, complete_size - header_size, b"," * len(self._new_columns))
                wide.writelines(map(self.render, history.rows_between(record, start, mark[0])))
                size = wide.tell()
        except OSError:
            self._mark, self._columns = mark, columns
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
