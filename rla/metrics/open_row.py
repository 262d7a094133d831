"""The row that values join one by one, as from `add_scalar`, and the file that lets them outlast a kill meanwhile.

The record is only ever appended to, so a row goes there once it is complete. Until then each value is a line of
`open_row.jsonl`. docs/format.md describes it.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rla.metrics import history
from rla.metrics.append_file import AppendFile
from rla.metrics.rows import STEP, TIMESTAMP, Row, decode, encode
from rla.store import reader
from rla.text.notices import WarnOnce

OPEN_ROW_FILE = "open_row.jsonl"

#: In the meta entry of a row's first line: the size of the record just then.
_RECORD_BYTES = "record_bytes"
# Emptying the file costs as much as many lines, so rows that are over stay in it until it has this size.
_MAX_STALE_BYTES = 64 << 10


class OpenRow:
    """The caller holds a lock."""

    def __init__(self, record: Path, warn_once: WarnOnce) -> None:
        #: Empty while no row is open. Otherwise it starts with the step and the timestamp.
        self.cells: dict[str, Any] = {}
        self.mark: dict[str, Any] | None = None
        self._exclude: dict[str, list[str]] = {}
        self._record = record
        self._warn_once = warn_once
        self._file = AppendFile(record.with_name(OPEN_ROW_FILE), warn_once)
        self._size = 0

    def begin(self, cells: dict[str, Any], mark: dict[str, Any] | None, exclude: Collection[str], after: int) -> None:
        """`after` is the size of the record."""
        if self._size > _MAX_STALE_BYTES or self._file.has_backlog:
            self._file.empty()
        self.cells, self.mark, self._exclude = cells, mark, {}
        meta = {_RECORD_BYTES: after, **(mark or {}), **self._excluding(list(cells)[2:], exclude)}
        self._size = self._file.append(encode(cells, meta).line) or self._size

    def add(self, cells: dict[str, Any], exclude: Collection[str]) -> None:
        own = self.cells
        own |= cells
        line = {STEP: own[STEP], TIMESTAMP: own[TIMESTAMP], **cells}
        meta = self._excluding(cells, exclude) if exclude else None
        self._size = self._file.append(encode(line, meta).line) or self._size

    def take(self) -> Row:
        cells, self.cells = self.cells, {}
        meta = {"exclude": self._exclude} if self._exclude else {}
        return encode(cells, meta | (self.mark or {}) or None)

    def close(self) -> None:
        self._file.close()
        if self._size:
            complete_open_row(self._record, self._warn_once)

    def leave(self) -> None:
        """The row and its file are another process's."""
        self.cells, self._size = {}, 0
        self._file.after_fork()

    def _excluding(self, keys: Collection[str], views: Collection[str]) -> dict[str, Any]:
        if not views:
            return {}
        exclude = {key: list(views) for key in keys}
        self._exclude |= exclude
        return {"exclude": exclude}


def read_open_row(record: Path) -> Row | None:
    """The row that is not yet in the record, if there is one. Call it after reading the record, or it may come twice."""
    file = record.with_name(OPEN_ROW_FILE)
    status = reader.status(file)
    if not status or not status.st_size:
        return None
    cells: dict[str, Any] = {}
    meta: dict[str, Any] = {}
    for line in filter(None, map(decode, history.lines(file))):
        if type((line.meta or {}).get(_RECORD_BYTES)) is int:
            cells, meta = line.cells, line.meta or {}
        elif cells and _start_of(line.cells) == _start_of(cells):
            cells |= line.cells
            if line.meta:
                meta["exclude"] = meta.get("exclude", {}) | line.meta.get("exclude", {})
    if not cells or _is_over(cells, record, max(meta.pop(_RECORD_BYTES), 0)):
        return None
    return encode(cells, meta or None)


def complete_open_row(record: Path, warn_once: WarnOnce) -> None:
    """Moves it to the record. No process may be adding to it."""
    target = AppendFile(record, warn_once)
    # Readers still find a row that could not be moved.
    with contextlib.suppress(OSError), contextlib.closing(target):
        if row := read_open_row(record):
            target.append(row.line)
        if not target.has_backlog:
            # Not deleted, since a remote would keep its copy.
            os.truncate(record.with_name(OPEN_ROW_FILE), 0)


def _is_over(cells: dict[str, Any], record: Path, start: int) -> bool:
    """Whether the record has the row by now, or a resume has gone back behind it."""
    for row in filter(None, map(decode, history.lines(record, start))):
        is_same = _start_of(row.cells) == _start_of(cells) and row.has_metrics
        if is_same or history.resume_target(row) is not None:
            return True
    return False


def _start_of(cells: dict[str, Any]) -> tuple[int, float]:
    return cells[STEP], cells[TIMESTAMP]
