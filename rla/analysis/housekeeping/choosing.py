"""Which runs housekeeping may take: also those that can no longer be read, but none that only look short."""

from __future__ import annotations

from pathlib import Path

from rla.analysis.legacy import progress_csv
from rla.analysis.reading.sources import metrics_file
from rla.analysis.stored import StoredRun, without_manifest
from rla.errors import RlaError
from rla.metrics.views.csv_view import CSV_FILE
from rla.store.finder import list_runs, list_runs_without_log


def runs_and_remains(root: Path, task: str | None) -> list[StoredRun]:
    """Oldest first. One whose manifest is damaged, or whose log directory is gone, has the status `unknown`."""
    found = list(map(without_manifest, list_runs_without_log(root, task)))
    for paths in list_runs(root, task):
        try:
            found.append(StoredRun(paths))
        except (RlaError, OSError, RecursionError):
            found.append(without_manifest(paths))
    return sorted(found, key=lambda run: run.record_date)


def is_surely_short(run: StoredRun, most_steps: float) -> bool:
    if not run.log_dir.is_dir() or run.step is None or run.step > most_steps:
        return False
    file = metrics_file(run.log_dir)
    return file.name != CSV_FILE or not file.exists() or progress_csv.is_read_whole(file)
