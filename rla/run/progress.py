"""What a person sees while a run trains: the latest values, and on a terminal a progress bar."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from typing import Any

from rla.metrics.rows import Row
from rla.metrics.text_log import TextLog
from rla.text.activity import is_terminal
from rla.text.tables import format_clock

_SECONDS_BETWEEN_TABLES = 5.0
_SECONDS_BETWEEN_REDRAWS = 0.2


class LatestValues:
    """Shows the newest value of each key that was logged since the last table."""

    def __init__(self, text: TextLog) -> None:
        self._text = text
        self._cells: dict[str, Any] = {}
        self._next_table = -math.inf

    @property
    def is_due(self) -> bool:
        return self._text.shows_tables and time.monotonic() >= self._next_table

    def add(self, row: Row) -> None:
        if self._text.shows_tables:
            self._cells |= row.cells
            if time.monotonic() >= self._next_table:
                self.show()

    def show(self, *_: object) -> None:
        cells, self._cells = self._cells, {}
        if cells:
            self._next_table = time.monotonic() + _SECONDS_BETWEEN_TABLES
            self._text.table(Row(cells, None, b"", is_simple=False))


def describe_pace(steps_done: int, seconds: float, steps_left: int) -> str:
    """Both measures cover this process only: earlier steps were not done in these seconds."""
    if steps_done <= 0 or seconds <= 0:
        return ""
    rate = steps_done / seconds
    if rate >= 10:
        speed = f"{rate:,.0f} steps/s"
    elif rate >= 1:
        speed = f"{rate:.1f} steps/s"
    else:
        speed = f"{1 / rate:.1f} s/step"
    return f"{speed}, ETA {format_clock(steps_left / rate)}"


class ProgressBar:
    def __init__(self, title: str, first: int, total: int, is_wanted: bool) -> None:
        self._title, self._first, self._total = title, first, total
        self._is_wanted = is_wanted
        self._done = first
        self._bar: Any = None
        self._began = self._next_redraw = time.monotonic()

    def open(self) -> None:
        if self._is_wanted and self._first < self._total and is_terminal(sys.stdout):
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                MofNCompleteColumn(),
                TextColumn("{task.fields[pace]}"),
            )
            # No refresh thread, whose lock a forked worker could inherit held.
            self._bar = Progress(
                *columns,
                console=Console(soft_wrap=True),
                auto_refresh=False,
                redirect_stderr=is_terminal(sys.stderr),
            )
            self._task = self._bar.add_task(self._title, total=self._total, completed=self._first, pace="")
            self._bar.start()
            self._bar.console.show_cursor(True)  # a kill would leave it hidden

    def update(self, done: int) -> None:
        self._done = done
        if self._bar is not None and time.monotonic() >= self._next_redraw:
            self._redraw()

    def close(self, *_: object) -> None:
        if self._bar is not None:
            self._redraw()
            with contextlib.suppress(OSError):
                self._bar.stop()
            self._bar = None

    def _redraw(self) -> None:
        now = time.monotonic()
        self._next_redraw = now + _SECONDS_BETWEEN_REDRAWS
        pace = describe_pace(self._done - self._first, now - self._began, self._total - self._done)
        with contextlib.suppress(OSError):  # the terminal may have gone
            self._bar.update(self._task, completed=self._done, pace=pace, refresh=True)
