"""Rows that values join one by one, as from `add_scalar`, and the file that lets them outlast a kill meanwhile.

The record is only ever appended to, so a row can go there only once it is complete. Until then each value is a
line of `open_rows.jsonl`. As that makes them safe, complete rows may wait a moment too, and go together.
docs/format.md describes the file.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import time
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.metrics import history
from rla.metrics.append_file import AppendFile
from rla.metrics.journal import Journal
from rla.metrics.rows import MIN_SLAB_ROWS, STEP, TIMESTAMP, Row, decode, encode
from rla.store import reader
from rla.text.notices import WarnOnce

if TYPE_CHECKING:
    from rla.metrics.slab import Slab

OPEN_ROWS_FILE = "open_rows.jsonl"

#: In a line's meta entry: the record's size, when it held all the rows of earlier lines.
_RECORD_BYTES = "record_bytes"
#: In a line's meta entry: its values take the place of those that the row has under their keys.
_REPLACES = "replaces"
# Emptying the file costs as much as many lines, so rows that are in the record stay in it until it has this size.
_MAX_STALE_BYTES = 256 << 10
_MAX_WAITING_VALUES = 4096
_MAX_WAITING_SECONDS = 0.2

Cells = dict[str, Any]
Meta = dict[str, Any] | None


class OpenRows:
    """The caller holds a lock."""

    def __init__(self, journal: Journal, warn_once: WarnOnce) -> None:
        #: Of the row that values still join, with the step and the timestamp first. Empty if there is none.
        self.cells: Cells = {}
        self.mark: Meta = None
        self._exclude: dict[str, list[str]] = {}
        #: Complete rows that are not yet in the record.
        self.waiting: list[tuple[Cells, Meta]] = []
        self._waiting_values = 0
        self._due = 0.0
        self._journal = journal
        self._warn_once = warn_once
        self._file: io.FileIO | None = None
        self._size = 0

    def takes(self, keys: Collection[str], step: int, mark: Meta) -> bool:
        cells = self.cells
        return bool(cells) and cells[STEP] == step and self.mark == mark and cells.keys().isdisjoint(keys)

    def begin(self, cells: Cells, mark: Meta, exclude: Collection[str]) -> None:
        self.cells, self.mark = cells, mark
        meta = mark
        if exclude:
            meta = (meta or {}) | self._excluding(list(cells)[2:], exclude)
        if not self.waiting:
            if self._file and self._size > _MAX_STALE_BYTES:
                with contextlib.suppress(OSError):
                    self._size = self._file.truncate(0)
            meta = (meta or {}) | {_RECORD_BYTES: self._journal.size()}
        self._append(encode(cells, meta).line)

    def add(self, cells: Cells, exclude: Collection[str], replaces: bool) -> None:
        own = self.cells
        own |= cells
        meta = self._excluding(cells, exclude) if exclude else None
        if replaces:
            meta = (meta or {}) | {_REPLACES: True}
        self._append(encode({STEP: own[STEP], TIMESTAMP: own[TIMESTAMP], **cells}, meta).line)

    def complete(self) -> Cells:
        """Ends the open row, and returns it."""
        cells, self.cells = self.cells, {}
        if not cells:
            return cells
        meta = self.mark
        if self._exclude:
            meta, self._exclude = {"exclude": self._exclude} | (meta or {}), {}
        self.waiting.append((cells, meta))
        self._waiting_values += len(cells)
        if self._waiting_values >= _MAX_WAITING_VALUES or time.monotonic() >= self._due:
            self.write_waiting()
        return cells

    def write_waiting(self) -> None:
        waiting, self.waiting, self._waiting_values = self.waiting, [], 0
        for item in _in_slabs(waiting):
            if isinstance(item, Row):
                self._journal.write(item)
            else:
                self._journal.write_slab(item)
        self._due = time.monotonic() + _MAX_WAITING_SECONDS

    def close(self) -> None:
        self.leave()
        if self._size and not self._journal.has_backlog:
            recover_open_rows(self._journal.path, self._warn_once)

    def leave(self) -> None:
        """Closes the file, and changes nothing."""
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError):
                file.close()

    def _append(self, line: bytes) -> None:
        """What cannot be written need not wait: its row is in memory, and on its way to the record."""
        try:
            if self._file is None:
                self._file = io.FileIO(self._journal.path.with_name(OPEN_ROWS_FILE), "a")
            self._size += self._file.write(line)
        except OSError as error:
            self.leave()
            self._warn_once.cannot_write(OPEN_ROWS_FILE, error)

    def _excluding(self, keys: Collection[str], views: Collection[str]) -> dict[str, Any]:
        exclude = {key: list(views) for key in keys}
        self._exclude |= exclude
        return {"exclude": exclude}


def _in_slabs(rows: list[tuple[Cells, Meta]]) -> Iterator[Row | Slab]:
    if len(rows) < MIN_SLAB_ROWS:
        yield from itertools.starmap(encode, rows)
        return
    for (keys, types, meta), group in itertools.groupby(rows, _shape_of):
        alike = [cells for cells, _ in group]
        if len(alike) < MIN_SLAB_ROWS or meta or not {int, float}.issuperset(types):
            yield from (encode(cells, meta) for cells in alike)
            continue
        import numpy

        from rla.metrics.slab import Slab

        steps, timestamps, *columns = map(numpy.array, zip(*map(dict.values, alike), strict=True))
        yield Slab(steps, timestamps, dict(zip(keys[2:], columns, strict=True)), None)


def _shape_of(row: tuple[Cells, Meta]) -> tuple[tuple[str, ...], tuple[type, ...], Meta]:
    cells, meta = row
    return tuple(cells), tuple(map(type, cells.values())), meta


def read_open_rows(record: Path) -> list[Row]:
    """Those that are not in the record. Call it after reading that, or a row may come twice."""
    file = record.with_name(OPEN_ROWS_FILE)
    status = reader.status(file)
    if not status or not status.st_size:
        return []
    start, rows = _latest_rows(file)
    stored = Counter[tuple[int, float]]()
    for row in history.rows_between(record, start, reader.retried(record, record.stat).st_size) if rows else ():
        if history.resume_target(row) is not None:
            return []
        stored[_start_of(row.cells)] += row.has_metrics
    missing = []
    for cells, meta in rows:
        stored[_start_of(cells)] -= 1
        if stored[_start_of(cells)] < 0:
            missing.append(encode(cells, meta or None))
    return missing


def recover_open_rows(record: Path, warn_once: WarnOnce) -> None:
    """Moves them to the record. No process may be adding to them."""
    target = AppendFile(record, warn_once)
    # Readers still find rows that could not be moved.
    with contextlib.suppress(OSError), contextlib.closing(target):
        for row in read_open_rows(record):
            target.append(row.line)
        if not target.has_backlog:
            # Not deleted, since a remote would keep its copy.
            os.truncate(record.with_name(OPEN_ROWS_FILE), 0)


def _latest_rows(file: Path) -> tuple[int, list[tuple[Cells, dict[str, Any]]]]:
    """The last size of the record that the file names, and the rows from there on."""
    lines = list(history.lines(file))
    word = f'"{_RECORD_BYTES}":'.encode()
    latest: list[Row] = []
    for line in reversed(lines):
        if row := decode(line):
            latest.append(row)
            if word in line and type(start := (row.meta or {}).pop(_RECORD_BYTES, None)) is int:
                return max(start, 0), _joined(latest[::-1])
    return 0, []


def _joined(lines: list[Row]) -> list[tuple[Cells, dict[str, Any]]]:
    rows: list[tuple[Cells, dict[str, Any]]] = []
    for line in lines:
        given = line.meta or {}
        cells, meta = rows[-1] if rows else ({}, {})
        fits = given.pop(_REPLACES, False) or len(cells.keys() & line.cells.keys()) == 2
        if not (cells and fits and _start_of(cells) == _start_of(line.cells)):
            rows.append((line.cells, given))
            continue
        cells |= line.cells
        if "exclude" in given:
            meta["exclude"] = meta.get("exclude", {}) | given["exclude"]
    return rows


def _start_of(cells: Cells) -> tuple[int, float]:
    return cells[STEP], cells[TIMESTAMP]
