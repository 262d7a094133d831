"""Where a run's metrics are: the record, or for RLAssistant's runs the CSV."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rla.analysis.legacy import progress_csv
from rla.metrics.history import RECORD_FILE, current_rows
from rla.metrics.views.csv_view import CSV_FILE


def metrics_file(log_dir: Path) -> Path:
    return log_dir / (RECORD_FILE if os.access(os.path.join(log_dir, RECORD_FILE), os.F_OK) else CSV_FILE)


def read_rows(file: Path, keys: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
    """The cells of each current row that has a metric. With `keys`, the values of other keys mean nothing."""
    with contextlib.suppress(FileNotFoundError):
        if file.name == RECORD_FILE:
            yield from (row.cells for row in current_rows(file) if row.has_metrics)
        else:
            yield from progress_csv.read_rows(file, keys)
