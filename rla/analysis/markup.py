"""Rows of text as a table for a terminal, Markdown or LaTeX. Whatever the cells hold stays text."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from rich.cells import cell_len

from rla.text.notices import printable

FORMATS = ("text", "markdown", "latex")

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def render(
    header: Sequence[str], rows: Sequence[Sequence[str]], format: str = "text", right: Collection[int] = ()
) -> str:
    """`right` has the indices of the columns that are aligned right."""
    escape = {"markdown": _markdown, "latex": _latex}.get(format, lambda text: text)
    cells = [[escape(printable(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = [[_padded(cell, widths[index], index in right) for index, cell in enumerate(row)] for row in cells]
    if format == "text":
        return "\n".join("  ".join(row).rstrip() for row in padded)
    if format == "markdown":
        rule = ["-" * (width - 1) + (":" if index in right else "-") for index, width in enumerate(widths)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (padded[0], rule, *padded[1:]))
    first, *body = (" & ".join(row) + r" \\" for row in padded)
    alignment = "".join("r" if index in right else "l" for index in range(len(header)))
    return "\n".join(
        [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", first, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def _padded(cell: str, width: int, is_right: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if is_right else cell + padding


def _markdown(text: str) -> str:
    # Brackets make a link only where a round or square one follows.
    return re.sub(r"[\\`*_|<>&~$]|(?<=\])[(\[]|^#", r"\\\g<0>", text)


def _latex(text: str) -> str:
    # The line break before a row would take a bracket or a star for its argument.
    escaped = re.sub(r"^\s*[\[*]", r"{}\g<0>", text.translate(str.maketrans(_LATEX)))
    return re.sub(r"(?<![\w}.-])-(?=\d)", "$-$", escaped)
