"""Learning curves: the runs of each group on common x values, with a centre and a band."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy
from numpy.typing import NDArray

from rla.analysis.aggregating import downsample, estimators, series
from rla.analysis.selecting.groups import Group, Names, group_columns, group_runs, keeping
from rla.errors import ConfigError
from rla.stored.reading.columns import Floats
from rla.stored.run import StoredRun

if TYPE_CHECKING:
    import pandas

COLUMNS = ("x", "center", "low", "high", "n")
#: Runs that logged at different x get at least this many points, if they have as many between them.
MIN_POINTS = 1000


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

    def __post_init__(self) -> None:
        estimators.check_choice("stat", self.stat, estimators.STATS)
        estimators.check_choice("band", self.band, estimators.BANDS)
        estimators.check_bootstrap(self.confidence, self.seed)
        check_limits("xlim", self.xlim)
        if self.points is not None:
            estimators.check_count("points", self.points, 2, 10**9)
        is_in_range = isinstance(self.smooth, int | float) and 0 <= self.smooth < 1e9
        if not is_in_range or (self.smooth > 1 and self.smooth % 1):
            raise ConfigError(f"smooth is a weight such as 0.9, or a number of points such as 20, not {self.smooth!r}.")


class Curve(NamedTuple):
    #: Holds only the runs that have the metric.
    group: Group
    x: Floats
    center: Floats
    low: Floats
    high: Floats
    n: NDArray[Any]


def compute_curves(groups: Sequence[Group], metric: str, options: CurveOptions) -> list[Curve]:
    """A group in which no run has the metric gets no curve."""
    by_run = series.read_all([run for group in groups for run in group.runs], metric, options.x)
    curves = [curve_of(group, [by_run.pop(run) for run in group.runs], options) for group in keeping(groups, by_run)]
    if not any(curves):
        raise ConfigError(f"No run has {metric!r} within xlim {options.xlim}. Widen the range.")
    return list(filter(None, curves))


def curves_frame(runs: Sequence[StoredRun], metric: str, by: Names, options: CurveOptions) -> pandas.DataFrame:
    import pandas

    curves = compute_curves(group_runs(runs, by), metric, options)
    labels = pandas.DataFrame(group_columns([curve.group for curve in curves], COLUMNS), index=range(len(curves)))
    frame = labels.take(numpy.repeat(labels.index, [len(curve.x) for curve in curves])).reset_index(drop=True)
    for name in COLUMNS:
        frame[name] = numpy.concatenate([getattr(curve, name) for curve in curves])
    return frame


def curve_of(group: Group, members: Sequence[Floats], options: CurveOptions) -> Curve | None:
    """From the series of the group's runs. None if they all lie outside `xlim`."""
    smooth = [(xs, series.smoothed(ys, options.smooth)) for xs, ys in members]
    shown = [downsample.within(pair, *options.xlim) for pair in smooth] if options.xlim else smooth
    grid = _common_x(shown, options.points)
    if not len(grid):
        return None
    samples = numpy.empty((len(grid), len(members)))
    for index, (xs, ys) in enumerate(smooth):
        is_on_grid = len(xs) == len(grid) and (xs == grid).all()
        samples[:, index] = ys if is_on_grid else numpy.interp(grid, xs, ys, numpy.nan, numpy.nan)
    (center, low, high), n = estimators.aggregate(samples, options.stat, options.band, options.confidence, options.seed)
    return Curve(group, grid, center, low, high, n)


def _common_x(members: Sequence[downsample.Pair], points: int | None) -> Floats:
    """Only values that some run logged, so every point has a run. Of too many, the ends are kept."""
    first, *rest = logged = [xs for xs, _ in members]
    others = [xs for xs in rest if len(xs) > len(first) or (xs != first[: len(xs)]).any()]
    union = numpy.unique(numpy.concatenate([first, *others])) if others else first
    if points and points >= downsample.MIN_POINTS:
        return downsample.keeping_spikes(union, members, points)
    most = points or max(MIN_POINTS, *map(len, logged))
    return union if len(union) <= most else union[numpy.linspace(0, len(union) - 1, most).round().astype(int)]


def check_limits(argument: str, limits: Any) -> None:
    is_pair = isinstance(limits, Sequence) and len(limits) == 2 and all(isinstance(end, Real) for end in limits)
    if limits is not None and not (is_pair and -math.inf < limits[0] < limits[1] < math.inf):
        raise ConfigError(f"{argument} is two numbers, the lower first, such as (0, 1000). It cannot be {limits!r}.")
