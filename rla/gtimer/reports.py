"""Times as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rla.gtimer import stack
from rla.gtimer.layout import Cell, Layout
from rla.gtimer.timer import STOPPED
from rla.gtimer.times import UNASSIGNED, Times, checked, checked_list, subdivisions
from rla.text.tables import shown
from rla.timing.stats import Spread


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
    layout, members = Layout(bool(delim_mode), format_options), checked_list(times_list, "compare()")
    rows = _side_by_side(members, layout.symbols)
    title, widths = f"Parallel / Comparison Report ({'Unnamed' if name is None else name})", layout.widths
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
