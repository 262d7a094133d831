"""For a reader that stays open while runs are written: it keeps up by reading only what was added."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy

from rla.analysis.aggregating import series
from rla.analysis.catalog import Runs
from rla.errors import RlaError
from rla.metrics import history
from rla.metrics.history import RECORD_FILE, end_of_whole_lines, read_chunks
from rla.metrics.rows import STEP
from rla.metrics.text_log import LOG_FILE
from rla.metrics.views.csv_view import CSV_FILE
from rla.metrics.views.summary_view import SummaryView
from rla.store.finder import list_runs
from rla.store.manifest import MANIFEST_FILE, RUNNING, Manifest
from rla.store.paths import RunPaths, matches_date
from rla.stored.legacy.passwords import masked_text
from rla.stored.reading import summary
from rla.stored.reading.columns import Floats, has_resume_marker, read_between, read_columns
from rla.stored.reading.notes import NOTES_FILE, Notes, read_notes
from rla.stored.reading.sources import metrics_file
from rla.stored.run import StoredRun, batch_of, listed_status

MAX_SERIES_BYTES = 512 << 20

_SEAM_BYTES = 256

Stamp = tuple[int, int, int, int] | None


def stamp_of(path: str | Path) -> Stamp:
    """Changes when the file does. None if there is no file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Cursor(NamedTuple):
    """How far a record has been read: always to the end of a line."""

    end: int = 0
    inode: int = 0
    #: The bytes just before `end`, which tell a file that grew from one that was written anew.
    seam: bytes = b""


def advance(record: Path, cursor: Cursor) -> tuple[int, Cursor]:
    """Where to read on, and the cursor after the last whole line.

    The start is 0 if what was read no longer counts: a resume may have superseded rows, or the file is another.
    """
    inode, seam = _seam_at(record, cursor.end)
    start = cursor.end if (inode, seam) == (cursor.inode, cursor.seam) else 0
    end = end_of_whole_lines(record, start)
    reached = Cursor(end, inode, _seam_at(record, end)[1])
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
        self._cursor = Cursor()
        self.held: Floats = numpy.empty((len(keys), 0))

    def read(self) -> Floats:
        start, cursor = advance(self._record, self._cursor)
        if start:
            self.held = numpy.concatenate([self.held, *read_between(self._record, self._keys, start, cursor.end)], 1)
        else:
            self.held = read_columns(self._record, self._keys, cursor.end)
        self._cursor = cursor
        return self.held


