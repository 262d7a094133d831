"""Learning curves: the runs of each group on common x values, with a centre and a band."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy
from numpy.typing import NDArray

from rla.analysis.aggregating import estimators, series, stretches
from rla.analysis.aggregating.stretches import Rows
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import Group, Names, group_columns, group_runs, keeping
from rla.analysis.selecting.pooling import check_groups
from rla.errors import ConfigError
from rla.stored.reading.columns import Floats
from rla.stored.run import StoredRun
from rla.text.notices import first_of, warn

if TYPE_CHECKING:
    import pandas

COLUMNS = ("x", "center", "low", "high", "n")
#: Runs that logged at different x get at least this many points, if they have as many between them.
MIN_POINTS = 1000
MAX_BINS = 1_000_000


@dataclass(frozen=True)
class CurveOptions:
    x: str
    stat: str
    band: str
    smooth: float
    points: int | None
    confidence: float
    seed: int
    #: Spends the points on this range of x alone.
    xlim: tuple[float, float] | None = None
    bins: int | None = None
    common_range: bool = False
    #: Spends the points for a logarithmic axis.
    logx: bool = False

    def __post_init__(self) -> None:
        estimators.check_choice("stat", self.stat, estimators.STATS)
        estimators.check_choice("band", self.band, estimators.BANDS)
        estimators.check_bootstrap(self.confidence, self.seed)
        check_limits("xlim", self.xlim)
        if self.points is not None:
            estimators.check_count("points", self.points, 2, 10**9)
        if self.bins is not None:
            estimators.check_count("bins", self.bins, 1, MAX_BINS)
        is_in_range = isinstance(self.smooth, int | float) and 0 <= self.smooth < 1e9
        if not is_in_range or (self.smooth > 1 and self.smooth % 1):
            raise ConfigError(f"smooth is a weight such as 0.9, or a number of points such as 20, not {self.smooth!r}.")

    @property
    def bin_count(self) -> int | None:
        """Never more than the points, so that no mean of bins stands in for a mean of rows."""
        return self.bins and min(self.bins, self.points or self.bins)


class Curve(NamedTuple):
    #: Holds only the runs that have the metric.
    group: Group
    x: Floats
    center: Floats
    low: Floats
    high: Floats
    n: NDArray[Any]
    #: The points that no run joins to the point before.
    breaks: tuple[int, ...] = ()
    #: Of a single run that had too many rows, shape (2, points): the lowest and highest value behind each point.
    extremes: Floats | None = None
    #: The first and last x that went into the points.
    span: tuple[float, float] | None = None
    #: Whether there were more x values than points.
    is_averaged: bool = False


def compute_curves(groups: Sequence[Group], metric: str, options: CurveOptions, fields: Fields) -> list[Curve]:
    """A group in which no run has the metric gets no curve. `fields` are those of all the groups' runs."""
    by_run = series.read_all([run for group in groups for run in group.runs], metric, options.x, as_logged=True)
    groups = keeping(groups, by_run)
    check_groups(groups, fields)
    curves, disjoint = [], []
    for group in groups:
        members = [by_run.pop(run) for run in group.runs]
        curve = curve_of(group, members, options)
        if curve:
            curves.append(curve)
        elif options.common_range and max(xs.min() for xs, _ in members) > min(xs.max() for xs, _ in members):
            disjoint.append(group.label)
    problem = (
        f"no x of {metric!r} is reached by all runs of {first_of(disjoint)}. "
        "Filter out the runs that ended early, or do without the common range."
    )
    if disjoint and not curves:
        raise ConfigError(f"Nothing is left: {problem}")
    if disjoint:
        warn(f"left out because {problem}")
    if not curves:
        what, remedy = ("a bin of ", ", or take more bins") if options.bins else ("", "")
        raise ConfigError(f"No run has {what}{metric!r} within xlim {options.xlim}. Widen the range{remedy}.")
    return curves


def curves_frame(runs: Sequence[StoredRun], metric: str, by: Names, options: CurveOptions) -> pandas.DataFrame:
    import pandas

    fields = Fields(runs)
    curves = compute_curves(group_runs(runs, by, fields), metric, options, fields)
    labels = pandas.DataFrame(group_columns([curve.group for curve in curves], COLUMNS), index=range(len(curves)))
    frame = labels.take(numpy.repeat(labels.index, [len(curve.x) for curve in curves])).reset_index(drop=True)
    for name in COLUMNS:
        frame[name] = numpy.concatenate([getattr(curve, name) for curve in curves])
    return frame


