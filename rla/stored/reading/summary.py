"""The last, least and greatest value of each metric, for a run whose `run.json` does not have them yet."""

from __future__ import annotations

import json
from pathlib import Path

from rla.metrics.history import OnRead
from rla.metrics.rows import STEP, TIMESTAMP, Row
from rla.metrics.views.json_view import plain_json
from rla.metrics.views.summary_view import SummaryView, as_last
from rla.store import reader
from rla.store.manifest import Manifest
from rla.store.paths import RunPaths
from rla.stored.cache import cached
from rla.stored.reading.sources import metrics_file, read_rows
from rla.text.notices import warn

# A live run with a longer record is described by its last heartbeat, at most ten seconds old.
MAX_LIVE_BYTES = 4 << 20


def is_quick_to_read(log_dir: Path) -> bool:
    status = reader.status(metrics_file(log_dir))
    return status is None or status.st_size <= MAX_LIVE_BYTES


def read_summary(paths: RunPaths) -> Manifest:
    """The manifest's `step` and `summary`. Both are empty, with a warning, if the metrics cannot be read."""
    file = metrics_file(paths.log)
    try:
        data = cached(paths.root, file, "summary", lambda: json.dumps(summarise(file)).encode())
    except OSError as error:
        warn(f"the metrics of a run are left out. {error}")
        return {}
    report: Manifest = json.loads(data)
    return report


def brought_up_to_date(paths: RunPaths, report: Manifest) -> Manifest:
    """A finished run's `step` and `summary`. Earlier versions left histograms and numbers in text out of the latter."""
    lasts = (facts.get("last") for facts in (report["summary"] or {}).values())
    if not any(type(last) is str and _is_outdated(last) for last in lasts):
        return report
    current: Manifest = {"summary": read_summary(paths).get("summary") or report["summary"]}
    return report | current


def _is_outdated(last: str) -> bool:
    return last.startswith("histogram(n=") or plain_json(as_last(last)) != last


def summarise(file: Path, on_read: OnRead | None = None) -> Manifest:
    view, step = SummaryView(), 0
    for cells in read_rows(file, on_read=on_read):
        step = max(step, cells[STEP])
        view.add(Row({STEP: 0, TIMESTAMP: 0} | cells, None, b"", False), 0)
    return {"step": step, "summary": view.as_json()}
