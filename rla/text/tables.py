"""Tables and durations, for people. Whatever a cell holds stays text."""

from __future__ import annotations

import functools
import html
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence

from rla.text.notices import printable
from rla.text.redaction import redact

FORMATS = ("text", "markdown", "latex")

_MAX_VALUE_WIDTH = 80
_GREEK = re.findall(
    r"\w+",
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
)
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\u00b1": r"$\pm$",
    "\u2013": "--",
    # pdflatex knows no Greek letters in text.
    **{html.unescape(f"&{name};"): f"$\\{name}$" for name in _GREEK},
}


class Bold(str):
    """A cell that `render` emphasises."""


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e3), ("us", 1e6)):
        value = seconds * scale
        if value >= 1:
            decimals = sum(value < limit for limit in (10, 100, 500))
            return f"{value:.{decimals}f} {unit}"
    return f"{seconds * 1e9:.0f} ns" if seconds else "0 s"


def format_clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def format_bytes(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} GB"


def format_value(value: object) -> str:
    if type(value) is float:
        return f"{value:.6g}"
    text = printable(str(value)[: _MAX_VALUE_WIDTH + 1])
    return text if len(text) <= _MAX_VALUE_WIDTH else text[: _MAX_VALUE_WIDTH - 3] + "..."


def shown(value: object) -> str:
    """A user's text on one line, with no password and no escape code."""
    return printable(redact(str(value)))


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def align(
    rows: Sequence[Sequence[str]], least: Sequence[int], right: Collection[int], measure: Callable[[str], int] = width
) -> tuple[list[Sequence[str]], list[int]]:
    """The rows with each cell padded to its column's width, and those widths. Nothing is cut short.

    `least` has the least width of each column, and `right` the indices of those that are aligned right.
    """
    columns, widths = [], []
    for index, column in enumerate(zip(*rows, strict=True)):
        pad = str.rjust if index in right else str.ljust
        if "".join(column).isascii():  # the quick way, since every logged row is printed
            size = max(least[index], *map(len, column))
            columns.append([pad(cell, size) for cell in column])
        else:
            size = max(least[index], *map(measure, column))
            columns.append([pad(cell, size + len(cell) - measure(cell)) for cell in column])
        widths.append(size)
    return list(zip(*columns, strict=True)), widths


def format_pairs(cells: Mapping[str, object]) -> str:
    """A box with a line per key. Keys are never shortened: two long ones may differ only in the middle."""
    rows, widths = align([(printable(key), format_value(value)) for key, value in cells.items()], (0, 10), right=())
    rule = "-" * (sum(widths) + 7)
    body = "".join([f"| {key} | {value} |\n" for key, value in rows])
    return f"{rule}\n{body}{rule}\n"


def format_columns(
    header: Sequence[str], rows: Sequence[Sequence[object]], first: int = 0, others: int = 0, gap: int = 2
) -> str:
    """With a rule under the header. The `first` column is aligned left and the `others` right, at least so wide."""
    cells = [[shown(cell) for cell in row] for row in (header, *rows)]
    lines, widths = align(cells, [first, *[others] * len(header[1:])], right=range(1, len(header)))
    lines.insert(1, ["-" * size for size in widths])
    return "".join((" " * gap).join(line).rstrip() + "\n" for line in lines)


def render(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    format: str = "text",
    right: Collection[int] = (),
    mathtext: bool = False,
) -> str:
    """In one of `FORMATS`. `right` has the indices of the columns that are aligned right.

    With `mathtext`, what stands between dollar signs is passed on as it is.
    """
    from rich.cells import cell_len

    escape = {"markdown": _markdown, "latex": _latex}.get(format, lambda text: text)
    if mathtext:
        escape = functools.partial(_around_mathematics, escape)
    bold = {"markdown": "**{}**", "latex": r"\textbf{{{}}}"}.get(format, "* {}")
    cells = [
        [(bold if isinstance(cell, Bold) else "{}").format(escape(printable(cell))) for cell in row]
        for row in (header, *rows)
    ]
    lines, widths = align(cells, [3] * len(header), right, cell_len)
    if format == "text":
        return "\n".join("  ".join(line).rstrip() for line in lines)
    if format == "markdown":
        lines.insert(1, ["-" * (size - 1) + (":" if index in right else "-") for index, size in enumerate(widths)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    first, *body = (" & ".join(line) + r" \\" for line in lines)
    alignment = "".join("r" if index in right else "l" for index in range(len(header)))
    return "\n".join(
        [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", first, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def _around_mathematics(escape: Callable[[str], str], text: str) -> str:
    parts = re.split(r"(\$[^$]+\$)", text)
    return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))


def _markdown(text: str) -> str:
    # Brackets make a link only where a round or square one follows.
    return re.sub(r"[\\`*_|<>&~$]|(?<=\])[(\[]|^#", r"\\\g<0>", text)


def _latex(text: str) -> str:
    # The line break before a row would take a bracket or a star for its argument.
    escaped = re.sub(r"^\s*[\[*]", r"{}\g<0>", text.translate(str.maketrans(_LATEX)))
    return re.sub(r"(?<![\w}.-])-(?=\d)", "$-$", escaped)
