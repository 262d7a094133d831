"""`logger.loop`: one status line for a loop, its sections and its indicators."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

from rla.metrics.clock import TimeStepHolder
from rla.monitor import screen
from rla.run import current
from rla.text.tables import format_clock, format_seconds, shown
from rla.timing.settings import settings

Item = TypeVar("Item")

_NEWEST_SHARE = 0.1


class Smoothed:
    """An exponential average, which is the plain mean while there are few values."""

    def __init__(self) -> None:
        self.value = 0.0
        self.count = 0

    def add(self, value: float) -> None:
        self.count += 1
        self.value += (value - self.value) * max(1 / self.count, _NEWEST_SHARE)


class Work:
    """What a section's name stands for across its entries."""

    def __init__(self) -> None:
        self.seconds_per_unit = Smoothed()
        #: Of the unit that is under way.
        self.seconds = self.steps = 0.0
        self.fraction: float | None = None
        self.failures = 0

    def describe(self) -> str:
        seconds = self.seconds_per_unit.value
        if not self.seconds_per_unit.count and self.fraction:
            seconds = self.seconds / self.fraction
        words = (
            "" if self.fraction is None else f"{self.fraction:.0%}",
            format_seconds(seconds) if seconds else "",
            f"({self.failures:,} failed)" if self.failures else "",
        )
        return " ".join(filter(None, words)) or "..."


class Loop(screen.Activity):
    def __init__(self, total: int | None) -> None:
        super().__init__()
        self.work: dict[str, Work] = {}
        self.values: dict[str, str] = {}
        self.done = 0
        self._total = total
        self._pace = Smoothed()
        self._began = self._iteration_began = settings.now() if settings.is_on else None
        self._is_iterating = False

    def describe(self) -> str:
        count = f"{self.done + self._is_iterating:,}" + ("" if self._total is None else f"/{self._total:,}")
        parts = [count]
        if self._pace.count and self._began is not None and self._iteration_began is not None:
            parts.append(format_clock(self._iteration_began - self._began))
            if self._total is not None and self.is_open:
                parts.append(f"ETA {format_clock(max(self._total - self.done, 0) * self._pace.value)}")
        parts += [f"{name} {work.describe()}" for name, work in list(self.work.items())]
        return shown(" | ".join([*parts, *(f"{k} {v}" for k, v in list(self.values.items()))]))

    def begin_iteration(self) -> None:
        self._is_iterating = True
        self.refresh()

    def end_iteration(self) -> None:
        self.done, self._is_iterating = self.done + 1, False
        if self._iteration_began is not None:
            now = settings.now()
            self._pace.add(now - self._iteration_began)
            self._iteration_began = now

    def finish(self) -> None:
        if self.is_open:
            self.close()
            self.keep()


#: The step that a loop set last. If the clock still shows it, the program does not count for itself.
_step_set: list[tuple[TimeStepHolder, int]] = []


def loop(iterable: Iterable[Item]) -> Iterator[Item]:
    """Yields the items. Sections inside share one status line, with smoothed times and an ETA.

    Unless the program or an outer loop counts the steps, the step is the item if that is an integer, else its index.
    """
    is_outermost = enclosing() is None and not (current.run and current.run.position.is_in_loop)
    this = Loop(len(iterable) if isinstance(iterable, Sized) else None)
    this.open()
    try:
        for index, item in enumerate(iterable):
            if is_outermost:
                _offer_step(item if isinstance(item, numbers.Integral) else index)
            this.begin_iteration()
            yield item
            this.end_iteration()
    finally:
        this.finish()


def enclosing() -> Loop | None:
    return next((activity for activity in screen.open_activities() if isinstance(activity, Loop)), None)


def finish_loop() -> None:
    """Ends the status line of a loop that was left early."""
    if this := enclosing():
        this.finish()


def new_line() -> None:
    """Keeps the loop's status line as it stands, and goes on below it."""
    if this := enclosing():
        this.keep()
        this.refresh(at_once=screen.line.is_live)
    else:
        screen.keep("")


def set_global_step(step: Any) -> None:
    """The step of the next rows. From now on, loops leave it alone."""
    _step_set.clear()
    current.recorder.clock.set_time(step)


def _offer_step(step: Any) -> None:
    clock = current.recorder.clock
    if not clock.is_driven or (clock, clock.time) in _step_set:
        clock.set_time(step)
        _step_set[:] = [(clock, clock.time)]
