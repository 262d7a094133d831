"""Compares the metrics of two starts, value by value."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NamedTuple

from rla.metrics.rows import STEP, TIMESTAMP, Row


class Point(NamedTuple):
    step: int
    value: Any
    #: The place of its row in the history.
    row: int


class Difference(NamedTuple):
    """The first of one metric. One of the points may be missing."""

    metric: str
    expected: Point | None
    found: Point | None

    @property
    def first(self) -> Point:
        return min((point for point in (self.expected, self.found) if point), key=lambda point: point.step)

    def describe(self, one: str, other: str) -> str:
        """`one` and `other` follow a value, and say which start it is from."""
        step = self.first.step
        expected, found = (
            f"{point.value!r:.60}" if point and point.step == step else "not logged"
            for point in (self.expected, self.found)
        )
        return f"step {step}, {self.metric}: {expected} {one}, {found} {other}"


def first_differences(expected: Iterable[Row], found: Iterable[Row]) -> list[Difference]:
    """One for each metric that has any, earliest first."""
    ours, theirs = series(expected), series(found)
    differences = []
    for metric in ours | theirs:
        for one, other in zip_longest(ours.get(metric, ()), theirs.get(metric, ())):
            # By repr, because NaN equals nothing.
            if not (one and other and one.step == other.step and repr(one.value) == repr(other.value)):
                differences.append(Difference(metric, one, other))
                break
    return sorted(differences, key=lambda difference: (difference.first.row, difference.first.step))


def series(rows: Iterable[Row]) -> dict[str, list[Point]]:
    found: dict[str, list[Point]] = {}
    for place, row in enumerate(rows):
        for metric, value in row.cells.items():
            if metric not in (STEP, TIMESTAMP):
                found.setdefault(metric, []).append(Point(row.cells[STEP], value, place))
    return found
