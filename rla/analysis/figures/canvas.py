"""What all figures share: size, type, colours, the legend and saving."""

from __future__ import annotations

import functools
import io
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any
from weakref import WeakKeyDictionary

import matplotlib
import numpy
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import is_color_like, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser

from rla.analysis.figures import MAX_GROUPS
from rla.analysis.naming import Formula
from rla.errors import ConfigError, StorageError
from rla.store.atomic import replacing
from rla.store.paths import PathLike, absolute
from rla.text.notices import printable

FORMATS = ("png", "pdf", "svg")
MAX_PANELS = 64
MAX_INCHES = 50
MAX_LABEL_LENGTH = 240
#: Without a date, the same runs give the same bytes.
UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}

# Okabe and Ito's palette, which survives the common colour blindnesses, without its faint yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 3)))
_MARKERS = "osD^vPX*<>"
_FALLBACK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Microsoft YaHei", "PingFang SC")
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 8,
    "legend.edgecolor": "#E6E6E6",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "text.usetex": False,
}

_places: WeakKeyDictionary[Figure, dict[tuple[str, int], int]] = WeakKeyDictionary()
_labels_drawn: WeakKeyDictionary[Axes, list[str]] = WeakKeyDictionary()


class PaperFigure(Figure):
    """Normally unknown to pyplot, so it needs no display, is freed like any object and shows once in a notebook."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with for_print():
            kwargs.setdefault("dpi", 300)
            super().savefig(*args, **kwargs)


def for_print() -> AbstractContextManager[None]:
    # Conferences refuse the Type 3 fonts that matplotlib embeds by default.
    return matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "rla"})


def style_for(ax: Any, type_scale: float = 1) -> AbstractContextManager[None]:
    """The user's own axes keep the user's style."""
    return paper_style(type_scale) if ax is None else nullcontext()


def paper_style(type_scale: float = 1) -> AbstractContextManager[None]:
    sizes = {key: size * type_scale for key, size in _STYLE.items() if key.endswith("size") and isinstance(size, int)}
    style: Any = _STYLE | sizes | {"font.family": ["sans-serif", *_installed_fallbacks()]}
    return matplotlib.rc_context(style)


def new_figure(
    rows: int, columns: int, size: tuple[float, float], in_pyplot: bool = False
) -> tuple[Figure, list[Axes]]:
    """`in_pyplot` makes it pyplot's current figure, for programs that go on with `plt.savefig` or `plt.show`."""
    if in_pyplot:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, FigureClass=PaperFigure, layout="constrained")
    else:
        figure = PaperFigure(size, layout="constrained")
        FigureCanvasAgg(figure)
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def given_axes(ax: Any, count: int) -> tuple[Figure, list[Axes]]:
    """From one `Axes`, or a list or array of them."""
    axes = list(numpy.asarray(ax, object).flat)
    if not axes or not all(isinstance(each, Axes) for each in axes):
        raise ConfigError(f"ax is a matplotlib Axes or a list of them, as plt.subplots() gives. It cannot be {ax!r}.")
    if len(axes) < count:
        raise ConfigError(f"This figure has {count} panels, and ax holds {len(axes)}. Pass an Axes for each panel.")
    figure: Any = axes[0].figure
    # That of a subfigure is the whole figure, and that of a whole figure is itself.
    return figure.figure, axes[:count]


def places_on(ax: Any, labels: Sequence[str]) -> list[int]:
    """Each line's place in the palette. Within the user's own figure, a label keeps it from call to call."""
    if ax is None:
        return list(range(len(labels)))
    figure, (first, *_) = given_axes(ax, 1)
    known = _places.setdefault(figure, {})
    drawn = _labels_drawn.setdefault(first, [])
    # The same label on the same axes again is another line, perhaps of another metric.
    keys = [(label, drawn.count(label)) for label in labels]
    drawn += labels
    return [known.setdefault(key, len(known)) for key in keys]


