"""`progress.csv`: RFC 4180 in which text stays text, with a column added for each new key.

A new column means rewriting the file. So that late keys cannot make logging quadratic, rewrites have
a budget. Past it, rows are still appended at once with the columns there are, and the new columns are
filled in from the record when the file has grown enough, at an idle moment, or at the end.
"""

from __future__ import annotations

import operator
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import orjson

from rla.metrics import history
from rla.metrics.checksums import Checksum
from rla.metrics.rows import MAX_LINE_BYTES, STEP, TIMESTAMP, Row
from rla.metrics.values import Value
from rla.metrics.views.base import FileView, MismatchError
from rla.store.atomic import replacing
from rla.text import activity

if TYPE_CHECKING:
    from rla.metrics.slab import Slab

CSV_FILE = "progress.csv"

# Bytes rewritten may reach the allowance plus twice the file's size; a rewrite counts as at least the minimum.
_ALLOWANCE_BYTES = 4 << 20
_MINIMUM_COST_BYTES = 64 << 10
# Rewrites at idle moments may take up this share of the time.
_IDLE_SHARE = 0.01
_MAX_CACHED_CELLS = 100_000
_BLOCK_BYTES = 1 << 18

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class CsvView(FileView):
    passes = 2

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._set_columns([STEP, TIMESTAMP])
        self._new_columns: dict[str, None] = {}
        #: The bookmark before the first row that lacks cells.
        self._complete: dict[str, Any] | None = None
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

    def render_slab(self, slab: Slab) -> bytes:
        layout = self._layouts.get(slab.keys) or self._new_layout(slab.keys)
        return layout.lines(slab.printed_cells(), slab.count)

    def header(self, record: Path, end: int) -> bytes:
        columns = dict.fromkeys([STEP, TIMESTAMP])
        for row in history.current_rows(record, end, activity.advance):
            columns |= dict.fromkeys(row.cells_for("csv"))
        self._set_columns(columns)
        self._new_columns, self._complete = {}, None
        return csv_line(list(self._columns))

    def add(self, row: Row | Slab, end: int) -> None:
        if not isinstance(row, Row) and row.keys not in self._layouts:
            # The columns first, or all the slab's rows would be read back from the record.
            self._new_layout(row.keys)
            if self._new_columns and self._is_within_budget():
                self._add_new_columns(self.path.with_name(history.RECORD_FILE))
        super().add(row, end)
        if self._new_columns and self._is_within_budget():
            self._add_new_columns(self.path.with_name(history.RECORD_FILE))

    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        super().catch_up(record, end, thorough)
        is_idle = thorough and time.monotonic() >= self._next_idle_rewrite
        if self._new_columns and (is_idle or not self._may_defer or self._is_within_budget()):
            self._add_new_columns(record)

    def bookmark(self) -> dict[str, Any] | None:
        # Rows that lack cells will be written again, so only those before them can be counted on.
        body = self._complete or super().bookmark()
        return body and body | {"columns": list(self._columns)}

    def cut_back(self, bookmark: dict[str, Any]) -> None:
        header = csv_line(bookmark["columns"])
        with self.path.open("rb") as file:
            start = file.read(len(header))
        if start == header:
            self._cut_in_place(bookmark, len(header))
        elif start.startswith(header.removesuffix(b"\r\n") + b","):
            self._remove_new_columns(bookmark, header)
        else:
            raise MismatchError
        self._set_columns(bookmark["columns"])
        self._new_columns, self._complete = {}, None

    def skip_to(self, record: Path, end: int) -> None:
        # Later, the missing cells could not be read from the record in one stretch.
        if self._new_columns:
            self._add_new_columns(record)
        super().skip_to(record, end)

    def stop_deferring(self) -> None:
        self._may_defer = False

    def _set_columns(self, names: Iterable[str]) -> None:
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._columns = {name: index for index, name in enumerate(names)}

    def _new_layout(self, keys: tuple[str, ...]) -> _Layout:
        if unknown := {key: None for key in keys if key not in self._columns}:
            self._new_columns |= unknown
            self._complete = self._complete or super().bookmark()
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
        start, complete_size = self._complete["end"], self._complete["size"]
        checksum = Checksum()
        self._rewritten_bytes += max(mark[1], _MINIMUM_COST_BYTES)
        self.close()
        self._mark = None  # an interrupt from here on leads to a rebuild
        try:
            self._set_columns([*columns, *self._new_columns])
            with replacing(self.path) as wide, self.path.open("rb") as narrow:
                header_size = wide.write(csv_line(list(self._columns)))
                narrow.seek(self._header_size)
                found = Checksum()
                padded_ending = b"," * len(self._new_columns) + b"\r"
                for chunk in _with_endings(_read_rows(narrow, complete_size, found), b"\r", padded_ending):
                    wide.write(chunk)
                    checksum.update(chunk)
                if found.intdigest() != self._complete["checksum"]:
                    raise MismatchError
                self._write_rows(history.rows_between(record, start, mark[0]), wide, checksum)
                body_size = wide.tell() - header_size
        except MismatchError:
            self.rebuild(record, mark[0])
            return
        except OSError:
            self._set_columns(columns)
            self._mark = mark
            raise
        finally:
            self._next_idle_rewrite = began + (time.monotonic() - began) / _IDLE_SHARE
        self._new_columns, self._complete = {}, None
        self._continue_at(mark[0], header_size, body_size, checksum)

    def _remove_new_columns(self, bookmark: dict[str, Any], header: bytes) -> None:
        """Keys that came after the bookmark gave each row before it some empty cells, and changed nothing else."""
        self.invalidate()
        self.close()
        left, checksum = bookmark["size"], Checksum()
        with replacing(self.path) as narrow, self.path.open("rb") as wide:
            narrow.write(header)
            wide.seek(len(header) - len(b"\r\n"))
            padded_ending = b"," * _skip_rest_of_header(wide) + b"\r"
            for chunk in _with_endings(_read_rows(wide, sys.maxsize), padded_ending, b"\r"):
                checksum.update(chunk[:left])
                left -= narrow.write(chunk[:left])
                if not left:
                    break
            if checksum.intdigest() != bookmark["checksum"]:
                raise MismatchError
        self._continue_from(bookmark, len(header), checksum)


