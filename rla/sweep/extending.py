"""`rla sweep extend`: the settings and trials of a sweep with more seeds, values or budget.

Amounts are totals, so that the same command can be run again after an interruption.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

from rla.errors import ConfigError, did_you_mean
from rla.sweep.distributions import Choice, read_distribution
from rla.sweep.execution import source_folder
from rla.sweep.folder import Launch
from rla.sweep.recorded import recorded_settings
from rla.sweep.search.space import key_of
from rla.sweep.settings import Settings
from rla.sweep.source import Source
from rla.sweep.space import Trial, draws, identifying, trials_for
from rla.sweep.switches import TRUTHS
from rla.sweep.values import STYLES, Cell, Value, check_count, check_size
from rla.text import notices
from rla.text.redaction import MASK

#: What to add. Any other setting replaces the recorded one.
_ADDED = ("grid", "random", "trials", "seeds", "samples", "budget", "test_seeds")
#: They mean something else on another back end.
_OF_BACKEND = ("jobs", "gpus", "options")


def extended(latest: Launch, given: dict[str, Any]) -> tuple[Settings, list[Trial]]:
    """`given` has the settings that were typed. A search has no trials to begin with."""
    settings = _relaunched(latest, {key: value for key, value in given.items() if key not in _ADDED})
    added = {key: value for key, value in given.items() if key in _ADDED}
    if settings.is_search:
        return _larger_search(settings, added), []
    return _larger_grid(latest, settings, added)


def _relaunched(latest: Launch, given: dict[str, Any]) -> Settings:
    settings, sweep = recorded_settings(latest), latest.sweep
    typed_in = Source.read(source_folder(latest)).cwd
    has_moved_here = not os.path.isabs(settings.root) and os.path.realpath(settings.root) == os.path.realpath(
        sweep.root
    )
    if os.path.realpath(".") != typed_in and not has_moved_here:
        raise ConfigError(f"The command of {sweep.name!r} was typed in {typed_in}. Extend the sweep from there.")
    if not has_moved_here:
        settings = settings._replace(root=str(sweep.root))
    if given.get("backend", settings.backend) != settings.backend:
        settings = settings._replace(**{key: Settings._field_defaults[key] for key in _OF_BACKEND})
    options = {**settings.options, **given.get("options", {})}
    settings = settings._replace(**given)._replace(options=options)
    if identifying(settings.command) != identifying(latest.command):
        raise ConfigError(f"The sweep {sweep.name!r} has another command. Leave it out, or launch another --name.")
    if MASK in str(settings.command):
        raise ConfigError("The command holds a secret, which was not stored. Give the command again, after two dashes.")
    if secret := [key for key, value in settings.options.items() if MASK in value]:
        raise ConfigError(f"The option {secret[0]} holds a secret, which was not stored. Give it again with --option.")
    if not latest.file("settings").exists() and settings.backend != "local" and "backend" not in given:
        raise ConfigError(
            f"An earlier version launched {sweep.name!r}, and did not record its options for the cluster. "
            f"Give --backend {settings.backend} and those options again."
        )
    return settings


def _larger_search(settings: Settings, added: dict[str, Any]) -> Settings:
    if "seeds" in added or "samples" in added:
        raise ConfigError("A search chooses its samples and their seeds. Raise its --budget or its --test-seeds.")
    grid, random = dict(settings.grid), dict(settings.random)
    _check_known([*added.get("grid", ()), *added.get("random", ())], [*grid, *random])
    for name, values in added.get("grid", {}).items():
        earlier = read_distribution(name, random.pop(name) if name in random else grid[name])
        if not isinstance(earlier, Choice):
            raise ConfigError(f"The search draws {name} from a range. Widen that, with --random '{name}=...'.")
        _check_spelling(name, values, earlier.values)
        grid[name] = _distinct([*earlier.values, *values])
    for name, distribution in added.get("random", {}).items():
        grid.pop(name, None)
        random[name] = distribution
    listed = added.get("trials", [])
    _check_known([name for cell in listed for name in cell], {name for cell in settings.trials for name in cell})
    _check_listed_spelling(listed, settings.trials)
    return settings._replace(
        grid=grid,
        random=random,
        trials=_distinct([*settings.trials, *listed]),
        budget=_total("budget", settings.budget, added),
        test_seeds=_total("test_seeds", settings.test_seeds, added),
    )


def _larger_grid(latest: Launch, settings: Settings, added: dict[str, Any]) -> tuple[Settings, list[Trial]]:
    if "budget" in added or "test_seeds" in added or "random" in added:
        raise ConfigError(
            f"The sweep {settings.name!r} is no search: it has no --maximize or --minimize. "
            "Add to it with --seeds, --grid, --trial or --samples."
        )
    trials = _current_trials(latest)
    cells = [trial.params for trial in trials]
    if MASK in str(cells):
        raise ConfigError("A value of the sweep is a secret, and was not stored. Launch it again with the larger grid.")
    settings = settings._replace(style=_style_of(settings, trials))
    names = {name for cell in cells for name in cell}
    grid, listed = dict(added.get("grid", {})), added.get("trials", [])
    if "seeds" in added:
        grid["seed"] = [*grid.get("seed", ()), *added["seeds"]]
    _check_known([*grid, *(name for cell in listed for name in cell)], names | {"seed"})
    for name, values in grid.items():
        _check_spelling(name, values, [cell.get(name) for cell in cells])
    _check_listed_spelling(listed, cells)
    if "seed" in grid and "seed" not in names:
        notices.warn(
            "the trials so far ran with the script's own seed. If it is one of the new seeds, it counts twice."
        )
    cells = _with_listed(cells, settings.trials, listed)
    if "samples" in added:
        if not settings.random:
            raise ConfigError(
                "No distribution is on record for this sweep. Launch it with --random and more --samples."
            )
        settings = settings._replace(samples=_total("samples", settings.samples, added))
        cells = _crossed(cells, settings.random, draws(settings.random, settings.samples, settings.sample_seed))
    for name, values in grid.items():
        cells = _crossed(cells, [name], [{name: value} for value in values])
    check_size(len(cells), trials[-1].command)
    larger = trials_for(settings, cells)
    if added and len(larger) == len(trials):
        notices.remark("the sweep has all of that already. A number such as --seeds 5 is the new total.")
    return settings, larger


def _with_listed(cells: list[Cell], launched: Sequence[Cell], added: Sequence[Cell]) -> list[Cell]:
    """One that names a parameter of the `launched` ones stands in for those. All other axes are kept."""
    listed_names = {name for cell in launched for name in cell}
    by_names: dict[frozenset[str], list[Cell]] = {}
    for cell in added:
        replaced = set(cell) if listed_names.isdisjoint(cell) else listed_names.union(cell)
        by_names.setdefault(frozenset(replaced), []).append(cell)
    # Listed settings are alternatives, so they are not crossed with each other.
    crossed = [cell for names, parts in by_names.items() for cell in _crossed(cells, names, parts)]
    larger = list({key_of(cell): cell for cell in (*cells, *crossed)}.values())
    check_count(len(larger))
    return larger


def _current_trials(latest: Launch) -> list[Trial]:
    """Not those of a launch with other names, such as a mistyped one. The latest launch's come last."""
    own = latest.trials()
    shapes, ids = {frozenset(trial.params) for trial in own}, {trial.id for trial in own}
    searched = {trial.id for launch in latest.sweep.launches() if launch.search for trial in launch.trials()}
    others = [trial for trial in latest.sweep.trials() if trial.id not in ids and trial.id not in searched]
    return [trial for trial in others if frozenset(trial.params) in shapes] + own


