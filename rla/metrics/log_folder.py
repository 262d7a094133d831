"""Everything that writes into one log directory, put together."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rla.metrics.clock import TimeStepHolder
from rla.metrics.history import RECORD_FILE
from rla.metrics.journal import Journal
from rla.metrics.open_rows import recover_open_rows
from rla.metrics.recorder import Recorder
from rla.metrics.text_log import TextLog
from rla.metrics.views.base import View
from rla.metrics.views.csv_view import CSV_FILE, CsvView
from rla.metrics.views.json_view import JSON_FILE, JsonView
from rla.metrics.views.summary_view import SummaryView
from rla.store import atomic, reader

# HParams can change only by rewriting the event file. Past this record size, that waits for a resume.
_MAX_BYTES_TO_REWRITE = 4 << 20


class LogFolder:
    """The views are brought up to date by the first `flush`, or by a resume."""

    def __init__(
        self,
        path: Path,
        views: Collection[str],
        clock: TimeStepHolder,
        params: Mapping[str, Any] | None = None,
        text: TextLog | None = None,
    ) -> None:
        """`text` is another folder's log, if this one is to share it."""
        self.path = path
        self.text = text or TextLog(path, views)
        if text is None:
            self.text.create_files()
        self._set_foreign_views_aside(path)
        self._summary = SummaryView()
        self._board = None
        followers: list[View] = [self._summary]
        if "csv" in views:
            followers.append(CsvView(path / CSV_FILE))
        if "json" in views:
            followers.append(JsonView(path / JSON_FILE))
        if "tensorboard" in views:
            try:
                from rla.metrics.views.tensorboard_view import TensorBoardView
            except Exception as error:  # a protobuf that does not suit tensorboard raises all sorts
                self.text.warn(f"TensorBoard cannot be imported ({error}). Repair it with: pip install -U tensorboard")
            else:
                self._board = TensorBoardView(path, params)
                followers.append(self._board)
        self.journal = Journal(path, followers, self.text.warn_once)
        self.recorder = Recorder(clock, self.text, self.journal)

    @property
    def is_recording(self) -> bool:
        """False once the folder is abandoned."""
        return self.recorder.journal is not None

    def own_open_rows(self) -> None:
        """For the one process that has the folder. It recovers the rows that a kill left open."""
        recover_open_rows(self.journal.path, self.text.warn_once)
        self.recorder.share_rows()

    def flush(self) -> dict[str, Any]:
        """Retries whatever is waiting, and returns the summary of the metrics."""
        self.text.flush()
        self.recorder.write_open_rows(only_complete=True)
        with self.recorder.lock:
            self.journal.catch_up(thorough=True)
            return self._summary.as_json()

    def release_files(self) -> None:
        """Closes every descriptor, for a process with many runs. The next write opens what it needs."""
        with self.recorder.lock:
            self.journal.release_files()
        self.text.close()

    def furthest_step(self) -> int:
        with self.recorder.lock:
            return self._summary.furthest(self.recorder.clock.time)

    def position(self) -> int:
        self.recorder.write_open_rows()
        with self.recorder.lock:
            return self.journal.position()

    def bookmark_views(self) -> tuple[int, dict[str, Any]]:
        """The record's size, and where the views stand at it."""
        self.recorder.write_open_rows()
        with self.recorder.lock:
            position = self.journal.position()
            return position, self.journal.bookmark_views(position)

    def set_params(self, params: Mapping[str, Any]) -> None:
        if self._board is None:
            return
        with self.recorder.lock:
            self._board.params = params
            if (self._board.offset or 0) <= _MAX_BYTES_TO_REWRITE:
                self._board.invalidate()
                self.journal.catch_up()

    def close(self) -> dict[str, Any] | None:
        """Returns the final summary, or None if the record could not be read: readers then work it out themselves.

        A row that comes later still reaches the record.
        """
        self.recorder.stop_sharing_rows()
        with self.recorder.lock:
            self.journal.close()
            summary = None if self._summary.offset is None else self._summary.as_json()
        self.text.close()
        return summary

    def abandon(self) -> None:
        """Another process owns the folder now."""
        with self.recorder.lock:
            self.recorder.abandon()
            self.journal.let_go_of_views()

    def _set_foreign_views_aside(self, path: Path) -> None:
        """Without a record these are another tool's only copy, and a rebuild would erase them."""
        if reader.exists(path / RECORD_FILE):
            return
        for file in (path / CSV_FILE, path / JSON_FILE):
            if reader.exists(file):
                names = (file.with_stem(f"{file.stem}.earlier-{n}") for n in itertools.count(1))
                kept = next(name for name in names if not reader.exists(name))
                atomic.rename(file, kept)
                self.text.warn(f"{file} has no {RECORD_FILE} beside it. It is kept as {kept.name}.")
