"""A view as the library's arguments, and as the words of a command."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rla.analysis.catalog import Runs
from rla.analysis.selecting.groups import Group, keeping, labels_of
from rla.errors import ConfigError
from rla.store.paths import RunPaths
from rla.stored.run import StoredRun
from rla.viewer import overview
from rla.viewer.grouping import Grouping
from rla.viewer.site import Site
from rla.viewer.view import View

_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


class Drawn(NamedTuple):
    """What is on screen, in the library's terms."""

    #: In the order in which a command would find them, on which a bootstrap depends.
    runs: Runs
    #: By the key of their line.
    groups: dict[str, Group]
    by: list[str]
    panel: str | None
    #: Both by the library's label of a group.
    colors: dict[str, str]
    names: dict[str, str]


def drawn_in(site: Site, view: View) -> Drawn:
    """Of a view that shows at least one line. The page sends its colours as `color=KEY,#RRGGBB`."""
    grouping = site.grouping(view)
    shown = grouping.shown(view)
    wanted = {run for group in shown.values() for run in group.runs}
    groups = _with_known_names(list(shown.values()))
    facets = _with_known_names(keeping(list(grouping.facets.values()), wanted))
    labels, on_page = dict(zip(shown, labels_of(groups), strict=True)), overview.labels(grouping)
    colours = (entry.partition(",") for entry in view.all("color") or ())
    return Drawn(
        runs=Runs(run for run in grouping.runs if run in wanted),
        groups=dict(zip(shown, groups, strict=True)),
        by=list(groups[0].values),
        panel=next(iter(facets[0].values), None),
        colors={labels[key]: colour for key, _, colour in colours if key in labels and _COLOUR.fullmatch(colour)},
        names={label: on_page[key] for key, label in labels.items() if label != on_page[key]},
    )


def command_line(command: str, metric: str, options: Sequence[str]) -> str:
    words = ["rla", command, *([*options, "--", metric] if metric.startswith("-") else [metric, *options])]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def option_words(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """The library's arguments as flags. None, False and what equals its default are left out."""
    words = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is None or value is False or value == defaults.get(name):
            continue
        if value is True:
            words.append(flag)
        else:
            words += [flag, *map(str, value if isinstance(value, tuple) else [value])]
    return words


def naming_words(drawn: Drawn) -> list[str]:
    by_flag = {"--color": drawn.colors, "--name": drawn.names}
    return [word for flag, pairs in by_flag.items() for pair in pairs.items() for word in (flag, *pair)]


def selection_words(site: Site, view: View, drawn: Drawn) -> list[str]:
    """The options that choose just these runs, and group them alike."""
    grouping = site.grouping(view)
    is_latest = bool(view.get("latest"))
    if view.get("run"):
        selection = {"task": grouping.runs[0].task, "date": grouping.runs[0].record_date}
    else:
        narrowed = _both(view.get("where"), _narrowing(grouping, drawn, is_latest))
        where = _both(narrowed, _without(site.catalog.problems))
        selection = {"task": view.get("task"), "date": site.date or "", "where": where}
    words = ["--root", str(site.root)]
    words += [word for name, value in selection.items() if value.strip() for word in (f"--{name}", value)]
    words += ["--latest"] if is_latest else []
    return words + [word for name in drawn.by or [""] for word in ("--by", name)]


def _with_known_names(groups: Sequence[Group]) -> list[Group]:
    """Without the names that none of them has, which the library would refuse."""
    names = [name for name in groups[0].values if any(group.values[name] is not None for group in groups)]
    return [group._replace(values={name: group.values[name] for name in names}) for group in groups]


def _narrowing(grouping: Grouping, drawn: Drawn, is_latest: bool) -> str:
    """What the view's filter needs besides, to leave the runs that are on screen."""
    # A value may have no spelling in a filter, or match more than itself, as '1' matches 1.
    for narrowing in ("", " or ".join(map(_by_values, drawn.groups.values()))):
        with contextlib.suppress(ConfigError):
            found = grouping.filtered.where(narrowing)
            if set(found.latest() if is_latest else found) == set(drawn.runs):
                return narrowing
    return _by_dates(drawn.runs)


def _by_values(group: Group) -> str:
    return " and ".join(
        f"{name if name.replace('.', '_').isidentifier() else f'`{name}`'} == {value!r}"
        for name, value in group.values.items()
    )


def _by_dates(runs: Sequence[StoredRun]) -> str:
    by_task: dict[str, list[str]] = {}
    for run in runs:
        by_task.setdefault(run.task, []).append(run.record_date)
    return " or ".join(f"run.task == {task!r} and run.record_date in {dates!r}" for task, dates in by_task.items())


def _without(left_out: Iterable[RunPaths]) -> str:
    """A command would follow the links that keep these off the page."""
    dates = [paths.record_date for paths in left_out]
    return f"not (run.record_date in {dates!r})" if dates else ""


def _both(one: str, other: str) -> str:
    return f"({one}) and ({other})" if one.strip() and other else other or one
