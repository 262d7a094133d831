"""The statistics of Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical Precipice".

A sample is a list with one array of run scores per environment; their lengths may differ. The bootstrap is
stratified: runs are resampled within each environment. Each function returns the estimates, then the low
ends of their percentile intervals, then the high ends.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy
from numpy.typing import NDArray

from rla.analysis.aggregating import estimators
from rla.stored.reading.columns import Floats

AGGREGATES = ("iqm", "mean", "median", "optimality_gap")

Sample = Sequence[Floats]


@dataclass(frozen=True)
class Bootstrap:
    resamples: int
    confidence: float
    seed: int

    def __post_init__(self) -> None:
        estimators.check_count("resamples", self.resamples, 10, 100_000)
        estimators.check_bootstrap(self.confidence, self.seed)

    def estimate(self, statistic: Callable[[Sample], Floats], strata: Sample) -> Floats:
        """`statistic` maps arrays of shape (resamples, runs) to one of shape (values, resamples).

        Gives shape (4, values): the estimates, the ends of their intervals and their standard errors.
        """
        generator = numpy.random.default_rng(self.seed)
        stride = max(estimators.BLOCK_VALUES // sum(map(len, strata)), 1)
        sizes = [min(stride, self.resamples - done) for done in range(0, self.resamples, stride)]
        estimates = [statistic([generator.choice(runs, (size, len(runs))) for runs in strata]) for size in sizes]
        resampled = numpy.concatenate(estimates, axis=1)
        with numpy.errstate(over="ignore"):
            error = resampled.std(axis=1)
        interval = estimators.percentile_interval(resampled, self.confidence)
        return numpy.vstack([statistic([runs[None] for runs in strata])[:, 0], interval, error])


def aggregates(sample: Sample, target: float, bootstrap: Bootstrap, with_error: bool = False) -> Floats:
    """Shape (3, 4), in the order of `AGGREGATES`. Mean and median are over the environments' means.

    `with_error` adds a row of standard errors.
    """

    def statistic(strata: Sample) -> Floats:
        pooled = numpy.sort(numpy.hstack(strata))
        means = numpy.array([runs.mean(axis=1) for runs in strata])
        iqm = pooled @ estimators.rank_weights("iqm", pooled.shape[1])
        gap = numpy.maximum(target - pooled, 0).mean(axis=1)
        return numpy.array([iqm, means.mean(axis=0), numpy.median(means, axis=0), gap])

    estimates = bootstrap.estimate(statistic, sample)
    if not with_error:
        return estimates[:3]
    # A bootstrap of n runs sees their variance as (n - 1) / n of what it is, which shows with few seeds.
    size = numpy.mean([len(runs) for runs in sample])
    estimates[3] *= (size / max(size - 1, 1)) ** 0.5
    return estimates


def spread_of_mean(sample: Sample, kind: str) -> float | None:
    """The "std" of one seed's average over the environments, or the "sem" of the mean. Each needs two runs."""
    if min(map(len, sample)) < 2:
        return None
    variances = [runs.var(ddof=1) / (len(runs) if kind == "sem" else 1) for runs in sample]
    return float(numpy.sqrt(sum(variances)) / len(sample))


def improvement(first: Sample, second: Sample, bootstrap: Bootstrap) -> Floats:
    """Shape (3,): the chance that a run of `first` beats one of `second` in a random environment. A tie is half."""
    wins = [(numpy.sign(one[:, None] - other) + 1) / 2 for one, other in zip(first, second, strict=True)]

    def statistic(strata: Sample) -> Floats:
        shares = [_shares(draws) for draws in strata]
        pairs = zip(wins, shares[: len(wins)], shares[len(wins) :], strict=True)
        return numpy.array([numpy.mean([(one @ table * other).sum(axis=1) for table, one, other in pairs], axis=0)])

    # Resampling the runs' places lets every resample reuse the table of who beats whom.
    return bootstrap.estimate(statistic, [numpy.arange(len(runs), dtype=float) for runs in (*first, *second)])[:3, 0]


def profile(sample: Sample, thresholds: Floats, bootstrap: Bootstrap) -> Floats:
    """Shape (3, thresholds): the fraction of runs that score above each threshold."""
    order = numpy.argsort(thresholds)

    def statistic(strata: Sample) -> Floats:
        pooled = numpy.hstack(strata)
        from_the_top = _counts(pooled, len(thresholds) + 1)[:, :0:-1]
        above = numpy.empty((len(thresholds), len(pooled)))
        above[order[::-1]] = from_the_top.cumsum(axis=1).T / pooled.shape[1]
        return above

    # Resampling how many thresholds each run passes spares comparing every draw with every threshold.
    passed = [numpy.where(numpy.isnan(runs), 0.0, thresholds[order].searchsorted(runs)) for runs in sample]
    return bootstrap.estimate(statistic, passed)[:3]


def _shares(draws: Floats) -> Floats:
    """From drawn places, shape (resamples, runs), the share of each resample that each run makes up."""
    return numpy.asarray(_counts(draws, draws.shape[1]) / draws.shape[1])


def _counts(draws: Floats, size: int) -> NDArray[numpy.intp]:
    """Shape (resamples, size): how often each whole number below `size` was drawn."""
    places = draws.astype(int) + size * numpy.arange(len(draws))[:, None]
    return numpy.bincount(places.ravel(), minlength=len(draws) * size).reshape(len(draws), size)
