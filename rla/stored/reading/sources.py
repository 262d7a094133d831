"""Where a run's metrics are: the record, or for RLAssistant's runs the CSV."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rla.errors import UnreadableError
from rla.metrics.history import RECORD_FILE, current_rows
from rla.metrics.views.csv_view import CSV_FILE
from rla.store import reader
from rla.stored.legacy import progress_csv


def metrics_file(log_dir: Path) -> Path:
    """In doubt the record, whose reading then fails: the CSV beside it may lack rows, and has no histograms."""
    record = log_dir / RECORD_FILE
    with contextlib.suppress(UnreadableError):
        if reader.status(record) is None:
            return log_dir / CSV_FILE
    return record


def read_rows(file: Path, keys: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
    """The cells of each current row that has a metric. With `keys`, the values of other keys mean nothing."""
    with contextlib.suppress(FileNotFoundError):
        if file.name == RECORD_FILE:
            yield from (row.cells for row in current_rows(file) if row.has_metrics)
        else:
            yield from progress_csv.read_rows(file, keys)
