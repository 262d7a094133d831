"""Keeps one job's parameters out of the next, when a loop, Hydra or Optuna uses the singleton again.

Parameters add up, so that a script can set the common ones once. A line of the script that is reached again after a
start shows where the next job begins.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, MutableMapping
from typing import Any

from rla.runtime.frames import Line

_ABSENT = object()


class Jobs:
    def __init__(self) -> None:
        #: By line, the values that `set_hyper_param` replaced there: before the latest start, and since.
        self._earlier: dict[Line, dict[str, Any]] = {}
        self._recent: dict[Line, dict[str, Any]] = {}
        #: The lines that a job passes on its way to its start.
        self._before_start: set[Line] = set()
        #: What the latest run started with.
        self._given: dict[str, Any] = {}
        #: The keys that were set since that start: before the next job began, and after.
        self._set_by_last: set[str] = set()
        self._set_by_next: set[str] = set()
        self.has_next_begun = False

    @property
    def added_by_last(self) -> set[str]:
        """Such as a result that a job notes after its last row."""
        return self._set_by_last - self._given.keys() if self.has_next_begun else set()

    def note_call(self, line: Line, keys: Iterable[str] = ()) -> None:
        self.has_next_begun |= line in self._before_start
        if self.has_next_begun:
            self._before_start.add(line)
        self._recent[line] = self._recent.pop(line, {})  # in the order of their last calls
        (self._set_by_next if self.has_next_begun else self._set_by_last).update(keys)

    def note_replaced(self, line: Line, keys: Iterable[str], values: Mapping[str, Any]) -> None:
        last_job = self._last_job()
        for key in keys:
            # `values` still has the last job's.
            before = next((job[key] for job in last_job if key in job), values.get(key, _ABSENT))
            self._recent[line].setdefault(key, before)

    def _last_job(self) -> list[dict[str, Any]]:
        """It began at the first line that this one has reached too. It may then have taken another branch."""
        lines = itertools.dropwhile(lambda line: line not in self._recent, self._earlier)
        return [self._earlier[line] for line in lines]

    def take_back(self, values: MutableMapping[str, Any], last_job: Collection[str]) -> None:
        """Removes what only the last job set. `last_job` has the keys that it gained while it ran."""
        for key in set(last_job) - self._given.keys() - self._set_by_next:
            values.pop(key, None)
        for replaced in self._last_job():
            for key, before in replaced.items():
                if key in self._set_by_next or values.get(key, _ABSENT) is not self._given.get(key):
                    continue
                if before is _ABSENT:
                    del values[key]
                else:
                    values[key] = before

    def note_start(self, values: Mapping[str, Any]) -> None:
        if not self.has_next_begun:
            self._before_start.update(self._recent)
        self._earlier, self._recent, self._given = self._recent, {}, dict(values)
        self._set_by_last, self._set_by_next, self.has_next_begun = set(), set(), False
