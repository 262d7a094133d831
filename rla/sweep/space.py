"""The cells of a sweep: every listed trial, times every random sample, times the grid."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rla.errors import ConfigError
from rla.sweep.distributions import read_distribution, uniform
from rla.sweep.settings import Settings
from rla.sweep.values import Cell, Value, arguments, check_count, check_size
from rla.text.redaction import Masker
from rla.text.redaction.commands import mask_command, secrets_of


class Trial(NamedTuple):
    #: The same in every launch, wherever the cell stands in the grid.
    id: str
    #: With secrets masked.
    params: Cell
    #: With secrets masked in a trial that was read from the sweep's folder.
    command: list[str]


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"(?i)python[\d.]*w?(\.exe)?", os.path.basename(program)))


def identifying(command: Sequence[str]) -> list[str]:
    """The words that make it this command on any machine, wherever its program is installed there.

    Secrets are no part of it: they are not stored, and a sweep goes on after a key was replaced.
    """
    return [*([] if is_python(command[0]) else [os.path.basename(command[0])]), *mask_command(command)[1:]]


def trials_of(settings: Settings) -> list[Trial]:
    return trials_for(settings, _cells(settings))


def trials_for(settings: Settings, cells: Iterable[Cell]) -> list[Trial]:
    """One for each distinct cell."""
    shared, mask = identifying(settings.command), functools.cache(Masker(secrets_of(settings.command)).value)
    trials: dict[str, Trial] = {}
    seen = Counter[str]()
    for cell in cells:
        command = [*settings.command, *arguments(cell, settings.style)]
        if any("\0" in word for word in command):
            raise ConfigError("A value holds a NUL character, which no command line can carry. Remove it.")
        masked = {name: _masked(mask, name, value) for name, value in cell.items()}
        distinct = json.dumps(arguments(dict(sorted(cell.items())), settings.style))
        if distinct in trials:
            continue
        identity = json.dumps([shared, arguments(dict(sorted(masked.items())), settings.style)])
        seen[identity] += 1
        if seen[identity] > 1:  # cells that differ only in a secret
            identity += f" {seen[identity]}"
        trials[distinct] = Trial(hashlib.sha256(identity.encode()).hexdigest()[:12], masked, command)
    return list(trials.values())


def draws(random: Mapping[str, str | Sequence[Value]], count: int, seed: int) -> list[Cell]:
    distributions = {name: read_distribution(name, given) for name, given in random.items()}
    return [
        {name: distribution.quantile(uniform(seed, name, index)) for name, distribution in distributions.items()}
        for index in range(count)
    ]


def _masked(mask: Callable[[str, str], str], name: str, value: Value) -> Value:
    if isinstance(value, list):
        return [mask(name, item) for item in value]
    return value and mask(name, value)


def _cells(settings: Settings) -> list[Cell]:
    grid = dict(settings.grid)
    names = [*grid, *settings.random, *{name for cell in settings.trials for name in cell}]
    if settings.seeds:
        names.append("seed")
        grid["seed"] = list(settings.seeds)
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise ConfigError(f"{twice[0]} is set in two of grid, random, trials and seeds. Keep one.")
    if empty := [name for name, values in grid.items() if not values]:
        raise ConfigError(f"The grid has no values for {empty[0]}. Give some, or remove it.")
    if not names:
        raise ConfigError("There is nothing to vary. Give --grid lr=0.1,0.01, --random, --trial or --seeds.")
    if bool(settings.random) != bool(settings.samples):
        raise ConfigError("A random search needs both --random NAME=DISTRIBUTION and --samples N.")
    listed, count = settings.trials or [{}], settings.samples or 1
    total = len(listed) * count
    check_count(total)
    for values in grid.values():
        total *= len(values)
        check_count(total)
    check_size(total, _longest_command(settings))
    samples = draws(settings.random, count, settings.sample_seed)
    return [
        {**cell, **sample, **dict(zip(grid, point, strict=True))}
        for cell, sample, point in itertools.product(listed, samples, itertools.product(*grid.values()))
    ]


def _longest_command(settings: Settings) -> list[str]:
    """Roughly, and without making any cell."""

    def longest(cells: Iterable[Cell]) -> list[str]:
        return max((arguments(cell, "flags") for cell in cells), key=lambda words: len(" ".join(words)), default=[])

    words = [*settings.command, *longest(settings.trials)]
    for name, given in (*settings.grid.items(), *settings.random.items()):
        words += [name, "0.123456"] if isinstance(given, str) else longest({name: value} for value in given)
    return words
