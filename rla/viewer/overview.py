"""What the selected runs are: the choices they offer, the legend, and the table."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from rla.analysis.aggregating.series import WALL_TIME
from rla.analysis.catalog import Runs
from rla.analysis.differences import literal
from rla.analysis.selecting.fields import FACTS, PARAMETER_PREFIX, Fields
from rla.analysis.selecting.groups import Group, labels_of
from rla.analysis.selecting.guessing import guess_environment
from rla.metrics.rows import STEP, TIMESTAMP
from rla.store.manifest import RUNNING
from rla.stored.run import StoredRun, listed_status, stored_summary
from rla.viewer.grouping import MAX_DISTINCTIONS, MAX_PANELS, RECORD_DATE, Grouping, run_id
from rla.viewer.site import Site, heading
from rla.viewer.view import View
from rla.viewer.wire import Answer, cell, logged_cell

METRIC_COLUMNS = 3
MAX_PROBLEMS = 20
MAX_LABEL_LENGTH = 500

_HEADLINES = [
    re.compile(rf"(?i)(?<![a-z])({words})(?![a-z])")
    for words in ("returns?|rew|rewards?|scores?|success|acc|accuracy", "loss|mse")
]


def pulse(site: Site, view: View) -> Answer:
    site.refresh()
    return {"version": site.version}


def root(site: Site, view: View) -> Answer:
    """Needs no valid filter, so that the page can always be drawn."""
    described, problems = summary_of(site, site.runs), list(site.catalog.problems.values())
    return described | {"path": str(site.root), "problems": problems[:MAX_PROBLEMS], "problem_count": len(problems)}


def summary_of(site: Site, runs: Runs) -> Answer:
    return {
        "name": site.root.name,
        "date": site.date,
        "count": len(runs),
        "tasks": sorted(Counter(run.task for run in runs).items()),
        "running": sum(listed_status(run) == RUNNING for run in runs),
    }


def matches(site: Site, view: View) -> Answer:
    """Tries a filter out, before the page gives up the one that works."""
    return {"count": len(site.grouping(view).runs)}


def overview(site: Site, view: View) -> Answer:
    grouping = site.grouping(view)
    facts = ["run.task", "run.status", "run.tags"]
    facts += [f"run.{fact}" for fact in ("name", "sweep") if any(map(FACTS[fact], grouping.runs))]
    metrics = chartable(grouping)
    x = x_axis(site, view)
    hidden = grouping.hidden_by(view)
    unused = [*grouping.names.unused, *([] if x == view.get("x", STEP) else [view.get("x")])]
    return {
        "count": len(grouping.runs),
        "metrics": metrics,
        "by": grouping.by,
        "groupable": [*map(grouping.fields.unambiguous, grouping.differing), *facts],
        "group_count": len(grouping.groups),
        "lines": [_line(grouping, key, label, hidden.get(key, [])) for key, label in labels(grouping).items()],
        "panel": grouping.names.panel,
        "panels": [{"key": key, "title": _title(facet)} for key, facet in grouping.facets.items()][:MAX_PANELS],
        "panel_count": len(grouping.facets),
        "without_numbers": len(grouping.runs) - len(grouping.with_numbers),
        "superseded": grouping.superseded,
        "explanation": grouping.names.explanation,
        "unused": unused,
        "warnings": grouping.warnings,
        "environment": guess_environment(grouping.runs) if grouping.warnings else None,
    }


def x_axis(site: Site, view: View) -> str:
    """The view's, unless only other runs have it, as after a change of task."""
    x = view.get("x", STEP)
    if x in (STEP, TIMESTAMP, WALL_TIME) or x in site.grouping(view).fields.metric_names:
        return x
    return STEP if x in Fields(site.runs).metric_names else x


def _line(grouping: Grouping, key: str, label: str, hidden_by: list[str]) -> Answer:
    """`runs` and `counts`, which is by panel, leave out the runs that have no numbers."""
    group, counted = grouping.drawn[key], grouping.with_numbers
    return {
        "key": key,
        "label": label,
        "runs": len(counted.intersection(group.runs)),
        "run": run_id(group.runs[0]),
        "anchor": grouping.anchor(group),
        "hide_entry": grouping.hide_entry(key),
        "hidden_by": hidden_by,
        "since": group.runs[0].record_date,
        "size": len(group.runs),
        "counts": [len(counted.intersection(runs)) for runs in grouping.cells[key].values()],
    }


