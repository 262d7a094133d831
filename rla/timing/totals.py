"""What every timing API counts, in constant memory: statistics of durations, and calls and seconds per place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

#: Anything deeper counts as its ancestor's own time.
MAX_DEPTH = 64

Place = tuple[str, ...]


class Total(NamedTuple):
    calls: int
    seconds: float


Totals = dict[Place, Total]
NOTHING = Total(0, 0.0)

#: By API, its totals since the process began. They only grow: resetting a timer does not erase a run's past.
sources: dict[str, Callable[[], Totals]] = {}


def add(totals: Totals, place: Place, calls: int, seconds: float) -> None:
    before = totals.get(place, NOTHING)
    totals[place] = Total(before.calls + calls, before.seconds + seconds)


def since(baseline: Totals, totals: Totals) -> Totals:
    result: Totals = {}
    for place, total in totals.items():
        if total != (before := baseline.get(place, NOTHING)):
            result[place] = Total(max(total.calls - before.calls, 0), max(total.seconds - before.seconds, 0.0))
    return result


def of_every_api() -> dict[str, Totals]:
    return {api: read() for api, read in list(sources.items())}


class Stats:
    """`min` and `max` are 0 until there is a value."""

    __slots__ = ("count", "max", "min", "total")

    def __init__(self) -> None:
        self.count = 0
        self.total = self.min = self.max = 0.0

    def add(self, seconds: float) -> None:
        # No call and no loop: CPython switches threads only at those, so this needs no lock.
        if seconds < self.min or not self.count:
            self.min = seconds
        if seconds > self.max:
            self.max = seconds
        self.count += 1
        self.total += seconds

    def add_all(self, other: Stats) -> None:
        if other.count:
            self.min = min(self.min, other.min) if self.count else other.min
            self.max = max(self.max, other.max)
        self.count += other.count
        self.total += other.total

    @property
    def avg(self) -> float:
        return self.total / self.count if self.count else 0.0


class Spread(Stats):
    """Also the standard deviation, by Welford's method: a sum of squares loses it when values are close."""

    __slots__ = ("_squared_deviations",)

    def __init__(self) -> None:
        super().__init__()
        self._squared_deviations = 0.0

    def add(self, seconds: float) -> None:
        earlier_mean = self.avg if self.count else seconds
        super().add(seconds)
        self._squared_deviations += (seconds - earlier_mean) * (seconds - self.avg)

    @property
    def sd(self) -> float:
        """Of the values seen, not an estimate for a population."""
        return math.sqrt(max(self._squared_deviations, 0.0) / self.count) if self.count else 0.0
