"""Learning curves, with a panel per metric and per value of a parameter."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.figure import Figure

from rla.analysis.aggregating.curves import Curve, CurveOptions, compute_curves
from rla.analysis.figures import canvas
from rla.analysis.figures.panels import Look, Panel, caption_of, render, run_count
from rla.analysis.selecting.groups import Group, Names, as_names, group_runs, spell
from rla.errors import ConfigError
from rla.store.paths import PathLike
from rla.stored.run import StoredRun

__all__ = ["Look", "draw"]


def draw(
    runs: Sequence[StoredRun],
    metrics: Names,
    by: Names,
    panel: str | None,
    options: CurveOptions,
    look: Look,
    save: PathLike | None,
) -> Figure:
    target = canvas.checked_target(save)
    if not (keys := as_names(metrics)):
        raise ConfigError("A figure needs a metric, such as runs.plot('reward').")
    lines, facets = group_runs(runs, by), group_runs(runs, panel)
    canvas.check_size(len(lines), len(facets) * len(keys))
    facet_of = {run: index for index, facet in enumerate(facets) for run in facet.runs}
    cells = [
        Group(line.values, [run for run in line.runs if facet_of[run] == index])
        for line in lines
        for index in range(len(facets))
    ]
    curves = {key: compute_curves(cells, key, options) for key in keys}
    drawn = [curve for key in keys for curve in curves[key]]
    lines = [line for line in lines if any(curve.group.values is line.values for curve in drawn)]
    place = {id(line.values): index for index, line in enumerate(lines)}
    panels = [
        Panel(
            key,
            spell(facet.values[panel]) if panel else "",
            [(place[id(c.group.values)], [c]) for c in curves[key] if facet_of[c.group.runs[0]] == index],
        )
        for key in keys
        for index, facet in enumerate(facets)
    ]
    labels = [_label(line, [curve for curve in drawn if curve.group.values is line.values], look) for line in lines]
    # With several of both, a row per metric.
    columns = len(facets) if len(keys) > 1 and 1 < len(facets) <= 6 else None
    figure = render(panels, labels, caption_of([options], drawn), options.x, look, columns)
    canvas.save_figure(figure, target)
    return figure


def _label(line: Group, curves: list[Curve], look: Look) -> str:
    return f"{look.label(dict(line.values)) if look.label else line.label} ({run_count(curves)})"