def _title(facet: Group) -> str:
    """A name speaks for itself, and a number does not."""
    values = list(facet.values.values())
    if not values:
        return ""
    if values[0] is None:
        return f"no {next(iter(facet.values))}"
    return (values[0] if isinstance(values[0], str) and values[0] else facet.label)[:MAX_LABEL_LENGTH]


def table(site: Site, view: View) -> Answer:
    """Of all runs that the filter selects, ticked or not."""
    return table_of(site.grouping(view.having(only=None)), view)


def table_of(grouping: Grouping, view: View) -> Answer:
    fields = grouping.fields
    differing = [fields.unambiguous(key) for key in grouping.differing]
    if (chosen := view.all("column")) is None:
        chosen = [_last(fields, metric) for metric in chartable(grouping)[:METRIC_COLUMNS]]
    names = list(dict.fromkeys([*differing[:MAX_DISTINCTIONS], *chosen]))
    offered = [*map(fields.unambiguous, fields.param_names)]
    offered += [name for key in fields.metric_names for name in (_last(fields, key), f"max({key})", f"min({key})")]
    known = set(offered)
    columns = [fields.values(name) if name in known else [None] * len(grouping.runs) for name in names]
    return {
        "columns": [{"name": name, "is_chosen": name in chosen, "is_exact": _is_param(fields, name)} for name in names],
        "chosen": chosen,
        "offered": [name for name in offered if name not in names],
        "rows": [
            {
                **heading(run),
                "tags": run.tags,
                "note": run.note,
                "cells": [
                    cell(values[index]) if _is_param(fields, name) else logged_cell(run, values[index], name)
                    for name, values in zip(names, columns, strict=True)
                ],
                "quoted": [place for place, values in enumerate(columns) if _needs_quotes(values[index])],
            }
            for index, run in enumerate(grouping.runs)
        ],
    }


def _needs_quotes(value: object) -> bool:
    """A cell holds True or a list as text too."""
    return isinstance(value, str) and literal(value) != value


def chartable(grouping: Grouping) -> list[str]:
    return numeric_metrics(grouping.runs)


def numeric_metrics(runs: Iterable[StoredRun]) -> list[str]:
    """The metrics that hold numbers, with those first that people usually watch."""
    names = {
        key for run in runs for key, facts in stored_summary(run).items() if "min" in facts or "non_finite" in facts
    }
    return sorted(names, key=lambda name: (headline_rank(name), name.casefold(), name))


def headline_rank(metric: str) -> list[bool]:
    """Lowest for returns, and next for losses."""
    return [not words.search(metric) for words in _HEADLINES]


def _is_param(fields: Fields, name: str) -> bool:
    return name in fields.param_names or name.removeprefix(PARAMETER_PREFIX) in fields.param_names


def _last(fields: Fields, metric: str) -> str:
    """Bare, unless the name could be taken for something else."""
    is_taken = _is_param(fields, metric) or fields.unambiguous(metric) != metric or metric.startswith("run.")
    return f"last({metric})" if is_taken else metric


def labels(grouping: Grouping) -> dict[str, str]:
    """What the legend calls each line, by its key."""
    groups = list(grouping.drawn.values())
    if RECORD_DATE not in grouping.by:
        texts = [label[:MAX_LABEL_LENGTH] for label in labels_of(list(map(_as_labelled, groups)))]
    else:
        has_tasks = len({run.task for run in grouping.runs}) > 1
        texts = [_run_label(grouping, group.runs[0], has_tasks) for group in groups]
    return dict(zip(grouping.drawn, texts, strict=True))


def _run_label(grouping: Grouping, run: StoredRun, has_tasks: bool) -> str:
    parts = [run.name, run.task if has_tasks else "", *grouping.distinctions(run), run.record_date]
    return ", ".join(filter(None, parts))


def _as_labelled(group: Group) -> Group:
    """Runs of several tasks lack most of each other's parameters, which is not worth saying."""
    present = {name.removeprefix("run."): value for name, value in group.values.items() if value is not None}
    return group._replace(values=present) if present else group


ENDPOINTS = (pulse, root, matches, overview, table)
