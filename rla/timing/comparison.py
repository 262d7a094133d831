"""What got slower from one run to another."""

from __future__ import annotations

from typing import NamedTuple

from rla.timing.profile import Line, Profile
from rla.timing.totals import Place

#: A smaller change in the time per call is called the same.
_NOISE = 0.05


class Change(NamedTuple):
    api: str
    place: Place
    before: Line | None
    after: Line | None

    @property
    def ratio(self) -> float | None:
        """Of the times per call, so that runs of different lengths compare."""
        before, after = per_call(self.before), per_call(self.after)
        return after / before if before and after is not None else None

    @property
    def lost(self) -> float:
        """The seconds that the second run would have saved at the first one's pace."""
        if self.after is None:
            return -self.before.total if self.before else 0.0
        return self.after.total - (per_call(self.before) or 0.0) * max(self.after.calls, 1)

    @property
    def verdict(self) -> str:
        if self.before is None or self.after is None:
            return "gone" if self.after is None else "new"
        if self.ratio is None:
            return "slower" if self.lost > 0 else "same"
        return "slower" if self.ratio > 1 + _NOISE else "faster" if self.ratio < 1 - _NOISE else "same"


def per_call(line: Line | None) -> float | None:
    # A block that was still running when the run died has time and no call.
    return line.total / max(line.calls, 1) if line else None


def changes(first: Profile, second: Profile) -> list[Change]:
    """The greatest loss first."""
    before, after = ({(line.api, line.place): line for line in profile.lines()} for profile in (first, second))
    found = [Change(*key, before.get(key), after.get(key)) for key in after | before]
    return sorted(found, key=lambda change: -change.lost)
