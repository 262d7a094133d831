"""Collects values into rows, and hands each row to the record, the console and the observers."""

from __future__ import annotations

import copy
import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rla.config.schema import read_views
from rla.metrics.clock import TimeStepHolder, as_step
from rla.metrics.journal import Journal
from rla.metrics.mixed_curves import MixedCurves
from rla.metrics.open_rows import OpenRows
from rla.metrics.pending import PendingRow, PendingRows
from rla.metrics.rows import MIN_SLAB_ROWS, RESERVED_KEYS, STEP, TIMESTAMP, Row, decode, encode
from rla.metrics.text_log import TextLog
from rla.metrics.values import SCALAR_TYPES, as_number, clean_key, plain_float, to_cells, to_value
from rla.runtime import process
from rla.runtime.locks import fork_safe_lock
from rla.text.redaction import is_remote_password_number, redact_known

if TYPE_CHECKING:
    from rla.metrics.series import Series

Exclude = str | Iterable[str] | None

_recorders: weakref.WeakSet[Recorder] = weakref.WeakSet()


class Recorder:
    """Without a journal it only prints."""

    def __init__(self, clock: TimeStepHolder, text: TextLog, journal: Journal | None = None) -> None:
        self.clock = clock
        self.text = text
        self.journal = journal
        self.rows_written = 0
        #: While set, part of each line's meta entry.
        self.mark: dict[str, Any] | None = None
        #: Called once, with the step of the next row, before that row is written.
        self.before_next_row: Callable[[int], None] | None = None
        #: Called after each row, without the lock.
        self.on_row: Callable[[dict[str, Any]], None] = lambda cells: None
        #: Called when `join` begins a row. That reaches `on_row` later, perhaps after its job is over, as `late_row`.
        self.on_row_begun: Callable[[], None] = lambda: None
        self.late_row: dict[str, Any] | None = None
        #: If it says no, `on_row` gets only the last of the rows that a series writes at once.
        self.are_rows_observed: Callable[[], bool] = lambda: True
        # Reentrant because signal handlers log too.
        self.lock = fork_safe_lock()
        #: Plain values of rla's own that checkpoints keep, such as the step that `rla.wandb` counts.
        self.kept: dict[str, Any] = {}
        #: Only one process can have rows open in a folder.
        self._open_rows: OpenRows | None = None
        self._mixed = MixedCurves(text.warn_once)
        self._pending = PendingRows()
        self._local = self._pending.local
        self._windows: dict[str, deque[float]] = {}
        self._last_steps: dict[str, int] = {}
        _recorders.add(self)

    def record(self, key: Any, value: Any, exclude: Exclude = None, freq: int | None = None) -> None:
        row = self._local.row
        if (
            type(value) in SCALAR_TYPES
            and type(key) is str
            and exclude is None
            and freq is None
            and not ((row.exclude or row.sums) and (key in row.exclude or key in row.sums))
        ):
            row.cells[key] = value if type(value) is float else to_value(value, key)
        elif self.is_due(str(key), freq):
            cells = to_cells(key, value)
            with self.lock:
                self._fill(row, cells, exclude)

    def record_mean(self, key: Any, value: Any, exclude: Exclude = None) -> None:
        row = self._local.row
        if type(key) is str and exclude is None and not row.exclude and (number := plain_float(value)) is not None:
            with self.lock:
                row.add_to_mean(key, number, 1)
            return
        cells = to_cells(key, value)
        with self.lock:
            for name, cell in cells.items():
                if isinstance(cell, (int, float)):
                    row.add_to_mean(name, cell, 1)
                    if exclude is not None or row.exclude:
                        self._set_exclusion(row, name, exclude)
                elif name not in row.sums:
                    self._fill(row, {name: cell}, exclude)

    def record_moving_average(
        self, key: Any, value: Any, length: int, ignore_nan: bool, exclude: Exclude, freq: int | None
    ) -> None:
        name, number = str(key), to_value(value)
        if not isinstance(number, int | float):
            self.text.warn_once(
                ("average", name), f"{name!r} needs numbers for its moving average, not {number!s:.80}."
            )
            return
        length = max(int(length), 1)
        with self.lock:
            window = self.window(name, length)
            if number == number or not ignore_nan:
                window.append(number)
            if len(window) == length:
                self.record(name, sum(window) / length, exclude, freq)

    def window(self, name: str, length: int | None) -> deque[float]:
        """The latest values under `name`, which checkpoints keep. The caller holds the lock."""
        window = self._windows.get(name)
        if window is None or window.maxlen != length:
            window = self._windows[name] = deque(window or (), maxlen=length)
        return window

    def is_due(self, key: str, freq: int | None) -> bool:
        """Whether `freq` steps have passed, in either direction, since this last said yes for `key`."""
        if not freq:
            return True
        step = self.clock.time
        if key in self._last_steps and abs(step - self._last_steps[key]) < freq:
            return False
        self._last_steps[key] = step
        return True

    def pending(self) -> dict[str, Any]:
        with self.lock:
            return dict(self._pending.gather().cells)

    def take_pending(self) -> dict[str, Any]:
        with self.lock:
            row = self._pending.gather()
            cells, row.cells, row.exclude, row.sums = row.cells, {}, {}, {}
            return cells

    def dump(self, step: Any = None, with_prefix: bool = True) -> dict[str, Any]:
        self.write_open_rows()
        with self.lock:
            pending = self._pending.gather()
            pending.has_dumped = True
            row = self._write_pending(pending, step)
        if row is None:
            return {}
        if self.text.shows_tables:
            self.text.table(row, with_prefix)
        self.on_row(row.cells)
        return row.cells

    def write(self, values: Mapping[Any, Any], step: Any = None, meta: dict[str, Any] | None = None) -> Row | None:
        """One row, apart from the pending one, and without a table."""
        cells: dict[str, Any] = {}
        for key, value in values.items():
            if type(value) in SCALAR_TYPES and type(key) is str:
                cells[key] = value if type(value) is float else to_value(value, key)
            else:
                cells |= to_cells(key, value)
        self.write_open_rows()
        with self.lock:
            row = self._write(cells, meta, step)
        if row is not None:
            self.on_row(row.cells)
        return row

    def share_rows(self) -> None:
        """From now on, what `join` is given for one step makes one row."""
        if self.journal:
            self._open_rows = OpenRows(self.journal, self.text.warn_once)

    def stop_sharing_rows(self) -> None:
        self.write_open_rows()
        with self.lock:
            rows, self._open_rows = self._open_rows, None
            if rows:
                rows.close()

    def abandon(self) -> None:
        """Another process owns the files now."""
        self.journal = None
        self._leave_open_rows()

    def join(
        self,
        cells: dict[str, Any],
        step: int,
        timestamp: Any = None,
        exclude: Collection[str] = (),
        replaces: Collection[str] = (),
    ) -> None:
        """Adds converted values to the open row. Another step, or a key that it has, begins the next row.

        The keys in `replaces` take the place of their earlier values instead. `exclude` names views.
        """
        if not _are_clean(cells):
            cells = {self._stored_key(key): value for key, value in cells.items()}
            replaces = [self._stored_key(key) for key in replaces]
        with self.lock:
            self._mixed.note(cells, step, is_joined=True)
            rows = self._open_rows
            if rows and rows.takes(cells.keys() - replaces if replaces else cells, step, self.mark):
                rows.add(cells, exclude, bool(replaces))
                return
            self.rows_written += 1
            cells = {STEP: step, TIMESTAMP: time.time() if timestamp is None else _as_timestamp(timestamp), **cells}
            if rows:
                complete = self.late_row = rows.complete()
                if self.before_next_row:
                    self.announce_row(step)
                rows.begin(cells, self.mark, exclude)
            else:
                meta = {"exclude": {key: list(exclude) for key in list(cells)[2:]}} if exclude else None
                complete = self._append(cells, meta).cells
        if rows:
            self.on_row_begun()
        if complete:
            self.on_row(complete)

    def complete_row(self) -> None:
        """No more values join the open row."""
        if (rows := self._open_rows) and rows.cells:
            with self.lock:
                complete = self.late_row = rows.complete()
            if complete:
                self.on_row(complete)

    def write_open_rows(self, only_complete: bool = False) -> None:
        """Moves them to the record and the views."""
        rows = self._open_rows
        if rows and rows.cells and not only_complete:
            self.complete_row()
        if rows and rows.waiting:
            with self.lock:
                rows.write_waiting()

    def write_series(self, series: Series) -> Row | None:
        """A row for each step, as `write` would store it. Returns the last."""
        self.write_open_rows()
        last = None
        for stretch in series.stretches():
            suits_slab = len(stretch.steps) >= MIN_SLAB_ROWS and stretch.is_numeric() and _are_plain(stretch.columns)
            if suits_slab and not self.before_next_row and not self.are_rows_observed():
                last = self._write_slab(stretch)
                continue
            for step, values in stretch.rows():
                self.clock.set_time(step)
                last = self.write(values, step) or last
        return last

    def write_meta(self, meta: dict[str, Any], step: Any, timestamp: float | None) -> None:
        cells = {STEP: self._step(step), TIMESTAMP: _as_timestamp(timestamp)}
        self.write_open_rows(only_complete=True)
        with self.lock:
            if self.journal:
                self._append(cells, meta)

    def announce_row(self, step: int) -> None:
        """Calls `before_next_row`, if that is set."""
        hook, self.before_next_row = self.before_next_row, None
        if hook:
            hook(step)

    def dump_leftovers(self) -> None:
        """At the end: what any thread recorded and nobody dumped."""
        self.dump()
        with self.lock:
            rows = [self._write_pending(pending, None) for pending in self._pending.unfinished()]
        for row in filter(None, rows):
            self.on_row(row.cells)

    def get_state(self) -> dict[str, Any]:
        with self.lock:
            row = self._pending.gather()
            return {
                "windows": {key: list(window) for key, window in self._windows.items()},
                "last_steps": dict(self._last_steps),
                "pending": encode({STEP: 0, TIMESTAMP: 0} | self._cleaned(row.cells)[0], {"exclude": row.exclude}).line,
                "sums": dict(row.sums),
                **({"kept": copy.deepcopy(self.kept)} if self.kept else {}),
            }

    def set_state(self, state: dict[str, Any], dumped_since: Collection[str]) -> None:
        with self.lock:
            self._windows = {key: deque(values) for key, values in state["windows"].items()}
            self._last_steps = dict(state["last_steps"])
            self.kept = copy.deepcopy(state.get("kept", {}))
            row, saved = self._local.row, decode(state["pending"])
            assert saved is not None and saved.meta is not None
            row.cells = {key: value for key, value in list(saved.cells.items())[2:] if key not in dumped_since}
            row.exclude = {key: views for key, views in saved.meta["exclude"].items() if key in row.cells}
            row.sums = {key: sums for key, sums in state["sums"].items() if key in row.cells}

    def _fill(self, row: PendingRow, cells: dict[str, Any], exclude: Exclude) -> None:
        row.cells |= cells
        for key in cells:
            row.sums.pop(key, None)
            self._set_exclusion(row, key, exclude)

    def _set_exclusion(self, row: PendingRow, key: str, exclude: Exclude) -> None:
        row.exclude.pop(key, None)
        for name in () if exclude is None else [exclude] if isinstance(exclude, str) else exclude:
            try:
                row.exclude.setdefault(key, []).extend(read_views(name))
            except ValueError as error:
                self.text.warn_once(("exclude", str(name)), f"exclude {error}")

    def _write_pending(self, pending: PendingRow, step: Any) -> Row | None:
        cells, exclude = pending.cells, pending.exclude
        pending.cells, pending.exclude, pending.sums = {}, {}, {}
        return self._write(cells, {"exclude": exclude} if exclude else None, step)

    def _write(self, cells: dict[str, Any], meta: dict[str, Any] | None, step: Any) -> Row | None:
        if not _are_clean(cells):
            cells, logged_step = self._cleaned(cells)
            step = logged_step if step is None else step
        if not cells:
            return None
        self.rows_written += 1
        step = self._step(step)
        self._mixed.note(cells, step, is_joined=False)
        return self._append({STEP: step, TIMESTAMP: time.time(), **cells}, meta)

    def _write_slab(self, series: Series) -> Row:
        from rla.metrics.slab import Slab

        with self.lock:
            slab = Slab(series.steps, time.time(), series.columns, self.mark)
            last = slab.row(slab.count - 1)
            self.clock.set_time(last.cells[STEP])
            self.rows_written += slab.count
            self._mixed.note(series.columns, last.cells[STEP], is_joined=False)
            if self.journal:
                self.journal.write_slab(slab)
        self.on_row(last.cells)
        return last

    def _leave_open_rows(self) -> None:
        rows, self._open_rows = self._open_rows, None
        if rows:
            rows.leave()

    def _append(self, cells: dict[str, Any], meta: dict[str, Any] | None) -> Row:
        if self.before_next_row:
            self.announce_row(cells[STEP])
        row = encode(cells, (meta or {}) | self.mark if self.mark else meta)
        if self.journal:
            self.journal.write(row)
        return row

    def _cleaned(self, cells: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
        """The cells under keys that can be stored, and the step if one was logged as a value."""
        cleaned, step = {}, None
        for key, value in cells.items():
            if key == STEP and isinstance(value, int | float) and value % 1 == 0:
                step = self._step(value)
            else:
                cleaned[self._stored_key(key)] = value
        return cleaned, step

    def _stored_key(self, key: str) -> str:
        if key not in RESERVED_KEYS:
            return clean_key(key)
        self.text.warn_once(("reserved", key), f"every row has its own {key!r}, so yours is logged as 'user/{key}'.")
        return f"user/{key}"

    def _step(self, step: Any) -> int:
        return self.clock.time if step is None else as_step(step, self.clock.time)

    def _after_fork(self) -> None:
        # The parent will dump what is pending.
        self._pending = PendingRows()
        self._local = self._pending.local
        self._leave_open_rows()
        self.text.after_fork()
        if self.journal:
            self.journal.after_fork()


def _as_timestamp(given: Any) -> float:
    moment = None if given is None else as_number(to_value(given))
    # Readers would skip a line whose time is no finite number.
    return float(moment) if moment and math.isfinite(moment) else time.time()


def _are_clean(keys: Collection[str]) -> bool:
    """Whether they can be stored as they are."""
    text = "\n".join(keys)
    return RESERVED_KEYS.isdisjoint(keys) and text.isascii() and redact_known(text) == text


def _are_plain(keys: Collection[str]) -> bool:
    """Whether numbers under these keys are stored as they come."""
    text = "\n".join(keys)
    is_secret = redact_known(text) != text or any(is_remote_password_number(key, 0) for key in keys)
    return not is_secret and RESERVED_KEYS.isdisjoint(keys)


def _after_fork() -> None:
    for recorder in list(_recorders):
        recorder._after_fork()


process.after_fork(_after_fork)
