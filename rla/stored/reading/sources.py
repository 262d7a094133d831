"""A run's metrics as rows or a DataFrame: from the record, or for RLAssistant's runs from the CSV."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.errors import UnreadableError, did_you_mean
from rla.metrics.history import RECORD_FILE, OnRead, current_rows
from rla.metrics.open_rows import read_open_rows
from rla.metrics.rows import STEP, TIMESTAMP
from rla.metrics.views.csv_view import CSV_FILE
from rla.store import reader
from rla.stored.legacy import progress_csv
from rla.text.notices import warn

if TYPE_CHECKING:
    import pandas


def metrics_file(log_dir: Path) -> Path:
    """In doubt the record, whose reading then fails: the CSV beside it may lack rows, and has no histograms."""
    return log_dir / find_metrics(str(log_dir))[0]


def find_metrics(log_dir: str) -> tuple[str, os.stat_result | None]:
    """The name of `metrics_file`, and its status if that was learned on the way."""
    try:
        status = reader.status(f"{log_dir}{os.sep}{RECORD_FILE}")
    except UnreadableError:
        return RECORD_FILE, None
    return (RECORD_FILE, status) if status else (CSV_FILE, None)


def read_rows(
    file: Path, keys: Collection[str] | None = None, on_read: OnRead | None = None
) -> Iterator[dict[str, Any]]:
    """The cells of each current row that has a metric. With `keys`, the values of other keys mean nothing."""
    with contextlib.suppress(FileNotFoundError):
        if file.name == RECORD_FILE:
            yield from (row.cells for row in current_rows(file, on_read=on_read) if row.has_metrics)
            yield from (row.cells for row in read_open_rows(file))
        else:
            yield from progress_csv.read_rows(file, keys)


def metrics_frame(log_dir: Path, keys: str | Iterable[str] | None) -> pandas.DataFrame:
    import pandas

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
