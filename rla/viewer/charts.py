"""One metric's lines for a view, and the arguments with which the library draws the same."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from rla.analysis.aggregating.curves import Curve, CurveOptions
from rla.analysis.catalog import FIGURE_POINTS
from rla.analysis.figures import MAX_GROUPS
from rla.errors import ConfigError
from rla.metrics.rows import STEP
from rla.stored.reading.columns import Floats
from rla.stored.run import StoredRun, stored_summary
from rla.viewer import commands
from rla.viewer.commands import Drawn
from rla.viewer.grouping import MAX_PANELS
from rla.viewer.site import Site
from rla.viewer.view import View
from rla.viewer.wire import Answer

#: Per line, in a chart whose panels together have more lines than `rla plot` would draw in one.
CROWDED_POINTS = 300

_PLOT_DEFAULTS = {"x": STEP, "stat": "mean", "band": "ci", "smooth": 0, "points": FIGURE_POINTS}


class Cell(NamedTuple):
    """One line in one panel, by their keys."""

    line: str
    panel: str
    runs: tuple[StoredRun, ...]
    curve: Curve | None


def curves(site: Site, view: View) -> Answer:
    found = list(cells(site, view))
    lines = [_line(cell, cell.curve) for cell in found if cell.curve]
    options, panels = options_for(site, view), _panels_with(site, view)
    answer = {"lines": lines} | _caveats(site, view, found, options, panels)
    return answer | {
        name: value for name, value in (("bins", options.bin_count), ("panels", panels)) if value is not None
    }


def caveats_by_line(site: Site, view: View) -> dict[str, Answer]:
    by_line = itertools.groupby(cells(site, view), lambda cell: cell.line)
    options, panels = options_for(site, view), _panels_with(site, view)
    return {key: _caveats(site, view, list(found), options, panels) for key, found in by_line}


def _caveats(site: Site, view: View, found: list[Cell], options: CurveOptions, panels: list[str] | None) -> Answer:
    runs, metric = [run for cell in found for run in cell.runs], view.get("metric")
    return _non_finite(runs, metric) | _not_numbers(runs, metric) | _left_out(site, view, found, options, panels)


def _panels_with(site: Site, view: View) -> list[str] | None:
    """Those in which some run has the metric, whatever is hidden or out of sight. Tasks often share few metrics."""
    grouping, metric = site.grouping(view), view.get("metric")
    if not grouping.names.panel:
        return None
    facets = grouping.facets.items()
    return [key for key, facet in facets if any(metric in stored_summary(run) for run in facet.runs)]


def cells(site: Site, view: View) -> Iterator[Cell]:
    grouping, options = site.grouping(view), options_for(site, view)
    for key in grouping.shown(view):
        for panel, runs in grouping.cells[key].items():
            yield Cell(key, panel, runs, site.curve(runs, view.get("metric"), options))


def options_for(site: Site, view: View) -> CurveOptions:
    grouping = site.grouping(view)
    count = sum(len(grouping.cells[key]) for key in grouping.shown(view))
    return view.curve_options(FIGURE_POINTS if count <= MAX_GROUPS else CROWDED_POINTS)


def _left_out(site: Site, view: View, found: list[Cell], options: CurveOptions, panels: list[str] | None) -> Answer:
    """Runs that lack the metric, lines that lie outside the zoom, and lines whose runs share no x."""
    counted, metric = site.grouping(view).with_numbers, view.get("metric")
    unzoomed = dataclasses.replace(options, xlim=None)
    whole = dataclasses.replace(unzoomed, common_range=False)
    counts: Counter[str] = Counter()
    for cell in found:
        curve = cell.curve or site.curve(cell.runs, metric, unzoomed)
        if curve:
            counts["lacking"] += len(counted.intersection(cell.runs) - set(curve.group.runs))
            counts["outside"] += not cell.curve
        elif site.curve(cell.runs, metric, whole):
            counts["disjoint"] += 1
        elif panels is None or cell.panel in panels:  # the other panels are not drawn
            counts["lacking"] += len(counted.intersection(cell.runs))
    return dict(+counts)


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


def _line(cell: Cell, curve: Curve) -> Answer:
    """What says nothing is left out: a band of no width, and a count that never changes."""
    arrays = {"x": curve.x, "center": curve.center}
    if (curve.low != curve.high).any():
        arrays |= {"low": curve.low, "high": curve.high}
    if curve.n.min() < curve.n.max():
        arrays["n"] = curve.n
    if curve.extremes is not None:
        arrays |= dict(zip(("lowest", "highest"), _shortened(curve.extremes), strict=True))
    extras = {"panel": cell.panel, "breaks": list(curve.breaks), "is_averaged": curve.is_averaged}
    line = {"key": cell.line, "runs": int(curve.n.max())} | {name: value for name, value in extras.items() if value}
    return line | {name: numpy.array(values) for name, values in arrays.items()}


def _shortened(values: Floats) -> NDArray[Any]:
    """With half the digits where that cannot be seen, since the shading would double an answer's size."""
    with numpy.errstate(all="ignore"):
        short = values.astype(numpy.float32)
        is_alike = numpy.allclose(short, values, rtol=1e-6, atol=0) and numpy.ptp(values) > abs(values).max() / 100
    return short if is_alike else values


def plot_of(site: Site, view: View) -> tuple[Drawn, dict[str, Any]]:
    """What `Runs.plot` is to draw, and its other arguments."""
    grouping = site.grouping(view)
    options, shown = options_for(site, view), grouping.shown(view)
    if not 0 < len(shown) <= MAX_GROUPS:
        raise ConfigError(
            f"rla plot draws 1 to {MAX_GROUPS} lines, and this view has {len(shown)}. "
            "Change the filter, the grouping or the lines that are hidden."
        )
    if len(grouping.facets) > MAX_PANELS:
        raise ConfigError(
            f"rla plot draws up to {MAX_PANELS} panels, and this view has {len(grouping.facets)}. Change the filter."
        )
    arguments = {name: getattr(options, name) for name in (*_PLOT_DEFAULTS, "bins", "common_range", "xlim", "logx")}
    arguments |= {"ylim": view.limits("ylim"), "logy": bool(view.get("logy"))}
    return commands.drawn_in(site, view), arguments


def command(site: Site, view: View) -> Answer:
    drawn, options = plot_of(site, view)
    words = commands.selection_words(site, view, drawn)
    words += commands.option_words({"panel": drawn.panel} | options, _PLOT_DEFAULTS)
    words += commands.naming_words(drawn)
    return {"command": commands.command_line("plot", view.get("metric"), words)}


ENDPOINTS = (curves, command)
