"""How reports look: aligned for people, or delimited for a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from rla.errors import ConfigError, did_you_mean
from rla.gtimer.errors import ArgumentError
from rla.metrics.views.csv_lines import as_text
from rla.text.tables import padded, shown, width

_WIDTHS = {
    "stamp_name_width": 20,
    "itr_tab_width": 2,
    "itr_num_width": 6,
    "itr_name_width": 12,
    "list_column_width": 12,
    "list_tab_width": 2,
    "stat_column_width": 8,
    "stat_tab_width": 2,
}
_MAX_WIDTH = 1000

#: Text, a count, seconds, or nothing.
Cell = str | int | float | None


class Layout:
    """Collects a report's lines."""

    def __init__(self, is_delimited: bool, options: Mapping[str, Any] | None) -> None:
        if not isinstance(options, Mapping | None):
            raise ArgumentError(f"format_options must be a dict, not a {type(options).__name__}.")
        symbols = {"indent_symbol": "+" if is_delimited else "  ", "parallel_symbol": "(par)", "delimiter": "\t"}
        self.is_delimited, self.lines = is_delimited, [""] if is_delimited else ["", ""]
        self.widths, self.symbols = dict(_WIDTHS), symbols
        for key, value in (options or {}).items():
            # gtimer's manual spells one option this way.
            if (key := "indent_symbol" if key == "ident_symbol" else key) in symbols:
                symbols[key] = str(value)
            elif key not in _WIDTHS:
                raise ConfigError(f"{key!r} is not a format option.{did_you_mean(str(key), [*_WIDTHS, *symbols])}")
            elif not str(value).isdecimal() or not 0 < int(value) <= _MAX_WIDTH:
                raise ConfigError(f"{key} must be a whole number from 1 to {_MAX_WIDTH}, not {value!r:.80}.")
            else:
                self.widths[key] = int(value)

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def banner(self, word: str, title: str) -> None:
        self.lines += [""] * (word == "End")
        self.lines.append(self._delimited([f"{word} {title}"]) if self.is_delimited else f"---{word} {shown(title)}---")

    def heading(self, title: str) -> None:
        self.lines += ["", title] if self.is_delimited else ["", "", title, "-" * len(title)]

    def field(self, label: str, value: Cell) -> None:
        self.lines.append(self._delimited([label, value]) if self.is_delimited else f"{label + ':':<20} {_cell(value)}")

    def interval(self, depth: int, label: str, seconds: float | None) -> None:
        indent = self.symbols["indent_symbol"] * depth
        if self.is_delimited:
            self.lines.append(self._delimited([indent + label, seconds]))
        elif seconds is None:
            self.lines.append(indent + shown(label))
        else:
            dots = "." * (self.widths["stamp_name_width"] - width(shown(label)) - 1)
            self.lines.append(f"{indent}{shown(label)} {dots} {seconds:.4g}")

    def table(self, rows: Sequence[Sequence[Cell]], first: int, others: int, gap: int) -> None:
        """The first row is the header. Widths are the least: no name is cut short."""
        self.lines.append("")
        if self.is_delimited:
            self.lines += map(self._delimited, rows)
            return
        cells = [[_cell(value) for value in row] for row in rows]
        sizes = [max(others if n else first, *(width(row[n]) for row in cells)) for n in range(len(cells[0]))]
        cells.insert(1, ["-" * size for size in sizes])
        for label, *values in cells:
            right = (" " * (gap + size - width(text)) + text for text, size in zip(values, sizes[1:], strict=True))
            self.lines.append((padded(label, sizes[0]) + "".join(right)).rstrip())

    def _delimited(self, row: Sequence[Cell]) -> str:
        cells = [as_text(shown(v)) if isinstance(v, str) else "" if v is None else repr(v) for v in row]
        if len(delimiter := self.symbols["delimiter"]) != 1:
            return delimiter.join(cells)
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, lineterminator="").writerow(cells)
        return line.getvalue()


def _cell(value: Cell) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else shown(value)
