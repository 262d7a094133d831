"""Sorts runs into groups with equal values of some parameters."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from rla.analysis.selecting.fields import PARAMETER_PREFIX, Fields
from rla.errors import RunNotFoundError
from rla.metrics.values import clean_text
from rla.stored.run import StoredRun

Names = str | Iterable[str] | None

_SEED = re.compile(r"(?i)(.*[._-])?seeds?([_-].*)?")
_OUTPUT = re.compile(
    r"(?i)(.*\.)?(out(put)?|(out(put)?|log|save|run|work|exp|results?|ckpt|checkpoint)[_-]?(dir|path))"
)


class Group(NamedTuple):
    #: By name. None where the runs lack it.
    values: dict[str, Any]
    runs: list[StoredRun]

    @property
    def label(self) -> str:
        pairs = (f"{name.removeprefix(PARAMETER_PREFIX)}={spell(value)}" for name, value in self.values.items())
        return ", ".join(pairs) or "all runs"


def as_names(names: Names) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names or ()))


def group_runs(runs: Sequence[StoredRun], by: Names) -> list[Group]:
    """In the order of their values: numbers by size, then text, then runs that lack the value."""
    if not runs:
        raise RunNotFoundError("No runs are selected. Check the root, task, date and filter.")
    fields = Fields(runs)
    columns = {name: fields.values(name) for name in as_names(by)}
    groups: dict[tuple[Any, ...], Group] = {}
    for index, run in enumerate(runs):
        values = {name: column[index] for name, column in columns.items()}
        groups.setdefault(tuple(map(sort_key, values.values())), Group(values, [])).runs.append(run)
    return [groups[key] for key in sorted(groups)]


def keeping(groups: Sequence[Group], wanted: Container[StoredRun]) -> list[Group]:
    """With only these runs, and without the groups that are then empty."""
    narrowed = [group._replace(runs=[run for run in group.runs if run in wanted]) for group in groups]
    return [group for group in narrowed if group.runs]


def differing_params(fields: Fields) -> list[str]:
    return [key for key in fields.param_names if len(set(map(sort_key, fields.param_values(key)))) > 1]


def settings(runs: Sequence[StoredRun], apart_from: Iterable[str | None] = ()) -> list[str]:
    """The fewest names, in order, that tell the runs apart as well as all their parameters but the seed do."""
    fields = Fields(runs)
    given = [fields.values(name) for name in apart_from if name]
    keys = [tuple(sort_key(column[index]) for column in given) for index in range(len(runs))]
    chosen = []
    differing = differing_params(fields)
    seeds = list(filter(_SEED.fullmatch, differing))
    for name in differing:
        if name in seeds or any(_is_label(fields, name, seed) for seed in seeds):
            continue
        finer = [(*key, sort_key(params.get(name))) for key, params in zip(keys, fields.params, strict=True)]
        if len(set(finer)) > len(set(keys)):
            chosen.append(fields.unambiguous(name))
            keys = finer
    tasks = {(*key, run.task) for key, run in zip(keys, runs, strict=True)}
    return ["run.task", *chosen] if len(tasks) > len(set(keys)) else chosen


def _is_label(fields: Fields, name: str, seed: str) -> bool:
    """Whether the parameter is a folder that each run has for itself, or spells out the seed, as `ppo_seed3` does."""
    if _OUTPUT.fullmatch(name) and len({spell(params.get(name)) for params in fields.params}) == len(fields.params):
        return True
    return all(
        isinstance(label := params.get(name), str) and str(params.get(seed)) in re.findall(r"0*(\d+)", label)
        for params in fields.params
    )


def sort_key(value: Any) -> tuple[Any, ...]:
    """Hashable, and ordered across types. 1 equals 1.0, but not True."""
    if isinstance(value, bool):
        return (1, value)
    if isinstance(value, int | float):
        return (0, value) if value == value else (4,)
    if isinstance(value, list):
        return (3, *map(sort_key, value))
    return (5,) if value is None else (2, re.sub(r" at 0x[0-9a-fA-F]+", "", spell(value)))


def spell(value: Any) -> str:
    """Exact, so that two different values never look alike."""
    return clean_text(json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value))


def group_columns(groups: Sequence[Group], taken: Container[str]) -> dict[str, list[Any]]:
    """Per name, a value for each group, fit for a DataFrame whose other columns are `taken`."""
    return {
        PARAMETER_PREFIX + name if name in taken else name: [_hashable(group.values[name]) for group in groups]
        for name in groups[0].values
    }


def _hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return spell(value) if isinstance(value, dict) else value
