"""The clock, the device sync and the switch."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TypeVar

from rla.errors import ConfigError

Clock = Callable[[], float]
Sync = Callable[[], object]
Result = TypeVar("Result")


def wall_clock() -> float:
    # Looked up at each call, so that tools which freeze time reach it.
    return time.perf_counter()


class _Settings:
    def __init__(self) -> None:
        self.is_on = os.environ.get("RLA_TIMING", "").strip().lower() not in ("0", "false", "no", "off")
        self.clock: Clock = wall_clock
        self.sync: Sync | None = None
        #: The clock behind the sync, joined once so that a reading has no branch.
        self.now: Clock = wall_clock
        #: Told whether the clock itself changed, which makes earlier readings meaningless.
        self.on_change: list[Callable[[bool], None]] = []

    def synced(self, clock: Clock) -> Clock:
        if (sync := self.sync) is None:
            return clock

        def read() -> float:
            sync()
            return clock()

        return read

    def announce(self, is_new_clock: bool) -> None:
        self.now = self.synced(self.clock)
        for follow in self.on_change:
            follow(is_new_clock)


settings = _Settings()


def set_clock(clock: Clock | None) -> None:
    """`clock()` returns seconds; None is `time.perf_counter`. Every timer starts afresh."""
    settings.clock = checked_callable("clock", clock) or wall_clock
    settings.announce(is_new_clock=True)


def set_sync(sync: Sync | None) -> None:
    """`sync()` runs before each reading of the clock, so queued device work is charged to the block that queued it."""
    settings.sync = checked_callable("sync", sync)
    settings.announce(is_new_clock=False)


def set_enabled(enabled: bool) -> None:
    """While off, timed code runs and nothing is measured. RLA_TIMING=0 in the environment starts that way."""
    settings.is_on = bool(enabled)


def is_enabled() -> bool:
    return settings.is_on


def checked_callable(name: str, function: Callable[[], Result] | None) -> Callable[[], Result] | None:
    if function is not None and not callable(function):
        raise ConfigError(f"{name} must be a function or None, not {function!r:.80}. Pass it without calling it.")
    return function


def reading_from_outside(clock: Clock) -> float | None:
    """For the heartbeat, which must neither wait for a device nor advance a clock that counts its readings."""
    return clock() if clock is wall_clock else None
