"""Which runs are seeds of one experiment, judged from their parameters alone.

Averaging what differs is worse than drawing a line too many. So a parameter counts as a setting unless its
spelling says otherwise, and even a name or a folder counts where nothing else tells two experiments apart.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rla.analysis.selecting import spelling
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import differ, differing_params, sort_key
from rla.stored.run import StoredRun
from rla.text.notices import first_of

TASK = "run.task"

#: For each run, a number that it shares with the runs that have the same value.
Classes = list[int]


class Guess(NamedTuple):
    by: list[str]
    #: What was chosen and what was passed over. Empty if no parameter differs.
    explanation: str


class Experiments:
    """Sorts the parameters that differ between some runs into settings, seeds and labels."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        #: By a name that `by` takes: whatever makes two runs different experiments.
        self.settings: dict[str, Classes] = {}
        #: Parameters that differ and make no difference, such as a time-stamped name.
        self.labels: list[str] = []
        differing = differing_params(fields)
        self.seed_names = [key for key in differing if key in fields.seeds]
        self._others = [key for key in differing if key not in fields.seeds]
        #: Per run. Empty if it recorded none.
        self.seeds = self._seeds()
        self._sort()
        #: The same for the runs of one experiment.
        self.classes = self._combined(self.settings.values())

    @functools.cached_property
    def environment(self) -> str | None:
        """Several names are joined by commas, as for a domain and a task."""
        found = [name for name in self.settings if spelling.is_environment(_key_of(name), self.fields.values(name))]
        found = [name for name in found if name != TASK] or [
            name for name in found if spelling.are_gym_ids(self.fields.values(name))
        ]
        return ",".join(self.fewest(found, [])) or None

    def fewest(self, names: Sequence[str], given: Sequence[Classes]) -> list[str]:
        """Those of the settings `names` that it takes to tell the runs apart as all do, beyond what `given` does."""

        def count(chosen: Iterable[str]) -> int:
            return len(set(self._combined([*given, *(self.settings[name] for name in chosen)])))

        chosen: list[str] = []
        classes = self._combined(given)
        for name in sorted(names, key=self._preference):
            finer = self._combined([classes, self.settings[name]])
            if len(set(finer)) > len(set(classes)):
                chosen.append(name)
                classes = finer
        for name in reversed(chosen[:-1]):
            if count(other for other in chosen if other != name) == len(set(classes)):
                chosen.remove(name)
        return [name for name in names if name in chosen]

    def _preference(self, name: str) -> tuple[int, ...]:
        """Rates are often tuned for each method and environment, and then say less than the method's name."""
        is_last_resort = name == TASK or name != _key_of(name) or spelling.is_name(name) or spelling.is_place(name)
        is_text = any(isinstance(value, str) for value in self.fields.values(name))
        return is_last_resort, not spelling.is_method(name), len(set(self.settings[name])), not is_text

    def _seeds(self) -> list[tuple[Any, ...]]:
        columns = list(self.fields.seeds.values())
        if not columns:
            columns = [list(map(spelling.spelled_seed, self.fields.param_values(key))) for key in self._others]
        # A negative seed asks for a random one.
        return [
            tuple(sort_key(column[index]) for column in columns if column[index] not in (None, -1))
            for index in range(len(self.fields.runs))
        ]

    def _sort(self) -> None:
        tasks = [run.task for run in self.fields.runs]
        if tasks and differ(tasks):
            self.settings[TASK] = classes_of(tasks)
        doubtful = {}
        for key in self._others:
            values = self.fields.param_values(key)
            stems = spelling.stems(values, self.fields.seeds)
            if spelling.is_identifier(key):
                self.labels.append(key)
            elif spelling.is_place(key) or spelling.is_name(key) or _are_stamped(values, stems):
                doubtful[key] = (values, stems)
            else:
                self.settings[self.fields.unambiguous(key)] = classes_of(values)
        for key, (values, stems) in doubtful.items():
            self._sort_doubtful(key, values, stems)

    def _sort_doubtful(self, key: str, values: list[Any], stems: list[Any]) -> None:
        name = self.fields.unambiguous(key)
        if self._tells_apart(classes_of(stems), is_trusted=not spelling.is_place(key), is_name=spelling.is_name(key)):
            self.settings[name if stems == values else f"stem({name})"] = classes_of(stems)
            if stems == values:
                return
        # A path to a model or a dataset may differ in nothing but its date.
        is_input = not spelling.is_place(key) and not spelling.is_name(key)
        if is_input and self._explains_repeats(classes_of(values)):
            self.settings.pop(f"stem({name})", None)
            self.settings[name] = classes_of(values)
        elif f"stem({name})" not in self.settings:
            self.labels.append(key)

    def _tells_apart(self, classes: Classes, is_trusted: bool, is_name: bool) -> bool:
        known = self._combined(self.settings.values())
        count = len(set(self._combined([known, classes])))
        if count == len(set(known)):
            return False
        if not any(self.seeds) or self._explains_repeats(classes):
            return True
        is_shared = 2 * count <= len(classes)
        return is_trusted and (is_shared or not is_name)

    def _explains_repeats(self, classes: Classes) -> bool:
        """Whether each line that it adds parts at least two runs with the same seed."""
        if not any(self.seeds):
            return False
        known, seeds = self._combined(self.settings.values()), classes_of(self.seeds)
        finer = self._combined([known, classes])
        added = len(set(finer)) - len(set(known))
        parted = len(set(self._combined([finer, seeds]))) - len(set(self._combined([known, seeds])))
        return 0 < added <= parted

    def _combined(self, columns: Iterable[Classes]) -> Classes:
        numbers: dict[tuple[int, ...], int] = {}
        rows = zip([0] * len(self.fields.runs), *columns, strict=True)
        return [numbers.setdefault(row, len(numbers)) for row in rows]


