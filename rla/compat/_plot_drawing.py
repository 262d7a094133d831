"""The lines of `plot_func` in rla's figure: panels, legend, look and saving. Imported on the first plot."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy
import pandas
from matplotlib import pyplot
from matplotlib.figure import Figure

from rla.analysis.aggregating import series
from rla.analysis.aggregating.curves import Curve, CurveOptions
from rla.analysis.figures import canvas
from rla.analysis.figures.curves import Level, Look, Panel, caption_of, render, run_count
from rla.analysis.naming import Formula
from rla.analysis.selecting.groups import Group, sort_key
from rla.compat._plot_legends import Line
from rla.compat._plot_numbers import line_of, prepared
from rla.compat._plot_options import Options
from rla.compat._recorders import PRETTY_SCALE
from rla.compat._selection import as_list, distinct, params_of, say
from rla.compat.const import OTHER_RESULTS
from rla.errors import ConfigError
from rla.store.paths import PathLike
from rla.stored.reading.columns import Floats
from rla.stored.run import StoredRun
from rla.text.notices import warn

_WINDOWLESS_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
_DASHES = re.compile(r"--|-\.|-|:|solid|dashed|dashdot|dotted")


class _Drawn(NamedTuple):
    line: Line
    #: What `split_fn` answered for its runs.
    part: Any
    #: Once per band.
    curves: list[Curve]


class _Result:
    """A run, as `split_fn` sees it."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self.dirname = str(run.log_dir)
        self.hyper_param = params_of(run)

    @functools.cached_property
    def progress(self) -> pandas.DataFrame:
        return self._run.metrics()


def draw(lines: Sequence[Line], options: Options) -> Figure:
    rows, ylabels = _rows(lines, options), _ylabels(lines, options.ylabel)
    lines = sorted((line for line in lines if line.metric in rows), key=lambda line: line.rank)
    drawn = _drawn(lines, rows, options)
    entries: dict[Any, list[_Drawn]] = {}
    for each in drawn:
        entries.setdefault(each.line.rank, []).append(each)
    panels = _panels(drawn, list(rows), list(entries), ylabels, options)
    canvas.check_size(len(entries), len(panels))
    labels = [] if options.skip_legend else [_label(entry, options) for entry in entries.values()]
    look = _look(options, _places(lines, list(entries)))
    figure = render(panels, labels, _caption(drawn, options), options.x_name, look, _columns(len(panels), options))
    if options.pretty:
        for each in drawn:
            say(_last_values(each, options.bands))
    return figure


def target_of(root: Path, save_name: PathLike | None, folder: PathLike = "") -> Path | None:
    if not save_name:
        return None
    target = root / OTHER_RESULTS / "easy_plot" / folder / save_name
    has_format = target.suffix[1:].lower() in matplotlib.backend_bases.FigureCanvasBase.get_supported_filetypes()
    return target if has_format else target.with_name(f"{target.name}.png")


def finish(figure: Figure, *targets: Path | None) -> Figure:
    for target in filter(None, dict.fromkeys(targets)):
        canvas.save_figure(figure, target)
        say(f"rla: saved {target}")
    if matplotlib.get_backend().lower() not in _WINDOWLESS_BACKENDS:
        pyplot.show()
    return figure


def _rows(lines: Sequence[Line], options: Options) -> dict[str, dict[StoredRun, Floats]]:
    """By metric and run. A metric that no run has costs a warning, as long as another can be drawn."""
    found, failures = {}, []
    runs = distinct([line.runs for line in lines])
    for metric in dict.fromkeys(line.metric for line in lines):
        try:
            logged = series.read_all(runs, metric, options.x_name, as_logged=True)
        except ConfigError as error:
            failures.append(error)
            continue
        ready = {run: prepared(rows, metric, options) for run, rows in logged.items()}
        found[metric] = {run: rows for run, rows in ready.items() if rows.size}
        if not found[metric]:
            del found[metric]
            remedy = "Check x_bound, x_start and scale_dict."
            failures.append(ConfigError(f"No finite value of {metric!r} is left. {remedy}"))
    if not found:
        raise failures[0]
    for failure in failures:
        warn(f"a metric is left out. {failure}")
    return found


def _drawn(lines: Sequence[Line], rows: dict[str, dict[StoredRun, Floats]], options: Options) -> list[_Drawn]:
    split_fn = options.split_fn
    part_of = {run: split_fn(_Result(run)) for run in distinct([line.runs for line in lines])} if split_fn else {}
    drawn = []
    for line in lines:
        by_run = rows[line.metric]
        present = [run for run in line.runs if run in by_run]
        for part in dict.fromkeys(part_of.get(run, "") for run in present):
            runs = [run for run in present if part_of.get(run, "") == part]
            if options.verbose:
                counts = [f"  {run.record_date}: {by_run[run].shape[1]:,} values" for run in runs]
                say("\n".join([line.text, *counts]))
            curves = line_of(line.text, Group({}, runs), [by_run[run] for run in runs], options)
            drawn.append(_Drawn(line, part, curves))
    return drawn


