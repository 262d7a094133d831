"""Learning curves, with a panel per metric and per value of a parameter.

`render` draws finished curves, for callers that choose for themselves which runs make up each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rla.analysis.aggregating.curves import Curve, CurveOptions, compute_curves
from rla.analysis.aggregating.series import WALL_TIME
from rla.analysis.figures import canvas
from rla.analysis.selecting.groups import Group, Names, as_names, group_runs, spell
from rla.errors import ConfigError
from rla.stored.reading.columns import Floats
from rla.stored.run import StoredRun
from rla.text.notices import warn

_PANEL_SIZE = (2.9, 2.3)
_SINGLE_SIZE = (4.6, 3.0)
# matplotlib's margins and ticks overflow near the largest float, and far sooner on a logarithmic axis.
_LARGEST_DRAWN = 1e150
_BANDS = {"std": "\u00b1 standard deviation", "sem": "\u00b1 standard error", "range": "with range", "none": ""}


class Level(NamedTuple):
    """A horizontal line across every panel, such as an expert's return."""

    value: float
    style: dict[str, Any]
    label: str | None


@dataclass(frozen=True)
class Look:
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    logx: bool = False
    logy: bool = False
    label: Callable[[dict[str, Any]], str] | None = None
    xlim: Any = None
    ylim: Any = None
    #: Of the whole figure, legend included, in inches.
    size: tuple[float, float] | None = None
    colours: Sequence[Any] = ()
    marked: bool = False
    type_scale: float = 1
    levels: Sequence[Level] = ()
    legend_inside: bool = False
    legend_columns: int | None = None
    in_pyplot: bool = False


class Panel(NamedTuple):
    ylabel: str
    title: str
    #: Each line's place in the legend, and its curve once per band.
    lines: Sequence[tuple[int, Sequence[Curve]]]


def draw(
    runs: Sequence[StoredRun], metrics: Names, by: Names, panel: str | None, options: CurveOptions, look: Look
) -> Figure:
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
    return render(panels, labels, caption_of([options], drawn), options.x, look, columns)


def _label(line: Group, curves: list[Curve], look: Look) -> str:
    return f"{look.label(dict(line.values)) if look.label else line.label} ({run_count(curves)})"


def render(
    panels: Sequence[Panel], labels: Sequence[str], caption: str, x: str, look: Look, columns: int | None = None
) -> Figure:
    """Without labels there is no legend."""
    with canvas.paper_style(look.type_scale):
        figure, axes = _grid(len(panels), columns, look)
        for panel, ax in zip(panels, axes, strict=True):
            for index, curves in _drawable(panel):
                _draw_line(ax, curves, canvas.line_style(index, look.colours, look.marked), len(labels))
            for level in look.levels:
                ax.axhline(level.value, **level.style, label=level.label)
            _set_up_axes(ax, panel, x, look, len(axes))
        if look.title:
            figure.suptitle(canvas.literal(look.title, int(figure.get_figwidth() * 11 / look.type_scale)))
        if labels:
            named = {level.label: level.style for level in look.levels if level.label}
            styles = [canvas.line_style(index, look.colours, look.marked) for index in range(len(labels))]
            entries = [*labels, *named]
            styles += named.values()
            inside = axes[0] if look.legend_inside else None
            canvas.add_legend(figure, entries, caption, styles, look.legend_columns, inside, grows=not look.size)
    return figure


def run_count(curves: Sequence[Curve]) -> str:
    counts = sorted(len(curve.group.runs) for curve in curves)
    return f"n={counts[0]}" if counts[0] == counts[-1] else f"n={counts[0]}\u2013{counts[-1]}"


