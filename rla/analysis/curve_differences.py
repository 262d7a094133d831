"""Whether runs logged the same numbers at the same steps. Compares every row, never a drawn curve."""

from __future__ import annotations

import functools
import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy

from rla.analysis.live import Stamp, stamp_of
from rla.metrics.rows import STEP
from rla.stored.reading.columns import Floats, read_columns
from rla.stored.reading.sources import metrics_file
from rla.stored.run import StoredRun, stored_summary

#: Per pass over a file, which bounds the memory.
_METRICS_AT_ONCE = 16


class Divergence(NamedTuple):
    #: Of the first row that differs, or that only one of the two runs has.
    step: int | float
    #: 0 or 1 if the curves are equal until that run's ends.
    ended: int | None


def curve_variants(runs: Sequence[StoredRun]) -> dict[str, list[int | None]]:
    """For each metric that two or more runs logged as numbers, a number per run: equal for equal curves.

    The numbers count from 0, and are None where a run lacks the metric.
    """
    outlines = [_outlines(run) for run in runs]
    # Curves whose summaries differ need not be read.
    counts = Counter(item for outline in outlines for item in outline.items())
    identities = []
    for run, outline in zip(runs, outlines, strict=True):
        file = metrics_file(run.log_dir)
        in_doubt = tuple(metric for metric, facts in outline.items() if counts[metric, facts] > 1)
        identities.append(outline | _digests(file, stamp_of(file), in_doubt))
    logged_by = Counter(metric for outline in outlines for metric in outline)
    shared = sorted(metric for metric, count in logged_by.items() if count > 1)
    return {metric: numbered(each.get(metric) for each in identities) for metric in shared}


def numbered(keys: Iterable[Hashable | None]) -> list[int | None]:
    """Equal keys get equal numbers, from 0 in their order. None stays None."""
    numbers: dict[Hashable, int] = {}
    return [None if key is None else numbers.setdefault(key, len(numbers)) for key in keys]


def divergences(first: StoredRun, second: StoredRun) -> dict[str, Divergence | None]:
    """For each metric that both logged as numbers, where the curves part. None if they are equal."""
    shared = tuple(sorted(_outlines(first).keys() & _outlines(second).keys()))
    files = metrics_file(first.log_dir), metrics_file(second.log_dir)
    return _divergences(files, tuple(map(stamp_of, files)), shared)


@functools.lru_cache(maxsize=8)
def _divergences(
    files: tuple[Path, Path], stamps: tuple[Stamp, ...], metrics: tuple[str, ...]
) -> dict[str, Divergence | None]:
    pairs = zip(metrics, _curves(files[0], metrics), _curves(files[1], metrics), strict=True)
    return {metric: _divergence(one, other) for metric, one, other in pairs}


def _divergence(one: Floats, other: Floats) -> Divergence | None:
    common = min(one.shape[1], other.shape[1])
    unequal = numpy.flatnonzero((one[:, :common] != other[:, :common]).any(axis=0))
    if len(unequal):
        return Divergence(_as_step(min(one[0, unequal[0]], other[0, unequal[0]])), None)
    if one.shape[1] > common:
        return Divergence(_as_step(one[0, common]), 1)
    if other.shape[1] > common:
        return Divergence(_as_step(other[0, common]), 0)
    return None


def _as_step(value: float) -> int | float:
    return int(value) if value.is_integer() else float(value)


def _outlines(run: StoredRun) -> dict[str, Hashable]:
    """By metric that holds numbers, what its summary tells of the curve."""
    return {
        metric: (facts.get("min"), facts.get("max"))
        for metric, facts in stored_summary(run).items()
        if metric != STEP and ("min" in facts or "non_finite" in facts)
    }


@functools.lru_cache(maxsize=256)
def _digests(file: Path, stamp: Stamp, metrics: tuple[str, ...]) -> dict[str, Hashable]:
    # Adding 0 turns -0.0 into 0.0.
    digests = (hashlib.blake2b((curve + 0.0).tobytes()).digest() for curve in _curves(file, metrics))
    return dict(zip(metrics, digests, strict=True))


def _curves(file: Path, metrics: tuple[str, ...]) -> Iterator[Floats]:
    """Each of shape (2, rows): steps and values, as logged. NaN, the infinities and text all read as infinite."""
    for start in range(0, len(metrics), _METRICS_AT_ONCE):
        steps, *columns = read_columns(file, (STEP, *metrics[start : start + _METRICS_AT_ONCE]))
        for values in columns:
            is_logged = ~numpy.isnan(values)
            yield numpy.array([steps[is_logged], values[is_logged]])
