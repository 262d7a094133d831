"""A trial's score, from the metrics of its runs."""

from __future__ import annotations

import contextlib
import math
import statistics
from pathlib import Path
from typing import NamedTuple

from rla.errors import DamagedError
from rla.metrics.rows import STEP
from rla.store.manifest import FAILED, FINISHED
from rla.store.paths import RunPaths
from rla.sweep.attempts import State
from rla.sweep.folder import Sweep, read_record, write_record
from rla.sweep.outcome import as_listed, runs_of
from rla.sweep.search.plan import Objective

NOT_LOGGED = "did not log the metric"
NOT_A_NUMBER = "ended on NaN, an infinity or text"

_FILE = "score.json"


class Score(NamedTuple):
    #: None for a trial that counts as bad.
    value: float | None
    #: Why it does.
    problem: str = ""


def read_score(sweep: Sweep, trial_id: str, state: State, objective: Objective) -> Score | None:
    """None if the trial has not ended."""
    if state.status == FAILED:
        return Score(None, f"failed ({state.record.get('reason', 'no reason was recorded')})")
    if not state.attempt or state.is_held:
        return None
    folder = sweep.trial_folder(trial_id)
    with contextlib.suppress(FileNotFoundError, DamagedError):
        record = read_record(folder / _FILE, "of", "score", "problem")
        if record["of"] == _subject(state, objective):
            return Score(record["score"], record["problem"])
    if state.status != FINISHED:
        return None
    scores = [
        score for paths in finished_runs(sweep.root, folder) if (score := _score_of(paths, objective)) is not None
    ]
    if not scores:
        return Score(None, NOT_LOGGED)
    if not all(map(math.isfinite, scores)):
        return Score(None, NOT_A_NUMBER)
    return Score(statistics.mean(scores))


def keep_score(sweep: Sweep, trial_id: str, state: State, objective: Objective, score: Score) -> None:
    """It then outlives the trial's runs, which may be removed to make room."""
    entries = {"of": _subject(state, objective), "score": score.value, "problem": score.problem}
    write_record(sweep.trial_folder(trial_id) / _FILE, entries)


def finished_runs(root: Path, trial_folder: Path) -> list[RunPaths]:
    """Not one that was left behind when the trial started afresh."""
    runs = runs_of(root, trial_folder)
    return [member for paths, manifest in runs.items() if manifest["status"] == FINISHED for member in as_listed(paths)]


def _subject(state: State, objective: Objective) -> dict[str, object]:
    return {"attempt": state.attempt, "metric": objective.metric, "reduce": objective.reduce, "last": objective.last}


def _score_of(run: RunPaths, objective: Objective) -> float | None:
    """A run that diverged is not scored by what it logged before. NaN at its start, before any episode, is no fault."""
    import numpy

    from rla.analysis.aggregating.scoring import Scoring
    from rla.analysis.aggregating.series import from_columns, keys_for
    from rla.stored.reading.columns import read_columns
    from rla.stored.reading.sources import metrics_file

    metric, keys = objective.metric, keys_for(objective.metric, STEP)
    columns = read_columns(metrics_file(run.log), keys)
    values = columns[keys.index(metric)]
    logged = values[~numpy.isnan(values)]
    if len(logged) and not numpy.isfinite(logged[-1]):
        return math.nan
    scoring = Scoring(metric, STEP, objective.reduce, objective.last, at=None, ranges=None)
    return scoring.score(from_columns(columns, metric, STEP, as_logged=True))
