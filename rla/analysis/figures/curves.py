"""Draws finished curves. Which runs make up each line and panel is for the caller to say."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, EngFormatter, MaxNLocator
from numpy.typing import NDArray

from rla.analysis.aggregating.curves import Curve, CurveOptions
from rla.analysis.aggregating.series import WALL_TIME
from rla.analysis.figures import canvas
from rla.stored.reading.columns import Floats
from rla.text.notices import warn

_PANEL_SIZE = (2.9, 2.3)
_SINGLE_SIZE = (4.6, 3.0)
# matplotlib's margins and ticks overflow near the largest float, and far sooner on a logarithmic axis.
_LARGEST_DRAWN = 1e150
# How many times a line may cross its own range.
_JAGGED = 40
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
    xlim: Any = None
    ylim: Any = None
    #: Of the whole figure, legend included, in inches.
    size: tuple[float, float] | None = None
    colours: Sequence[Any] = ()
    marked: bool = False
    markers: Sequence[Any] = ()
    #: One for each label, in place of those that `colours` and `markers` give.
    styles: Sequence[dict[str, Any]] = ()
    type_scale: float = 1
    levels: Sequence[Level] = ()
    legend_inside: bool = False
    legend_columns: int | None = None
    in_pyplot: bool = False
    #: The user's own axes to draw on.
    ax: Any = None

    def style(self, index: int) -> dict[str, Any]:
        if self.styles:
            return self.styles[index]
        return canvas.line_style(index, self.colours, self.marked, self.markers)


class Panel(NamedTuple):
    ylabel: str
    title: str
    #: Each line's place in the legend, and its curve once per band.
    lines: Sequence[tuple[int, Sequence[Curve]]]


def render(
    panels: Sequence[Panel], labels: Sequence[str], caption: str, x: str, look: Look, columns: int | None = None
) -> Figure:
    """Without labels there is no legend."""
    with canvas.style_for(look.ax, look.type_scale):
        figure, axes = _grid(len(panels), columns, look)
        for panel, ax in zip(panels, axes, strict=True):
            for index, curves in _drawable(panel):
                label = canvas.literal(labels[index], 40) if labels else curves[0].group.label
                _draw_line(ax, curves, look.style(index), label, len(labels))
            for level in look.levels:
                ax.axhline(level.value, **level.style, label=level.label)
            _set_up_axes(ax, panel, x, look, len(axes))
        if look.size and look.ax is None:
            _drop_repeated_labels(axes)
        if look.title and look.ax is not None and len(axes) == 1:
            axes[0].set_title(canvas.literal(look.title, 46))
        elif look.title:
            figure.suptitle(canvas.literal(look.title, int(figure.get_figwidth() * 11 / look.type_scale)))
        if labels:
            _add_legend(figure, axes[0], labels, caption, look)
    return figure


def _drop_repeated_labels(axes: Sequence[Axes]) -> None:
    """In a figure of a fixed size, they would take the panels' room."""
    for left, ax in reversed(list(itertools.pairwise(axes))):
        is_beside = ax.get_position().y0 == left.get_position().y0
        if is_beside and ax.get_ylabel() == left.get_ylabel():
            ax.set_ylabel("")


def _add_legend(figure: Figure, first: Axes, labels: Sequence[str], caption: str, look: Look) -> None:
    named = {level.label: level.style for level in look.levels if level.label}
    entries = [*labels, *named]
    styles = [*map(look.style, range(len(labels))), *named.values()]
    if look.ax is not None:
        canvas.add_to_legend(first, entries, styles, caption)
        return
    inside = first if look.legend_inside else None
    canvas.add_legend(figure, entries, caption, styles, look.legend_columns, inside, grows=not look.size)


def run_count(curves: Sequence[Curve]) -> str:
    counts = sorted(int(curve.n.max()) for curve in curves)
    return f"n={counts[0]}" if counts[0] == counts[-1] else f"n={counts[0]}\u2013{counts[-1]}"


def caption_of(bands: Sequence[CurveOptions], curves: Sequence[Curve]) -> str:
    """Says what line and bands mean, since a figure travels without the command that made it."""
    options = bands[0]
    parts = []
    if any(curve.n.max() > 1 for curve in curves):
        words = _BANDS | {"ci": f"with {options.confidence * 100:g}% bootstrap CI"}
        centre = "IQM" if options.stat == "iqm" else options.stat.capitalize()
        parts.append(f"{centre} {', '.join(words[each.band] for each in bands)}".rstrip())
    if options.bins:
        parts.append(f"{options.bin_count:,} bins" if options.bin_count != 1 else "1 bin")
    elif any(curve.is_averaged for curve in curves):
        parts.append("nearby rows averaged")
    if 0 < options.smooth < 1:
        parts.append(f"smoothing {options.smooth:g}")
    elif options.smooth > 1:
        parts.append(f"smoothed over {options.smooth:g} points")
    if any(curve.n.min() < curve.n.max() for curve in curves):
        parts.append("faint where fewer runs")
    return "; ".join(parts)


