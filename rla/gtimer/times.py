"""What a timer has measured: its stamps, and below each stamp the timers that ran in its interval."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from rla.gtimer.errors import ArgumentError
from rla.timing import totals
from rla.timing.totals import Place, Stats, Totals

#: Where subdivisions go that no stamp followed.
UNASSIGNED = "UNASSIGNED"

#: Timers by the name of their parallel group. None holds the ordinary subdivisions.
Groups = dict[str | None, list["Times"]]


class Interval(Stats):
    """One stamp. A value is one iteration of a loop, or else one run of the timer."""

    __slots__ = ("is_listed", "values")

    def __init__(self) -> None:
        super().__init__()
        self.values: list[float] = []
        #: A loop saves its iterations. Otherwise they show only once the timer has run again.
        self.is_listed = False


class Stamps(NamedTuple):
    """Each dict is by stamp name."""

    cum: dict[str, float]
    itrs: dict[str, list[float]]
    itr_num: dict[str, int]
    itr_max: dict[str, float]
    itr_min: dict[str, float]
    order: list[str]


class Times:
    """Comes from `get_times`. It can be pickled, as `saving` arranges, and so sent from a worker."""

    def __init__(self, name: str = "root", save_itrs: bool = True) -> None:
        self.name, self.save_itrs = name, save_itrs
        self.total = self.self_agg = 0.0
        self.parent: Times | None = None
        self.pos_in_parent: str | None = None
        self.par_in_parent: str | None = None
        self._runs = 0
        self._intervals: dict[str, Interval] = {}
        self._below: dict[str, Groups] = {}

    def __repr__(self) -> str:
        return f"<Times {self.name!r}: {self.total:.4g} s, {len(self._intervals)} stamps>"

    @property
    def stamps(self) -> Stamps:
        items = self._intervals.items()
        return Stamps(
            cum={name: each.total for name, each in items},
            itrs={name: each.values for name, each in items if each.is_listed or len(each.values) > 1},
            itr_num={name: each.count for name, each in items},
            itr_max={name: each.max for name, each in items},
            itr_min={name: each.min for name, each in items},
            order=list(self._intervals),
        )

    @property
    def stamps_sum(self) -> float:
        return sum((each.total for each in self._intervals.values()), 0.0)

    @property
    def subdvsn(self) -> dict[str, list[Times]]:
        return {position: groups[None] for position, groups in self._below.items() if None in groups}

    @property
    def par_subdvsn(self) -> dict[str, dict[str, list[Times]]]:
        named = {at: {k: v for k, v in groups.items() if k is not None} for at, groups in self._below.items()}
        return {position: groups for position, groups in named.items() if groups}


def checked(times: Any, call: str) -> Times:
    if not isinstance(times, Times):
        raise ArgumentError(f"{call} needs the result of get_times() or load_pkl(), not a {type(times).__name__}.")
    return times


def checked_list(several: Any, call: str) -> list[Times]:
    if not isinstance(several, list | tuple) or not several:
        raise ArgumentError(f"{call} needs a list with at least one result of get_times(), not {several!r:.80}.")
    return [checked(times, call) for times in several]


def subdivisions(times: Times) -> Iterator[tuple[str, str | None, list[Times]]]:
    """The stamp, the parallel group's name, and its timers."""
    for position, groups in list(times._below.items()):
        for group, members in list(groups.items()):
            yield position, group, members


def copy_of(times: Times, with_values: bool = True) -> Times:
    """Safe while another thread stamps."""
    copy = Times(times.name, times.save_itrs)
    copy.total, copy.self_agg, copy._runs = times.total, times.self_agg, times._runs
    for name, interval in list(times._intervals.items()):
        same = copy._intervals[name] = Interval()
        same.add_all(interval)
        same.is_listed, same.values = interval.is_listed, interval.values[:] if with_values else []
    for position, group, members in subdivisions(times):
        add_below(copy, position, {group: [copy_of(member, with_values) for member in members]})
    return copy


def add_below(parent: Times, position: str, groups: Groups) -> None:
    """Puts timers below a stamp, and takes them over."""
    for group, members in groups.items():
        for member in members:
            member.parent, member.pos_in_parent, member.par_in_parent = parent, position, group
        merge_lists(parent._below.setdefault(position, {}).setdefault(group, []), members)


def merge_lists(kept: list[Times], new: list[Times]) -> None:
    """Equal names merge one to one, so that workers which are all called "root" stay apart."""
    unmatched = list(kept)
    for times in new:
        if match := next((old for old in unmatched if old.name == times.name), None):
            unmatched.remove(match)
            _merge(match, times)
        else:
            kept.append(times)


def _merge(kept: Times, new: Times) -> None:
    kept.total += new.total
    kept.self_agg += new.self_agg
    kept._runs += new._runs
    for name, interval in new._intervals.items():
        if (same := kept._intervals.setdefault(name, interval)) is interval:
            continue
        same.add_all(interval)
        same.is_listed |= interval.is_listed
        if same.is_listed or kept.save_itrs:
            same.values += interval.values
        else:
            same.values.clear()
    for position, groups in new._below.items():
        add_below(kept, position, groups)


def add_to_totals(result: Totals, times: Times, at: Place = ()) -> None:
    if len(at) + 2 > totals.MAX_DEPTH:
        return
    for name, interval in times._intervals.items():
        totals.add(result, (*at, name), interval.count, interval.total)
    for position, group, members in subdivisions(times):
        for member in members:
            place = at if position == UNASSIGNED else (*at, position)
            # A named loop is a stamp and a subdivision at once. One line does for both.
            if group is not None or member.name != position:
                place = (*place, member.name if group is None else f"{group} (parallel)")
                totals.add(result, place, member._runs, member.total)
            add_to_totals(result, member, place)
