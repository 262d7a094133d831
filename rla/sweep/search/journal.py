"""A search's steps on disk: numbered folders, each claimed by a rename, so that launchers cannot disagree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rla.store import atomic
from rla.store.lease import Lease
from rla.sweep.folder import STEP_FILE, Launch, numbered, read_record, write_record
from rla.sweep.search.ranking import BAD, Pick
from rla.sweep.search.scores import Score
from rla.sweep.search.strategy import Step
from rla.sweep.space import Trial
from rla.sweep.values import Cell


class StoredStep(NamedTuple):
    kind: str
    budget: int
    trials: list[Trial]
    winner: Cell | None


def setting_of(trial: Trial) -> Cell:
    return {name: value for name, value in trial.params.items() if name != "seed"}


class Journal:
    def __init__(self, launch: Launch) -> None:
        assert launch.search
        self._folder = launch.sweep.search_folder(launch.search)
        self._last = 0
        self.steps: list[StoredStep] = []

    def read_new(self) -> list[StoredStep]:
        known = len(self.steps)
        for number in numbered(self._folder):
            if number > self._last:
                record = read_record(self._folder / str(number) / STEP_FILE, *StoredStep._fields)
                trials = [Trial(**entries) for entries in record["trials"]]
                self.steps.append(StoredStep(record["kind"], record["budget"], trials, record["winner"]))
                self._last = number
        return self.steps[known:]

    def append(self, step: StoredStep) -> None:
        """Does nothing if another launcher was first. `read_new` gives the step that counts."""
        entries = step._asdict() | {"trials": [trial._asdict() for trial in step.trials]}
        atomic.make_folder(self._folder)
        Lease(self._folder, self._last + 1).acquire(lambda folder: write_record(folder / STEP_FILE, entries))
        atomic.sync_directory(self._folder)

    def scored(self, scores: Mapping[str, Score], sign: int) -> list[Step]:
        """As the strategy takes them."""

        def pick(trial: Trial) -> Pick:
            unscored = Pick(setting_of(trial), str(trial.params["seed"]))
            if trial.id not in scores:
                return unscored
            value = scores[trial.id].value
            return unscored._replace(score=BAD if value is None else sign * value)

        return [Step(step.kind, step.budget, list(map(pick, step.trials)), step.winner) for step in self.steps]
