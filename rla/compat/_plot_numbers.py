"""The numbers of a line and its bands, as RLAssistant defines them. Knows nothing of legends or figures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import pandas

from rla.analysis.aggregating import estimators
from rla.analysis.aggregating.curves import Curve, CurveOptions, curve_of
from rla.analysis.selecting.groups import Group
from rla.compat._plot_options import Options
from rla.stored.reading.columns import Floats
from rla.text.notices import warn

_OUTLIER_DEVIATIONS = 10
#: A grid point at which a run's rows weigh less than this in all is too far from them to have a value.
_LEAST_WEIGHT = 1e-8
_NOTICEABLE_CUT = 0.9
#: matplotlib takes many seconds over a noisy band of more points, and then fails with an OverflowError.
_MOST_ROWS = 50_000


def prepared(rows: Floats, metric: str, options: Options) -> Floats:
    """From a run's rows as logged, shape (2, rows), to those that count, in the order of x."""
    xs, ys = rows[:, numpy.argsort(rows[0], kind="stable")]
    kept = _within_bounds(xs, options)
    xs, ys = xs[kept], ys[kept]
    if options.y_bound is not None:
        ys = numpy.minimum(ys, options.y_bound)
    with numpy.errstate(all="ignore"):
        if options.remove_outlier and len(ys) > 1 and ys.min() < ys.max():
            is_outlier = (ys - ys.mean()) / ys.std(ddof=1) >= _OUTLIER_DEVIATIONS
            xs, ys = xs[~is_outlier], ys[~is_outlier]
        scale = (options.scale_dict or {}).get(metric)
        if scale is not None and len(ys):
            ys = _applied(scale, ys) if callable(scale) else ys * scale
    kept = numpy.isfinite(ys)
    xs, ys = xs[kept], ys[kept]
    if options.rescale_idx is not None and len(xs) and xs[-1] > 0:
        xs, firsts = numpy.unique(numpy.trunc(xs * (options.rescale_idx / xs[-1])), return_index=True)
        ys = ys[firsts]
    return numpy.array([xs, ys])


def _within_bounds(xs: Floats, options: Options) -> Any:
    low, high = options.x_bound if numpy.ndim(options.x_bound) else (None, options.x_bound)
    kept = numpy.ones(len(xs), bool)
    if low is not None:
        kept &= xs > low
    if high is not None:
        kept &= xs < high
    if options.x_start is not None:
        kept &= xs >= options.x_start
    return kept


def _applied(scale: Callable[[Any], Any], ys: Floats) -> Floats:
    """A function may be written for a Series, for an array or, as `math.log` is, for one number."""
    for whole in (pandas.Series(ys.copy()), ys.copy()):
        try:
            return numpy.asarray(scale(whole), float).reshape(ys.shape)
        except (TypeError, ValueError, LookupError, AttributeError):
            continue
    return numpy.array([scale(y) for y in ys], float)


def line_of(text: str, group: Group, members: Sequence[Floats], options: Options) -> list[Curve]:
    """The mean of the prepared `members`, once for each band."""
    starts, ends = numpy.array([(xs[0], xs[-1]) for xs, _ in members]).T
    is_whole = options.vary_len_plot
    if not is_whole and starts.max() > ends.min():
        warn(f"the runs of the line {text!r} share no range of x, so each part of it shows only some of them.")
        is_whole = True
    if not is_whole and ends.min() < ends.max() * _NOTICEABLE_CUT:
        warn(f"the line {text!r} ends with its shortest run, at {ends.min():g}. vary_len_plot=True shows all.")
    low, high = (starts.min(), ends.max()) if is_whole else (starts.max(), ends.min())

    longest = max((xs for xs, _ in members), key=len)
    if options.grid_size and low < high:
        grid = numpy.linspace(low, high, options.grid_size)
        samples = numpy.column_stack([resampled(xs, ys, grid, options.decay_steps) for xs, ys in members])
        samples[(grid[:, None] < starts) | (grid[:, None] > ends)] = numpy.nan
        curves = _averaged(group, grid, samples, options.bands)
    elif len(longest) <= _MOST_ROWS and all(numpy.array_equal(xs, longest[: len(xs)]) for xs, _ in members):
        count = len(longest) if is_whole else min(len(xs) for xs, _ in members)
        samples = numpy.full((count, len(members)), numpy.nan)
        for column, (_, ys) in zip(samples.T, members, strict=True):
            column[: len(ys)] = ys[:count]
        curves = _averaged(group, longest[:count], samples, options.bands)
    else:
        curves = _on_common_x(group, members, is_whole, options)
    return [_with_population_spread(curve, band) for curve, band in zip(curves, options.bands, strict=True)]


