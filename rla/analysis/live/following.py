"""Keeps up with a record that is still being written, by reading only what was added."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from rla.metrics import history
from rla.metrics.history import end_of_whole_lines, read_chunks
from rla.metrics.rows import STEP
from rla.metrics.views.summary_view import SummaryView
from rla.stored.reading.columns import Floats, has_resume_marker, read_between, read_columns

_SEAM_BYTES = 256

Stamp = tuple[int, int, int, int] | None


def stamp_of(path: str | Path) -> Stamp:
    """Changes when the file does. None if there is no file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Place(NamedTuple):
    """How far a record has been read: always to the end of a line."""

    end: int = 0
    inode: int = 0
    #: The bytes just before `end`, which tell a file that grew from one that was written anew.
    seam: bytes = b""


def advance(record: Path, place: Place) -> tuple[int, Place]:
    """Where to read on, and the place after the last whole line.

    The start is 0 if what was read no longer counts: a resume may have superseded rows, or the file is another.
    """
    inode, seam = _seam_at(record, place.end)
    start = place.end if (inode, seam) == (place.inode, place.seam) else 0
    end = end_of_whole_lines(record, start)
    reached = Place(end, inode, _seam_at(record, end)[1])
    if start and any(map(has_resume_marker, read_chunks(record, start, end))):
        start = 0
    return start, reached


def _seam_at(record: Path, offset: int) -> tuple[int, bytes]:
    """The file's inode, and the bytes before `offset`."""
    with record.open("rb", buffering=0) as file:
        start = file.seek(max(offset - _SEAM_BYTES, 0))
        return os.fstat(file.fileno()).st_ino, file.read(offset - start)


class GrowingColumns:
    """What `read_columns` gives for the record's whole lines."""

    def __init__(self, record: Path, keys: tuple[str, ...]) -> None:
        self._record, self._keys = record, keys
        self._place = Place()
        self.held: Floats = numpy.empty((len(keys), 0))

    def read(self) -> Floats:
        start, place = advance(self._record, self._place)
        if start:
            self.held = numpy.concatenate([self.held, *read_between(self._record, self._keys, start, place.end)], 1)
        else:
            self.held = read_columns(self._record, self._keys, place.end)
        self._place = place
        return self.held


class GrowingSummary:
    """What `summarise` gives for the record's whole lines."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self._place = Place()
        self._view, self._step = SummaryView(), 0

    def read(self) -> dict[str, Any]:
        start, place = advance(self._record, self._place)
        # If reading fails half way, the next one starts afresh.
        self._place = Place()
        if start:
            rows = history.rows_between(self._record, start, place.end)
        else:
            self._view, self._step = SummaryView(), 0
            rows = history.current_rows(self._record, place.end)
        for row in rows:
            if row.has_metrics:
                self._step = max(self._step, row.cells[STEP])
                self._view.add(row, 0)
        self._place = place
        return {"step": self._step, "summary": self._view.as_json()}
