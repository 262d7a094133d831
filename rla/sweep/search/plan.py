"""What a search is to find, where, and with how many trials."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from rla.errors import ConfigError
from rla.sweep.distributions import Choice, Range, read_distribution
from rla.sweep.search.space import Space
from rla.sweep.settings import Settings
from rla.sweep.space import check_names, identifying

#: Choosing a trial takes longer with each one before it.
MAX_BUDGET = 10_000
MAX_TEST_SEEDS = 10_000
MAX_PARAMETERS = 200
#: Of the budget, for running the leaders again. `benchmarks/search_quality.py` compares other shares.
RACE_SHARE = 0.2


class Objective(NamedTuple):
    metric: str
    #: `maximize` or `minimize`.
    direction: str
    reduce: str
    last: int

    @staticmethod
    def of(settings: Settings) -> Objective:
        if settings.maximize is not None:
            return Objective(settings.maximize, "maximize", settings.reduce, settings.last)
        return Objective(settings.minimize or "", "minimize", settings.reduce, settings.last)

    @property
    def sign(self) -> int:
        """Times a score, it gives a number that is better when higher."""
        return 1 if self.direction == "maximize" else -1


class Plan(NamedTuple):
    objective: Objective
    space: Space
    budget: int
    #: Each new setting runs on all of these.
    seeds: Sequence[str]
    test_seeds: int
    sampler: str
    sample_seed: int
    race_share: float = RACE_SHARE

    def most_explored(self, dropped: int = 0) -> float:
        """How many trials it can run without repeating a setting. `dropped` ones lie outside its present space."""
        seeds = len(self.seeds)
        return dropped + seeds * min((self.budget - dropped) // seeds, self.space.size)

    @staticmethod
    def of(settings: Settings) -> Plan:
        _check(settings)
        dimensions: dict[str, Choice | Range] = {
            name: read_distribution(name, given) for name, given in settings.random.items()
        }
        dimensions |= {name: Choice(values) for name, values in settings.grid.items()}
        return Plan(
            Objective.of(settings),
            Space(dimensions, settings.trials),
            settings.budget,
            list(dict.fromkeys(settings.seeds)) or ["0"],
            settings.test_seeds,
            settings.sampler,
            settings.sample_seed,
        )


def search_name(settings: Settings) -> str:
    """Launches share their trials while the command and the parameters' names stay."""
    identity = [identifying(settings.command), sorted(check_names(settings._replace(seeds=()))), settings.style]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]


def _check(settings: Settings) -> None:
    if settings.maximize is not None and settings.minimize is not None:
        raise ConfigError("A search has one metric. Give --maximize or --minimize, not both.")
    if settings.samples:
        raise ConfigError("A search draws its own samples. Give --budget N in place of --samples.")
    if not settings.budget:
        raise ConfigError("A search needs --budget N: how many trials it may run, apart from the test seeds.")
    if settings.budget > MAX_BUDGET or settings.test_seeds > MAX_TEST_SEEDS:
        raise ConfigError(f"A search takes a --budget of {MAX_BUDGET:,} and {MAX_TEST_SEEDS:,} --test-seeds at most.")
    if settings.last > 1 and settings.reduce != "last":
        raise ConfigError(
            f"--last averages the last values, and does not go with --reduce {settings.reduce}. Keep one."
        )
    if not (settings.grid or settings.random or any(settings.trials)):
        raise ConfigError("There is nothing to search. Give --random 'lr=loguniform(1e-5,1e-2)', --grid or --trial.")
    names = check_names(settings._replace(seeds=()))
    if len(names) > MAX_PARAMETERS:
        raise ConfigError(f"A search takes {MAX_PARAMETERS} parameters at most. Fix the others in the command.")
    if "seed" in names:
        raise ConfigError("A search would pick a lucky seed. Take seed out of its parameters: it passes seeds itself.")
    if len(set(settings.seeds)) > settings.budget:
        raise ConfigError("Each setting runs on all of --seeds, and --budget counts every run. Raise the budget.")
