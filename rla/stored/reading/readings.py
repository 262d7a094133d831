"""A run's system metrics as series."""

from __future__ import annotations

import math
from pathlib import Path

import numpy

from rla.analysis.aggregating.thinning import Pair, keeping_spikes
from rla.metrics import history, rows


def read_readings(file: Path, points: int) -> dict[str, Pair]:
    """By name, against the seconds since the first sample."""
    samples = [row.cells for row in map(rows.decode, history.lines(file)) if row]
    by_name: dict[str, dict[float, float]] = {}
    for cells in samples:
        for name, value in cells.items():
            if name not in (rows.STEP, rows.TIMESTAMP, "format_version") and _is_number(value):
                by_name.setdefault(name, {})[cells[rows.TIMESTAMP] - samples[0][rows.TIMESTAMP]] = value
    return {name: _thinned(by_name[name], points) for name in sorted(by_name)}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _thinned(by_time: dict[float, float], points: int) -> Pair:
    xs, ys = numpy.array(sorted(by_time.items()), float).T
    kept = keeping_spikes(xs, [(xs, ys)], points)
    return kept, ys[xs.searchsorted(kept)]