def _panels(
    drawn: Sequence[_Drawn], metrics: list[str], ranks: list[Any], ylabels: dict[str, str], options: Options
) -> list[Panel]:
    panels = []
    for shown in [[metric] for metric in metrics] if options.split_by_metrics else [metrics]:
        ylabel = ", ".join(dict.fromkeys(ylabels.get(metric, metric) for metric in shown))
        for part in sorted({each.part for each in drawn}, key=sort_key):
            own = [each for each in drawn if each.line.metric in shown and each.part == part]
            placed = [(ranks.index(each.line.rank), each.curves) for each in own]
            panels.append(Panel(Formula(ylabel) if ylabels else ylabel, str(part), placed))
    return panels


def _ylabels(lines: Sequence[Line], given: str | Sequence[str] | None) -> dict[str, str]:
    metrics = dict.fromkeys(line.metric for line in lines)
    if isinstance(given, str):
        return dict.fromkeys(metrics, given)
    return dict(zip(metrics, as_list(given), strict=False))


def _columns(panels: int, options: Options) -> int:
    rows = {"symmetric": math.isqrt(panels), "horizontal": 1}.get(options.tiling or "vertical", panels)
    return math.ceil(panels / rows)


def _label(entry: Sequence[_Drawn], options: Options) -> str:
    text = entry[0].line.text
    if not options.show_number:
        return text
    return type(text)(f"{text} ({run_count([each.curves[0] for each in entry])})")


def _caption(drawn: Sequence[_Drawn], options: Options) -> str:
    if options.pretty:
        return ""
    bands = [CurveOptions(options.x_name, "mean", band, 0, None, 0.95, 0) for band in options.bands]
    notes = [caption_of(bands, [each.curves[0] for each in drawn])]
    if options.grid_size:
        notes.append(f"resample {options.grid_size}, smooth_step {options.decay_steps:g}")
    return "; ".join(filter(None, notes))


def _last_values(drawn: _Drawn, bands: Sequence[str]) -> str:
    """Where a line ends: the numbers that go into a table."""
    first = drawn.curves[0]
    last = max(numpy.flatnonzero(~numpy.isnan(first.center)), default=-1)
    parts = [f"mean {first.center[last]:.6g}"]
    for band, curve in zip(bands, drawn.curves, strict=True):
        center, low, high = (values[last] for values in (curve.center, curve.low, curve.high))
        if band == "range":
            parts.append(f"range {low:.6g} to {high:.6g}")
        elif band != "none":
            parts.append(f"standard {'error' if band == 'sem' else 'deviation'} {high - center:.6g}")
    name = f"{drawn.part} {drawn.line.text}".strip()
    return f"{name}: {drawn.line.metric} ends with {', '.join(parts)}"


def _places(lines: Sequence[Line], ranks: list[Any]) -> list[int]:
    """Where each drawn entry stands among all. A line with nothing to draw does not pass its colour to the next."""
    every = list(dict.fromkeys(line.rank for line in lines))
    return [every.index(rank) for rank in ranks]


def _own(text: object) -> Formula | None:
    return None if text is None else Formula(text)


def _level(value: float, colour: Any = None, dashes: Any = None, label: object = None, *_: Any) -> Level:
    if isinstance(dashes, str):
        # A format such as "k--" or "-o" names more than the dashes.
        match = _DASHES.search(dashes)
        dashes = match and match[0]
    return Level(float(value), {"color": colour or "grey", "linestyle": dashes or "--"}, _own(label))


def _look(options: Options, places: list[int]) -> Look:
    def dealt(given: Any) -> list[Any]:
        styles = as_list(given)
        if len(styles) <= max(places):
            return styles
        return [styles[place] for place in places]

    bound_lines = () if options.bound_line is None else options.bound_line
    return Look(
        _own(options.title),
        _own(options.xlabel),
        logy=options.log,
        xlim=options.xlim,
        ylim=options.ylim,
        size=options.figsize,
        colours=dealt(options.colors),
        marked=options.use_marker,
        markers=dealt(options.markers),
        type_scale=PRETTY_SCALE if options.pretty else 1,
        levels=[_level(*row) for row in bound_lines],
        legend_inside=not options.legend_outside,
        legend_columns=options.legend_ncol,
        in_pyplot=True,
    )
