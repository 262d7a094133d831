"""Learning curves of runs: a line per group, and a panel per metric and per value of a parameter."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from rla.analysis.aggregating.curves import Curve, CurveOptions, check_limits, compute_curves
from rla.analysis.figures import canvas
from rla.analysis.figures.curves import Look, Panel, caption_of, is_jagged, render, run_count
from rla.analysis.naming import Naming
from rla.analysis.progress import with_progress
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import Group, Names, as_names, group_runs, spell
from rla.errors import ConfigError
from rla.stored.run import StoredRun
from rla.text import notices

_PANELS_PER_PAGE = 12
_MAX_COLUMNS = 6


class Grid:
    """A group has the same colour in each figure that this draws."""

    def __init__(
        self,
        runs: Sequence[StoredRun],
        by: Names,
        panel: str | None,
        options: CurveOptions,
        look: Look,
        naming: Naming,
        caption: bool | str,
    ) -> None:
        check_limits("ylim", look.ylim)
        canvas.check_inches(look.size)
        self._options, self._look, self._naming, self._caption = options, look, naming, caption
        self._fields = Fields(runs)
        self._lines = group_runs(runs, by, self._fields)
        self._facets = group_runs(runs, panel, self._fields)
        canvas.check_size(len(self._lines), len(self._facets))
        self._titles = [_title(facet, panel) for facet in self._facets]
        self._line_of = {run: index for index, line in enumerate(self._lines) for run in line.runs}
        self._facet_of = {run: index for index, facet in enumerate(self._facets) for run in facet.runs}
        places = canvas.places_on(look.ax, naming.groups(self._lines))
        self._styles = canvas.line_styles(naming.colours(self._lines), places)
        #: Whether some line so far was too noisy to read.
        self.has_jagged_line = False

    def fits(self, metrics: Sequence[str]) -> bool:
        return len(self._facets) * len(metrics) <= canvas.MAX_PANELS

    def draw(self, metrics: Names) -> Figure:
        keys = as_names(metrics)
        if not keys:
            raise ConfigError("A figure needs a metric, such as runs.plot('reward').")
        canvas.check_size(len(self._lines), len(self._facets) * len(keys))
        with notices.each_once():
            figure = self._figure(keys)
        self._naming.check_used()
        return figure

    def save_pages(self, metrics: Sequence[str], target: Path) -> int:
        """As a PDF. Gives the number of pages."""
        size = max(_PANELS_PER_PAGE // len(self._facets), 1)
        pages = [list(metrics[start : start + size]) for start in range(0, len(metrics), size)]
        with (
            notices.each_once(),
            canvas.for_print(),
            canvas.writing(target) as file,
            PdfPages(file, metadata=canvas.UNDATED["pdf"]) as document,
        ):
            for keys in with_progress(pages, "Drawing pages"):
                document.savefig(self._figure(keys))
        self._naming.check_used()
        return len(pages)

    def _figure(self, keys: list[str]) -> Figure:
        naming = self._naming
        cells = [
            Group(line.values, [run for run in line.runs if self._facet_of[run] == index])
            for line in self._lines
            for index in range(len(self._facets))
        ]
        curves = {key: compute_curves(cells, key, self._options, self._fields) for key in keys}
        drawn = [curve for key in keys for curve in curves[key]]
        self.has_jagged_line |= any(map(is_jagged, drawn))
        by_line: dict[int, list[Curve]] = {}
        for curve in drawn:
            by_line.setdefault(self._line_of[curve.group.runs[0]], []).append(curve)
        shown = sorted(by_line)
        names = naming.groups(self._lines)
        labels = [naming.own(f"{names[index]} ({run_count(by_line[index])})") for index in shown]
        panels = [
            Panel(
                naming.text(key),
                title and naming.text(title),
                [
                    (shown.index(self._line_of[curve.group.runs[0]]), [curve])
                    for curve in curves[key]
                    if self._facet_of[curve.group.runs[0]] == index
                ],
            )
            for key in keys
            for index, title in enumerate(self._titles)
        ]
        # Among several metrics, or on the user's axes, an empty panel keeps the others in their places.
        if len(keys) == 1 and self._look.ax is None:
            panels = [panel for panel in panels if panel.lines]
        # With several of both, a row per metric.
        columns = len(self._facets) if len(keys) > 1 and 1 < len(self._facets) <= _MAX_COLUMNS else None
        texts = {name: getattr(self._look, name) for name in ("title", "xlabel", "ylabel")}
        own: dict[str, Any] = {name: naming.own(text) for name, text in texts.items() if text is not None}
        look = dataclasses.replace(self._look, styles=[self._styles[index] for index in shown], **own)
        caption = naming.caption(self._caption, caption_of([self._options], drawn))
        return render(panels, labels, caption, naming.text(self._options.x), look, columns)


def _title(facet: Group, panel: str | None) -> str:
    if not panel:
        return ""
    value = facet.values[panel]
    return f"no {panel}" if value is None else spell(value)
