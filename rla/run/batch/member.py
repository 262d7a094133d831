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
from rla.run.batch.stand_in import hand_over, stand_in_folder
from rla.run.description import Description, LiveParams
from rla.run.labels import Labels
from rla.run.lifecycle import OpenRun
from rla.run.observers import Observer, Observers
from rla.run.position import Position
from rla.run.request import Opening, RunRequest
from rla.run.resume import ResumeState, SavedRecord, find_last_kept_line
from rla.store import params, reader
from rla.store.archive import Packed
from rla.store.atomic import make_folder
from rla.store.manifest import Manifest


class Member:
    """It has no descriptor open between two calls, since a process may have fewer than it has runs."""

    def __init__(self, run: OpenRun, index: int, request: RunRequest, opening: Opening, pickled: Packed) -> None:
        self.index = index
        self.paths = opening.paths
        #: The newest value of each key that the console has not shown.
        self.unshown: dict[str, Any] = {}
        #: Only its step counts. The loops are the batch's.
        self.position = Position(TimeStepHolder())
        #: The turn of the batch's loop that the step last followed.
        self._turn = 0
        self._run = run
        self._lease = opening.lease
        is_owner = opening.lease.is_owner
        #: It is not in the root, so it logs to a stand-in.
        self.is_away = not (is_owner or run.opening.is_finished)
        shown_params = params.from_json(opening.lease.manifest["params"])
        self.folder = LogFolder(opening.log_dir, opening.views, self.position.clock, shown_params, run.folder.text)
        self.description = Description(request, opening, self.folder, None, pickled)
        self.media = MediaWriter(self.folder.recorder, self.paths.directory("results") if is_owner else None)
        self.labels = Labels(opening, run.resume, run.folder.text.warn_once)
        self.labels.begin(request)
        self.observers = self._observe(request.observers if is_owner else ())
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

    @property
    def clock(self) -> TimeStepHolder:
        """Each turn of the loop sets it. That is done when it is next needed, since runs may be many."""
        shared = self._run.position
        if self._turn != shared.loop_next:
            self._turn = shared.loop_next
            self.position.clock.set_time(shared.loop_step)
        return self.position.clock

    def directory(self, kind: str) -> Path:
        """A run that was removed must not grow back in parts."""
        if not self.is_away:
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
        saved = state.members[self.index]
        own = saved.of_stand_in(state) if self.is_away else saved.of_own_record(state)
        with self.files() as folder:
            self._line, _, missing = find_last_kept_line(folder, own)
            self._rewind(saved.step)
            if saved.away_line and not self.is_away:
                missing += self._take_from_stand_in(saved.of_stand_in(state))
        return missing

    def restore_step(self, state: ResumeState) -> None:
        self._saved = state.members[self.index]
        self._turn = state.loop_position
        self.position.clock.time = state.next_step if state.loop_totals else self._saved.next_step

    def start_over(self) -> None:
        with self.files() as folder:
            if folder.position():
                self._rewind(0)

    def undo_replay(self) -> bool:
        """Whether there were rows to supersede."""
        self.clock.set_time(self._saved.step)
        with self.files() as folder:
            has_new_rows = not self._run.resume.is_finished and folder.position() != self._rewound_at
            if has_new_rows:
                self._rewind(self._saved.step)
        return has_new_rows

    def capture(self) -> Callable[[], SavedRecord]:
        """What it returns is for the thread that writes the checkpoint."""
        self._store_params()
        with self.files() as folder:
            size, views = (0, {}) if self._is_gone else folder.bookmark_views()
        clock = self.clock
        within_step = clock.is_driven and not self._run.position.is_between_steps
        steps = SavedRecord(step=clock.time, next_step=self.position.next_step, within_step=within_step)
        return functools.partial(self._sync, size, views, steps)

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
        with self.files() as folder:
            if self._is_gone:
                return
            step = self.clock.time
            summary = folder.close()
            step = max(step, folder.furthest_step())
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
            text = f"{self.folder.path} is gone, so this run's rows are no longer stored. The other runs go on."
            self._run.folder.text.warn_once(text, text)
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

    def _sync(self, size: int, views: dict[str, Any], steps: SavedRecord) -> SavedRecord:
        journal = self.folder.journal
        try:
            if size != self._synced_size:
                journal.sync()
                self._synced_size = size
            bookmark = Bookmark.of(journal.index(size), views)
        except OSError:
            if not self._has_vanished():
                raise
        if self._is_gone:
            # Should the run come back, it keeps all its rows, and the resume reports the gap.
            return steps._replace(line=sys.maxsize)
        if self.is_away:
            return steps._replace(line=self._saved.line, bookmark=self._saved.bookmark, away_line=bookmark.lines)
        return steps._replace(line=bookmark.lines, bookmark=bookmark._asdict())

    def _rewind(self, step: int) -> None:
        journal = self.folder.journal
        with self.folder.recorder.lock:
            journal.supersede_after(self._line, step)
            self._rewound_at = journal.position()
        follow_history(journal.whole_index, self.directory("results"), self.directory("tmp_data"))
        rows = functools.partial(history.current_rows, journal.path)
        self.observers.on_rewind(step, lambda: (row.cells for row in rows() if row.has_metrics))

    def _take_from_stand_in(self, state: ResumeState) -> int:
        """What was logged while the run was away. Returns how many rows are lacking."""
        rows = hand_over(stand_in_folder(self._run.paths.log, self.index), state, self.paths)
        if rows is None:
            return state.record_line
        journal = self.folder.journal
        with self.folder.recorder.lock:
            for row in rows:
                journal.write(row)
                if row.has_metrics:
                    self.observers.on_row(row.cells)
            self._rewound_at = journal.position()
            self._line = journal.line_number(self._rewound_at)
        return 0