def curve_of(group: Group, members: Sequence[Floats], options: CurveOptions) -> Curve | None:
    """From the rows of the group's runs, each of shape (2, rows). None if no x is left.

    Every curve that rla shows comes from here. No row is passed over: where there are more than points, they
    are averaged.
    """
    rows = list(map(_in_order, members))
    logged = _logged_x(rows)
    if options.common_range:
        logged = _between(logged, max(xs[0] for xs, _ in rows), min(xs[-1] for xs, _ in rows))
    if not len(logged):
        return None
    span = float(logged[0]), float(logged[-1])
    if options.bin_count:
        logged, samples = stretches.averaged(rows, stretches.equal_starts(logged, options.bin_count), logged[-1])
        rows = [(logged[~numpy.isnan(ys)], ys[~numpy.isnan(ys)]) for ys in samples.T]
        rows = [(xs, ys) for xs, ys in rows if len(xs)]
    rows = [(xs, series.smoothed(ys, options.smooth)) for xs, ys in rows]

    most = options.points or options.bins or max(MIN_POINTS, *(len(xs) for xs, _ in rows))
    if options.xlim:
        logged = _in_sight(logged, rows, options.xlim, most)
    if not len(logged):
        return None
    starts = stretches.balanced_starts(logged, most, options.logx)
    grid, samples = stretches.averaged(rows, starts, logged[-1])
    breaks = _breaks(samples)
    (center, low, high), n = estimators.aggregate(samples, options.stat, options.band, options.confidence, options.seed)
    is_averaged = len(starts) < len(logged)
    extremes = stretches.extremes(rows[0], starts, logged[-1]) if is_averaged and len(rows) == 1 else None
    return Curve(group, grid, center, low, high, n, breaks, extremes, span, is_averaged)


def _in_order(member: Floats) -> Rows:
    xs, ys = member[0], member[1]
    if (xs[1:] >= xs[:-1]).all():
        return xs, ys
    order = xs.argsort(kind="stable")
    return xs[order], ys[order]


def _logged_x(rows: Sequence[Rows]) -> Floats:
    """Each once, rising. Seeds mostly log at the same steps, which then need no sorting."""
    first, *rest = (xs for xs, _ in rows)
    others = [xs for xs in rest if len(xs) > len(first) or (xs != first[: len(xs)]).any()]
    if not others and (first[1:] > first[:-1]).all():
        return first
    return numpy.unique(numpy.concatenate([first, *others]))


def _between(logged: Floats, low: float, high: float) -> Floats:
    return logged[logged.searchsorted(low) : logged.searchsorted(high, "right")]


def _in_sight(logged: Floats, rows: Sequence[Rows], xlim: tuple[float, float], most: int) -> Floats:
    """With one more x on each side, so that a line reaches the edges, unless that would be averaged in."""
    low, high = xlim
    spans = ((max(xs[0], logged[0]), min(xs[-1], logged[-1])) for xs, _ in rows)
    if not any(first <= high and last >= low for first, last in spans):
        return logged[:0]
    reaching = logged[max(int(logged.searchsorted(low, "right")) - 1, 0) : int(logged.searchsorted(high)) + 1]
    return reaching if len(reaching) <= most else _between(logged, low, high)


def _breaks(samples: Floats) -> tuple[int, ...]:
    is_present = ~numpy.isnan(samples)
    is_joined = (is_present[1:] & is_present[:-1]).any(axis=1)
    return tuple((numpy.flatnonzero(~is_joined) + 1).tolist())


def check_limits(argument: str, limits: Any) -> None:
    is_pair = isinstance(limits, Sequence) and len(limits) == 2 and all(isinstance(end, Real) for end in limits)
    if limits is not None and not (is_pair and -math.inf < limits[0] < limits[1] < math.inf):
        raise ConfigError(f"{argument} is two numbers, the lower first, such as (0, 1000). It cannot be {limits!r}.")
