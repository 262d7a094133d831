"""RLAssistant's recorders and one-line plots, on `logger.log_figure` and `logger.log_image`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rla.metrics.media.writer import MediaWriter
from rla.metrics.values import as_array
from rla.run import current

#: How much larger the type is with `pretty=True`.
PRETTY_SCALE = 1.4


def _writer(cover: bool, add_timestamp: bool) -> MediaWriter:
    return current.media()._replace(replaces=cover, names_by_step=add_timestamp)


class ImgRecorder:
    @staticmethod
    def save(name: str, img: Any, cover: bool = False, add_timestamp: bool = True) -> Path | None:
        """Without `cover`, an existing file stays. `add_timestamp` puts the step before the file's name."""
        return _writer(cover, add_timestamp).image(name, img)


class MatplotlibRecorder:
    @staticmethod
    def save(
        name: str, fig: Any = None, cover: bool = False, add_timestamp: bool = True, **options: Any
    ) -> Path | None:
        """As `ImgRecorder.save`. The figure, by default pyplot's current one, stays open. `options` are savefig's."""
        return _writer(cover, add_timestamp).figure(name, fig, close=False, **options)

    @staticmethod
    def pretty_plot_wrapper(
        name: str,
        plot_func: Callable[[], object] | None = None,
        cover: bool = False,
        legend_outside: bool = False,
        xlabel: str = "",
        ylabel: str = "",
        title: str = "",
        add_timestamp: bool = True,
        *,
        fn: Callable[[], object] | None = None,
        pretty: bool = False,
        **options: Any,
    ) -> Path | None:
        """Calls the function, which draws with pyplot, on a new figure. Labels, saves and closes that."""
        from matplotlib import pyplot

        from rla.analysis.figures import canvas

        if (draw := plot_func or fn) is None:
            raise TypeError("pretty_plot_wrapper needs a function that draws, as its second argument.")
        earlier = set(pyplot.get_fignums())
        try:
            with canvas.paper_style(PRETTY_SCALE if pretty else 1):
                pyplot.figure()
                draw()
                ax = pyplot.gca()
                texts = {"xlabel": xlabel, "ylabel": ylabel, "title": title}
                ax.set(**{key: text for key, text in texts.items() if text})
                if ax.get_legend_handles_labels()[1] and (legend_outside or not ax.get_legend()):
                    ax.legend(**({"loc": "upper left", "bbox_to_anchor": (1, 1)} if legend_outside else {}))
                options = {"bbox_inches": "tight"} | options
                return MatplotlibRecorder.save(name, pyplot.gcf(), cover, add_timestamp, **options)
        finally:
            for number in set(pyplot.get_fignums()) - earlier:
                pyplot.close(number)


def simple_plot(
    name: str,
    data: Any = None,
    x: Any = None,
    y: Any = None,
    labels: Sequence[str] | None = None,
    *,
    colors: Sequence[Any] | None = None,
    styles: Sequence[str] | None = None,
    **options: Any,
) -> Path | None:
    """A line for each series in `data`, or in `y` against `x`. `options` are those of `pretty_plot_wrapper`."""
    from matplotlib import pyplot

    def draw() -> None:
        xs = itertools.repeat(None) if x is None else itertools.cycle(_series(x))
        for ys, along, label, color, style in zip(
            _series(y if data is None else data), xs, _padded(labels), _padded(colors), _padded(styles), strict=False
        ):
            pyplot.plot(range(len(ys)) if along is None else along, ys, style or "-", label=label, color=color)

    return MatplotlibRecorder.pretty_plot_wrapper(name, draw, **options)


def simple_hist(
    name: str, data: Any, labels: Sequence[str] | None = None, *, colors: Sequence[Any] | None = None, **options: Any
) -> Path | None:
    """A histogram for each series in `data`. Takes the options of `pyplot.hist` too."""
    from matplotlib import pyplot

    own = ("cover", "legend_outside", "xlabel", "ylabel", "title", "add_timestamp", "pretty")
    framing = {key: options.pop(key) for key in own if key in options}
    # As for pyplot, the series of a two-dimensional array are its columns.
    values = as_array(data) if hasattr(data, "ndim") else _series(data)
    options = {"label": labels, "color": colors} | options
    return MatplotlibRecorder.pretty_plot_wrapper(name, lambda: pyplot.hist(values, **options), **framing)


def simple_scatter(
    name: str, datas: Any, texts: Sequence[Any] | None = None, labels: Sequence[str] | None = None, **options: Any
) -> Path | None:
    """`datas` is one set of (x, y) points or several. `texts` has for each set a name, or a text per point."""
    from matplotlib import pyplot

    def draw() -> None:
        is_one_set = len(datas) > 0 and _is_flat(datas[0])
        sets, notes = ([datas], [texts]) if is_one_set else (datas, texts)
        for points, text, label in zip(map(as_array, sets), _padded(notes), _padded(labels), strict=False):
            pyplot.scatter(points[:, 0], points[:, 1], s=12, label=text if isinstance(text, str) else label)
            for point, note in zip(points, () if text is None or isinstance(text, str) else text, strict=False):
                pyplot.annotate(str(note), (point[0], point[1]))

    return MatplotlibRecorder.pretty_plot_wrapper(name, draw, **options)


def _is_flat(values: Any) -> bool:
    return not len(values) or not getattr(values[0], "ndim", hasattr(values[0], "__len__"))


def _series(data: Any) -> list[Any]:
    data = as_array(data) if hasattr(data, "ndim") else list(data)
    return [as_array(series) for series in ([data] if _is_flat(data) else data)]


def _padded(items: Any) -> Iterator[Any]:
    items = [items] if isinstance(items, str) else items
    return itertools.chain(() if items is None else items, itertools.repeat(None))
