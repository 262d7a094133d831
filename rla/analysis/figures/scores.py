"""Aggregate scores, performance profiles and probabilities of improvement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rla.analysis.figures import canvas
from rla.analysis.score_tables import Pair
from rla.errors import ConfigError
from rla.stored.reading.columns import Floats

MAX_GROUPS_IN_PAIRS = 12

_LABEL_WIDTH = 38

Styles = Sequence[dict[str, Any]]


def draw_aggregates(
    estimates: Mapping[str, Floats], labels: list[str], styles: Styles, score: str, interval: str, ax: Any
) -> Figure:
    """`estimates` has for each panel's title the shape (groups, 3): centre, low and high.

    Of the user's own axes there may be fewer, for the first aggregates.
    """
    count = len(estimates) if ax is None else min(len(estimates), max(numpy.size(ax), 1))
    figure, axes = _rows_figure(labels, count, 1.6, ax)
    for (title, intervals), each in zip(estimates.items(), axes, strict=False):
        _draw_intervals(each, intervals, styles)
        each.set_title(canvas.literal(title, 30))
    caption = type(score)(f"{score}, with {interval}") if interval else score
    if ax is None:
        figure.supxlabel(canvas.literal(caption, 100), fontsize=9)
    else:
        axes[0].set_xlabel(canvas.literal(caption, 40))
    return figure


def check_pairs(groups: int) -> None:
    if not 2 <= groups <= MAX_GROUPS_IN_PAIRS:
        raise ConfigError(f"This figure compares 2 to {MAX_GROUPS_IN_PAIRS} groups, not {groups}. Change the grouping.")


def draw_improvement(pairs: Sequence[Pair], labels: list[str], styles: Styles, interval: str, ax: Any) -> Figure:
    texts = [type(first)(f"{first}  >  {second}") for first, second, *_ in pairs]
    figure, (ax,) = _rows_figure(texts, 1, 3.2, ax)
    _draw_intervals(ax, numpy.array([pair[2:] for pair in pairs]), [styles[labels.index(pair[0])] for pair in pairs])
    ax.axvline(0.5, color="#555555", linewidth=0.8, linestyle=":")
    xlabel = "Probability of improvement" + (f"\n({canvas.literal(interval, 50)})" if interval else "")
    ax.set(xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel=xlabel)
    return figure


def draw_profiles(profiles: Floats, labels: list[str], styles: Styles, score: str, interval: str, ax: Any) -> Figure:
    """From shape (groups, points, 4): x, centre, low and high."""
    figure, (axes,) = canvas.new_figure(1, 1, (4.6, 3.0)) if ax is None else canvas.given_axes(ax, 1)
    for profile, style in zip(profiles, styles, strict=True):
        x, center, low, high = profile.T
        axes.fill_between(x, low, high, step="post", color=style["color"], alpha=0.15, linewidth=0)
        axes.step(x, center, where="post", **style)
    xlabel = canvas.literal(type(score)(f"{score} (\u03c4)"), 50)
    axes.set(xlabel=xlabel, ylabel="Fraction of runs above \u03c4", ylim=(-0.02, 1.02))
    axes.margins(x=0)
    if ax is None:
        canvas.add_legend(figure, labels, interval, styles)
    else:
        canvas.add_to_legend(axes, labels, styles, interval)
    return figure


def _rows_figure(labels: list[str], panels: int, panel_width: float, given: Any) -> tuple[Figure, list[Axes]]:
    """A row per label, and room for the longest."""
    texts = [canvas.literal(label, _LABEL_WIDTH) for label in labels]
    row_height = 0.12 + 0.14 * max(text.count("\n") + 1 for text in texts)
    label_width = 0.07 * max(len(line) for text in texts for line in text.split("\n"))
    size = (panels * panel_width + label_width + 0.2, 0.85 + row_height * len(labels))
    figure, axes = canvas.new_figure(1, panels, size) if given is None else canvas.given_axes(given, panels)
    # The first comes last, so that axes which share their ticks keep the labels.
    for ax in reversed(axes):
        ax.set_yticks(range(len(texts)), texts if ax is axes[0] else [""] * len(texts))
        ax.set_ylim(len(texts) - 0.5, -0.5)
        ax.tick_params(axis="y", length=0)
        ax.grid(False, axis="y")
        ax.spines["left"].set_visible(False)
        ax.xaxis.set_major_locator(MaxNLocator(3))
    return figure, axes


def _draw_intervals(ax: Axes, estimates: Floats, styles: Styles) -> None:
    center, low, high = estimates.T
    rows = numpy.arange(len(center))
    ax.barh(rows, high - low, 0.55, low, color=[style["color"] for style in styles], alpha=0.65)
    ax.vlines(center, rows - 0.275, rows + 0.275, color="black", linewidth=1.2)
    ax.use_sticky_edges = False
