"""A row's cost against a bare write, and how it changes with numpy values and late keys."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
from report import Report

from speed import loggers

ROUNDS, ROWS, LATE_KEYS = 5, 20_000, 500
#: "No growth" leaves this much for noise.
FLAT = 1.1


def cost(logger_in, rows: list[loggers.Row]) -> tuple[float, float]:
    """Microseconds per row, and nanoseconds per byte of the files that remain."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = loggers.seconds_for(logger_in(folder), rows)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return seconds / len(rows) * 1e6, seconds / size * 1e9


def measure(report: Report) -> None:
    rows, every = loggers.float_rows(ROWS), ROWS // LATE_KEYS
    late = {f"late/metric_{index}": value["train/metric_0"] for index, value in enumerate(rows[:LATE_KEYS])}
    pairs, numpy_types = list(late.items()), [np.float32, np.float64] * 10
    cases = {
        "floats": rows,
        "numpy": [{key: kind(row[key]) for key, kind in zip(row, numpy_types, strict=True)} for row in rows],
        "once": [row if step % every else row | dict([pairs[step // every]]) for step, row in enumerate(rows)],
        "staying": [row | dict(pairs[: step // every + 1]) for step, row in enumerate(rows)],
    }
    # Interleaved, and compared round by round, so that a busy moment hits all alike.
    rounds = [
        {"bare": cost(loggers.bare, rows)} | {name: cost(loggers.rla, case) for name, case in cases.items()}
        for _ in range(ROUNDS)
    ]

    def show(label: str, name: str, baseline: str, unit: str, at_most: float) -> None:
        index = ["row", "byte"].index(unit)
        report.figure(label, f"{statistics.median(costs[name][0] for costs in rounds):.1f} us")
        ratio = statistics.median(costs[name][index] / costs[baseline][index] for costs in rounds)
        report.target(f"  per {unit}, against {baseline}", ratio, at_most)

    report.figure("bare write and flush of a CSV line", f"{statistics.median(c['bare'][0] for c in rounds):.1f} us")
    show("record and dump 20 floats", "floats", "bare", "row", 4)
    show("20 numpy scalars", "numpy", "floats", "row", 1.5)
    show(f"{LATE_KEYS} late keys, each logged once", "once", "floats", "byte", FLAT)
    show(f"{LATE_KEYS} late keys that stay", "staying", "floats", "byte", FLAT)
