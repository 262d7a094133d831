"""Which runs a view selects, and in which lines and panels it draws them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from rla.analysis.catalog import Runs
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import Group, differing_params, group_runs, keeping, sort_key, spell
from rla.analysis.selecting.guessing import guess_environment, guess_grouping
from rla.analysis.selecting.pooling import check_groups
from rla.analysis.selecting.spelling import is_environment
from rla.errors import ConfigError
from rla.metrics.values import clean_text
from rla.store.params import flatten
from rla.store.paths import task_folder
from rla.stored.run import StoredRun, paths_of, stored_summary
from rla.text.notices import collecting
from rla.viewer.view import GUESS, View

#: The entries of a view that a grouping depends on.
ENTRIES = ("task", "where", "only", "pick", "latest", "by", "each", "panel")
#: Of the parameters that differ, in a label or as columns.
MAX_DISTINCTIONS = 12
#: As in `rla plot`.
MAX_PANELS = 64
RECORD_DATE = "run.record_date"


class Names(NamedTuple):
    by: list[str]
    #: Empty for a single panel.
    panel: str
    #: Of what was guessed.
    explanation: str
    #: What the view asks for and these runs lack.
    unused: list[str]


class Grouping:
    """Each part is worked out when it is first needed, since the table of runs needs no lines."""

    def __init__(self, everything: Runs, view: View, most_lines: int) -> None:
        self._everything, self._view, self._most_lines = everything, view, most_lines
        folder = view.get("task") and task_folder(view.get("task"))
        self._of_task = Runs(run for run in everything if not folder or paths_of(run).task_folder == folder)
        #: What the task and the filter select.
        self.filtered = self._of_task.where(view.get("where"))
        ticked = set(view.ticked)
        chosen = Runs(run for run in self.filtered if run_id(run) in ticked) if ticked else self.filtered
        self.runs = chosen.latest() if view.get("latest") else chosen
        #: How many runs `latest` leaves out.
        self.superseded = len(chosen) - len(self.runs)
        self.fields = Fields(self.runs)
        self._keys: dict[tuple[str, ...], dict[StoredRun, str]] = {}

    @functools.cached_property
    def differing(self) -> list[str]:
        """The parameters that differ."""
        return differing_params(self.fields)

    @functools.cached_property
    def names(self) -> Names:
        asked_by, panel = self._view.all("by"), self._view.get("panel")
        is_each = bool(self._view.get("each"))
        asked = [*(asked_by if asked_by and not is_each else []), *([panel] if panel not in ("", GUESS) else [])]
        unused = [name for name in dict.fromkeys(asked) if self.lacks(name)]
        by = [name for name in asked_by or () if name not in unused]
        sentences = []
        if panel == GUESS or panel in unused:
            panel = self._environment([] if is_each else by)
            sentences += [f"Taking {panel} for the environment."] if panel else []
        if is_each:
            # A run that was copied to another task keeps its record date.
            is_shared = len({run.record_date for run in self.runs}) < len(self.runs)
            by = [RECORD_DATE, *(["run.task"] if is_shared else [])]
        elif asked_by is None or (asked_by and not by):
            by, explanation = guess_grouping(self.runs, [panel])
            sentences.append(explanation)
        return Names(by, panel, " ".join(filter(None, sentences)), unused)

    @property
    def by(self) -> list[str]:
        return self.names.by

    @functools.cached_property
    def groups(self) -> dict[str, Group]:
        """By a key that stays the same when other runs come and go."""
        return self._grouped(self.by)

    @functools.cached_property
    def drawn(self) -> dict[str, Group]:
        """The groups that get a line."""
        by_age = sorted(self.groups, key=lambda key: self.groups[key].runs[-1].record_date)
        newest = set(by_age[-self._most_lines :])
        return {key: group for key, group in self.groups.items() if key in newest}

    @functools.cached_property
    def facets(self) -> dict[str, Group]:
        """The runs of each value of the panel's name. Without one, all runs have the key ""."""
        return self._grouped([self.names.panel]) if self.names.panel else {"": Group({}, list(self.runs))}

    @functools.cached_property
    def cells(self) -> dict[str, dict[str, tuple[StoredRun, ...]]]:
        """What is averaged: by line, and then by each panel that is drawn."""
        panels = list(self.facets)[:MAX_PANELS]
        place_of = {run: place for place, key in enumerate(panels) for run in self.facets[key].runs}
        cells = {}
        for key, group in self.drawn.items():
            by_place: dict[int, list[StoredRun]] = {}
            for run in filter(place_of.__contains__, group.runs):
                by_place.setdefault(place_of[run], []).append(run)
            cells[key] = {panels[place]: tuple(by_place[place]) for place in sorted(by_place)}
        return cells

    @functools.cached_property
    def with_numbers(self) -> set[StoredRun]:
        return {run for run in self.runs if any("min" in facts for facts in stored_summary(run).values())}

    @functools.cached_property
    def warnings(self) -> list[str]:
        """The library's, about what is averaged."""
        averaged = [Group({}, list(runs)) for panels in self.cells.values() for runs in panels.values()]
        with collecting() as said:
            check_groups(keeping(averaged, self.with_numbers), self.fields)
        return said

    @functools.cached_property
    def environments(self) -> dict[StoredRun, str]:
        """Of the runs that name one. Judged from the whole task, since a filter may leave nothing that differs."""
        fields = Fields(self._of_task)
        name = guess_environment(self._of_task) if self._of_task else None
        name = name or ",".join(key for key in fields.param_names if is_environment(key, fields.param_values(key)))
        values = zip(self._of_task, fields.values(name), strict=True) if name else ()
        return {run: spell(value) for run, value in values if value is not None}

    def anchor(self, group: Group) -> str:
        """Keeps a line's colour when a new run changes the names of the default grouping, and so the line's key."""
        return _hashed([run_id(group.runs[0]), RECORD_DATE in self.by])

    def hide_entry(self, key: str) -> str:
        """The value of `hide` for a line: its key, and the names by which another grouping finds its runs."""
        return ",".join([key, *(quote(clean_text(name)) for name in self.by)])

    def hidden_by(self, view: View) -> dict[str, list[str]]:
        """For each hidden line, the values of `hide` that together cover all its runs."""
        by_names: dict[tuple[str, ...], dict[str, str]] = {}
        for entry in view.all("hide") or ():
            key, *quoted = entry.split(",")
            names = tuple(self.by if key in self.groups else map(unquote, quoted))
            # Averages and single runs are hidden apart.
            if (RECORD_DATE in names) == (RECORD_DATE in self.by):
                by_names.setdefault(names, {})[key] = entry
        covering: dict[StoredRun, list[str]] = {}
        for names, entries in by_names.items():
            for run, key in self._keys_by(names).items():
                if key in entries:
                    covering.setdefault(run, []).append(entries[key])
        return {
            key: sorted({entry for run in group.runs for entry in covering[run]})
            for key, group in self.drawn.items()
            if all(run in covering for run in group.runs)
        }

    def shown(self, view: View) -> dict[str, Group]:
        hidden = self.hidden_by(view)
        return {key: group for key, group in self.drawn.items() if key not in hidden}

    def lacks(self, name: str) -> bool:
        """Whether only other runs have the name, as after a change of task. One that no run has is an error."""
        try:
            self.fields.values(name)
        except ConfigError:
            Fields(self._everything).values(name)
            return True
        return False

    def distinctions(self, run: StoredRun) -> list[str]:
        """What sets a run's parameters apart from the others'."""
        params = flatten(run.params)
        given = [key for key in self.differing if params.get(key) not in (None, "")]
        return [f"{key}={spell(params[key])[:60]}" for key in given[:MAX_DISTINCTIONS]]

    def _environment(self, by: Sequence[str]) -> str:
        """Whoever groups by the environment wants its lines side by side."""
        name = guess_environment(self.runs) if self.runs else None
        return name if name and name not in by else ""

    def _keys_by(self, names: tuple[str, ...]) -> dict[StoredRun, str]:
        """The key that each run's line would have. These runs may all lack a name."""
        if names not in self._keys:
            known = []
            for name in names:
                with contextlib.suppress(ConfigError):
                    self.fields.values(name)
                    known.append(name)
            groups = [Group(dict.fromkeys(names) | values, runs) for values, runs in self._grouped(known).values()]
            keys = zip(map(key_of, groups), groups, strict=True)
            self._keys[names] = {run: key for key, group in keys for run in group.runs}
        return self._keys[names]

    def _grouped(self, names: Sequence[str]) -> dict[str, Group]:
        groups = group_runs(self.runs, names, self.fields) if self.runs else []
        return {key_of(group): group for group in groups}


def run_id(run: StoredRun) -> str:
    return clean_text(f"{paths_of(run).task_folder}/{run.record_date}")


def key_of(group: Group) -> str:
    return _hashed((name, sort_key(value)) for name, value in group.values.items())


def _hashed(values: Iterable[object]) -> str:
    return hashlib.blake2b(ascii(list(values)).encode(), digest_size=5).hexdigest()
