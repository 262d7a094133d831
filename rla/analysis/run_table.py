"""One row per run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas

from rla.analysis.selecting.fields import FACTS, Fields
from rla.stored.reading.notes import read_notes
from rla.stored.run import StoredRun


def runs_table(runs: Sequence[StoredRun]) -> pandas.DataFrame:
    fields = Fields(runs)
    metrics = fields.metric_names
    columns: dict[str, list[Any]] = {
        name: [FACTS[name](run) for run in runs] for name in ("record_date", "task", "status", "step")
    }
    if any(run.sweep for run in runs):
        columns["sweep"] = [run.sweep for run in runs]
    notes = [read_notes(run.log_dir) for run in runs]
    columns |= {"tags": [held.tags for held in notes], "note": [held.note for held in notes]}
    for key in fields.param_names:
        columns[fields.unambiguous(key)] = [params.get(key) for params in fields.params]
    for metric in metrics:
        columns[f"last({metric})" if metric in columns else metric] = fields.reduced(metric, "last")
    return pandas.DataFrame(columns)
