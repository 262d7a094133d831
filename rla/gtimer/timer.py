"""One running timer: the root, a subdivision, or a named loop."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from rla.gtimer.errors import UniqueNameError
from rla.gtimer.times import UNASSIGNED, Groups, Interval, Times, add_below, copy_of, merge_lists

RUNNING, PAUSED, STOPPED, CLOSED = range(4)


class Timer:
    def __init__(
        self, name: str, now: float, outer: Timer | None = None, registered: Sequence[str] = (), save_itrs: bool = True
    ) -> None:
        self.outer = outer
        #: Open subdivisions: more than one when asyncio tasks share this timer.
        self.inner: list[Timer] = []
        self.registered = registered
        self.is_named_loop = self.is_manual = False
        self.times = Times(name, save_itrs)
        self.restart(now)

    def restart(self, now: float) -> None:
        self.times = Times(self.times.name, self.times.save_itrs)
        self.state = RUNNING
        self.began = self.last = now
        #: Seconds by stamp: outside any loop, and in the current iteration. `pending` is the one in use.
        self.once: dict[str, float] = {}
        self.pending = self.once
        #: Subdivisions that ended since the last stamp.
        self.awaiting: Groups = {}
        self.in_loop = self.is_iterating = self.loop_saves = False
        self.loop_registered: Sequence[str] = ()
        self._names_in_loop: set[str] = set()

    def stamp(self, name: str, now: float, unique: bool, keep_subdivisions: bool) -> float:
        seconds, pending = now - self.last, self.pending
        if name not in pending:
            if name not in self._names_in_loop:
                self.claim(name, unique)
            pending[name] = seconds
        elif unique:
            raise _duplicate(name)
        else:
            pending[name] += seconds
        self.last = now
        if self.awaiting:
            self.assign(name, keep_subdivisions)
        return seconds

    def claim(self, name: str, unique: bool) -> Interval:
        intervals = self.times._intervals
        if name not in intervals:
            intervals[name] = Interval()
        elif unique and name not in self._names_in_loop:
            raise _duplicate(name)
        if self.in_loop:
            self._names_in_loop.add(name)
        return intervals[name]

    def assign(self, position: str, keep: bool) -> None:
        awaiting, self.awaiting = self.awaiting, {}
        if keep:
            add_below(self.times, position, awaiting)

    def enter_loop(self, registered: Sequence[str], save_itrs: bool) -> None:
        self.in_loop, self.pending, self.loop_registered, self.loop_saves = True, {}, registered, save_itrs

    def end_iteration(self, now: float, keep_subdivisions: bool) -> float:
        """Returns the seconds that a named loop's iteration took."""
        pending, self.pending, self.last, self.is_iterating = self.pending, {}, now, False
        if self.awaiting:
            self.assign(UNASSIGNED, keep_subdivisions)
        for name, seconds in pending.items():
            self._count(self.times._intervals[name], seconds)
        for name in self.loop_registered:
            if name not in pending:
                interval = self.claim(name, unique=False)
                if self.loop_saves:
                    interval.is_listed = True
                    interval.values.append(0.0)
        if not (self.is_named_loop and self.outer):
            return 0.0
        seconds, self.outer.last = max(now - self.outer.last, 0.0), now
        self._count(self.outer.times._intervals.setdefault(self.times.name, Interval()), seconds)
        return seconds

    def leave_loop(self) -> None:
        self.in_loop, self.pending, self._names_in_loop = False, self.once, set()

    def stop(self, now: float, keep_subdivisions: bool = True) -> None:
        """Hands the times to the outer timer."""
        if self.is_iterating:
            self.end_iteration(now, keep_subdivisions)
        self.assign(UNASSIGNED, keep_subdivisions)
        times = self.times
        for name in self.registered:
            if name not in times._intervals:
                self.claim(name, unique=False)
                self.once[name] = 0.0
        for name, seconds in self.once.items():
            times._intervals[name].add(seconds)
            times._intervals[name].values.append(seconds)
        times.total += now - self.began if self.state == RUNNING else 0.0
        times._runs, self.state = 1, STOPPED
        if self.outer and self.is_named_loop:
            add_below(self.outer.times, times.name, {None: [times]})
        elif self.outer:
            merge_lists(self.outer.awaiting.setdefault(None, []), [times])

    def stopped_copy(self, now: float | None, with_values: bool = True, outer: Timer | None = None) -> Times:
        """The times if everything were stopped now, or without `now` at its last stamp."""
        twin = copy.copy(self)
        twin.outer, twin.once, twin.pending = outer, dict(self.once), dict(self.pending)
        twin.times, twin._names_in_loop = copy_of(self.times, with_values), set()
        twin.awaiting = {
            group: [copy_of(times, with_values) for times in members] for group, members in list(self.awaiting.items())
        }
        if twin.state < STOPPED:
            for inner in self.inner[:]:
                inner.stopped_copy(now, with_values, twin)
            twin.stop(twin.last if now is None else now)
        return twin.times

    def _count(self, interval: Interval, seconds: float) -> None:
        interval.add(seconds)
        if self.loop_saves:
            interval.is_listed = True
            interval.values.append(seconds)


def _duplicate(name: str) -> UniqueNameError:
    return UniqueNameError(
        f"The stamp {name!r} is already taken. Choose another name, use a timed loop, or pass unique=False to add up."
    )
