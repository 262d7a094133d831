"""Learning curves, with a panel per metric and per value of a parameter."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rla.analysis.curves import Curve, CurveOptions, compute_curves
from rla.analysis.figures import canvas
from rla.analysis.groups import Group, Names, as_names, group_runs, spell
from rla.analysis.series import WALL_TIME
from rla.analysis.stored import StoredRun
from rla.errors import ConfigError
from rla.store.paths import PathLike

_PANEL_SIZE = (2.9, 2.3)
_SINGLE_SIZE = (4.6, 3.0)


@dataclass(frozen=True)
class Look:
    title: str | None
    xlabel: str | None
    ylabel: str | None
    logx: bool
    logy: bool
    label: Callable[[dict[str, Any]], str] | None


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
    with canvas.paper_style():
        figure, axes = _panels(len(keys), len(facets))
        for (key, index), ax in zip([(key, index) for key in keys for index in range(len(facets))], axes, strict=True):
            for curve in curves[key]:
                if facet_of[curve.group.runs[0]] == index:
                    _draw_curve(ax, curve, canvas.line_style(place[id(curve.group.values)]), len(lines))
            _dress(ax, key, spell(facets[index].values[panel]) if panel else "", options, look, len(axes))
        if look.title:
            figure.suptitle(canvas.literal(look.title, int(figure.get_figwidth() * 11)))
        labels = [_label(line, [curve for curve in drawn if curve.group.values is line.values], look) for line in lines]
        canvas.add_legend(figure, labels, _caption(options, drawn))
    canvas.save_figure(figure, target)
    return figure


def _panels(metrics: int, facets: int) -> tuple[Figure, list[Axes]]:
    """With several of both, a row per metric."""
    count = metrics * facets
    columns = facets if metrics > 1 and 1 < facets <= 6 else count if count <= 3 else math.ceil(count**0.5)
    rows = math.ceil(count / columns)
    size = _SINGLE_SIZE if count == 1 else (_PANEL_SIZE[0] * columns, _PANEL_SIZE[1] * rows)
    figure, axes = canvas.new_figure(rows, columns, size)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def _draw_curve(ax: Axes, curve: Curve, style: dict[str, Any], lines: int) -> None:
    if (curve.low != curve.high).any():
        ax.fill_between(
            curve.x, curve.low, curve.high, color=style["color"], alpha=0.2 if lines <= 6 else 0.11, linewidth=0
        )
    is_full = curve.n == curve.n.max()
    if not is_full.all():
        ax.plot(curve.x, curve.center, **style, alpha=0.45, linewidth=0.9)
    marker = "o" if is_full.sum() == 1 else None
    ax.plot(
        curve.x,
        numpy.where(is_full, curve.center, numpy.nan),
        **style,
        marker=marker,
        markersize=3,
        label=curve.group.label,
    )


def _dress(ax: Axes, metric: str, title: str, options: CurveOptions, look: Look, panels: int) -> None:
    width = 40 if panels == 1 else 26
    x_name = f"{WALL_TIME} (s)" if options.x == WALL_TIME else options.x
    ax.set_xlabel(canvas.literal(x_name if look.xlabel is None else look.xlabel, width + 10))
    ax.set_ylabel(canvas.literal(metric if look.ylabel is None else look.ylabel, width))
    ax.set_title(canvas.literal(title, width + 6))
    ax.margins(x=0.01)
    if look.logy:
        ax.set_yscale("log")
    if look.logx:
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(7 if panels == 1 else 5, steps=[1, 2, 2.5, 5, 10]))
        low, high = ax.get_xlim()
        if high >= 10_000 and high - low > high / 100:
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))


def _label(line: Group, curves: list[Curve], look: Look) -> str:
    counts = sorted(len(curve.group.runs) for curve in curves)
    count = str(counts[0]) if counts[0] == counts[-1] else f"{counts[0]}\u2013{counts[-1]}"
    return f"{look.label(dict(line.values)) if look.label else line.label} (n={count})"


def _caption(options: CurveOptions, curves: list[Curve]) -> str:
    """Says what line and band mean, since a figure travels without the command that made it."""
    parts = []
    if any(curve.n.max() > 1 for curve in curves):
        bands = {
            "ci": f" with {options.confidence * 100:g}% bootstrap CI",
            "std": " \u00b1 standard deviation",
            "sem": " \u00b1 standard error",
            "range": " with range",
            "none": "",
        }
        parts.append(("IQM" if options.stat == "iqm" else options.stat.capitalize()) + bands[options.band])
    if options.smooth not in (0, 1):
        parts.append(
            f"smoothing {options.smooth:g}" if options.smooth < 1 else f"smoothed over {options.smooth:g} points"
        )
    if any(curve.n.min() < curve.n.max() for curve in curves):
        parts.append("faint where fewer runs")
    return "; ".join(parts)
