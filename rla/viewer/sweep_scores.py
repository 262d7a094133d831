"""What each trial of a sweep scored: by a search's objective, or else by the last value of a chosen metric."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rla.store.manifest import FAILED, FINISHED
from rla.stored.run import StoredRun, as_logged, stored_summary
from rla.sweep.search.result import Result
from rla.sweep.status import TrialReport
from rla.text.redaction import redact


class Score(NamedTuple):
    #: None for a trial that has not ended, is bad, or lacks the metric.
    value: float | None = None
    #: Why it counts as bad.
    problem: str = ""
    #: The rest is only of a search's trials.
    kind: str = ""
    seed: str = ""
    is_of_winner: bool = False


def of_search(result: Result) -> dict[str, Score]:
    """By trial, in the order in which they were chosen."""
    winning = result.winner.setting if result.winner else None
    return {
        trial.trial: Score(trial.score, redact(trial.problem), trial.kind, trial.seed, trial.setting == winning)
        for trial in result.trials
    }


def of_metric(
    reports: Sequence[TrialReport], runs: Mapping[str, Sequence[StoredRun]], metric: str
) -> tuple[dict[str, Score], list[str]]:
    """By trial, and what a reader should know of them. An unfinished trial has none: it could not be compared."""
    scores = {}
    lacking = averaged = 0
    for report in reports:
        scores[report.trial] = Score()
        if report.status == FAILED:
            scores[report.trial] = Score(problem="failed")
        elif report.status == FINISHED:
            values = _last_values(runs[report.trial], metric)
            scores[report.trial] = _score_of(values, metric)
            lacking += not values
            averaged += len(values) > 1
    notes = []
    if metric and lacking:
        notes.append(f"Finished trials without a last number for {metric}, which are not drawn: {lacking:,}.")
    if averaged:
        notes.append(f"Trials with several runs, whose last values are averaged: {averaged:,}.")
    return scores, notes


def _last_values(runs: Sequence[StoredRun], metric: str) -> list[float]:
    lasts = (as_logged(stored_summary(run).get(metric, {}).get("last")) for run in runs)
    return [float(last) for last in lasts if isinstance(last, int | float)]


def _score_of(values: list[float], metric: str) -> Score:
    if not values:
        return Score()
    mean = sum(value / len(values) for value in values)
    if not math.isfinite(mean):
        return Score(problem=f"the last value of {metric} is {mean}")
    return Score(mean)
