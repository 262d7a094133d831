"""Appends rows to the record and keeps the views in step with it.

Each view knows up to which byte of the record it is current. Normally it is handed each row as that is
written. After any gap (a failed write, a row from a forked child, an interrupt) it reads what it missed.
A resume cuts each view back to the checkpoint's bookmark, and rebuilds only one that no longer matches it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.metrics import history
from rla.metrics.append_file import AppendFile
from rla.metrics.bookmark import Bookmark, RecordIndex
from rla.metrics.rows import MAX_WRITTEN_BYTES, RESUME_AFTER, STEP, TIMESTAMP, Row, encode, split
from rla.metrics.views.base import View
from rla.store import reader
from rla.store.atomic import sync_file
from rla.text import activity
from rla.text.notices import WarnOnce

if TYPE_CHECKING:
    from rla.metrics.slab import Slab

# After a failure, retries may take up this share of the time.
_RETRY_SHARE = 0.05


class Journal:
    """The caller holds a lock around every method but `index`, `line_number` and `sync`."""

    def __init__(self, folder: Path, views: Sequence[View], warn_once: WarnOnce) -> None:
        self.path = folder / history.RECORD_FILE
        self._record = AppendFile(self.path, warn_once)
        self._views = views
        self._warn_once = warn_once
        self._index = RecordIndex.empty()
        #: The bookmark that the record was last found to match.
        self._bookmark: Bookmark | None = None
        self._retry_at = 0.0
        self._is_updating = False
        #: Between `release_files` and the next row.
        self._is_released = False
        try:
            file = self._record.open()
        except OSError:
            # Only a record that is there can have a stale handle. Else the folder cannot be written.
            if not reader.exists(self.path):
                raise
            file = reader.retried(self.path, self._record.open)
        self._identity = os.fstat(file.fileno()).st_ino

    def write(self, row: Row | Slab) -> None:
        if len(row.line) > MAX_WRITTEN_BYTES and isinstance(row, Row):
            for part in split(row, lambda text: self._warn_once(text, text)):
                self.write(part)
            return
        if self._is_released:
            self._reopen()
        end = self._record.append(row.line)
        if self._is_updating:
            return  # logged from a signal handler; the views notice the gap later
        start = -1 if end is None else end - len(row.line)
        in_step = end is not None
        try:
            self._is_updating = True
            for view in self._views:
                if view.offset != start or end is None:
                    in_step = False
                    continue
                # An interrupt or a failure leaves the view unplaced, so `catch_up` repairs it.
                view.offset = None
                try:
                    view.add(row, end)
                    view.offset = end
                except Exception as error:
                    self._fail(view, error)
        finally:
            self._is_updating = False
        if not in_step and not self._record.has_backlog and time.monotonic() >= self._retry_at:
            self.catch_up()

    def write_slab(self, slab: Slab) -> None:
        """Views that are behind catch up first. Afterwards, each would have to parse all the slab's rows."""
        if not self._record.has_backlog and time.monotonic() >= self._retry_at:
            with contextlib.suppress(OSError):
                size = os.stat(self.path).st_size
                if any(view.offset != size for view in self._views):
                    self.catch_up()
        self.write(slab)

    def catch_up(self, thorough: bool = False) -> None:
        """`thorough` also checks the files and does deferred work. It is for idle moments and the end."""
        if self._is_updating or not self._record.drain() or not self._views:
            return
        began = time.monotonic()
        try:
            self._is_updating = True
            if self._is_released:
                self._check_identity(reader.retried(self.path, self.path.stat))
            end = history.end_of_whole_lines(self.path)
            for view in self._views:
                try:
                    view.offset = None
                    view.catch_up(self.path, end, thorough)
                    view.offset = end
                except Exception as error:
                    self._fail(view, error)
                    self._retry_at = began + (time.monotonic() - began) / _RETRY_SHARE
        except OSError as error:
            for view in self._views:
                view.offset = None
            self._warn_once("unread", f"the views wait until the record can be read. Training goes on. {error}")
            self._retry_at = began + (time.monotonic() - began) / _RETRY_SHARE
        finally:
            self._is_updating = False
        if self._is_released:
            self.release_files()

    def release_files(self) -> None:
        """Until the next row, the journal holds no descriptor between calls."""
        if self._is_updating:
            return  # called from a signal handler
        self._is_released = True
        self._record.release()
        for view in self._views:
            view.release()

    def bookmark_views(self, position: int) -> dict[str, Any]:
        """For a `Bookmark` at the record's end."""
        if any(view.offset != position for view in self._views) and time.monotonic() >= self._retry_at:
            self.catch_up()
        marks = {view.label: view.bookmark() for view in self._views if view.offset == position}
        return {label: mark for label, mark in marks.items() if mark is not None}

    def use_bookmark(self, bookmark: Bookmark | None) -> None:
        """Spares the calls that follow from parsing what came before it, if the record still matches it."""
        index = bookmark.verified_index(self.path) if bookmark else None
        self._bookmark = bookmark if index else None
        self._index = index or self._index

    def lines_after(self, line: int) -> Iterator[bytes]:
        if self._bookmark and self._bookmark.lines == line:
            return history.lines(self.path, self._bookmark.size)
        return itertools.islice(history.lines(self.path), line, None)

    def supersede_after(self, line: int, step: int) -> None:
        """Makes the history what it was at `line`. Nothing is erased from the record."""
        marker = encode({STEP: step, TIMESTAMP: time.time()}, {RESUME_AFTER: line})
        with activity.showing("taking the views back to the checkpoint"):
            # These hold superseded rows, so whatever stops the cutting, they must not be continued.
            uncut = list(self._views)
            if self._is_released:
                self._reopen()
            try:
                end = self._record.append(marker.line)
                if end is not None and not self._is_updating:
                    self._cut_back(uncut, line, end)
            finally:
                for view in uncut:
                    view.invalidate()
            self.catch_up()

    @property
    def has_backlog(self) -> bool:
        return self._record.has_backlog

    def size(self) -> int:
        """Like `position`, but quick, and perhaps without what other processes have appended."""
        return self._record.size()

    def position(self) -> int:
        """The byte offset after the last row. Raises OSError if rows are still waiting in memory."""
        if not self._record.drain():
            raise OSError(f"{self.path.name} cannot be written")
        return history.end_of_whole_lines(self.path)

    def index(self, position: int) -> RecordIndex:
        known = self._index
        if known.size > position:
            known = RecordIndex.empty()
        self._index = index = known.extended(self.path, position)
        return index

    def whole_index(self) -> RecordIndex:
        return self.index(history.end_of_whole_lines(self.path))

    def line_number(self, position: int) -> int:
        return self.index(position).lines

    def sync(self) -> None:
        """Makes the record outlast a power cut."""
        sync_file(self.path)

    def close(self) -> None:
        for view in self._views:
            view.stop_deferring()
        self.catch_up(thorough=True)
        if waiting := self._record.count_waiting_lines():
            self._warn_once("lost", f"{self.path} still cannot be written: its last {waiting:,} rows are lost.")
        elif behind := ", ".join(view.label for view in self._views if view.offset is None):
            self._warn_once("behind", f"no row is lost, but some are missing from {behind}. Run: rla repair")
        self.let_go_of_views()
        self._record.close()

    def let_go_of_views(self) -> None:
        views, self._views = self._views, ()
        for view in views:
            view.close()

    def after_fork(self) -> None:
        """A child only appends to the record. The parent finds its rows there."""
        self._record.after_fork()
        self._is_updating = False
        self.let_go_of_views()

    def _reopen(self) -> None:
        try:
            self._check_identity(os.fstat(self._record.open().fileno()))
        except OSError:
            # The row waits, and the views catch up after it.
            for view in self._views:
                view.offset = None
            return
        self._is_released = False
        for view in self._views:
            if not view.reopen():
                view.offset = None

    def _check_identity(self, status: os.stat_result) -> None:
        """Offsets mean nothing in another file."""
        if status.st_ino != self._identity:
            self._identity = status.st_ino
            self._index, self._bookmark = RecordIndex.empty(), None
            for view in self._views:
                view.invalidate()

    def _cut_back(self, uncut: list[View], line: int, end: int) -> None:
        """To `line`, and on past the marker that ends at `end`. Takes each view that gets there off the list."""
        marks = self._bookmark.views if self._bookmark else {}
        try:
            self._is_updating = True
            kept_end = self._offset_after(line)
            if kept_end is None:
                return
            for view in self._views:
                if line and view.label not in marks:
                    continue
                # A rebuild follows any failure, and reports one of its own.
                with contextlib.suppress(Exception):
                    view.offset = None
                    if line:
                        view.cut_back(marks[view.label])
                    else:
                        view.invalidate()
                    view.catch_up(self.path, kept_end, thorough=False)
                    view.skip_to(self.path, end)
                    uncut.remove(view)
        finally:
            self._is_updating = False

    def _offset_after(self, line: int) -> int | None:
        """None unless the history at that line is empty, or is the bookmark's and the lines that follow it."""
        if not line:
            return 0
        bookmark = self._bookmark
        if bookmark is None or line < bookmark.lines:
            return None
        try:
            if any(bookmark.lines < number <= line for number, _ in self.whole_index().markers):
                return None
            return history.offset_after(self.path, bookmark.size, line - bookmark.lines)
        except OSError:
            return None

    def _fail(self, view: View, error: Exception) -> None:
        view.close()
        self._warn_once.cannot_write(view.label, error)
