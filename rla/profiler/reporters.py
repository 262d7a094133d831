"""The tree of regions as a table: for people, for a spreadsheet, or for the program."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, Protocol, TextIO

from rla.errors import ConfigError, did_you_mean
from rla.metrics.views.csv_view import csv_line
from rla.profiler import columns as known
from rla.profiler.columns import Column, Slice
from rla.text import notices
from rla.text.redaction import redact
from rla.text.tables import format_columns
from rla.timing.tree import Node

Columns = Iterable[Column | str] | None

_FOR_PEOPLE = "indented_name total percents_of_total count min average max"
_FOR_PROGRAMS = "node_id name parent_id parent_name total_us total_inner_us count min_us average_us max_us"


class Reporter(Protocol):
    def dump_profiler(self, profiler: Any) -> None: ...


class ConsoleReporter:
    """Prints to `stream`, by default stderr. A column is one of `columns`, or its name."""

    def __init__(self, columns: Columns = None, stream: TextIO | None = None) -> None:
        self.columns, self.stream = _chosen(columns, _FOR_PEOPLE), stream

    def dump_profiler(self, profiler: Any) -> None:
        header = [column.column_print_name for column in self.columns]
        _print(self.stream, format_columns(header, _rows(profiler, self.columns)))


class CsvReporter:
    def __init__(self, columns: Columns = None, stream: TextIO | None = None) -> None:
        self.columns, self.stream = _chosen(columns, _FOR_PROGRAMS), stream

    def dump_profiler(self, profiler: Any) -> None:
        rows = [[column.column_name for column in self.columns], *_rows(profiler, self.columns)]
        # The stream chooses the line ending.
        _print(self.stream, "".join(csv_line([*map(redact, row)]).decode()[:-2] + "\n" for row in rows))


class SilentReporter:
    """Keeps the table as `rows` of text, the headings first."""

    def __init__(self, columns: Columns = None) -> None:
        self.columns = _chosen(columns, _FOR_PROGRAMS)
        self.rows: list[list[str]] | None = None

    def dump_profiler(self, profiler: Any) -> None:
        self.rows = [[column.column_name for column in self.columns], *_rows(profiler, self.columns)]


def _chosen(columns: Columns, default: str) -> list[Column]:
    by_name = {name: column for name, column in vars(known).items() if isinstance(column, Column)}
    asked = (columns or default).replace(",", " ").split() if isinstance(columns, str | None) else list(columns)
    chosen: list[Any] = [by_name.get(column, column) if isinstance(column, str) else column for column in asked]
    for column in chosen:
        if not hasattr(column, "column_name"):
            hint = did_you_mean(column, by_name) if isinstance(column, str) else " Decorate it with as_column()."
            raise ConfigError(f"{column!r:.80} is not a column.{hint}")
    if not chosen:
        raise ConfigError("A reporter needs at least one column. Leave `columns` out for the usual ones.")
    return chosen


def _rows(profiler: Any, columns: list[Column]) -> list[list[str]]:
    slices = _slices(profiler.root, profiler.seconds())
    return [[column(this, slices) for column in columns] for this in slices]


def _slices(root: Node, seconds: float) -> list[Slice]:
    """Parents first, then the longest. A loop, since recursive programs make trees as deep as Python allows."""
    whole = Node(root.name)
    whole.add(seconds)
    whole.children = root.children
    slices: list[Slice] = []
    waiting: list[tuple[Node, Slice | None]] = [(whole, None)]
    while waiting:
        node, parent = waiting.pop()
        children = sorted(node.children.values(), key=lambda child: -child.total)
        inner = max(node.total - sum(child.total for child in children), 0.0)
        depth = parent.call_depth + 1 if parent else 0
        this = Slice(len(slices), node.name, parent, depth, node.count, node.total, inner, node.min, node.avg, node.max)
        slices.append(this)
        waiting += [(child, this) for child in reversed(children)]
    return slices


def _print(stream: TextIO | None, text: str) -> None:
    notices.show(sys.stdout, "")  # so that the report comes after the program's own output
    notices.show(stream or sys.stderr, text)