def line_style(
    index: int, colours: Sequence[Any] = (), marked: bool = False, markers: Sequence[Any] = ()
) -> dict[str, Any]:
    colours, markers = colours or _COLOURS, markers or _MARKERS
    style = {"color": colours[index % len(colours)], "linestyle": _DASHES[index // len(colours) % len(_DASHES)]}
    return style | ({"marker": markers[index % len(markers)], "markersize": 4} if marked else {})


def line_styles(colours: Sequence[Any], places: Sequence[int]) -> list[dict[str, Any]]:
    """A style for each line. One without a colour gets its usual one, or another if that was chosen for some line."""
    for colour in colours:
        if colour is not None and not is_color_like(colour):
            raise ConfigError(f"{colour!r} is no colour. Use a name or a code, such as 'tab:red' or '#D55E00'.")
    chosen = {to_hex(colour) for colour in colours if colour is not None}
    styles = [line_style(place) for place in places]
    usual = {style["color"] for style, colour in zip(styles, colours, strict=True) if colour is None}
    spare = [colour for colour in _COLOURS if to_hex(colour) not in chosen and colour not in usual]
    for style, colour in zip(styles, colours, strict=True):
        if colour is not None:
            style["color"] = colour
        elif to_hex(style["color"]) in chosen and spare:
            style["color"] = spare.pop(0)
    return styles


def check_size(groups: int, panels: int = 1) -> None:
    if groups > MAX_GROUPS:
        raise ConfigError(
            f"{groups} groups cannot be told apart; the most is {MAX_GROUPS}. Group by fewer names, or filter."
        )
    if panels > MAX_PANELS:
        raise ConfigError(
            f"{panels} panels do not fit a figure; the most is {MAX_PANELS}. Filter the runs, "
            "or draw fewer metrics. `rla plot` goes on over several pages if its output is a PDF."
        )


def check_inches(size: Any) -> None:
    is_pair = isinstance(size, Sequence) and len(size) == 2 and all(isinstance(side, int | float) for side in size)
    if size is not None and not (is_pair and all(1 <= side <= MAX_INCHES for side in size)):
        raise ConfigError(f"size is a width and a height of 1 to {MAX_INCHES} inches, such as (5.5, 2), not {size!r}.")


def literal(text: str, width: int) -> str:
    """Wrapped, and safe from being read as mathematics. Of a very long text the two ends are kept."""
    if isinstance(text, Formula) and _is_mathematics(text):
        return str(text)
    if len(text := printable(text)) > MAX_LABEL_LENGTH:
        text = f"{text[: MAX_LABEL_LENGTH // 2]}\u2026{text[-MAX_LABEL_LENGTH // 2 :]}"
    # Unlike textwrap alone, this breaks a long name after a slash or an underscore.
    lines = [""]
    for piece in re.split(r"(?<=[ /_])", text):
        for part in textwrap.wrap(piece, width, drop_whitespace=False):
            if len(lines[-1] + part.rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return "\n".join(line.strip() for line in lines).replace("$", r"\$")


def add_legend(
    figure: Figure,
    labels: Sequence[str],
    caption: str,
    styles: Sequence[dict[str, Any]] = (),
    columns: int | None = None,
    inside: Axes | None = None,
    grows: bool = True,
) -> None:
    """Below the panels, in as many columns as fit. The figure grows so that the panels keep their size."""
    width, height = figure.get_size_inches()
    type_scale = matplotlib.rcParams["font.size"] / _STYLE["font.size"]
    characters = max(int(((width / len(figure.axes) if inside else width) - 0.7) * 14.5 / type_scale), 12)
    handles = [Line2D([], [], **style) for style in styles or map(line_style, range(len(labels)))]
    most = 1 if inside else min(len(labels), 6)
    balanced = [math.ceil(len(labels) / math.ceil(len(labels) / count)) for count in range(most, 0, -1)]
    counts = [columns] if columns else balanced
    for count in counts:
        legend = (inside or figure).legend(
            handles,
            [""] * len(labels),
            loc="best" if inside else "outside lower center",
            frameon=bool(inside),
            ncols=count,
            handlelength=2.4,
            columnspacing=1.4,
            title=literal(caption, characters + 12),
            title_fontsize=7.5 * type_scale,
        )
        legend.get_title().set(color="#555555", multialignment="center")
        # Set afterwards, because matplotlib hides a label that starts with an underscore.
        for entry, label in zip(legend.get_texts(), labels, strict=True):
            entry.set_text(literal(label, characters))
        extent = legend.get_window_extent()
        if extent.width / figure.dpi <= width - 0.1 or count == counts[-1]:
            if grows and not inside:
                figure.set_size_inches(
                    max(width, extent.width / figure.dpi + 0.1), height + extent.height / figure.dpi + 0.1
                )
            return
        legend.remove()


def add_to_legend(ax: Axes, labels: Sequence[str], styles: Sequence[dict[str, Any]], caption: str) -> None:
    """On the user's own axes, after whatever lines of theirs, or of an earlier call, have a label."""
    handles, texts = ax.get_legend_handles_labels()
    for label, style in zip(labels, styles, strict=True):
        text = literal(label, 40)
        if text not in texts:
            handles.append(Line2D([], [], **style))
            texts.append(text)
    title = literal(caption, 32)
    earlier = ax.get_legend()
    said = earlier.get_title().get_text() if earlier else ""
    if title in said:
        title = said
    elif said:
        title = f"{said};\nthen {title}"
    legend = ax.legend(handles, [""] * len(texts), title=title, title_fontsize="x-small", fontsize="small")
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set_text(text)


def checked_target(path: PathLike | None) -> Path | None:
    """Called before any run is read, so that a slip costs no time."""
    if path is not None and absolute(path).suffix[1:].lower() not in FORMATS:
        raise ConfigError(f"Cannot tell the format of {str(path)!r}. End the name with .png, .pdf or .svg.")
    return None if path is None else absolute(path)


def save_figure(figure: Figure, target: Path | None) -> None:
    if target is not None:
        with writing(target) as file:
            write_figure(figure, file, target.suffix[1:].lower())


def write_figure(figure: Figure, file: IO[bytes], kind: str) -> None:
    with for_print():
        figure.savefig(file, format=kind, dpi=300, metadata=UNDATED.get(kind))


@contextmanager
def writing(target: Path) -> Iterator[IO[bytes]]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            yield file
    except OSError as error:
        raise StorageError(f"Cannot write {target} ({error.strerror}). Choose a writable place.") from None


def _is_mathematics(text: str) -> bool:
    if len(text) > MAX_LABEL_LENGTH or text.count("$") < 2:
        return False
    try:
        for line in text.split("\n"):
            MathTextParser("path").parse(line)
    except (ValueError, RecursionError):
        return False
    return True


@functools.cache
def _installed_fallbacks() -> list[str]:
    return [name for name in _FALLBACK_FONTS if name in font_manager.get_font_names()]