def _style_of(settings: Settings, trials: list[Trial]) -> str:
    """Earlier versions did not record it, and gave a trial with a null another id."""
    trial = next((trial for trial in reversed(trials) if None not in trial.params.values()), trials[-1])
    for style in (settings.style, *STYLES):
        if trials_for(settings._replace(style=style), [trial.params])[0].id == trial.id:
            return style
    return settings.style


def _crossed(cells: list[Cell], names: Collection[str], parts: Sequence[Cell]) -> list[Cell]:
    """The cells, and each of them with each part in place of its values for `names`."""
    others = {key_of({name: value for name, value in cell.items() if name not in names}): cell for cell in cells}
    check_count(len(others) * len(parts))
    crossed = [
        {name: value for name, value in (cell | part).items() if name in part or name not in names}
        for cell in others.values()
        for part in parts
    ]
    all_cells = list({key_of(cell): cell for cell in (*cells, *crossed)}.values())
    check_count(len(all_cells))
    return all_cells


def _total(key: str, earlier: int, added: dict[str, Any]) -> int:
    total: int = added.get(key, earlier)
    if total < earlier:
        flag = "--" + key.replace("_", "-")
        raise ConfigError(f"{flag} is {earlier} already. To add {total}, give the new total: {flag} {earlier + total}")
    return total


def _check_known(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(
                f"The sweep does not vary {name} in that way.{did_you_mean(name, sorted(known))} "
                "For a new parameter, launch another --name."
            )


def _check_listed_spelling(added: Sequence[Cell], earlier: Sequence[Cell]) -> None:
    for name in dict.fromkeys(name for cell in added for name in cell):
        _check_spelling(name, [cell.get(name) for cell in added], [cell.get(name) for cell in earlier])


def _check_spelling(name: str, added: Sequence[Value], earlier: Sequence[Value]) -> None:
    """Values are text, so `0.001` beside `1e-3` would repeat every trial, and each seed would then count twice."""
    known = dict.fromkeys(value for value in earlier if isinstance(value, str))
    by_meaning = {_meaning(value): value for value in known}
    for value in added:
        if isinstance(value, str) and value not in known and _meaning(value) in by_meaning:
            raise ConfigError(
                f"The sweep has {name}={value} already, as {by_meaning[_meaning(value)]}. "
                "Spell it so, or leave it out. If the script tells them apart, launch the sweep again with both."
            )


def _meaning(value: str) -> Decimal | str:
    if value.lower() in TRUTHS:
        return str(TRUTHS[value.lower()])
    with contextlib.suppress(InvalidOperation):
        if Decimal(value).is_finite():
            return Decimal(value)
    return value


def _distinct(values: Sequence[Value | Cell]) -> list[Any]:
    return list({repr(value): value for value in values}.values())
