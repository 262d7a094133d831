"""RLAssistant's drawing options, as rla's curves and looks. Imported on the first plot."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import matplotlib
import numpy
from matplotlib import pyplot
from matplotlib.figure import Figure

from rla.analysis.aggregating import series
from rla.analysis.aggregating.curves import Curve, CurveOptions, curve_of
from rla.analysis.figures import Formula, canvas
from rla.analysis.figures.curves import Level, Look, Panel, caption_of, render, run_count
from rla.analysis.selecting.groups import Group
from rla.compat._recorders import PRETTY_SCALE
from rla.compat._selection import as_list
from rla.compat.const import DEFAULT_X_NAME, OTHER_RESULTS
from rla.errors import ConfigError, did_you_mean
from rla.store.paths import PathLike
from rla.stored.reading.columns import Floats
from rla.stored.run import StoredRun
from rla.text import notices

_WINDOWLESS_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
_NOTICEABLE_CUT = 0.9


@dataclass(frozen=True)
class Options:
    save_name: PathLike | None = None
    x_name: str = DEFAULT_X_NAME
    x_bound: Any = None
    scale_dict: Mapping[str, Any] | None = None
    resample: int | None = 512
    smooth_step: float | None = 1
    vary_len_plot: bool = False
    shaded_std: bool = True
    shaded_err: bool = False
    shaded_range: bool = False
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | Sequence[str] | None = None
    xlim: Any = None
    ylim: Any = None
    log: bool = False
    figsize: tuple[float, float] | None = None
    colors: Any = None
    pretty: bool = False
    use_marker: bool = False
    show_number: bool = True
    skip_legend: bool = False
    legend_outside: bool = True
    legend_ncol: int | None = None
    bound_line: Sequence[Sequence[Any]] | None = None
    verbose: bool = False
    #: Curves are cached either way, and never stale.
    use_buf: bool = False


def draw(root: Path, lines: dict[str, dict[str, list[StoredRun]]], split_by_metrics: bool, **given: Any) -> Figure:
    known = [field.name for field in fields(Options)]
    for name in sorted(given.keys() - known):
        notices.warn(f"the plot option {name!r} has no effect in rla.{did_you_mean(name, known)}")
    options = Options(**{name: value for name, value in given.items() if name in known})
    target = target_of(root, options.save_name)
    shades = {"range": options.shaded_range, "std": options.shaded_std, "sem": options.shaded_err}
    points = max(int(options.resample), 2) if options.resample else 10**9
    bands = [
        CurveOptions(options.x_name, "mean", band, 0, points, 0.95, 0)
        for band in [band for band, is_on in shades.items() if is_on] or ["none"]
    ]
    curves = _all_curves(lines, bands, options)
    # In one panel, two metrics stay two lines even under one text.
    entries = {
        (metric, text): ("" if split_by_metrics else metric, text) for metric in curves for text in curves[metric]
    }
    place = {entry: index for index, entry in enumerate(dict.fromkeys(entries.values()))}
    canvas.check_size(len(place), len(curves))
    ylabels = [options.ylabel] * len(lines) if isinstance(options.ylabel, str) else list(options.ylabel or ())
    renamed = dict(zip(lines, ylabels, strict=False))
    panels = [
        Panel(
            (Formula if renamed else str)(", ".join(dict.fromkeys(renamed.get(metric, metric) for metric in metrics))),
            "",
            [(place[entries[metric, text]], line) for metric in metrics for text, line in curves[metric].items()],
        )
        for metrics in ([[metric] for metric in curves] if split_by_metrics else [list(curves)])
    ]
    drawn = [[line[0] for panel in panels for at, line in panel.lines if at == index] for index in place.values()]
    labels = [
        type(text)(f"{text} ({run_count(shown)})") if options.show_number else text
        for (_, text), shown in zip(place, drawn, strict=True)
    ]
    notes = [caption_of(bands, [curve for shown in drawn for curve in shown])]
    notes += [f"smooth_step {options.smooth_step:g}"] if (options.smooth_step or 0) > 1 else []
    caption = "" if options.pretty else "; ".join(filter(None, notes))
    figure = render(panels, [] if options.skip_legend else labels, caption, options.x_name, _look(options))
    return finish(figure, target)


def target_of(root: Path, save_name: PathLike | None) -> Path | None:
    if not save_name:
        return None
    target = root / OTHER_RESULTS / "easy_plot" / save_name
    has_format = target.suffix[1:].lower() in matplotlib.backend_bases.FigureCanvasBase.get_supported_filetypes()
    return target if has_format else target.with_name(f"{target.name}.png")


def finish(figure: Figure, target: Path | None) -> Figure:
    canvas.save_figure(figure, target)
    if target:
        notices.show(sys.stdout, f"rla: saved {target}\n")
    if matplotlib.get_backend().lower() not in _WINDOWLESS_BACKENDS:
        pyplot.show()
    return figure


def _all_curves(
    lines: dict[str, dict[str, list[StoredRun]]], bands: list[CurveOptions], options: Options
) -> dict[str, dict[str, list[Curve]]]:
    """A metric that no run has costs a warning, as long as another can be drawn."""
    found, failures = {}, []
    for metric, named in lines.items():
        try:
            read = series.read_all(list(dict.fromkeys(r for runs in named.values() for r in runs)), metric, bands[0].x)
        except ConfigError as error:
            failures.append(error)
            continue
        ready = {run: _prepared(values, metric, options) for run, values in read.items()}
        present = {text: [run for run in runs if run in ready and ready[run].size] for text, runs in named.items()}
        if not any(present.values()):
            failures.append(ConfigError(f"No finite value of {metric!r} is left. Check x_bound and scale_dict."))
            continue
        found[metric] = {text: _line(text, runs, ready, bands, options) for text, runs in present.items() if runs}
    if not found:
        raise failures[0]
    for failure in failures:
        notices.warn(f"a metric is left out. {failure}")
    return found


def _prepared(values: Floats, metric: str, options: Options) -> Floats:
    xs, ys = values
    low, high = options.x_bound if numpy.ndim(options.x_bound) else (None, options.x_bound)
    if (scale := (options.scale_dict or {}).get(metric)) is not None:
        with numpy.errstate(all="ignore"):
            ys = _applied(scale, ys) if callable(scale) else ys * scale
    kept = numpy.isfinite(ys) & (xs >= (-numpy.inf if low is None else low))
    kept &= xs <= (numpy.inf if high is None else high)
    xs, ys = xs[kept], ys[kept]
    # smooth_step counts points of the figure, on either side, and a run may have logged many for each of them.
    per_point = max(len(xs) / options.resample, 1) if options.resample else 1
    reach = round(max((options.smooth_step or 1) - 1, 0) * per_point)
    return numpy.array([xs, series.smoothed(ys, 2 * min(reach, len(xs)) + 1)])


def _applied(scale: Any, ys: Floats) -> Floats:
    try:
        return numpy.asarray(scale(ys.copy()), float).reshape(ys.shape)
    except (TypeError, ValueError):  # a function of one number, such as math.log
        return numpy.array([scale(y) for y in ys], float)


def _line(
    text: str, runs: list[StoredRun], ready: dict[StoredRun, Floats], bands: list[CurveOptions], options: Options
) -> list[Curve]:
    group, members = Group({}, runs), [ready[run] for run in runs]
    curves = [curve for band in bands if (curve := curve_of(group, members, band))]
    if options.verbose:
        listed = "".join(f"  {run.record_date}: {ready[run].shape[1]:,} values\n" for run in runs)
        notices.show(sys.stdout, f"{notices.printable_lines(text)}\n{listed}")
    if options.vary_len_plot:
        return curves
    is_full = curves[0].n == curves[0].n.max()
    if (end := curves[0].x[is_full][-1]) < curves[0].x[-1] * _NOTICEABLE_CUT:
        notices.warn(f"the line {text!r} ends with its shortest run, at {end:g}. vary_len_plot=True shows all.")
    return [Curve(group, *(column[is_full] for column in (c.x, c.center, c.low, c.high, c.n))) for c in curves]


def _own(text: object) -> Formula | None:
    return None if text is None else Formula(text)


def _look(options: Options) -> Look:
    levels = []
    for value, *rest in () if options.bound_line is None else options.bound_line:
        colour, dashes, label = [*rest, None, None, None][:3]
        levels.append(Level(float(value), {"color": colour or "grey", "linestyle": dashes or "--"}, _own(label)))
    return Look(
        _own(options.title),
        _own(options.xlabel),
        logy=options.log,
        xlim=options.xlim,
        ylim=options.ylim,
        size=options.figsize,
        colours=as_list(options.colors),
        marked=options.use_marker,
        type_scale=PRETTY_SCALE if options.pretty else 1,
        levels=levels,
        legend_inside=not options.legend_outside,
        legend_columns=options.legend_ncol,
        in_pyplot=True,
    )
