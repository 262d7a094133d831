"""A Gaussian process that tells a setting's merit from its luck.

A score is taken for the sum of four parts: a smooth function of the setting, the setting's own quirk, the seed's
effect on every setting, and noise. The first two are the merit. The sizes of the parts, and how fast the function
changes along each axis, are those that make the scores most likely.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from rla.stored.reading.columns import Floats
from rla.sweep.search.space import Point, Space

#: The values to try. Lengths are in units of an axis, and variances in units of the smooth function's.
_LENGTHS = (0.15, 0.3, 0.6, 1.2, 4.0)
_QUIRKS = (0.003, 0.03, 0.1, 0.3, 1.0)
_SEED_EFFECTS = (0.0, 0.03, 0.3)
_NOISES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_PASSES = 2
#: The variance of the level that all scores share.
_LEVEL = 10.0


class Observation(NamedTuple):
    point: Point
    seed: str
    score: float


def estimate(space: Space, observations: Sequence[Observation]) -> list[float]:
    """The merit of each observation's setting. Only the order means something."""
    scores = _tamed(numpy.array([observation.score for observation in observations]))
    if not scores.any():
        return [0.0] * len(scores)
    distances = _squared_distances(space, [observation.point for observation in observations])
    same_setting = ~distances.any(axis=2)
    seeds = numpy.array([observation.seed for observation in observations])
    same_seed = seeds[:, None] == seeds

    def covariances(sizes: list[float]) -> tuple[Floats, Floats]:
        """Of the merits, and of the scores."""
        noise, quirk, seed_effect, *lengths = sizes
        reach = numpy.sqrt(5 * distances @ numpy.array(lengths) ** -2.0)
        merits = (1 + reach + reach**2 / 3) * numpy.exp(-reach) + quirk * same_setting  # Matérn 5/2
        return merits, merits + _LEVEL + seed_effect * same_seed + noise * numpy.eye(len(scores))

    def misfit(sizes: list[float]) -> float:
        """Twice the negative log likelihood, at the best overall scale."""
        covariance = covariances(sizes)[1]
        residual = scores @ numpy.linalg.solve(covariance, scores)
        return float(len(scores) * math.log(residual) + numpy.linalg.slogdet(covariance)[1])

    grids = [_NOISES, _QUIRKS, _SEED_EFFECTS, *[_LENGTHS] * len(space.axes)]
    sizes = [grid[len(grid) // 2] for grid in grids]
    for _ in range(_PASSES):
        for index, grid in enumerate(grids):
            sizes = min(([*sizes[:index], size, *sizes[index + 1 :]] for size in grid), key=misfit)
    merits, covariance = covariances(sizes)
    return list(merits @ numpy.linalg.solve(covariance, scores))


def _tamed(scores: Floats) -> Floats:
    """Half the score and half its rank, so that a diverged run does not drown the differences among the good ones."""
    middle = numpy.median(scores)
    lead = scores.max() - middle
    clipped = numpy.maximum(scores, middle - 3 * lead) if lead else scores
    ordered = numpy.sort(scores)
    ranks = numpy.searchsorted(ordered, scores, "left") + numpy.searchsorted(ordered, scores, "right")
    return _standardised(clipped) + _standardised(ranks.astype(float))


def _standardised(values: Floats) -> Floats:
    shares = (values - values.min()) / (numpy.ptp(values) or 1)
    standardised: Floats = (shares - shares.mean()) / (shares.std() or 1)
    return standardised


def _squared_distances(space: Space, points: list[Point]) -> Floats:
    """Shape (points, points, axes)."""
    by_axis = []
    for axis, positions in zip(space.axes, zip(*points, strict=True), strict=True):
        shares = numpy.array(list(map(axis.share, positions)))
        apart = shares[:, None] - shares
        by_axis.append(apart**2 if axis.is_ordered else 0.25 * (apart != 0))
    return numpy.stack(by_axis, axis=2)
