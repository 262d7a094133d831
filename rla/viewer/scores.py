"""The Scores page: the library's scores for a view, and the `rla compare` command that gives the same."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from rla.analysis.aggregating.score_statistics import Bootstrap
from rla.analysis.aggregating.scoring import Scoring, collect_scores
from rla.analysis.catalog import Runs
from rla.analysis.figures import MAX_GROUPS
from rla.errors import ConfigError, RlaError
from rla.metrics.rows import STEP
from rla.stored.legacy.passwords import masked_text
from rla.stored.run import StoredRun, stored_summary
from rla.text.notices import collecting
from rla.viewer import commands, overview
from rla.viewer.commands import Drawn
from rla.viewer.normalizing import normalizing, range_names
from rla.viewer.site import Site
from rla.viewer.view import CONFIDENCE, GUESS, SEED, View
from rla.viewer.wire import Answer

if TYPE_CHECKING:
    import pandas

    from rla.analysis.scores import Scores

#: As in `rla compare`.
MAX_GROUPS_IN_PAIRS = 12

_BOOTSTRAP = Bootstrap(10_000, CONFIDENCE, SEED)
_COMPARE_DEFAULTS = {"reduce": "last", "last": 1, "target": 1}
_ESTIMATE = ["center", "low", "high"]


class Question(NamedTuple):
    """All that the scores depend on. A run that has changed is another object."""

    runs: tuple[StoredRun, ...]
    by: tuple[str, ...]
    env: str | None
    metric: str
    reduce: str
    last: int
    at: float | None
    ranges: tuple[tuple[str, tuple[float, float]], ...]
    target: float


class Scored(NamedTuple):
    scores: Scores
    #: For each group that has a score, one of its runs.
    members: list[StoredRun]
    #: By environment, how many scores each of those groups has there.
    counts: dict[str, list[int]]
    warnings: list[str]


def scores(site: Site, view: View) -> Answer:
    """The overview, and beside it the scores or the `problem` with them, so that the controls can mend it."""
    view = with_environment(view)
    answer = overview.overview(site, view.having(x=None))
    answer["metric"] = _metric(site, view)
    if view.get("metric") not in ("", answer["metric"]):
        answer["unused"] = [*answer["unused"], view.get("metric")]
    answer["environment_names"] = list(range_names(site.grouping(view)).values())
    answer["hidden"] = len(answer["lines"]) - len(site.grouping(view).shown(view))
    if not answer["count"]:
        return answer
    try:
        drawn, question = question_of(site, view)
        key_of = {run: key for key, group in drawn.groups.items() for run in group.runs}
        found = scored(question)
        keys = tuple(key_of[run] for run in found.members)
        counts = dict(zip(keys, zip(*found.counts.values(), strict=True), strict=True))
        answer["lines"] = [line | {"counts": counts.get(line["key"], [])} for line in answer["lines"]]
        answer["is_normalized"] = bool(question.ranges)
        answer["ranges_note"] = normalizing(site.grouping(view), view, question.metric, bool(question.env)).note
        return answer | _numbers(question, keys)
    except RlaError as error:
        return answer | {"problem": masked_text(str(error))}


def compare_command(site: Site, view: View) -> Answer:
    view = with_environment(view)
    drawn, question = question_of(site, view)
    options = {name: getattr(question, name) for name in ("env", "reduce", "last", "at", "target")}
    words = commands.selection_words(site, view, drawn) + commands.option_words(options, _COMPARE_DEFAULTS)
    for name, (low, high) in question.ranges:
        words += ["--normalize", name, str(low), str(high)]
    return {"command": commands.command_line("compare", question.metric, words + commands.naming_words(drawn))}


def with_environment(view: View) -> View:
    """The environment parts the runs as a chart's panel does."""
    return view.having(each=None, run=None, panel=GUESS if view.all("env") is None else view.get("env"))


def question_of(site: Site, view: View) -> tuple[Drawn, Question]:
    """`view` comes from `with_environment`."""
    grouping, metric = site.grouping(view), _metric(site, view)
    if not metric:
        raise ConfigError("These runs have logged no numbers yet.")
    count = len(grouping.groups) - len(grouping.drawn) + len(grouping.shown(view))
    if not 0 < count <= MAX_GROUPS:
        raise ConfigError(
            f"This page compares 1 to {MAX_GROUPS} groups, and the view has {count}. "
            "Change the filter, the grouping or the groups that are hidden."
        )
    drawn = commands.drawn_in(site, view)
    last, target = view.whole_number("last"), view.number("target")
    return drawn, Question(
        runs=tuple(filter(site.is_inside, drawn.runs)),
        by=tuple(drawn.by),
        env=drawn.panel,
        metric=metric,
        reduce=view.get("reduce", "last"),
        last=1 if last is None else last,
        at=view.number("at"),
        ranges=tuple(normalizing(grouping, view, metric, bool(drawn.panel)).ranges.items()),
        target=1.0 if target is None else target,
    )


