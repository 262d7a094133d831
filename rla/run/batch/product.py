"""Reads `over`, and gives each run its own parameters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rla.errors import ConfigError
from rla.store.params import fields_of

MAX_RUNS = 100_000

#: By parameter, its values. The last parameter changes fastest.
Axes = dict[str, list[Any]]


def read_axes(over: object) -> Axes:
    given = fields_of(over)
    if not given:
        raise ConfigError(f'over takes the values of each parameter, as in {{"seed": range(8)}}, not {over!r:.80}.')
    axes = {key: _read_values(key, values) for key, values in given.items()}
    if count_runs(axes) > MAX_RUNS:
        raise ConfigError(f"over makes more than {MAX_RUNS:,} runs. Split it among several batches.")
    return axes


def count_runs(axes: Axes) -> int:
    return math.prod(map(len, axes.values()))


def own_params(shared: Mapping[str, Any], axes: Axes) -> Iterator[dict[str, Any]]:
    """For each run, the top-level parameters in which it differs from `shared`."""
    for values in itertools.product(*axes.values()):
        own: dict[str, Any] = {}
        for key, value in zip(axes, values, strict=True):
            own |= _assigned({**shared, **own}, key, value)
        yield own


def _assigned(params: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A dotted key reaches into nested parameters."""
    outer, _, inner = key.partition(".")
    nested = fields_of(params.get(outer)) if inner and key not in params else None
    if nested is None:
        return {key: value}
    return {outer: nested | _assigned(nested, inner, value)}


def _read_values(key: object, given: Any) -> list[Any]:
    if not isinstance(key, str):
        raise ConfigError(f"The keys of over are names of parameters, not {key!r:.80}.")
    if isinstance(given, set | frozenset):
        raise ConfigError(f"over[{key!r}] is a set, whose order may differ on a resume. Pass sorted(...).")
    values = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f"over[{key!r}] must list values, such as range(8) or [1e-3, 3e-4], not {given!r:.80}.")
    listed = list(itertools.islice(values, MAX_RUNS + 1))
    if not listed:
        raise ConfigError(f"over[{key!r}] has no values, so there would be no runs.")
    return listed
