"""The `rla plot` line that draws a chart of the page."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence

from rla.analysis.catalog import FIGURE_POINTS
from rla.analysis.figures import MAX_GROUPS
from rla.analysis.selecting.groups import Group
from rla.errors import ConfigError
from rla.metrics.rows import STEP
from rla.store.paths import RunPaths
from rla.stored.run import StoredRun
from rla.viewer.site import Scene, Site
from rla.viewer.view import View


def plot_command(site: Site, view: View) -> str:
    scene, metric, options = site.scene(view), view.get("metric"), view.curve_options(FIGURE_POINTS)
    shown = list(scene.shown(view).values())
    if not 0 < len(shown) <= MAX_GROUPS:
        raise ConfigError(
            f"rla plot draws 1 to {MAX_GROUPS} lines, and this view has {len(shown)}. "
            "Change the filter, the grouping or the lines that are hidden."
        )
    if view.get("run"):
        selection = {"task": scene.runs[0].task, "date": scene.runs[0].record_date}
    else:
        selection = {
            "task": view.get("task"),
            "date": site.date or "",
            "where": _both(_where(scene, view.get("where"), shown), _without(site.catalog.problems)),
        }
    words = ["--root", str(site.root)]
    words += [word for name, value in selection.items() if value.strip() for word in (f"--{name}", value)]
    # rla plot refuses a name that none of its runs has.
    by = [name for name in scene.by if any(group.values[name] is not None for group in shown)]
    words += [word for name in by or [""] for word in ("--by", name)]
    for name, default in (("x", STEP), ("stat", "mean"), ("band", "ci"), ("smooth", 0)):
        if (value := getattr(options, name)) != default:
            words += [f"--{name}", str(value)]
    for name in ("xlim", "ylim"):
        if limits := view.limits(name):
            words += [f"--{name}", *map(str, limits)]
    words += [f"--{name}" for name in ("logx", "logy") if view.get(name)]
    words = ["rla", "plot", *([*words, "--", metric] if metric.startswith("-") else [metric, *words])]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _where(scene: Scene, where: str, shown: Sequence[Group]) -> str:
    """The view's filter, narrowed to the lines that are on screen."""
    wanted = {run for group in shown for run in group.runs}
    if len(wanted) == len(scene.runs):
        return where
    # A value may have no spelling in a filter, or match more than itself, as '1' matches 1.
    with contextlib.suppress(ConfigError):
        if set(scene.runs.where(narrowing := " or ".join(map(_by_values, shown)))) == wanted:
            return _both(where, narrowing)
    return _both(where, _by_dates([run for run in scene.runs if run in wanted]))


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