@functools.lru_cache(maxsize=8)
def scored(question: Question) -> Scored:
    """The two steps of `Runs.scores`, since the page has to know which runs make up each group."""
    from rla.analysis.scores import Scores

    scoring = Scoring(question.metric, STEP, question.reduce, question.last, question.at, dict(question.ranges) or None)
    with collecting() as warnings:
        groups, samples = collect_scores(Runs(question.runs), question.by, question.env, scoring)
    counts = {name: list(map(len, by_group)) for name, by_group in samples.items()}
    found = Scores(scoring, groups, samples, question.target, _BOOTSTRAP)
    return Scored(found, [group.runs[0] for group in groups], counts, warnings)


@functools.lru_cache(maxsize=8)
def _numbers(question: Question, keys: tuple[str, ...]) -> Answer:
    """`keys` are those of the groups that have a score. An estimate is its centre, low and high."""
    from rla.analysis.scores import TITLES

    found = scored(question)
    answer: Answer = {"warnings": found.warnings}
    if question.env:
        answer["environments"] = _by_environment(found, keys)
    try:
        aggregates = found.scores.aggregates()
    except ConfigError as error:
        return answer | {"problem": str(error)}
    rows = [
        {"key": key, "n": int(part["n"].iloc[0]), "cells": _estimates(part)} for key, part in _parts(aggregates, keys)
    ]
    answer["aggregates"] = {"titles": TITLES, "rows": rows}
    answer["aggregates_note"] = _note(question, sum(map(all, found.counts.values())))
    answer["profile"] = [
        {"key": key, "runs": int(part["n"].iloc[0])} | {name: part[name].tolist() for name in ("x", *_ESTIMATE)}
        for key, part in _parts(found.scores.profile(), keys)
    ]
    if len(keys) > MAX_GROUPS_IN_PAIRS:
        excess = f"the probability of improvement is shown for up to {MAX_GROUPS_IN_PAIRS} groups. Hide some."
        answer["warnings"] = [*found.warnings, excess]
    elif len(keys) > 1:
        answer["improvement"] = _pairs(found.scores, keys)
    return answer


def _by_environment(found: Scored, keys: Sequence[str]) -> Answer:
    """None where a group has no run."""
    # The library's rows go group by group.
    places = [(name, at) for at in range(len(keys)) for name, counts in found.counts.items() if counts[at]]
    estimates = dict(zip(places, _estimates(found.scores.environments()), strict=True))
    rows = [
        {"name": name, "cells": [{"estimate": estimates[name, at], "n": n} if n else None for at, n in enumerate(ns)]}
        for name, ns in found.counts.items()
    ]
    return {"keys": keys, "rows": rows}


def _pairs(found: Scores, keys: Sequence[str]) -> list[Answer]:
    """Each once, with the likelier winner first."""
    key_of = dict(zip(found.values(), keys, strict=True))
    pairs = [
        {"first": key_of[first], "second": key_of[second], "estimate": estimate}
        for first, second, *estimate in found.improvement().to_numpy().tolist()
    ]
    return [max(both, key=lambda pair: pair["estimate"][0]) for both in zip(pairs[::2], pairs[1::2], strict=True)]


def _parts(frame: pandas.DataFrame, keys: Sequence[str]) -> list[tuple[str, pandas.DataFrame]]:
    """Each group has equally many rows."""
    size = len(frame) // len(keys)
    return [(key, frame.iloc[at * size : (at + 1) * size]) for at, key in enumerate(keys)]


def _estimates(frame: pandas.DataFrame) -> list[Any]:
    return list(numpy.asarray(frame[_ESTIMATE], float).tolist())


def _note(question: Question, environments: int) -> str:
    note = f"The optimality gap is the shortfall from {question.target:g}."
    if environments < 2:
        return note
    scale = "" if question.ranges else " Scores are not normalised, so those with the largest numbers weigh most."
    return f"Over {environments} environments.{scale} {note}"


def _metric(site: Site, view: View) -> str:
    """The view's, unless these runs lack it. Else what the charts put first, or one that most runs have."""
    grouping = site.grouping(view)
    metrics = overview.chartable(grouping)
    if view.get("metric") in metrics:
        return view.get("metric")
    metrics = view.searched(metrics) or metrics
    pinned = [name for name in view.all("pin") or () if name in metrics]
    if pinned:
        return pinned[0]
    counts = Counter(name for run in grouping.runs for name, facts in stored_summary(run).items() if "min" in facts)
    common = [name for name in metrics if 2 * counts[name] > len(grouping.with_numbers)]
    return min(common or metrics, key=lambda name: (overview.headline_rank(name), -counts[name]), default="")


ENDPOINTS = (scores, compare_command)
