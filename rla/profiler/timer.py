"""`Timer`: a stopwatch, and the way to hand `install` a clock."""

from __future__ import annotations

from rla.timing.settings import Clock, checked_callable, settings


class Timer:
    def __init__(self, clock: Clock | None = None) -> None:
        self.clock = checked_callable("clock", clock) or settings.clock
        self._began = self._ended = 0.0
        self._is_running = False

    def start(self) -> None:
        self._began, self._is_running = self.clock(), True

    def stop(self) -> None:
        if self._is_running:
            self._ended, self._is_running = self.clock(), False

    def is_running(self) -> bool:
        return self._is_running

    def begin_ts(self) -> float:
        return self._began

    def end_ts(self) -> float:
        return self._ended

    def elapsed(self) -> float:
        """From the start to the stop; 0 in between."""
        return 0.0 if self._is_running else self._ended - self._began

    def current_elapsed(self) -> float:
        return self.clock() - self._began if self._is_running else self.elapsed()
