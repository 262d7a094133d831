"""Centres and bands of samples that are the columns of an array. Knows nothing of runs or figures.

Mean, median and IQM are all weighted sums of the sorted sample, and so is their value on any resample.
A whole bootstrap is therefore one matrix product.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy
import xxhash
from numpy.typing import NDArray

from rla.errors import ConfigError, did_you_mean
from rla.stored.reading.columns import Floats

STATS = ("mean", "median", "iqm")
BANDS = ("ci", "std", "sem", "range", "none")
CURVE_RESAMPLES = 1000

#: Working arrays hold about this many values at a time.
BLOCK_VALUES = 1 << 18
_MANY_RUNS = 32
#: Each takes up to 4 KB.
_MAX_INTERVALS = 1024

_intervals: dict[tuple[Any, ...], Floats] = {}


def check_choice(argument: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"{argument} cannot be {value!r}.{did_you_mean(str(value), choices)}")


def check_count(argument: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, int | numpy.integer) or not least <= value <= most:
        raise ConfigError(f"{argument} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def check_bootstrap(confidence: Any, seed: Any) -> None:
    check_count("seed", seed, 0, 2**63)
    if not isinstance(confidence, float) or not 0 < confidence < 1:
        raise ConfigError(f"confidence lies between 0 and 1, such as 0.95. It cannot be {confidence!r}.")


def rank_weights(stat: str, size: int) -> Floats:
    """The weight of each place in the sorted sample. IQM drops a quarter, rounded down, from each end."""
    cut = {"mean": 0, "iqm": size // 4, "median": (size - 1) // 2}[stat]
    weights = numpy.zeros(size)
    weights[cut : size - cut] = 1 / (size - 2 * cut)
    return weights


def percentile_interval(estimates: Floats, confidence: float) -> Floats:
    """Shape (..., resamples) to (2, ...), as `numpy.quantile` gives it but faster. Reorders `estimates`."""
    last = estimates.shape[-1] - 1
    index, share = divmod(last * (1 - confidence) / 2, 1)
    low, high = int(index) + 1, last - int(index) - 1
    # Sorting is vectorised, and quicker than two selections.
    estimates.sort()
    outer = estimates[..., [low - 1, high + 1]].astype(float)
    inner = estimates[..., [low, high]]
    ends: Floats = numpy.moveaxis(outer + share * (inner - outer), -1, 0)
    return ends


def aggregate(samples: Floats, stat: str, band: str, confidence: float, seed: int) -> tuple[Floats, NDArray[Any]]:
    """From shape (points, runs), with NaN where a run is absent: centre, low and high, and the count per point.

    `samples` is sorted in place.
    """
    counts = samples.shape[1] - numpy.isnan(samples).sum(axis=1)
    samples.sort()  # NaN goes last
    result = numpy.full((3, len(samples)), numpy.nan)
    stride = BLOCK_VALUES // CURVE_RESAMPLES
    for size in numpy.unique(counts[counts > 0]).tolist():
        points = numpy.flatnonzero(counts == size)
        for start in range(0, len(points), stride):
            chosen = points[start : start + stride]
            result[:, chosen] = _summarise(samples[chosen, :size], stat, band, confidence, seed)
    return result, counts


def _summarise(block: Floats, stat: str, band: str, confidence: float, seed: int) -> tuple[Floats, Floats, Floats]:
    size = block.shape[1]
    # Measured from a member, so that equal values give exactly that value and a band of no width.
    origin = block[:, size // 2]
    offsets = block - origin[:, None]
    center = origin + offsets @ rank_weights(stat, size)
    if size == 1 or band == "none":
        return center, center, center
    if band == "range":
        return center, block[:, 0], block[:, -1]
    if band == "ci":
        low, high = origin + _interval(offsets, stat, confidence, seed)
        return center, low, high
    spread = offsets.std(axis=1, ddof=1) / (size**0.5 if band == "sem" else 1)
    return center, center - spread, center + spread


def _interval(offsets: Floats, stat: str, confidence: float, seed: int) -> Floats:
    """Remembered by the values themselves: a notebook that restyles a figure, or the viewer, asks for most again."""
    key = (xxhash.xxh3_128_digest(numpy.ascontiguousarray(offsets).data), offsets.shape, stat, confidence, seed)
    interval = _intervals.get(key)
    if interval is None:
        precision = _precision_for(offsets)
        weights = _resample_weights(stat, offsets.shape[1], seed, precision)
        interval = percentile_interval(offsets.astype(precision, copy=False) @ weights, confidence)
        if len(_intervals) >= _MAX_INTERVALS:
            _intervals.clear()
        _intervals[key] = interval
    return interval


def forget_bands() -> None:
    """As in a new process."""
    _intervals.clear()
    _resample_weights.cache_clear()


def _precision_for(offsets: Floats) -> str:
    """Single precision halves the time. It moves a band's ends by a millionth of the spread, resampling by percents."""
    if offsets.shape[1] < _MANY_RUNS:
        return "float64"
    sizes = abs(offsets)
    fits = sizes.max() < 1e30 and not ((sizes < 1e-30) & (sizes > 0)).any()
    return "float32" if fits else "float64"


@functools.lru_cache(maxsize=2)
def _resample_weights(stat: str, size: int, seed: int, precision: str) -> Floats:
    """Shape (size, resamples): what each member of the sorted sample adds to the statistic of each resample."""
    generator, by_rank = numpy.random.default_rng(seed), rank_weights(stat, size)
    weights = numpy.empty((size, CURVE_RESAMPLES), precision)
    draws = generator.integers(size, size=(CURVE_RESAMPLES, size), dtype="int32")
    if stat != "mean":
        draws.sort()
    stride = max(BLOCK_VALUES // size, 1)
    for start in range(0, CURVE_RESAMPLES, stride):
        block = draws[start : start + stride]
        # Each resample counts into a range of its own.
        places = block + numpy.arange(len(block))[:, None] * size
        counted = numpy.bincount(places.ravel(), numpy.tile(by_rank, len(block)), block.size)
        weights[:, start : start + stride] = counted.reshape(block.shape).T
    return weights
