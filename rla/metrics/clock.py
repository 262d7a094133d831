"""The step, which is the x value of the next row, and progress per hour."""

from __future__ import annotations

import time
from typing import Any

from rla.text import notices

STEP_LIMIT = 2**62
_warn_once = notices.WarnOnce(notices.warn)


def as_step(value: Any, fallback: int) -> int:
    """Accepts any kind of number that `int` does. Anything else costs one warning, not the run."""
    if type(value) is int and -STEP_LIMIT < value < STEP_LIMIT:
        return value
    try:
        step = int(value.item() if hasattr(value, "item") else value)
        if abs(step) >= STEP_LIMIT:
            raise OverflowError
    except Exception:
        _warn_once("not a step", f"{value!r:.80} cannot be a step, so the step stays {fallback}. Use an integer.")
        return fallback
    if not isinstance(value, str) and step != value:
        _warn_once("fraction", f"steps are whole numbers, so {value} counts as {step}.")
    return step


class TimeStepHolder:
    def __init__(self, time: int = 0) -> None:
        self.time = as_step(time, 0)
        #: False while the program leaves the numbering of rows to rla.
        self.is_driven = False

    def set_time(self, time: Any) -> None:
        self.time = as_step(time, self.time)
        self.is_driven = True

    def get_time(self) -> int:
        return self.time

    def inc_time(self) -> None:
        self.add_time(1)

    def add_time(self, steps: Any) -> None:
        self.set_time(self.time + as_step(steps, 0))


class Pace:
    """Averages over this process's part of the run, so that epochs and time cover the same interval."""

    def __init__(self, starts_from_zero: bool) -> None:
        self._start = (time.perf_counter(), 0.0) if starts_from_zero else None

    def per_hour(self, total: float) -> float | None:
        """None on the first call after a resume, which only shows where the count stood."""
        now = time.perf_counter()
        if self._start is None:
            self._start = (now, total)
        began, done_before = self._start
        return (total - done_before) * 3600 / (now - began) if now > began else None