def caption_of(bands: Sequence[CurveOptions], curves: Sequence[Curve]) -> str:
    """Says what line and bands mean, since a figure travels without the command that made it."""
    options = bands[0]
    parts = []
    if any(curve.n.max() > 1 for curve in curves):
        words = _BANDS | {"ci": f"with {options.confidence * 100:g}% bootstrap CI"}
        centre = "IQM" if options.stat == "iqm" else options.stat.capitalize()
        parts.append(f"{centre} {', '.join(words[each.band] for each in bands)}".rstrip())
    if 0 < options.smooth < 1:
        parts.append(f"smoothing {options.smooth:g}")
    elif options.smooth > 1:
        parts.append(f"smoothed over {options.smooth:g} points")
    if any(curve.n.min() < curve.n.max() for curve in curves):
        parts.append("faint where fewer runs")
    return "; ".join(parts)


def _grid(count: int, columns: int | None, look: Look) -> tuple[Figure, list[Axes]]:
    columns = columns or (count if count <= 3 else math.ceil(count**0.5))
    rows = math.ceil(count / columns)
    width, height = _SINGLE_SIZE if count == 1 else (_PANEL_SIZE[0] * columns, _PANEL_SIZE[1] * rows)
    room = look.type_scale**0.5
    figure, axes = canvas.new_figure(rows, columns, look.size or (width * room, height * room), look.in_pyplot)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def _drawable(panel: Panel) -> Sequence[tuple[int, Sequence[Curve]]]:
    def numbers(curve: Curve) -> Floats:
        return numpy.array([curve.x, curve.center, curve.low, curve.high])

    def clipped(curve: Curve) -> Curve:
        x, center, low, high = numbers(curve).clip(-_LARGEST_DRAWN, _LARGEST_DRAWN)
        return curve._replace(x=x, center=center, low=low, high=high)

    if not any((abs(numbers(curve)) > _LARGEST_DRAWN).any() for _, curves in panel.lines for curve in curves):
        return panel.lines
    warn(f"in the figure of {panel.ylabel!r}, values beyond \u00b1{_LARGEST_DRAWN:g} are drawn at that limit.")
    return [(index, list(map(clipped, curves))) for index, curves in panel.lines]


def _draw_line(ax: Axes, curves: Sequence[Curve], style: dict[str, Any], lines: int) -> None:
    alpha = (0.2 if lines <= 6 else 0.11) / len(curves) ** 0.5
    for band in curves:
        if (band.low != band.high).any():
            ax.fill_between(band.x, band.low, band.high, color=style["color"], alpha=alpha, linewidth=0)
    curve = curves[0]
    is_full = curve.n == curve.n.max()
    if not is_full.all():
        faint: dict[str, Any] = style | {"marker": None, "alpha": 0.45, "linewidth": 0.9}
        ax.plot(curve.x, curve.center, **faint)
    dot: dict[str, Any] = {"marker": "o" if is_full.sum() == 1 else None, "markersize": 3}
    spacing = max(int(is_full.sum()) // 10, 1)
    center = numpy.where(is_full, curve.center, numpy.nan)
    ax.plot(curve.x, center, **dot | style, markevery=spacing, label=curve.group.label)


def _set_up_axes(ax: Axes, panel: Panel, x: str, look: Look, panels: int) -> None:
    width = 40 if panels == 1 else 26
    x_name = f"{WALL_TIME} (s)" if x == WALL_TIME else x
    ax.set_xlabel(canvas.literal(x_name if look.xlabel is None else look.xlabel, width + 10))
    ax.set_ylabel(canvas.literal(panel.ylabel if look.ylabel is None else look.ylabel, width))
    ax.set_title(canvas.literal(panel.title, width + 6))
    ax.margins(x=0.01)
    ax.set(yscale="log" if look.logy else "linear", xscale="log" if look.logx else "linear")
    ax.set(**{name: limits for name, limits in (("xlim", look.xlim), ("ylim", look.ylim)) if limits is not None})
    if not look.logx:
        ax.xaxis.set_major_locator(MaxNLocator(7 if panels == 1 else 5, steps=[1, 2, 2.5, 5, 10]))
        low, high = ax.get_xlim()
        if high >= 10_000 and high - low > high / 100:
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