def guess_environment(runs: Sequence[StoredRun]) -> str | None:
    """The name that holds the environment, if the runs have several."""
    return Experiments(Fields(runs)).environment


def guess_grouping(runs: Sequence[StoredRun], apart_from: Iterable[str | None] = ()) -> Guess:
    """The fewest names that leave only seeds together, once the runs are parted by `apart_from`."""
    found = Experiments(Fields(runs))
    given = [classes_of(found.fields.values(name)) for name in apart_from if name]
    by = found.fewest(list(found.settings), given)
    sentences = [f"Grouping by {', '.join(by)}."] if by else []
    if found.seed_names:
        sentences.append(f"Averaging over {first_of(found.seed_names)}.")
    if found.labels:
        sentences.append(f"Ignoring {first_of(found.labels)}, taken for names, places or times.")
    return Guess(by, " ".join(sentences))


def latest(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Of runs with the same task, settings and seed, the one that began last."""
    by_task: dict[str, list[StoredRun]] = {}
    for run in sorted(runs, key=lambda run: run.record_date):
        by_task.setdefault(run.task, []).append(run)
    kept: set[StoredRun] = set()
    for members in by_task.values():
        found = Experiments(Fields(members))
        kept.update(dict(zip(zip(found.classes, found.seeds, strict=True), members, strict=True)).values())
    return [run for run in runs if run in kept]


def classes_of(values: Sequence[Any]) -> Classes:
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(value if type(value) is tuple else sort_key(value), len(numbers)) for value in values]


def _are_stamped(values: list[Any], stems: list[Any]) -> bool:
    """Whether some values differ in nothing but a time, a hash or a seed."""
    return stems != values and len(set(classes_of(stems))) < len(set(classes_of(values)))


def _key_of(name: str) -> str:
    return name.removeprefix("stem(").removesuffix(")") if name.startswith("stem(") else name.removeprefix("params.")
