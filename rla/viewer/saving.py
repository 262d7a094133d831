"""A chart or a figure of the scores as a file: drawn by the library, or its numbers as CSV."""

from __future__ import annotations

import io
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rla.analysis.aggregating.curves import COLUMNS, check_limits
from rla.analysis.aggregating.estimators import check_choice
from rla.analysis.catalog import Runs
from rla.analysis.selecting.fields import PARAMETER_PREFIX
from rla.analysis.selecting.groups import spell
from rla.errors import ConfigError
from rla.metrics.values import clean_text
from rla.metrics.views.csv_view import csv_line
from rla.text.notices import collecting
from rla.viewer import charts, scores
from rla.viewer.site import Site
from rla.viewer.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TYPES = {"pdf": "application/pdf", "svg": "image/svg+xml", "png": "image/png", "csv": "text/csv"}

_SCORE_TABLES = ("aggregates", "environments", "profile", "improvement")
_MAX_NAME_LENGTH = 80
# matplotlib's settings belong to the whole process, and drawing changes them for a while.
_drawing = threading.Lock()


class File(NamedTuple):
    name: str
    type: str
    content: bytes


def chart(site: Site, view: View) -> File:
    form = _format(view)
    content = _csv(_points(site, view)) if form == "csv" else _drawn(lambda: _chart_figure(site, view), form)
    return _file(view.get("metric"), form, content)


def score_figure(site: Site, view: View) -> File:
    form, kind = _format(view), view.get("figure", "aggregates")
    check_choice("figure", kind, _SCORE_TABLES)
    drawn, question = scores.question_of(site, scores.with_environment(view))
    found = scores.scored(question).scores

    def draw() -> Figure:
        figure = found.plot(kind, colors=drawn.colors, names=drawn.names)
        if kind == "profile":
            figure.axes[0].set(**{name: view.limits(name) for name in ("xlim", "ylim") if view.get(name)})
        return figure

    if form == "csv":
        frame = getattr(found, kind)().astype(object)
        content = _csv([list(frame.columns), *frame.where(frame.notna(), None).to_numpy().tolist()])
    else:
        content = _drawn(draw, form)
    return _file(f"{question.metric}-{kind}", form, content)


def _chart_figure(site: Site, view: View) -> Figure:
    drawn, options = charts.plot_of(site, view)
    runs = Runs(filter(site.is_inside, drawn.runs))
    figure = runs.plot(
        view.get("metric"), drawn.by, panel=drawn.panel, colors=drawn.colors, names=drawn.names, **options
    )
    zoomed = view.ranges("panel_ylim")
    # The library leaves out a panel without lines.
    filled = {cell.panel for cell in charts.cells(site, view) if cell.curve}
    panels = [key for key in site.grouping(view).facets if key in filled]
    for key, ax in zip(panels, figure.axes, strict=True):
        if key in zoomed:
            check_limits("ylim", zoomed[key])
            ax.set_ylim(zoomed[key])
    return figure


def _points(site: Site, view: View) -> Iterator[list[Any]]:
    """The columns of `Runs.curves`, for the points that are on screen."""
    grouping = site.grouping(view)
    cells = [cell for cell in charts.cells(site, view) if cell.curve]
    if not cells:
        raise ConfigError("This chart has no points. Reset the zoom, or show hidden lines.")
    names = list(dict.fromkeys([*grouping.by, *filter(None, [grouping.names.panel])]))
    yield [*(PARAMETER_PREFIX + name if name in COLUMNS else name for name in names), *COLUMNS]
    for cell in cells:
        values = grouping.groups[cell.line].values | grouping.facets[cell.panel].values
        for point in zip(*(getattr(cell.curve, name).tolist() for name in COLUMNS), strict=True):
            yield [*(values[name] for name in names), *point]


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """As `progress.csv` is written, so that no text becomes a formula."""
    return b"".join(csv_line(list(map(_cell, row))) for row in rows)


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    return clean_text(value) if isinstance(value, str) else spell(list(value) if type(value) is tuple else value)


def _drawn(draw: Callable[[], Figure], form: str) -> bytes:
    from rla.analysis.figures.canvas import write_figure

    file = io.BytesIO()
    # The page shows its own notes on what is left out.
    with _drawing, collecting():
        write_figure(draw(), file, form)
    return file.getvalue()


def _format(view: View) -> str:
    form = view.get("format", "png")
    check_choice("format", form, tuple(TYPES))
    return form


def _file(title: str, form: str, content: bytes) -> File:
    """Of a metric's name, only the words reach the header and the disk."""
    stem = re.sub(r"\W+", "-", title).strip("-")[:_MAX_NAME_LENGTH]
    return File(f"{stem or 'chart'}.{form}", TYPES[form], content)