def _grid(count: int, columns: int | None, look: Look) -> tuple[Figure, list[Axes]]:
    if look.ax is not None:
        return canvas.given_axes(look.ax, count)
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
        return curve._replace(x=x, center=center, low=low, high=high, span=None)

    if not any((abs(numbers(curve)) > _LARGEST_DRAWN).any() for _, curves in panel.lines for curve in curves):
        return panel.lines
    warn(f"in the figure of {panel.ylabel!r}, values beyond \u00b1{_LARGEST_DRAWN:g} are drawn at that limit.")
    return [(index, list(map(clipped, curves))) for index, curves in panel.lines]


def _draw_line(ax: Axes, curves: Sequence[Curve], style: dict[str, Any], label: str, lines: int) -> None:
    curve = curves[0]

    def in_pieces(values: Floats) -> Floats:
        return numpy.insert(values, curve.breaks, numpy.nan) if curve.breaks else values

    x, center = in_pieces(curve.x), in_pieces(curve.center)
    is_alone = _is_alone(center)
    alpha = (0.2 if lines <= 6 else 0.11) / len(curves) ** 0.5
    for band in curves:
        if (band.low != band.high).any():
            low, high = in_pieces(band.low), in_pieces(band.high)
            ax.fill_between(x, low, high, color=style["color"], alpha=alpha, linewidth=0)
            if is_alone.any():
                ax.vlines(x[is_alone], low[is_alone], high[is_alone], style["color"], alpha=2 * alpha, linewidth=3)
    is_full = curve.n == curve.n.max()
    if not is_full.all():
        faint: dict[str, Any] = style | {"marker": None, "alpha": 0.45, "linewidth": 0.5 if is_jagged(curve) else 0.9}
        ax.plot(x, center, **faint | _dots(is_alone))
    solid = in_pieces(numpy.where(is_full, curve.center, numpy.nan))
    if is_jagged(curve):
        style = style | {"linewidth": 0.5}
    marks: dict[str, Any] = {"markevery": max(int(is_full.sum()) // 10, 1)} if "marker" in style else {}
    ax.plot(x, solid, **marks | _dots(_is_alone(solid)) | style, label=label)
    if curve.span and curve.span != (curve.x[0], curve.x[-1]):
        # Averaged points lie inside the range that was logged, and the axis should show all of it.
        ax.update_datalim([(end, curve.center[0]) for end in curve.span if abs(end) < _LARGEST_DRAWN])


def is_jagged(curve: Curve) -> bool:
    """At its usual width, such a line would be a solid block that hides the others."""
    center = curve.center[numpy.isfinite(curve.center)].clip(-_LARGEST_DRAWN, _LARGEST_DRAWN)
    return len(center) > 1 and bool(abs(numpy.diff(center)).sum() > _JAGGED * numpy.ptp(center))


def _is_alone(values: Floats) -> NDArray[numpy.bool_]:
    """The points without a neighbour, which a line would leave unseen."""
    is_drawn = numpy.pad(~numpy.isnan(values), 1)
    return numpy.asarray(is_drawn[1:-1] & ~is_drawn[:-2] & ~is_drawn[2:])


def _dots(is_alone: NDArray[numpy.bool_]) -> dict[str, Any]:
    return {"marker": "o", "markersize": 3, "markevery": list(is_alone)} if is_alone.any() else {}


def _set_up_axes(ax: Axes, panel: Panel, x: str, look: Look, panels: int) -> None:
    """What the user has already set on their own axes stays, unless this call says otherwise."""
    width = 40 if panels == 1 else 26
    x_name = f"{WALL_TIME} (s)" if x == WALL_TIME else x
    if look.xlabel is not None or not ax.get_xlabel():
        ax.set_xlabel(canvas.literal(x_name if look.xlabel is None else look.xlabel, width + 10))
    if look.ylabel is not None or not ax.get_ylabel():
        fitting = max(int(ax.bbox.height / ax.figure.dpi * 14), 10) if look.size else width
        ax.set_ylabel(canvas.literal(panel.ylabel if look.ylabel is None else look.ylabel, min(width, fitting)))
    if panel.title:
        ax.set_title(canvas.literal(panel.title, width + 6))
    if not ax.has_data():
        ax.tick_params(length=0, labelleft=False, labelbottom=False)
        ax.grid(False)
        ax.text(0.5, 0.5, "no data", color="#555555", ha="center", va="center", transform=ax.transAxes)
        return
    ax.margins(x=0.01)
    if look.size and not look.logy and look.ax is None:
        ax.locator_params(axis="y", min_n_ticks=3)
    ax.set(**{name: "log" for name, is_on in (("yscale", look.logy), ("xscale", look.logx)) if is_on})
    ax.set(**{name: limits for name, limits in (("xlim", look.xlim), ("ylim", look.ylim)) if limits is not None})
    if ax.get_xscale() == "linear" and isinstance(ax.xaxis.get_major_locator(), AutoLocator):
        most = 7 if panels == 1 else 5
        if look.size or look.ax is not None:
            points = ax.bbox.width / ax.figure.dpi * 72
            # Room for a label such as 250k and a gap.
            most = int(numpy.clip(points / (4.2 * float(ax.xaxis.get_major_ticks()[0].label1.get_fontsize())), 2, 7))
        ax.xaxis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
        low, high = ax.get_xlim()
        if high >= 10_000 and high - low > high / 100:
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
