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


def group_runs(runs: Sequence[StoredRun], by: Names, fields: Fields | None = None) -> list[Group]:
    """In the order of their values: numbers by size, then text, then runs that lack the value."""
    if not runs:
        raise RunNotFoundError("No runs are selected. Check the root, task, date and filter.")
    fields = fields or Fields(runs)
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


def labels_of(groups: Sequence[Group]) -> list[str]:
    """Text is quoted where two groups would look alike without, as those of 1 and "1" do."""
    labels = [group.label for group in groups]
    if len(set(labels)) == len(labels):
        return labels
    return [
        Group({name: repr(value) if isinstance(value, str) else value for name, value in values.items()}, []).label
        for values, _ in groups
    ]


def differing_params(fields: Fields) -> list[str]:
    return [key for key in fields.param_names if differ(fields.param_values(key))]


def differ(values: list[Any]) -> bool:
    # Most parameters are equal in all runs, which this finds quickly.
    if values.count(values[0]) == len(values) and len(set(map(type, values))) == 1:
        return False
    return len(set(map(sort_key, values))) > 1


def sort_key(value: Any) -> tuple[Any, ...]:
    """Hashable, and ordered across types. 1 equals 1.0, but not True."""
    if isinstance(value, bool):
        return (1, value)
    if isinstance(value, int | float):
        return (0, value) if value == value else (4,)
    if isinstance(value, list):
        return (3, *map(sort_key, value))
    if isinstance(value, dict):
        return (6, *sorted((key, sort_key(inner)) for key, inner in value.items()))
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