def resampled(xs: Floats, ys: Floats, grid: Floats, decay_steps: float) -> Floats:
    """At each point of an even grid, the mean of all rows with the weights exp(-distance / (decay_steps * spacing)).

    It is a sum over the rows up to the point and one over the rows from the point on, so a row on the point is in both.
    """
    # Laid out anew, not negated: rounding decides on which side a row falls, and so it does in RLAssistant.
    mirrored_grid = numpy.linspace(-grid[-1], -grid[0], len(grid))
    with numpy.errstate(all="ignore"):
        before = _decayed_sums(xs, ys, grid, decay_steps)
        after = _decayed_sums(-xs, ys, mirrored_grid, decay_steps)
        total, weight = before + after[:, ::-1]
        return numpy.where(weight < _LEAST_WEIGHT, numpy.nan, total / weight)


def _decayed_sums(xs: Floats, ys: Floats, grid: Floats, decay_steps: float) -> Floats:
    """Shape (2, points): over the rows at or before each point, the sum of weighted values and the sum of weights."""
    size = len(grid)
    spacing = (grid[-1] - grid[0]) / (size - 1)
    counts = xs <= grid[-1]
    xs, ys = xs[counts], ys[counts]
    next_point = numpy.searchsorted(grid, xs)
    weights = numpy.exp((xs - grid[next_point]) / (decay_steps * spacing))
    sums = numpy.array([numpy.bincount(next_point, terms, size) for terms in (weights * ys, weights)], float)
    # Each pass doubles the number of earlier points whose rows a point has taken in.
    reach = 1
    while reach < size:
        sums[:, reach:] += math.exp(-reach / decay_steps) * sums[:, :-reach]
        reach *= 2
    return sums


def _averaged(group: Group, xs: Floats, samples: Floats, bands: Sequence[str]) -> list[Curve]:
    """`samples` has shape (points, runs), with NaN where a run has no value."""
    curves = []
    for band in bands:
        (center, low, high), n = estimators.aggregate(samples, "mean", band, 0.95, 0)
        # A gap in all runs is no stretch of fewer runs, which the figure would point out.
        curves.append(Curve(group, xs, center, low, high, numpy.where(n, n, n.max())))
    return curves


def _on_common_x(group: Group, members: Sequence[Floats], is_whole: bool, options: Options) -> list[Curve]:
    """As in `Runs.curves`, for what RLAssistant cannot draw: runs that logged at different x, or very many rows."""
    curves = []
    for band in options.bands:
        common = CurveOptions(options.x_name, "mean", band, 0, _MOST_ROWS, 0.95, 0, common_range=not is_whole)
        curves.append(curve_of(group, members, common))
    return [curve for curve in curves if curve]


def _with_population_spread(curve: Curve, band: str) -> Curve:
    """rla divides the variance by n - 1, and RLAssistant by n."""
    if band not in ("std", "sem"):
        return curve
    spread = (curve.high - curve.center) * numpy.sqrt(1 - 1 / numpy.maximum(curve.n, 1))
    return curve._replace(low=curve.center - spread, high=curve.center + spread)
