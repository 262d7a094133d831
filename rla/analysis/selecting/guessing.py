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
from rla.analysis.selecting.spelling import Role
from rla.stored.run import StoredRun
from rla.text.notices import first_of, remark

TASK = "run.task"
_NAMES = (Role.NAME, Role.RUN_NAME)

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
        #: The parameters that seem to be names, places or times. Some may yet be among the settings.
        self.labels: list[str] = []
        self._roles: dict[str, Role] = {}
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
        keys = [key for key in self._others if self.fields.unambiguous(key) in self.settings]
        found = [key for key in keys if spelling.is_environment(key, self.fields.param_values(key))]
        if not found and TASK in self.settings and spelling.are_gym_ids(self.fields.values(TASK)):
            return TASK
        return ",".join(self.fewest(list(map(self.fields.unambiguous, found)), [])) or None

    @functools.cached_property
    def methods(self) -> list[str]:
        """The settings that say which method ran: `algo` or the like, or else the names of the experiment and task.

        They make the lines even where a rate that was tuned for each would do, or one line would change its method
        from one environment to the next.
        """
        if any(map(spelling.is_method, self.fields.param_names)):
            return [name for name in self.settings if spelling.is_method(name)]
        names = [name for name in self.settings if name == TASK or self._roles.get(name) in _NAMES]
        names = [name for name in names if not self._spells_a_setting(name)]
        if not self.environment:
            return names
        environments = classes_of(self.fields.values(self.environment))
        # A name that no two environments share may only spell the environment in another way.
        return [name for name in names if self._adds([self.settings[name]], environments)]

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

    def _spells_a_setting(self, name: str) -> bool:
        """As `lr0.1` does, which says no more than `lr`."""
        texts = self.fields.values(name)
        for other, classes in self.settings.items():
            if other != TASK and other not in self._roles and classes == self.settings[name]:
                pairs = zip(self.fields.values(other), texts, strict=True)
                if all(str(value) in str(text) for value, text in pairs):
                    return True
        return False

    def _preference(self, name: str) -> tuple[int, ...]:
        values = self.fields.values(name)
        is_plain = name != TASK and name not in self._roles
        is_text = any(isinstance(value, str) for value in values)
        return not is_plain, None in values, len(set(self.settings[name])), not is_text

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
            values, stems, role = self.fields.param_values(key), self.fields.stems(key), spelling.role_of(key)
            is_switch = all(isinstance(value, bool | None) for value in values)
            if is_switch or (role is Role.SETTING and not _are_stamped(values, stems)):
                self.settings[self.fields.unambiguous(key)] = classes_of(values)
            else:
                doubtful[key] = (role, values, stems)
        self.labels = list(doubtful)
        for key, (role, values, stems) in doubtful.items():
            name = self.fields.unambiguous(key)
            # What a run reads may differ in nothing but its date.
            if role in (Role.SETTING, Role.UNCLEAR) and self._explains_repeats(classes_of(values)):
                stems = values
            elif not differ(stems) or not self._counts(role, stems):
                continue
            name = name if stems == values else f"stem({name})"
            self.settings[name], self._roles[name] = classes_of(stems), role

    def _counts(self, role: Role, stems: list[Any]) -> bool:
        """Whether what is left of a name or a path, without times and seeds, tells experiments apart."""
        if role is Role.IDENTIFIER:
            return False
        classes = classes_of(stems)
        if role in (Role.SETTING, Role.NAME) or self._explains_repeats(classes):
            return True
        is_shared = 2 * len(set(self._combined([*self.settings.values(), classes]))) <= len(classes)
        is_text = all(isinstance(stem, str | None) for stem in stems)
        has_words = is_text and not all(stem and any(map(str.isdigit, stem)) for stem in stems)
        if role is Role.UNCLEAR:
            return is_shared and (has_words or not any(self.seeds))
        return not any(self.seeds) or (role is Role.RUN_NAME and (is_shared or has_words))

    def _adds(self, known: list[Classes], classes: Classes) -> bool:
        return len(set(self._combined([*known, classes]))) > len(set(self._combined(known)))

    def _explains_repeats(self, classes: Classes) -> bool:
        """Whether each line that it adds parts at least two runs with the same seed."""
        if not any(self.seeds):
            return False
        known, seeds = self._combined(self.settings.values()), classes_of(self.seeds)
        finer = self._combined([known, classes])
        added = len(set(finer)) - len(set(known))
        parted = len(set(self._combined([finer, seeds]))) - len(set(self._combined([known, seeds])))
        return 0 < added <= parted

    def only_with(self, given: Sequence[Classes]) -> list[str]:
        """The settings that differ nowhere but between the classes of `given`."""
        return [name for name, classes in self.settings.items() if not self._adds(list(given), classes)]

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
    apart = {name: classes_of(found.fields.values(name)) for name in apart_from if name}
    # A method that ran in one environment only must still be named.
    methods = found.fewest(found.methods, [classes for name, classes in apart.items() if name != found.environment])
    methods = [name for name in methods if name not in apart]
    given = [*apart.values(), *(found.settings[name] for name in methods)]
    by = [*methods, *found.fewest(list(found.settings), given)]

    sentences = [f"Grouping by {', '.join(by)}."] if by else []
    if found.seed_names:
        sentences.append(f"Averaging over {first_of(found.seed_names)}.")
    used = {_key_of(name) for names in (*by, *apart) for name in names.split(",")}
    following = [_key_of(name) for name in found.only_with(list(apart.values())) if _key_of(name) not in used]
    ignored = [key for key in found.labels if key not in used and key not in following]
    if ignored:
        sentences.append(f"Ignoring {first_of(ignored)}, taken for names, places or times.")
    if following:
        sentences.append(f"Differing only with {', '.join(apart)}: {first_of(following)}.")
    return Guess(by, " ".join(sentences))


def latest(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Of runs with the same task, settings and seed, the one that began last.

    Without a fixed seed, another name or time may mean another sample, so all parameters must be equal.
    """
    by_task: dict[str, list[StoredRun]] = {}
    for run in sorted(runs, key=lambda run: run.record_date):
        by_task.setdefault(run.task, []).append(run)
    kept: set[StoredRun] = set()
    unseeded: set[StoredRun] = set()
    for members in by_task.values():
        found = Experiments(Fields(members))
        newest: dict[Any, StoredRun] = {}
        for run, params, setting, seed in zip(members, found.fields.params, found.classes, found.seeds, strict=True):
            newest[(setting, seed) if seed else sort_key(params)] = run
            if not seed:
                unseeded.add(run)
        kept.update(newest.values())
    if unseeded - kept:
        remark(f"{len(unseeded - kept):,} of the older runs left out have no fixed seed, so they may be no repeats.")
    return [run for run in runs if run in kept]


def classes_of(values: Sequence[Any]) -> Classes:
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(value if type(value) is tuple else sort_key(value), len(numbers)) for value in values]


def _are_stamped(values: list[Any], stems: list[Any]) -> bool:
    """Whether some values differ in nothing but a time, a hash or a seed."""
    return stems != values and len(set(classes_of(stems))) < len(set(classes_of(values)))


def _key_of(name: str) -> str:
    return name.removeprefix("stem(").removesuffix(")") if name.startswith("stem(") else name.removeprefix("params.")
