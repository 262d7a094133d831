"""Durations and columns of text, for people."""

from __future__ import annotations

from collections.abc import Sequence

from rla.metrics.table import padded, width
from rla.text.notices import printable
from rla.text.redaction import redact


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e3), ("us", 1e6)):
        if (value := seconds * scale) >= 1:
            return f"{value:.{3 if value < 10 else 2 if value < 100 else 1 if value < 500 else 0}f} {unit}"
    return f"{seconds * 1e9:.0f} ns" if seconds else "0 s"


def format_clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def shown(value: object) -> str:
    """A user's text on one line, with no password and no escape code."""
    return printable(redact(str(value)))


def format_columns(header: Sequence[str], rows: Sequence[Sequence[object]], least_width: int = 0) -> str:
    """The first column is aligned left and the others right. Nothing is cut short."""
    cells = [[shown(cell) for cell in row] for row in (header, *rows)]
    widths = [max(least_width if index else 0, *(width(row[index]) for row in cells)) for index in range(len(header))]
    cells.insert(1, ["-" * size for size in widths])
    return "".join(
        "  ".join(
            " " * (size - width(cell)) + cell if index else padded(cell, size)
            for index, (cell, size) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        + "\n"
        for row in cells
    )
