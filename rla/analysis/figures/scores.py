"""Aggregate scores, performance profiles and probabilities of improvement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rla.analysis.figures import canvas
from rla.errors import ConfigError
from rla.stored.reading.columns import Floats

MAX_GROUPS_IN_PAIRS = 12

_LABEL_WIDTH = 38


def draw_aggregates(estimates: Mapping[str, Floats], labels: list[str], caption: str) -> Figure:
    """`estimates` has for each panel's title the shape (groups, 3): centre, low and high."""
    figure, axes = _rows_figure(labels, len(estimates), 1.6)
    for (title, intervals), ax in zip(estimates.items(), axes, strict=True):
        _draw_intervals(ax, intervals, range(len(labels)))
        ax.set_title(title)
    figure.supxlabel(canvas.literal(caption, 100), fontsize=9)
    return figure


def check_pairs(groups: int) -> None:
    if not 2 <= groups <= MAX_GROUPS_IN_PAIRS:
        raise ConfigError(f"This figure compares 2 to {MAX_GROUPS_IN_PAIRS} groups, not {groups}. Change the grouping.")


def draw_improvement(pairs: Sequence[tuple[str, str, float, float, float]], labels: list[str], interval: str) -> Figure:
    """A pair is the winner's label, the other's, centre, low and high."""
    figure, (ax,) = _rows_figure([f"{first}  >  {second}" for first, second, *_ in pairs], 1, 3.2)
    _draw_intervals(ax, numpy.array([pair[2:] for pair in pairs]), [labels.index(pair[0]) for pair in pairs])
    ax.axvline(0.5, color="#555555", linewidth=0.8, linestyle=":")
    ax.set(xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel=f"Probability of improvement\n({interval})")
    return figure


def draw_profiles(profiles: Floats, labels: list[str], metric: str, interval: str) -> Figure:
    """From shape (groups, points, 4): x, centre, low and high."""
    figure, (ax,) = canvas.new_figure(1, 1, (4.6, 3.0))
    for index, profile in enumerate(profiles):
        x, center, low, high = profile.T
        style = canvas.line_style(index)
        ax.fill_between(x, low, high, step="post", color=style["color"], alpha=0.15, linewidth=0)
        ax.step(x, center, where="post", **style)
    ax.set(xlabel=canvas.literal(f"{metric} (\u03c4)", 50), ylabel="Fraction of runs above \u03c4", ylim=(-0.02, 1.02))
    ax.margins(x=0)
    canvas.add_legend(figure, labels, interval)
    return figure


def _rows_figure(labels: list[str], panels: int, panel_width: float) -> tuple[Figure, list[Axes]]:
    """A row per label, and room for the longest."""
    texts = [canvas.literal(label, _LABEL_WIDTH) for label in labels]
    row_height = 0.12 + 0.14 * max(text.count("\n") + 1 for text in texts)
    label_width = 0.07 * max(len(line) for text in texts for line in text.split("\n"))
    size = (panels * panel_width + label_width + 0.2, 0.85 + row_height * len(labels))
    figure, axes = canvas.new_figure(1, panels, size)
    for ax in axes:
        ax.set_yticks(range(len(texts)), texts if ax is axes[0] else [""] * len(texts))
        ax.set_ylim(len(texts) - 0.5, -0.5)
        ax.tick_params(axis="y", length=0)
        ax.grid(False, axis="y")
        ax.spines["left"].set_visible(False)
        ax.xaxis.set_major_locator(MaxNLocator(3))
    return figure, axes


def _draw_intervals(ax: Axes, estimates: Floats, groups: Sequence[int]) -> None:
    center, low, high = estimates.T
    rows = numpy.arange(len(center))
    ax.barh(rows, high - low, 0.55, low, color=[canvas.line_style(group)["color"] for group in groups], alpha=0.65)
    ax.vlines(center, rows - 0.275, rows + 0.275, color="black", linewidth=1.2)
    ax.use_sticky_edges = False
