"""Statistics of a stream of durations, in constant memory."""

from __future__ import annotations

import math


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