class GrowingSummary:
    """What `summarise` gives for the record's whole lines."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self._cursor = Cursor()
        self._view = SummaryView()
        self._step = 0

    def read(self) -> Manifest:
        start, cursor = advance(self._record, self._cursor)
        # If reading fails half way, the next one starts afresh.
        self._cursor = Cursor()
        if start:
            rows = history.rows_between(self._record, start, cursor.end)
        else:
            self._view, self._step = SummaryView(), 0
            rows = history.current_rows(self._record, cursor.end)
        for row in rows:
            if row.has_metrics:
                self._step = max(self._step, row.cells[STEP])
                self._view.add(row, 0)
        self._cursor = cursor
        return {"step": self._step, "summary": self._view.as_json()}


class _FollowedRun(StoredRun):
    """Takes over from the previous look at the same run, so that its summary needs only the new rows."""

    def __init__(self, paths: RunPaths, earlier: _FollowedRun | None) -> None:
        super().__init__(paths)
        self._summary: GrowingSummary = earlier._summary if earlier else GrowingSummary(self.log_dir / RECORD_FILE)

    @functools.cached_property
    def _notes(self) -> Notes:
        """Read while the run has just been checked, and not again for every table."""
        return read_notes(self.log_dir)

    @functools.cached_property
    def _progress(self) -> Manifest:
        if listed_status(self) == RUNNING and summary.is_quick_to_read(self.log_dir):
            with contextlib.suppress(OSError):
                return self._summary.read()
        return super()._progress


class _Entry(NamedTuple):
    folder: str
    stamps: list[Stamp]
    run: _FollowedRun | None = None
    status: str = ""
    problem: str = ""
    batch: RunPaths | None = None


class LiveCatalog:
    """A run that has not changed stays the same object, so whatever was worked out from it still holds.

    `check` may refuse a run by raising. One thread at a time may call `refresh`.
    """

    def __init__(self, root: Path, date: str = "*", check: Callable[[RunPaths], None] = lambda _: None) -> None:
        self._root, self._date, self._check = root, date, check
        self._entries: dict[RunPaths, _Entry] = {}
        self._batch_stamps: dict[RunPaths, list[Stamp]] = {}
        #: A new object whenever anything has changed.
        self.runs = Runs([])
        #: The runs that are left out, and why.
        self.problems: dict[RunPaths, str] = {}

    def refresh(self) -> bool:
        """Whether anything changed."""
        found = [paths for paths in list_runs(self._root) if matches_date(self._date, paths.day, paths.name)]
        entries = {paths: self._current(paths, self._entries.get(paths)) for paths in found}
        # A batch's log, checkpoints and heartbeat change no file of its members.
        batches = {entry.batch for entry in entries.values() if entry.batch}
        earlier, self._batch_stamps = self._batch_stamps, {batch: _stamps_of_batch(batch) for batch in batches}
        if entries == self._entries:
            return earlier != self._batch_stamps
        self._entries = entries
        self.runs = Runs(entry.run for entry in entries.values() if entry.run)
        self.problems = {paths: entry.problem for paths, entry in entries.items() if entry.problem}
        return True

    def _current(self, paths: RunPaths, entry: _Entry | None) -> _Entry:
        folder = entry.folder if entry else f"{paths.log}{os.sep}"
        # The folder's own stamp covers the files that come and go.
        stamps = [stamp_of(folder + name) for name in ("", MANIFEST_FILE, RECORD_FILE, CSV_FILE, NOTES_FILE)]
        try:
            # A process that dies changes no file.
            if entry and entry.stamps == stamps and not _has_stopped(entry):
                return entry
            self._check(paths)
            run = _FollowedRun(paths, entry.run if entry else None)
            # Read now, so that no two threads share the summary.
            _ = run.step, run.params, run.tags
            return _Entry(folder, stamps, run, listed_status(run), batch=batch_of(run))
        except FileNotFoundError:
            return _Entry(folder, stamps, problem=f"{paths.task_folder}/{paths.record_date} has no {MANIFEST_FILE}.")
        except (RlaError, OSError, RecursionError) as error:
            return _Entry(folder, stamps, problem=masked_text(str(error)))


def _stamps_of_batch(batch: RunPaths) -> list[Stamp]:
    return [stamp_of(path) for path in (batch.log / MANIFEST_FILE, batch.log / LOG_FILE, batch.checkpoint)]


def _has_stopped(entry: _Entry) -> bool:
    return entry.run is not None and entry.status == RUNNING and entry.run.status != RUNNING


class _Held(NamedTuple):
    stamp: Stamp
    series: Floats
    #: Only while the run is live.
    columns: GrowingColumns | None

    @property
    def size(self) -> int:
        return self.series.nbytes + (self.columns.held.nbytes if self.columns else 0)


class LiveSeries:
    """Keeps series in memory, and reads of a live run only the new rows.

    Past MAX_SERIES_BYTES, forgets what was asked for longest ago.
    """

    def __init__(self) -> None:
        self._held: dict[tuple[Path, str, str], _Held] = {}
        self._free = MAX_SERIES_BYTES
        self._lock = threading.Lock()

    def read(self, run: StoredRun, metric: str, x: str) -> Floats:
        """The rows that `series.read_one` gives as they were logged, which is how curves take them."""
        file = metrics_file(run.log_dir)
        key = (file, metric, x)
        with self._lock:
            if held := self._held.pop(key, None):
                self._free += held.size
            stamp = stamp_of(file)
            # The row that a killed run had open is not in its record.
            has_stopped = held and held.columns and listed_status(run) != RUNNING
            if stamp is None or not held or held.stamp != stamp or has_stopped:
                if stamp and file.name == RECORD_FILE and listed_status(run) == RUNNING:
                    columns = (held and held.columns) or GrowingColumns(file, series.keys_for(metric, x))
                    held = _Held(stamp, series.from_columns(columns.read(), metric, x, as_logged=True), columns)
                else:
                    held = _Held(stamp, series.read_one(run, metric, x, as_logged=True)[0], None)
            self._free -= held.size
            while self._free < 0 and self._held:
                self._free += self._held.pop(next(iter(self._held))).size
            self._held[key] = held
            return held.series
