"""The 95% interval of a mean over few seeds."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

CONFIDENCE = 0.95


def mean_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Student's t interval of two or more scores, stretched on the side of their longer tail.

    Where a few seeds collapse, the plain interval lies too high too often. The stretch is the skewness term of the
    t statistic's Cornish-Fisher expansion. A bootstrap is too narrow at ten seeds.
    """
    count, mean, spread = len(scores), statistics.fmean(scores), statistics.stdev(scores)
    if not spread:
        return mean, mean
    t = t_quantile(count - 1)
    skewness = statistics.fmean(((score - mean) / spread) ** 3 for score in scores)
    stretch = skewness * (2 * t**2 + 1) / (6 * math.sqrt(count))
    error = spread / math.sqrt(count)
    return mean + error * (min(stretch, 0) - t), mean + error * (max(stretch, 0) + t)


def t_quantile(freedom: int) -> float:
    """The bound that Student's t stays within, on both sides, with the probability `CONFIDENCE`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        if _probability_within(angle, freedom) < CONFIDENCE:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(low)


def _probability_within(angle: float, freedom: int) -> float:
    """Of |t| < sqrt(freedom) tan(angle), which is a finite series for whole degrees of freedom."""
    is_odd = freedom % 2
    term, total = math.cos(angle) ** is_odd, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    if is_odd:
        return (angle + math.sin(angle) * total) * 2 / math.pi
    return math.sin(angle) * total
