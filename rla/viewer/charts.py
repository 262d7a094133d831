"""One metric's lines for a view, and the `rla plot` command that draws the same."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence

import numpy

from rla.analysis.aggregating.curves import Curve
from rla.analysis.catalog import FIGURE_POINTS
from rla.analysis.figures import MAX_GROUPS
from rla.analysis.selecting.groups import Group
from rla.errors import ConfigError
from rla.metrics.rows import STEP
from rla.store.paths import RunPaths
from rla.stored.run import StoredRun, stored_summary
from rla.viewer.site import Grouping, Site
from rla.viewer.view import View
from rla.viewer.wire import Answer

#: Per line, in a chart that has more lines than `rla plot` would draw.
CROWDED_POINTS = 300


def curves(site: Site, view: View) -> Answer:
    shown, metric = site.grouping(view).shown(view), view.get("metric")
    options = view.curve_options(FIGURE_POINTS if len(shown) <= MAX_GROUPS else CROWDED_POINTS)
    found = {key: site.curve(tuple(group.runs), metric, options) for key, group in shown.items()}
    lines = [_line(key, curve) for key, curve in found.items() if curve]
    runs = [run for group in shown.values() for run in group.runs]
    return {"lines": lines} | _non_finite(runs, metric) | _not_numbers(runs, metric)


def _non_finite(runs: list[StoredRun], metric: str) -> Answer:
    """A line passes over NaN and the infinities, and a run that has diverged must not look healthy."""
    facts = [found for run in runs if "non_finite" in (found := stored_summary(run).get(metric, {}))]
    if not facts:
        return {}
    count = sum(found["non_finite"] for found in facts)
    first = min(found["non_finite_from"] for found in facts)
    return {"non_finite": {"count": count, "runs": len(facts), "step": first}}


def _not_numbers(runs: list[StoredRun], metric: str) -> Answer:
    """A line passes over text too."""
    count = sum(stored_summary(run).get(metric, {}).get("not_numbers", 0) for run in runs)
    return {"not_numbers": count} if count else {}


def _line(key: str, curve: Curve) -> Answer:
    """What says nothing is left out: a band of no width, and a count that never changes."""
    arrays = {"x": curve.x, "center": curve.center}
    if (curve.low != curve.high).any():
        arrays |= {"low": curve.low, "high": curve.high}
    if curve.n.min() < curve.n.max():
        arrays["n"] = curve.n
    return {"key": key, "runs": int(curve.n.max()), **{name: numpy.array(values) for name, values in arrays.items()}}


def command(site: Site, view: View) -> Answer:
    grouping = site.grouping(view)
    metric = view.get("metric")
    options = view.curve_options(FIGURE_POINTS)
    shown = list(grouping.shown(view).values())
    if not 0 < len(shown) <= MAX_GROUPS:
        raise ConfigError(
            f"rla plot draws 1 to {MAX_GROUPS} lines, and this view has {len(shown)}. "
            "Change the filter, the grouping or the lines that are hidden."
        )
    if view.get("run"):
        selection = {"task": grouping.runs[0].task, "date": grouping.runs[0].record_date}
    else:
        selection = {
            "task": view.get("task"),
            "date": site.date or "",
            "where": _both(_where(grouping, view.get("where"), shown), _without(site.catalog.problems)),
        }
    words = ["--root", str(site.root)]
    words += [word for name, value in selection.items() if value.strip() for word in (f"--{name}", value)]
    # rla plot refuses a name that none of its runs has.
    by = [name for name in grouping.by if any(group.values[name] is not None for group in shown)]
    words += [word for name in by or [""] for word in ("--by", name)]
    for name, default in (("x", STEP), ("stat", "mean"), ("band", "ci"), ("smooth", 0)):
        if (value := getattr(options, name)) != default:
            words += [f"--{name}", str(value)]
    for name in ("xlim", "ylim"):
        if limits := view.limits(name):
            words += [f"--{name}", *map(str, limits)]
    words += [f"--{name}" for name in ("logx", "logy") if view.get(name)]
    words = ["rla", "plot", *([*words, "--", metric] if metric.startswith("-") else [metric, *words])]
    return {"command": subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)}


def _where(grouping: Grouping, where: str, shown: Sequence[Group]) -> str:
    """The view's filter, narrowed to the lines that are on screen."""
    wanted = {run for group in shown for run in group.runs}
    if len(wanted) == len(grouping.runs):
        return where
    # A value may have no spelling in a filter, or match more than itself, as '1' matches 1.
    narrowing = " or ".join(map(_by_values, shown))
    with contextlib.suppress(ConfigError):
        if set(grouping.runs.where(narrowing)) == wanted:
            return _both(where, narrowing)
    return _both(where, _by_dates([run for run in grouping.runs if run in wanted]))


def _by_values(group: Group) -> str:
    return " and ".join(
        f"{name if name.replace('.', '_').isidentifier() else f'`{name}`'} == {value!r}"
        for name, value in group.values.items()
    )


def _by_dates(runs: Sequence[StoredRun]) -> str:
    by_task: dict[str, list[str]] = {}
    for run in runs:
        by_task.setdefault(run.task, []).append(run.record_date)
    return " or ".join(f"run.task == {task!r} and run.record_date in {dates!r}" for task, dates in by_task.items())


def _without(left_out: Iterable[RunPaths]) -> str:
    """rla plot would follow the links that keep these off the page."""
    dates = [paths.record_date for paths in left_out]
    return f"not (run.record_date in {dates!r})" if dates else ""


def _both(one: str, other: str) -> str:
    return f"({one}) and ({other})" if one.strip() and other else other or one


ENDPOINTS = (curves, command)
