"""What a sweep is asked to do. Flags and the YAML file both give text, and one reader checks it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rla.config.schema import one_of, switch
from rla.errors import ConfigError, did_you_mean
from rla.store.paths import DEFAULT_ROOT, legal_name
from rla.sweep.values import STYLES, Cell, Value, check_count, check_name, expand_range, split_values

BACKENDS = ("local", "slurm", "ray")
SAMPLERS = ("tpe", "gp", "random")
REDUCTIONS = ("last", "max", "min", "mean", "auc")
#: Trials at a time on a cluster, unless `jobs` is given.
CLUSTER_JOBS = 256
MAX_COMMAND_LENGTH = 200_000
#: In one setting, with its ranges written out.
MAX_CHOICES = 1_000_000


class Settings(NamedTuple):
    name: str = ""
    command: Sequence[str] = ()
    root: str = DEFAULT_ROOT
    config: str | None = None
    grid: Mapping[str, Sequence[Value]] = {}
    random: Mapping[str, str | Sequence[Value]] = {}
    samples: int = 0
    sample_seed: int = 0
    trials: Sequence[Cell] = ()
    seeds: Sequence[str] = ()
    style: str = "flags"
    capture: bool = False
    retries: int = 2
    backend: str = "local"
    jobs: int | None = None
    gpus: Sequence[str] | None = None
    gpus_per_trial: float | None = None
    cpus_per_trial: int | None = None
    grace: int = 120
    options: Mapping[str, str] = {}
    #: The metric. Either one makes the sweep a search, and only a search has the settings after them.
    maximize: str | None = None
    minimize: str | None = None
    budget: int = 0
    test_seeds: int = 10
    sampler: str = "tpe"
    reduce: str = "last"
    last: int = 1

    @property
    def is_search(self) -> bool:
        return self.maximize is not None or self.minimize is not None


def read_setting(key: str, value: Any) -> Any:
    """`value` is text, or lists and dicts of it. The error does not say where it came from."""
    if key not in _READERS:
        raise ConfigError(f"{key[:80]!r} is not a setting of a sweep.{did_you_mean(key, _READERS)}")
    try:
        return _READERS[key](value)
    except ConfigError:
        raise
    except ValueError as error:
        raise ConfigError(f"{key} {error}") from None


def check_sweep_name(value: Any) -> str:
    name = _text(value)
    if not name or legal_name(name) != name or name.startswith("."):
        raise ConfigError(f"{name[:80]!r} cannot be a sweep's name: it becomes a folder. Use one such as 'lrs'.")
    return name


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a single value.")
    return value


def _metric(value: Any) -> str:
    if not _text(value).strip() or value.startswith("--"):
        raise ValueError(f"needs the name of a metric, such as eval/return, not {value[:80]!r}.")
    return _text(value)


def _whole(least: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", _text(value).strip()) or int(value) < least:
            raise ValueError(f"must be a whole number of at least {least}, not {value[:80]!r}.")
        return int(value)

    return read


def _share(value: Any) -> float:
    if not re.fullmatch(r"[0-9]{1,4}|0?\.[0-9]{1,4}", _text(value).strip()):
        raise ValueError(f"must be a whole number, or a fraction such as 0.5, not {value[:80]!r}.")
    return float(value)


def _words(value: Any) -> list[str]:
    return list(map(_text, value)) if isinstance(value, list) else split_values(_text(value))


def _command(value: Any) -> list[str]:
    if isinstance(value, str) and len(value) > MAX_COMMAND_LENGTH:
        raise ValueError(f"is over {MAX_COMMAND_LENGTH:,} characters long. Put its data in a file.")
    return list(map(_text, value)) if isinstance(value, list) else shlex.split(_text(value))


def _seeds(value: Any) -> list[str]:
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,18}\s*", value):
        check_count(int(value))
        return list(map(str, range(_whole(1)(value))))
    return _words(value)


def _value(value: Any) -> Value:
    if isinstance(value, dict) or (isinstance(value, list) and not all(isinstance(item, str) for item in value)):
        raise ValueError("has a value that is neither text nor a flat list. Use dotted names, or put it in quotes.")
    found: Value = value
    return found


def _choices(value: Any) -> list[Value]:
    if isinstance(value, list):
        return list(map(_value, value))
    if isinstance(value, str):
        return [*expand_range(value)]
    return [] if value is None else [_value(value)]


def _by_name(read: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    def read_all(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError("must hold 'name: value' entries.")
        found, choices = {}, 0
        for name, item in value.items():
            found[check_name(name)] = given = read(item)
            choices += len(given) if isinstance(given, list) else 1
            if choices > MAX_CHOICES:
                raise ValueError(f"holds over {MAX_CHOICES:,} values. Use shorter ranges, or int(low, high) in random.")
        return found

    return read_all


def _trials(value: Any) -> list[Cell]:
    if not isinstance(value, list):
        raise ValueError("must be a list, with a '- {name: value}' line for each.")
    return [_by_name(_value)(cell) for cell in value if cell is not None]


_READERS: dict[str, Callable[[Any], Any]] = {
    "name": check_sweep_name,
    "command": _command,
    "root": _text,
    "config": _text,
    "grid": _by_name(_choices),
    "random": _by_name(lambda value: value if isinstance(value, str) else _choices(value)),
    "samples": _whole(1),
    "sample_seed": _whole(0),
    "trials": _trials,
    "seeds": _seeds,
    "style": one_of(*STYLES),
    "capture": switch,
    "retries": _whole(0),
    "backend": one_of(*BACKENDS),
    "jobs": _whole(1),
    "gpus": _words,
    "gpus_per_trial": _share,
    "cpus_per_trial": _whole(1),
    "grace": _whole(1),
    "options": _by_name(lambda value: "" if value is None else _text(value)),
    "maximize": _metric,
    "minimize": _metric,
    "budget": _whole(1),
    "test_seeds": _whole(0),
    "sampler": one_of(*SAMPLERS),
    "reduce": one_of(*REDUCTIONS),
    "last": _whole(1),
}
