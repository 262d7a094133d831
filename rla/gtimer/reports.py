"""Times as text: aligned for people, or delimited for a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rla.errors import ConfigError, did_you_mean
from rla.gtimer import stack
from rla.gtimer.errors import ArgumentError
from rla.gtimer.timer import STOPPED
from rla.gtimer.times import UNASSIGNED, Times, checked, checked_list, subdivisions
from rla.metrics.views.csv_view import as_text
from rla.text.tables import format_columns, shown, width
from rla.timing.totals import Spread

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


class _Entry(NamedTuple):
    #: The labels from the top down to this one.
    path: tuple[str, ...]
    depth: int
    seconds: float | None
    #: Set on the line that opens a subdivision.
    times: Times | None = None


def report(
    times: Times | None = None,
    include_itrs: bool = True,
    include_stats: bool = True,
    delim_mode: bool = False,
    format_options: Mapping[str, Any] | None = None,
) -> str:
    """Of a parallel group, it shows the slowest member. Programs slice the header by position, so that is fixed."""
    layout = Layout(bool(delim_mode), format_options)
    state = " (running)" if times is None and stack.root().state != STOPPED else ""
    times = stack.get_times() if times is None else checked(times, "report()")
    entries = list(_entries(times, layout.symbols["parallel_symbol"]))
    layout.banner("Begin", f"Timer Report ({times.name})")
    layout.field("Timer Name", times.name + state)
    # Padded, so that a slice of a short number does not reach into the next line.
    layout.field("Total Time (s)", times.total if delim_mode else f"{times.total:<6.4g}")
    layout.field("Stamps Sum", times.stamps_sum)
    layout.field("Self Time (Agg.)", times.self_agg)
    layout.heading("Intervals")
    for entry in entries:
        layout.interval(entry.depth, entry.path[-1], entry.seconds)
    timers = [((times.name,), times), *(((times.name, *entry.path), entry.times) for entry in entries if entry.times)]
    looping = [(path, each) for path, each in timers if each.stamps.itrs or _repeated(each)]
    if looping and (include_itrs or include_stats):
        layout.heading("Loop Iterations")
        for path, each in looping:
            layout.lines.append("")
            layout.field("Timer", " > ".join(path))
            _add_iterations(layout, each, include_itrs, include_stats)
    layout.banner("End", f"Timer Report ({times.name})")
    return layout.text()


def compare(
    times_list: Sequence[Times] | None = None,
    name: Any = None,
    include_list: bool = True,
    include_stats: bool = True,
    delim_mode: bool = False,
    format_options: Mapping[str, Any] | None = None,
) -> str:
    """Timers side by side. Without `times_list`, each parallel group of the root."""
    if times_list is None:
        groups = [(group, members) for _, group, members in subdivisions(stack.get_times()) if group is not None]
        options = (include_list, include_stats, delim_mode, format_options)
        return "".join(compare(members, group, *options) for group, members in groups)
    layout = Layout(bool(delim_mode), format_options)
    members = checked_list(times_list, "compare()")
    rows = _side_by_side(members, layout.symbols)
    title = f"Parallel / Comparison Report ({'Unnamed' if name is None else name})"
    widths = layout.widths
    layout.banner("Begin", title)
    if include_list:
        listed: list[list[Cell]] = [["", *(each.name for each in members)], *([label, *row] for label, row in rows)]
        layout.table(listed, widths["stamp_name_width"], widths["list_column_width"], widths["list_tab_width"])
    if include_stats:
        stats: list[list[Cell]] = [["", "Max", "Min", "Mean", "StDev", "Num"]]
        stats += [[label, *_statistics(row)] for label, row in rows]
        layout.table(stats, widths["stamp_name_width"], widths["stat_column_width"], widths["stat_tab_width"])
    layout.banner("End", title)
    return layout.text()


def write_structure(times: Times | None = None) -> str:
    """The timers as an outline, each with the stamp it belongs to."""
    times = stack.get_times() if times is None else checked(times, "write_structure()")
    lines = [
        "    " * entry.depth + shown(f"{entry.times.name} ({entry.times.pos_in_parent})")
        for entry in _entries(times, "")
        if entry.times
    ]
    return "\n".join(["", "---Times Data Tree---", "", shown(times.name), *lines, ""])


def _entries(times: Times, parallel_symbol: str, path: tuple[str, ...] = (), depth: int = 0) -> Iterator[_Entry]:
    cum: dict[str, float | None] = {**times.stamps.cum}
    if UNASSIGNED in times._below:
        cum.setdefault(UNASSIGNED)
    for name, seconds in cum.items():
        yield _Entry((*path, name), depth, seconds)
        for group, members in times._below.get(name, {}).items():
            for member in members if group is None else [max(members, key=lambda member: member.total)]:
                label = f"({member.name})" if group is None else f"{group}{parallel_symbol} ({member.name})"
                yield _Entry((*path, name, label), depth + 1, None, member)
                yield from _entries(member, parallel_symbol, (*path, name, label), depth + 1)


def _repeated(times: Times) -> list[str]:
    return [name for name, count in times.stamps.itr_num.items() if count > 1]


def _add_iterations(layout: Layout, times: Times, include_itrs: bool, include_stats: bool) -> None:
    itrs, widths, repeated = times.stamps.itrs, layout.widths, _repeated(times)
    if include_stats:
        rows: list[list[Cell]] = [["", "Total", "Mean", "Max", "Min", "Num"]]
        for name, each in times._intervals.items():
            if name in itrs or name in repeated:
                rows.append([name, each.total, each.avg, each.max, each.min, each.count])
        layout.table(rows, widths["itr_name_width"], widths["itr_num_width"], widths["itr_tab_width"])
    if include_itrs and itrs:
        rows = [["Iter.", *itrs]]
        for index in range(max(map(len, itrs.values()))):
            rows.append([index, *(values[index] if index < len(values) else None for values in itrs.values())])
        layout.table(rows, 1, widths["itr_name_width"], widths["itr_tab_width"])


def _side_by_side(members: list[Times], symbols: dict[str, str]) -> list[tuple[str, list[float | None]]]:
    columns = [{entry.path: entry for entry in _entries(each, symbols["parallel_symbol"])} for each in members]
    every = {path: entry for column in columns for path, entry in column.items()}
    rank = {path: index for index, path in enumerate(every)}
    rows: list[tuple[str, list[float | None]]] = [
        ("Total", [each.total for each in members]),
        ("Stamps Sum", [each.stamps_sum for each in members]),
    ]
    for path in sorted(every, key=lambda path: [rank[path[: n + 1]] for n in range(len(path))]):
        found = [column.get(path) for column in columns]
        seconds = [entry and (entry.times.total if entry.times else entry.seconds) for entry in found]
        rows.append((symbols["indent_symbol"] * every[path].depth + path[-1], seconds))
    return rows


def _statistics(row: list[float | None]) -> list[Cell]:
    spread = Spread()
    for seconds in row:
        if seconds is not None:
            spread.add(seconds)
    return [spread.max, spread.min, spread.avg, spread.sd, spread.count] if spread.count else [None] * 5


class Layout:
    """Collects a report's lines."""

    def __init__(self, is_delimited: bool, options: Mapping[str, Any] | None) -> None:
        if not isinstance(options, Mapping | None):
            raise ArgumentError(f"format_options must be a dict, not a {type(options).__name__}.")
        symbols = {"indent_symbol": "+" if is_delimited else "  ", "parallel_symbol": "(par)", "delimiter": "\t"}
        self.is_delimited = is_delimited
        self.lines = [""] if is_delimited else ["", ""]
        self.widths, self.symbols = dict(_WIDTHS), symbols
        for key, value in (options or {}).items():
            # gtimer's manual spells one option this way.
            key = "indent_symbol" if key == "ident_symbol" else key
            if key in symbols:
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
        self.lines += format_columns(cells[0], cells[1:], first, others, gap).splitlines()

    def _delimited(self, row: Sequence[Cell]) -> str:
        cells = list(map(_delimited_cell, row))
        if len(delimiter := self.symbols["delimiter"]) != 1:
            return delimiter.join(cells)
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, lineterminator="").writerow(cells)
        return line.getvalue()


def _cell(value: Cell) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else shown(value)


def _delimited_cell(value: Cell) -> str:
    if value is None:
        return ""
    return as_text(shown(value)) if isinstance(value, str) else repr(value)
