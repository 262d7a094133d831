"""One metric of one run against a chosen x."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy

from rla.analysis.progress import with_progress
from rla.analysis.selecting.fields import Fields
from rla.errors import ConfigError
from rla.metrics.rows import STEP, TIMESTAMP
from rla.store.paths import LOG
from rla.stored.cache import cached, writing_in_batches
from rla.stored.reading.columns import Floats, read_columns
from rla.stored.reading.sources import find_metrics
from rla.stored.run import StoredRun, paths_of
from rla.text.notices import warn

#: As x: seconds since the run's first row.
WALL_TIME = "wall-time"


def read_all(runs: Sequence[StoredRun], metric: str, x: str = STEP, as_logged: bool = False) -> dict[StoredRun, Floats]:
    """The series of the runs that have one, each of shape (2, points) with x rising. The others cost a warning."""
    for name in (metric, x):
        if not isinstance(name, str):
            raise ConfigError(f"A metric is named by text such as 'reward', not {name!r}.")
    found, empty, undrawn = {}, [], {}
    with writing_in_batches():
        for run in with_progress(runs, "Reading curves"):
            try:
                series, left_out = read_one(run, metric, x, as_logged)
            except OSError as error:
                warn(f"a run is left out. {error}")
                continue
            if not series.size:
                empty.append(run)
                continue
            found[run] = series
            if left_out:
                undrawn[run] = left_out
    what = repr(metric) if x == STEP else f"{metric!r} against {x!r}"
    if not found:
        for name in sorted({metric, x} - {STEP, TIMESTAMP, WALL_TIME}):
            Fields(runs).check_metric(name)
        raise ConfigError(f"No run has finite numbers for {what}. Choose a metric that is logged as a number.")
    if empty:
        warn(f"left out for having no numbers for {what}: {some_of(empty, len(runs))}.")
    if undrawn:
        reason = "" if x == STEP else f", or for having no {x!r} around their step"
        warn(
            f"{sum(undrawn.values()):,} of the values of {metric!r} left out for being NaN, infinite or text{reason}: "
            f"in {some_of(list(undrawn), len(runs))}."
        )
    return found


def some_of(runs: Sequence[StoredRun], total: int) -> str:
    listed = ", ".join(run.record_date for run in runs[:3]) + (", ..." if len(runs) > 3 else "")
    return f"{len(runs)} of {total} runs ({listed})"


def read_one(run: StoredRun, metric: str, x: str, as_logged: bool = False) -> tuple[Floats, int]:
    """The series, and how many of the metric's values are not in it.

    Shape (2, points), with x rising. `as_logged` instead keeps each value, in the order of the rows.
    """
    paths = paths_of(run)
    log_dir = paths.as_text(LOG)
    name, status = find_metrics(log_dir)
    file = f"{log_dir}{os.sep}{name}"

    def compute() -> bytes:
        keys = keys_for(metric, x)
        columns = read_columns(file, keys)
        points = from_columns(columns, metric, x, as_logged=True)
        values = columns[keys.index(metric)]
        left_out = len(values) - numpy.count_nonzero(numpy.isnan(values)) - points.shape[1]
        return (points if as_logged else _one_per_x(*points)).tobytes() + numpy.float64(left_out).tobytes()

    numbers = numpy.frombuffer(cached(paths.root, file, repr((metric, x, as_logged)), compute, status=status))
    return numbers[:-1].reshape(2, -1), int(numbers[-1])


def keys_for(metric: str, x: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([STEP, TIMESTAMP if x == WALL_TIME else x, metric]))


def from_columns(columns: Floats, metric: str, x: str, as_logged: bool = False) -> Floats:
    """`columns` has a row for each of `keys_for`."""
    by_key = dict(zip(keys_for(metric, x), columns, strict=True))
    steps, xs, ys = by_key[STEP], by_key[TIMESTAMP if x == WALL_TIME else x], by_key[metric]
    if x != STEP and (has_x := numpy.isfinite(xs)).any():
        # A row without x takes it from the rows around its step.
        known_steps, known_xs = _one_per_x(steps[has_x], xs[has_x])
        between = numpy.interp(steps, known_steps, known_xs, numpy.nan, numpy.nan)
        xs = numpy.where(has_x, xs, between) - (xs[has_x][0] if x == WALL_TIME else 0)
    usable = numpy.isfinite(xs) & numpy.isfinite(ys)
    if not usable.all():
        xs, ys = xs[usable], ys[usable]
    return numpy.array([xs, ys]) if as_logged else _one_per_x(xs, ys)


def _one_per_x(xs: Floats, ys: Floats) -> Floats:
    """Sorted by x. Values that share an x are averaged."""
    if (xs[1:] > xs[:-1]).all():
        return numpy.array([xs, ys])
    distinct, position, counts = numpy.unique(xs, return_inverse=True, return_counts=True)
    return numpy.array([distinct, numpy.bincount(position, ys) / counts])


def smoothed(values: Floats, smooth: float) -> Floats:
    """Below 1, an exponential average with that weight on the past; from 1, a centred window of that many points."""
    if smooth in (0, 1):
        return values
    import pandas

    series = pandas.Series(values)
    window = series.ewm(alpha=1 - smooth) if smooth < 1 else series.rolling(int(smooth), min_periods=1, center=True)
    return numpy.asarray(window.mean(), float)
