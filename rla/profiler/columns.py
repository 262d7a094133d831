"""The columns that a reporter can show. Each is a function of one region's `Slice` and the list of them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rla.text.tables import format_seconds

__all__ = [
    "Column",
    "Slice",
    "as_column",
    "average",
    "average_us",
    "count",
    "indented_name",
    "max",
    "max_us",
    "min",
    "min_us",
    "name",
    "node_id",
    "parent_id",
    "parent_name",
    "percents_of_total",
    "total",
    "total_inner",
    "total_inner_us",
    "total_us",
]


class Slice(NamedTuple):
    """One region in a report. Times are in seconds."""

    id: int
    name: str
    parent: Slice | None
    call_depth: int
    count: int  # type: ignore[assignment]
    total_time: float
    total_inner_time: float
    min_time: float
    avg_time: float
    max_time: float


Cell = Callable[[Slice, Sequence[Slice]], object]


class Column(NamedTuple):
    #: The heading in a CSV, and the one on the console.
    column_name: str
    column_print_name: str
    cell: Cell

    def __call__(self, this: Slice, every: Sequence[Slice]) -> str:
        return str(self.cell(this, every))


def as_column(print_name: str | None = None, name: str | None = None) -> Callable[[Cell], Column]:
    """A decorator that makes a column of `function(this_slice, all_slices)`."""
    return lambda cell: _column(name or cell.__name__, cell, print_name)


def _column(heading: str, cell: Cell, print_name: str | None = None) -> Column:
    return Column(heading, print_name or heading.replace("_", " "), cell)


def _durations(heading: str, field: str) -> tuple[Column, Column]:
    return (
        _column(heading, lambda this, _: format_seconds(getattr(this, field))),
        _column(f"{heading}_us", lambda this, _: int(getattr(this, field) * 1_000_000)),
    )


def _share(this: Slice, every: Sequence[Slice]) -> str:
    return f"{100 * this.total_time / every[0].total_time if every[0].total_time else 0:.2f}%"


name = _column("name", lambda this, _: this.name)
indented_name = _column("name", lambda this, _: ". " * this.call_depth + this.name)
node_id = _column("id", lambda this, _: this.id)
parent_id = _column("parent_id", lambda this, _: this.parent.id if this.parent else "")
parent_name = _column("parent_name", lambda this, _: this.parent.name if this.parent else "")
count = _column("count", lambda this, _: this.count)
percents_of_total = _column("percents_of_total", _share, "% of total")
total, total_us = _durations("total", "total_time")
total_inner, total_inner_us = _durations("total_inner", "total_inner_time")
average, average_us = _durations("average", "avg_time")
min, min_us = _durations("min", "min_time")
max, max_us = _durations("max", "max_time")
