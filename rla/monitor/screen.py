"""What each thread or task has open, and when that is shown."""

from __future__ import annotations

import math
import time
from contextvars import ContextVar

from rla.monitor import status

SECONDS_BETWEEN_REDRAWS = 0.1
SECONDS_BETWEEN_PLAIN_LINES = 5.0
#: Redraws that may come in a row. Otherwise a change just before a long wait would not show.
_BURST = 20


class Activity:
    """A section or a loop."""

    def __init__(self) -> None:
        self.outer: Activity | None = None
        self.is_open = False
        self._next_look = -math.inf
        self._next_plain_line = math.inf

    def describe(self) -> str:
        raise NotImplementedError

    def open(self) -> None:
        self.outer, self.is_open = innermost(), True
        self._next_plain_line = time.monotonic() + SECONDS_BETWEEN_PLAIN_LINES
        _innermost.set(self)

    def close(self) -> None:
        """Hands the status line back to what is around it."""
        self.is_open = False
        if (outer := innermost()) is None:
            status.line.hide()
        else:
            outer.refresh(at_once=True)

    def refresh(self, at_once: bool = False) -> None:
        now = time.monotonic()
        if not self.is_open or (now < self._next_look and not at_once):
            return
        self._next_look = max(self._next_look, now - _BURST * SECONDS_BETWEEN_REDRAWS) + SECONDS_BETWEEN_REDRAWS
        if status.line.is_live:
            status.line.show(self.describe())
        elif now >= self._next_plain_line:
            self.keep()

    def keep(self) -> None:
        self._next_plain_line = time.monotonic() + SECONDS_BETWEEN_PLAIN_LINES
        status.keep(self.describe())


_innermost: ContextVar[Activity | None] = ContextVar("rla activity", default=None)


def innermost() -> Activity | None:
    activity = _innermost.get()
    while activity and not activity.is_open:
        activity = activity.outer
    return activity


def open_activities() -> list[Activity]:
    """From the inside out."""
    found, activity = [], innermost()
    while activity:
        found += [activity] * activity.is_open
        activity = activity.outer
    return found
