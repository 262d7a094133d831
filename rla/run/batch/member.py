"""One run of a batch: its files, and its place in the batch's checkpoints."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rla.errors import UnreadableError
from rla.metrics import history
from rla.metrics.bookmark import Bookmark
from rla.metrics.clock import TimeStepHolder
from rla.metrics.log_folder import LogFolder
from rla.metrics.media.files import follow_history
from rla.metrics.media.writer import MediaWriter
from rla.run.description import Description, LiveParams
from rla.run.lifecycle import OpenRun
from rla.run.observers import Observer, Observers
from rla.run.request import Opening, RunRequest
from rla.run.resume import ResumeState, SavedRecord, find_last_kept_line
from rla.store import params, reader
from rla.store.archive import Packed
from rla.store.atomic import make_folder
from rla.store.manifest import Manifest

_AWAY_DIR = "away"


def stand_in_folder(run: OpenRun, index: int) -> Path:
    """Takes the rows of a member that is not in the root, or is finished."""
    return run.folder.path / _AWAY_DIR / str(index)


class Member:
    """It has no descriptor open between two calls, since a process may have fewer than it has runs."""

    def __init__(self, run: OpenRun, index: int, request: RunRequest, opening: Opening, pickled: Packed) -> None:
        self.index = index
        self.paths = opening.paths
        #: The newest value of each key that the console has not shown.
        self.unshown: dict[str, Any] = {}
        #: The step of the next row, for as long as nothing sets the step.
        self.next_number = 0
        self._run = run
        self._lease = opening.lease
        self._is_away = not opening.lease.is_owner
        shown_params = params.from_json(opening.lease.manifest["params"])
        self.folder = LogFolder(opening.log_dir, opening.views, TimeStepHolder(), shown_params, run.folder.text)
        self.description = Description(request, opening, self.folder, None, pickled)
        self.media = MediaWriter(self.folder.recorder, None if self._is_away else self.paths.directory("results"))
        self.observers = self._observe(() if self._is_away else request.observers)
        self.observers.on_start(self.paths.log, shown_params)
        self._live_params: LiveParams | None = None
        #: What the checkpoint holds of this run. A member that is away passes on its own record's part.
        self._saved = SavedRecord()
        #: The last line that a replay leaves, and the record's size then.
        self._line = self._rewound_at = 0
        self._synced_size = 0
        self._is_gone = False
        with self.files():
            self.description.write_archive()

    @property
    def params(self) -> dict[str, Any]:
        if self._live_params is None:
            # Without the hook on rows, which would slow a series down.
            hooks = Observers(self._run.folder.text.warn_once)
            self._live_params = LiveParams(self.description, hooks, self._run.status)
        return self._live_params.lend()

    def directory(self, kind: str) -> Path:
        """A run that was removed must not grow back in parts."""
        if not self._is_away or self._run.opening.is_finished:
            return self.paths.directory(kind)
        make_folder(self.folder.path / kind)
        return self.folder.path / kind

    @contextlib.contextmanager
    def files(self) -> Iterator[LogFolder]:
        folder, shared = self.folder, self._run.folder
        if not shared.is_recording or self._has_vanished():
            folder.abandon()
        folder.recorder.mark = shared.recorder.mark
        try:
            yield folder
        finally:
            folder.release_files()

    # Resuming

    def go_back_to(self, state: ResumeState) -> int:
        """Returns how many rows the record lacks."""
        saved = self._saved = state.members[self.index]
        with self.files() as folder:
            if self._is_away:
                self._line, _, missing = find_last_kept_line(folder, saved.of_stand_in(state))
                self._rewind(state.step)
            else:
                self._line, _, missing = find_last_kept_line(folder, saved.of_own_record(state))
                self._rewind(state.step)
                missing += self._take_rows_from_stand_in(saved.of_stand_in(state))
        self._restore_numbering(state)
        return missing

    def start_over(self) -> None:
        with self.files() as folder:
            if folder.position():
                self._rewind(0)

    def undo_replay(self, state: ResumeState) -> bool:
        """Whether there were rows to supersede."""
        self._restore_numbering(state)
        with self.files() as folder:
            has_new_rows = folder.position() != self._rewound_at
            if has_new_rows:
                self._rewind(state.step)
        return has_new_rows

    def capture(self) -> Callable[[], SavedRecord]:
        """What it returns is for the thread that writes the checkpoint."""
        self._store_params()
        with self.files() as folder:
            size, views = (0, {}) if self._is_gone else folder.bookmark_views()
        next_number = None if self._run.position.clock.is_driven else self.next_number
        return functools.partial(self._sync, size, views, next_number)

    # What the batch tells it

    def beat(self) -> None:
        self._store_params()
        with self.files() as folder:
            if not self._is_gone:
                self.description.retry()
                folder.flush()
        self.observers.on_heartbeat()

    def before_end(self, status: str) -> None:
        self._store_params()
        self.observers.before_end(status)

    def close(self, last: Manifest) -> None:
        position = self._run.position
        with self.files() as folder:
            if self._is_gone:
                return
            # The batch's own step may be the last of another member.
            folder.recorder.clock.time = position.loop_step if position.loop_totals else 0
            summary = folder.close()
            folder.recorder.clock.time = step = max(folder.furthest_step(), 0)
            self.description.write_archive()
        self._lease.close(last | {"summary": summary, "step": step})

    def _has_vanished(self) -> bool:
        """Deleted or moved by hand while it trains. The other runs' checkpoints must not fail for that."""
        if self._is_gone or os.path.isdir(self.folder.path):
            return self._is_gone
        with contextlib.suppress(UnreadableError):
            # If the batch is gone too, it is the disk that is away.
            self._is_gone = not reader.exists(self.folder.path) and reader.exists(self._run.folder.path)
        if self._is_gone:
            self._run.folder.text.warn(
                f"{self.folder.path} is gone, so this run's rows are no longer stored. The other runs go on."
            )
        return self._is_gone

    def _observe(self, observers: Sequence[Observer]) -> Observers:
        hooks = Observers(self._run.folder.text.warn_once)
        for observer in observers:
            hooks.add(copy.copy(observer))
        self.folder.recorder.on_row = hooks.on_row
        self.folder.recorder.are_rows_observed = hooks.need_every_row
        return hooks

    def _store_params(self) -> None:
        if self._live_params:
            with self.files():
                self._live_params.store()

    def _sync(self, size: int, views: dict[str, Any], next_number: int | None) -> SavedRecord:
        if self._has_vanished():
            # Should the run come back, it keeps all its rows, and the resume reports the gap.
            return SavedRecord(sys.maxsize, next_number=next_number)
        journal = self.folder.journal
        if size != self._synced_size:
            journal.sync()
            self._synced_size = size
        bookmark = Bookmark.of(journal.index(size), views)
        if self._is_away:
            return self._saved._replace(away_line=bookmark.lines, next_number=next_number)
        return SavedRecord(bookmark.lines, bookmark._asdict(), 0, next_number)

    def _restore_numbering(self, state: ResumeState) -> None:
        self.next_number = state.next_step if self._saved.next_number is None else self._saved.next_number

    def _rewind(self, step: int) -> None:
        journal = self.folder.journal
        with self.folder.recorder.lock:
            journal.supersede_after(self._line, step)
            self._rewound_at = journal.position()
        if not self._is_away:
            follow_history(journal.whole_index, self.paths.directory("results"), self.paths.directory("tmp_data"))
        rows = functools.partial(history.current_rows, journal.path)
        self.observers.on_rewind(step, lambda: (row.cells for row in rows() if row.has_metrics))

    def _take_rows_from_stand_in(self, state: ResumeState) -> int:
        """Those logged while the run was away. Returns how many are lacking."""
        if not state.record_line:
            return 0
        record = stand_in_folder(self._run, self.index) / history.RECORD_FILE
        start = history.offset_after(record, 0, state.record_line) if reader.exists(record) else None
        if start is None:
            return state.record_line
        last_line, _ = state.rest_of_step(history.lines(record, start))
        journal = self.folder.journal
        with self.folder.recorder.lock:
            for row in history.current_rows(record, history.offset_after(record, 0, last_line) or start):
                if row.has_metrics:
                    journal.write(row)
                    self.observers.on_row(row.cells)
            self._rewound_at = journal.position()
            self._line = journal.line_number(self._rewound_at)
        return 0
