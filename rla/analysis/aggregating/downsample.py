"""Chooses which x values of long series to draw, so that no spike is lost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy
from numpy.typing import NDArray

from rla.stored.reading.columns import Floats

#: x, rising, and y.
Pair = tuple[Floats, Floats]
#: Two ends, a maximum and a minimum.
MIN_POINTS = 4


def within(series: Pair, low: float, high: float) -> Pair:
    """With one more point on each side, so that a line reaches the edges. Empty if the series lies elsewhere."""
    xs, ys = series
    if xs[-1] < low or xs[0] > high:
        return xs[:0], ys[:0]
    part = slice(max(int(xs.searchsorted(low, "right")) - 1, 0), int(xs.searchsorted(high)) + 1)
    return xs[part], ys[part]


def keeping_spikes(union: Floats, members: Sequence[Pair], most: int) -> Floats:
    """At most `most` of `union`, which holds every member's x.

    Both ends stay. Between them, each stretch keeps the x at which some member rises furthest above its own level
    there, and the x at which one falls furthest below. For a single member these are its maximum and minimum.
    """
    if len(union) <= most:
        return union
    stretches = (most - 2) // 2
    edges = union[numpy.linspace(1, len(union) - 1, stretches + 1).round().astype(int)]
    furthest = numpy.full((2, stretches), -numpy.inf)
    chosen = numpy.array([edges[:-1], edges[:-1]])
    for xs, ys in members:
        bounds = xs.searchsorted(edges)
        if len(filled := numpy.flatnonzero(bounds[1:] > bounds[:-1])):
            inner = slice(bounds[0], bounds[-1])
            positions, distances = _extremes(ys[inner], bounds[filled] - bounds[0])
            is_further = distances > furthest[:, filled]
            furthest[:, filled] = numpy.where(is_further, distances, furthest[:, filled])
            chosen[:, filled] = numpy.where(is_further, xs[inner][positions], chosen[:, filled])
    return numpy.unique(numpy.concatenate([union[[0, -1]], chosen.ravel()]))


def _extremes(ys: Floats, starts: NDArray[numpy.intp]) -> tuple[NDArray[numpy.intp], Floats]:
    """Each of shape (2, stretches): where the maximum and the minimum are, and how far from the level around them."""
    counts = numpy.diff(starts, append=len(ys))
    # With its neighbours, or a spike that is alone in its stretch would be its own level.
    means = numpy.pad(numpy.add.reduceat(ys, starts) / counts, 1, "edge")
    level = (means[:-2] + means[1:-1] + means[2:]) / 3
    highs, lows = numpy.maximum.reduceat(ys, starts), numpy.minimum.reduceat(ys, starts)
    at_high, at_low = (numpy.flatnonzero(ys == extreme.repeat(counts)) for extreme in (highs, lows))
    # The first maximum and the last minimum, so that a flat stretch gives two points too.
    positions = [at_high[at_high.searchsorted(starts)], at_low[at_low.searchsorted(starts + counts) - 1]]
    return numpy.array(positions), numpy.array([highs - level, level - lows])
