"""Progress per hour."""

from __future__ import annotations

import time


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
