"""Averages each run's rows within stretches of x, so that fewer points still stand for every row.

A stretch is given by the first logged x in it, and runs up to the next stretch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from rla.stored.reading.columns import Floats

#: x, never falling, and y.
Rows = tuple[Floats, Floats]

# A power of two changes no digit, and keeps a sum of the largest floats finite.
_SCALE = 2.0**-40


class _Means(NamedTuple):
    #: Which stretches hold rows of the run.
    filled: NDArray[numpy.intp]
    #: A point for each of those, and one for the run's nearest x before and after all stretches, if it has any.
    x: Floats
    y: Floats
    #: Without those two.
    inner: slice


def equal_starts(logged: Floats, count: int) -> Floats:
    """Of `count` stretches of equal width, those in which something was logged. `logged` rises."""
    edges = numpy.linspace(logged[0], logged[-1], count + 1)[:-1]
    return logged[numpy.unique(logged.searchsorted(edges))]


def balanced_starts(logged: Floats, count: int, logx: bool = False) -> Floats:
    """At most `count` stretches, spent half by width and half by rows.

    Equal widths would flatten a busy start, and equal numbers of rows would make one point of a long quiet end.
    """
    if len(logged) <= count:
        return logged
    # Halved, so that the width of the largest floats stays finite.
    along = logged / 2
    if logx and logged[-2] > 0:
        along = numpy.log(logged.clip(logged[logged > 0][0]))
    by_width = (along - along[0]) / ((along[-1] - along[0]) or 1) * (len(logged) - 1)
    place = (by_width + numpy.arange(len(logged))) / 2
    stretch = ((place + 0.5) * (count / len(logged))).astype(int)
    return logged[numpy.flatnonzero(numpy.diff(stretch, prepend=-1))]


def averaged(members: Sequence[Rows], starts: Floats, end: float) -> tuple[Floats, Floats]:
    """The x of each stretch, and the runs' values with shape (stretches, runs). The last stretch takes in `end`.

    A point lies at the mean x of the runs' rows. A run without a row there is interpolated between its own
    points, and is NaN beyond them.
    """
    samples = numpy.empty((len(starts), len(members)))
    offsets, counts = numpy.zeros(len(starts)), numpy.zeros(len(starts))
    with_gaps = {}
    for index, (xs, ys) in enumerate(members):
        if len(xs) == len(starts) and (xs == starts).all():
            samples[:, index] = ys
            counts += 1
            continue
        means = _means(xs, ys, starts, end)
        offsets[means.filled] += means.x[means.inner] - starts[means.filled]
        counts[means.filled] += 1
        if len(means.filled) == len(starts):
            samples[:, index] = means.y[means.inner]
        else:
            with_gaps[index] = means
    grid = starts + offsets / counts
    for index, means in with_gaps.items():
        samples[:, index] = numpy.interp(grid, means.x, means.y, numpy.nan, numpy.nan)
        samples[means.filled, index] = means.y[means.inner]
    return grid, samples


def extremes(rows: Rows, starts: Floats, end: float) -> Floats:
    """Shape (2, stretches): the lowest and the highest value, of a run that has rows in every stretch."""
    xs, ys = rows
    bounds, kept = xs.searchsorted(starts), ys[: xs.searchsorted(end, "right")]
    return numpy.array([numpy.minimum.reduceat(kept, bounds), numpy.maximum.reduceat(kept, bounds)])


def _means(xs: Floats, ys: Floats, starts: Floats, end: float) -> _Means:
    inside = numpy.append(xs.searchsorted(starts), xs.searchsorted(end, "right"))
    first, stop = inside[0], inside[-1]
    before = xs.searchsorted(xs[first - 1]) if first else 0
    after = xs.searchsorted(xs[stop], "right") if stop < len(xs) else stop
    bounds = numpy.concatenate([[before], inside, [after]]) - before
    xs, ys = xs[before:after], ys[before:after]

    counts = numpy.diff(bounds)
    filled = numpy.flatnonzero(counts[1:-1])
    firsts, counts = bounds[:-1][counts > 0], counts[counts > 0]
    # Measured from the stretch's first row, so that rows at one x give exactly that x.
    origins = xs[firsts]
    x = origins + numpy.add.reduceat(xs - origins.repeat(counts), firsts) / counts
    y = numpy.where(counts == 1, ys[firsts], numpy.add.reduceat(ys * _SCALE, firsts) / counts / _SCALE)
    outside = int(before < first)
    return _Means(filled, x, y, slice(outside, outside + len(filled)))
