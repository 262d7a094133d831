"""The answer for the Sweep page."""

from __future__ import annotations

import functools
import hashlib
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from rla.analysis.catalog import Runs
from rla.errors import RlaError
from rla.store.manifest import FAILED, INTERRUPTED
from rla.stored.run import StoredRun
from rla.sweep.distributions import Range
from rla.sweep.search.result import Result, Winner
from rla.sweep.status import STATUSES, TrialReport
from rla.sweep.values import describe
from rla.text.redaction import redact
from rla.text.redaction.values import mask_json
from rla.viewer import sweep_scores
from rla.viewer.grouping import run_id
from rla.viewer.live_sweeps import UNREADABLE, SweepState, explaining_damage
from rla.viewer.overview import numeric_metrics
from rla.viewer.site import Site
from rla.viewer.sweep_axes import axis_of, clipped, spell
from rla.viewer.sweep_scores import Score
from rla.viewer.view import View
from rla.viewer.wire import Answer, encode

MAX_PARAMETERS = 24
MAX_CAUSES = 20
MAX_TRIALS_OF_CAUSE = 5


def sweep(site: Site, view: View) -> Answer:
    """By default of the one launched last. A page that names its `version` as `known` is spared the same again."""
    names = site.sweeps.names()
    if not names:
        return {"sweeps": names}
    name = view.get("sweep", names[0])
    choices = {"sweeps": names, "name": name}
    try:
        with explaining_damage(f"the sweep {name!r}"):
            answer = _described(site.sweeps.state(name, names), site.runs, view.get("metric"), site.root)
    except RlaError as error:
        return choices | {"error": redact(str(error))}
    if view.get("known") == answer["version"]:
        return choices | {"is_known": True}
    return choices | answer


def filter_for(name: str) -> str:
    """Selects the sweep's runs."""
    return f"run.sweep == {name!r}"


@functools.lru_cache(maxsize=4)
def _described(state: SweepState, all_runs: Runs, wanted_metric: str, root: Path) -> Answer:
    result = state.result
    by_date = {run.record_date: run for run in all_runs if run.sweep == state.name}
    runs = {report.trial: [by_date[date] for date in report.runs if date in by_date] for report in state.reports}
    metrics: list[str] = []
    notes: list[str] = []
    if result:
        metric = result.metric
        scores = sweep_scores.of_search(result)
    else:
        metrics = numeric_metrics(by_date.values())
        metric = wanted_metric if wanted_metric in metrics else next(iter(metrics), "")
        scores, notes = sweep_scores.of_metric(state.reports, runs, metric)
    by_id = {report.trial: report for report in state.reports}
    scored = [by_id[trial] for trial in scores]
    # A search's sweep may also hold the trials of an earlier launch. They count, but lie on no axis.
    reports = scored + [report for report in state.reports if report.trial not in scores]
    scores = {report.trial: scores.get(report.trial, Score()) for report in reports}
    varied = _varied(scored, result)
    if len(varied) > MAX_PARAMETERS:
        notes.append(f"Only the first {MAX_PARAMETERS} of {len(varied):,} parameters are shown.")
    counts = Counter(report.status for report in reports)
    dimensions = result.dimensions if result else {}
    answer = {
        "filter": filter_for(state.name),
        "metric": metric,
        "metrics": metrics,
        "notes": notes,
        "counts": [[status, counts[status]] for status in (*STATUSES, UNREADABLE) if counts[status]],
        "search": result and _search(result),
        "trials": [_trial(report, scores[report.trial], runs[report.trial]) for report in reports],
        "parameters": [
            axis_of(name, [report.params.get(name) for report in scored], dimensions.get(name))
            for name in varied[:MAX_PARAMETERS]
        ],
        **_failures(reports, scores, root),
    }
    return answer | {"version": hashlib.blake2b(encode([state.name, answer]), digest_size=8).hexdigest()}


def _varied(reports: Sequence[TrialReport], result: Result | None) -> list[str]:
    """The names of the parameters that have more than one value."""
    if result:
        return [name for name, each in result.dimensions.items() if isinstance(each, Range) or len(each.values) > 1]
    values: dict[str, set[str]] = {}
    uses = Counter[str]()
    for report in reports:
        uses.update(report.params.keys())
        for name, value in report.params.items():
            values.setdefault(name, set()).add(spell(value))
    return [name for name in values if len(values[name]) > 1 or uses[name] < len(reports)]


def _trial(report: TrialReport, score: Score, runs: Sequence[StoredRun]) -> Answer:
    """Without the entries that say nothing, since there may be 100,000."""
    entries = {
        "run": runs and run_id(runs[-1]),
        "cause": _cause(report, score) or report.reason,
        "is_bad": bool(score.problem),
        "kind": score.kind,
        "seed": score.seed,
        "is_of_winner": score.is_of_winner,
        "total": report.total,
    }
    always = {"id": report.trial, "status": report.status, "step": report.step, "score": score.value}
    return always | {name: value for name, value in entries.items() if value}


def _search(result: Result) -> Answer:
    plan = {name: getattr(result, name) for name in ("direction", "budget", "spent", "test_seeds", "phase")}
    return plan | {"winner": result.winner and _winner(result.winner)}


def _winner(winner: Winner) -> Answer:
    return winner._asdict() | {
        "setting": [[name, spell(value)] for name, value in mask_json(winner.setting).items()],
        "command": shlex.join(map(redact, winner.command)),
        "notes": list(map(redact, winner.notes)),
    }


def _cause(report: TrialReport, score: Score) -> str:
    """Empty if nothing went wrong. A kill counts, as it is how a trial ends when memory runs out."""
    was_killed = report.status == INTERRUPTED and report.reason.startswith("killed")
    if was_killed or report.status in (FAILED, UNREADABLE):
        return report.reason or report.status
    return score.problem


def _failures(reports: Sequence[TrialReport], scores: Mapping[str, Score], root: Path) -> Answer:
    """Trials with the same cause and the same last line stand together, the most frequent first."""
    alike: dict[tuple[str, ...], list[int]] = {}
    for place, report in enumerate(reports):
        cause = _cause(report, scores[report.trial])
        if cause:
            alike.setdefault((cause, *report.last_lines[-1:]), []).append(place)
    failures = []
    for places in sorted(alike.values(), key=len, reverse=True)[:MAX_CAUSES]:
        first = reports[places[0]]
        listed = places[:MAX_TRIALS_OF_CAUSE]
        failures.append(
            {
                "count": len(places),
                "trials": [[place, clipped(describe(reports[place].params))] for place in listed],
                "last_lines": first.last_lines,
                "output": first.output and Path(first.output).relative_to(root).as_posix(),
            }
        )
    return {"failures": failures, "failure_count": sum(map(len, alike.values()))}


ENDPOINTS = (sweep,)
