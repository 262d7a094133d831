"""What every timing API can say about itself: calls and seconds per place in its tree."""

from __future__ import annotations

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
