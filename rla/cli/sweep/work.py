"""From the options of `rla sweep` and `rla sweep extend` to what a launch is to do."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rla.config import default_config_file
from rla.errors import ConfigError
from rla.store.paths import absolute
from rla.sweep import launcher
from rla.sweep.extending import extended
from rla.sweep.folder import Sweep
from rla.sweep.settings import Settings, read_setting
from rla.sweep.settings_file import read_settings_file
from rla.sweep.space import Trial, trials_of
from rla.sweep.values import split_cell, split_pair, split_values

_OF_SEARCH = ("budget", "test_seeds", "sampler", "reduce", "last")
_BY_NAME: dict[str, Callable[[str], Any]] = {"grid": split_values, "random": str, "options": str}


def read_options(given: dict[str, Any], from_file: dict[str, Any]) -> dict[str, Any]:
    """The settings that were given. Options win."""
    values = dict(from_file)
    for key, value in given.items():
        if value is None or value == ():
            continue
        if key in _BY_NAME:
            pairs = [split_pair(text if key != "options" or "=" in text else f"{text}=") for text in value]
            if len(dict(pairs)) < len(pairs):
                raise ConfigError(
                    f"A name is given twice to --{key.removesuffix('s')}. Put its values in one, with commas."
                )
            values[key] = values.get(key, {}) | read_setting(key, {name: _BY_NAME[key](text) for name, text in pairs})
        elif key == "trials":
            values[key] = list(map(split_cell, value))
        else:
            values[key] = read_setting(key, list(value) if key == "command" else value)
    return values


def settings_from(file: str | None, given: dict[str, Any]) -> Settings:
    values = read_options(given, read_settings_file(Path(file)) if file else {})
    if not values.get("command"):
        raise ConfigError("There is no command. Put it last, after two dashes: rla sweep ... -- python train.py")
    if "name" not in values:
        script = next((word for word in values["command"] if word.endswith((".py", ".sh"))), values["command"][0])
        values["name"] = read_setting("name", Path(file or script).stem.strip("{}"))
    values.setdefault("config", default_config_file())
    if Settings(**values).is_search:
        values.setdefault("retries", 0)  # a failure is a score, and later choices rest on it
    elif stray := [key for key in _OF_SEARCH if key in values]:
        raise ConfigError(
            f"--{stray[0].replace('_', '-')} is for a search. Add --maximize METRIC or --minimize METRIC."
        )
    return Settings(**values)


class Work(NamedTuple):
    """What one launch is to do."""

    settings: Settings
    #: For a search, one as an example.
    trials: list[Trial]
    extends: bool = False

    @property
    def sweep(self) -> Sweep:
        return Sweep(absolute(self.settings.root), self.settings.name)


def new_work(settings: Settings) -> Work:
    if not settings.is_search:
        return Work(settings, trials_of(settings))
    return _search_work(Work(settings, []))


def extended_work(sweep: Sweep, given: dict[str, Any]) -> Work:
    work = Work(*extended(sweep.launches()[-1], read_options(given, {})), extends=True)
    return _search_work(work) if work.settings.is_search else work


def _search_work(work: Work) -> Work:
    from rla.sweep.search.preparing import continuing, example_trial

    example = example_trial(work.settings)
    if launcher.check_same_command(work.sweep, work.settings.command):
        return work._replace(trials=[example])
    settings, extends = continuing(work.sweep, work.settings, work.extends)
    return Work(settings, [example], extends)
