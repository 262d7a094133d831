"""The cells of a sweep: every listed trial, times every random sample, times the grid."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from rla.errors import ConfigError
from rla.sweep.distributions import Choice, read_distribution, uniform
from rla.sweep.placeholders import CommandTemplate, is_python
from rla.sweep.settings import Settings
from rla.sweep.values import Cell, Value, arguments, check_count, check_size
from rla.text.redaction import MASK, Masker
from rla.text.redaction.commands import mask_command, secrets_of

#: How many spellings of one word of the command are looked at for scripts.
_MAX_SPELLINGS = 1000

Item = TypeVar("Item")


class Trial(NamedTuple):
    #: The same in every launch, wherever the cell stands in the grid.
    id: str
    #: With secrets masked.
    params: Cell
    #: With secrets masked in a trial that was read from the sweep's folder.
    command: list[str]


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
    cells = list(cells)
    template = template_of(settings, cells)
    for cell in cells:
        command = [*template.filled(cell), *arguments(template.rest_of(cell), settings.style)]
        if any("\0" in word for word in command):
            raise ConfigError("A value holds a NUL character, which no command line can carry. Remove it.")
        masked = {name: _masked(mask, name, value) for name, value in cell.items()}
        if template.names:
            masked |= _masked_in_place(template, cell, masked)
        distinct = json.dumps(arguments(dict(sorted(cell.items())), settings.style))
        if distinct in trials:
            continue
        identity = json.dumps([shared, arguments(dict(sorted(masked.items())), settings.style)])
        seen[identity] += 1
        if seen[identity] > 1:  # cells that differ only in a secret
            identity += f" {seen[identity]}"
        trials[distinct] = Trial(hashlib.sha256(identity.encode()).hexdigest()[:12], masked, command)
    return list(trials.values())


def template_of(settings: Settings, cells: Iterable[Cell]) -> CommandTemplate:
    names = {*settings.grid, *settings.random, *(name for cell in (*settings.trials, *cells) for name in cell)}
    return CommandTemplate(settings.command, names)


def spellings(settings: Settings, trials: Sequence[Trial]) -> list[list[str]]:
    """For each word of the command, what it is in the trials. Without any, what a search may make of it."""
    seed: Cell = {"seed": settings.seeds[0] if settings.seeds else "0"}
    template = template_of(settings, [trial.params for trial in trials] or [seed])
    words = [[word] for word in settings.command]
    for index, names in template.places.items():
        found = [trial.command[index] for trial in trials]
        if not trials:
            found = [template.filled_word(index, seed | cell) for cell in _some_cells(settings, names)]
        words[index] = _first(dict.fromkeys(found))
    return words


def _some_cells(settings: Settings, names: Sequence[str]) -> list[Cell]:
    axes = {name: _some_values(settings, name) for name in names if name in (*settings.grid, *settings.random)}
    points = [dict(zip(axes, point, strict=True)) for point in _first(itertools.product(*axes.values()))]
    return [cell | point for cell, point in _first(itertools.product(settings.trials or [{}], points))]


def _first(items: Iterable[Item]) -> list[Item]:
    return list(itertools.islice(items, _MAX_SPELLINGS))


def _some_values(settings: Settings, name: str) -> Sequence[Value]:
    if name in settings.grid:
        return settings.grid[name]
    distribution = read_distribution(name, settings.random[name])
    return distribution.values if isinstance(distribution, Choice) else [distribution.quantile(0)]


def _masked_in_place(template: CommandTemplate, cell: Cell, masked: Cell) -> Cell:
    """A value may be a secret by its place, as in `--api-key {key}`. One that is by its name needs such a place."""
    command = template.filled(cell)
    stored = mask_command(command)
    found: Cell = {}
    for index, names in template.places.items():
        for name in names:
            is_shown = str(cell[name]) in stored[index]
            if is_shown and masked[name] != cell[name]:
                raise ConfigError(
                    f"{name} is a secret, and would be stored where {{{name}}} is in the command. "
                    f"Put it after a flag that says so, such as --api-key '{{{name}}}'."
                )
            if not is_shown and masked[name] == cell[name]:
                found[name] = MASK
    return found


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


def check_names(settings: Settings) -> list[str]:
    """Of all that is varied."""
    names = [*settings.grid, *settings.random, *{name for cell in settings.trials for name in cell}]
    if settings.seeds:
        names.append("seed")
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise ConfigError(f"{twice[0]} is set in two of grid, random, trials and seeds. Keep one.")
    if empty := [name for name, values in settings.grid.items() if not values]:
        raise ConfigError(f"The grid has no values for {empty[0]}. Give some, or remove it.")
    if not names:
        raise ConfigError("There is nothing to vary. Give --grid lr=0.1,0.01, --random, --trial or --seeds.")
    return names


def _cells(settings: Settings) -> list[Cell]:
    check_names(settings)
    grid = dict(settings.grid)
    if settings.seeds:
        grid["seed"] = list(settings.seeds)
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