def _skip_rest_of_header(file: BinaryIO) -> int:
    """From the end of a name. Returns the number of names that follow."""
    names = in_quotes = 0
    while line := file.readline(_BLOCK_BYTES):
        parts = line.split(b'"')
        names += sum(part.count(b",") for part in parts[in_quotes::2])
        in_quotes = (in_quotes + len(parts) - 1) % 2
        if line.endswith(b"\n") and not in_quotes:
            break
    return names


def _read_rows(file: BinaryIO, size: int, checksum: Checksum | None = None) -> Iterator[bytes]:
    """At most `size` bytes, in chunks that end with a line, so that no row's ending is split between two."""
    while size > 0 and (chunk := file.read(min(size, _BLOCK_BYTES))):
        chunk += file.readline(min(size - len(chunk), MAX_LINE_BYTES))
        size -= len(chunk)
        if checksum is not None:
            checksum.update(chunk)
        yield chunk


def _with_endings(chunks: Iterable[bytes], old: bytes, new: bytes) -> Iterator[bytes]:
    """Outside quotes a CR only ever ends a row, so rows can gain or lose empty cells without being parsed."""
    in_quotes = 0
    for chunk in chunks:
        parts = chunk.split(b'"')
        parts[in_quotes::2] = [part.replace(old, new) for part in parts[in_quotes::2]]
        in_quotes = (in_quotes + len(parts) - 1) % 2
        yield b'"'.join(parts)


class _Layout:
    """Puts the values of rows with these keys into their columns. Empty columns cost only their commas."""

    def __init__(self, keys: Sequence[str], columns: Mapping[str, int]) -> None:
        """At least two keys must have a column. The others are left out."""
        places = sorted((columns[key], index) for index, key in enumerate(keys) if key in columns)
        self._order = [index for _, index in places]
        self._pick = operator.itemgetter(*self._order)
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

    def lines(self, cells: list[bytes], count: int) -> bytes:
        """From the cells of so many rows, end to end."""
        width, picked = len(cells) // count, cells
        if self._order != list(range(width)):
            picked = [b""] * (count * len(self._order))
            for place, index in enumerate(self._order):
                picked[place :: len(self._order)] = cells[index::width]
        return (self._template * count) % tuple(picked)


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
