"""A run's metrics as a DataFrame."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas

from rla.errors import did_you_mean
from rla.metrics.history import RECORD_FILE
from rla.metrics.rows import STEP, TIMESTAMP
from rla.stored.reading.sources import metrics_file, read_rows
from rla.text.notices import warn


def metrics_frame(log_dir: Path, keys: str | Iterable[str] | None) -> pandas.DataFrame:
    file = metrics_file(log_dir)
    wanted = None if keys is None else list(dict.fromkeys([STEP, *([keys] if isinstance(keys, str) else keys)]))
    metrics = set(wanted or ()) - {STEP, TIMESTAMP}
    always = (STEP, TIMESTAMP) if file.name == RECORD_FILE else (STEP,)
    # Per column, the row numbers and the values: memory follows what was logged and asked for.
    columns: dict[str, tuple[list[int], list[Any]]] = {key: ([], []) for key in wanted or always}
    logged: set[str] = set()
    count = 0
    for cells in read_rows(file, wanted):
        if metrics:
            logged.update(cells)
            if metrics.isdisjoint(cells):
                continue
        for key in cells.keys() & wanted if wanted else cells:
            positions, values = columns.get(key) or columns.setdefault(key, ([], []))
            positions.append(count)
            values.append(cells[key])
        count += 1
    for key in sorted(metrics - logged) if logged else ():
        warn(f"{log_dir.name} has no metric {key!r}.{did_you_mean(key, sorted(logged))}")
    index = pandas.RangeIndex(count)
    series = {
        key: pandas.Series(values, index if len(values) == count else positions, _dtype(key, values))
        for key, (positions, values) in columns.items()
    }
    return pandas.DataFrame(series, index=index)


def _dtype(key: str, values: list[Any]) -> str | None:
    if key == STEP and float not in map(type, values):
        return "int64"
    return None if values else "float64"
