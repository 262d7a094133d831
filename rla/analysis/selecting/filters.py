"""Picks the runs that a `where` filter describes."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from rla.analysis.selecting.fields import FACT_PREFIX, Fields
from rla.analysis.selecting.filter_syntax import Node, parse
from rla.errors import ConfigError, did_you_mean
from rla.store.manifest import CRASHED, FAILED, FINISHED, INTERRUPTED, RUNNING
from rla.stored.legacy import UNKNOWN
from rla.stored.run import StoredRun

STATUSES = (RUNNING, FINISHED, FAILED, INTERRUPTED, CRASHED, UNKNOWN)

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def select(runs: Sequence[StoredRun], where: str) -> list[StoredRun]:
    if not isinstance(where, str):
        raise ConfigError(f'A filter is text such as "lr < 1e-3 and seed == 0", not {where!r}.')
    if not where.strip():
        return list(runs)
    tree, fields = parse(where), Fields(runs)
    values_of = functools.cache(fields.values)

    def evaluate(node: Node) -> list[Any]:
        """One value per run. Nothing is short-circuited, so a misspelt name is always noticed."""
        if node.kind == "value":
            return [node.value] * len(runs)
        if node.kind == "name":
            return values_of(node.value)
        if node.kind in ("==", "!=", "in"):
            _check_equality(node, fields)
        per_run = zip(*map(evaluate, node.parts), strict=True) if node.parts else [()] * len(runs)
        return list(map(_operation(node.kind), per_run))

    return [run for run, is_chosen in zip(runs, evaluate(tree), strict=True) if is_chosen]


def _operation(kind: str) -> Callable[[Any], Any]:
    if kind in _ORDERINGS:
        return lambda pair: _is_ordered(_ORDERINGS[kind], *pair)
    operations: dict[str, Callable[[Any], Any]] = {
        "list": list,
        "and": all,
        "or": any,
        "not": lambda parts: not parts[0],
        "==": lambda pair: _is_equal(*pair),
        "!=": lambda pair: not _is_equal(*pair),
        "in": lambda pair: _is_in(*pair),
    }
    return operations[kind]


def _is_equal(left: Any, right: Any) -> bool:
    return bool(operator.eq(*_alike(left, right)))


def _is_ordered(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    try:
        return bool(compare(*_alike(left, right)))
    except TypeError:
        return False


def _is_in(item: Any, whole: Any) -> bool:
    if isinstance(whole, list):
        return any(_is_equal(item, member) for member in whole)
    return isinstance(item, str) and isinstance(whole, str) and item in whole


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """YAML and command lines often leave a number as text, such as '1e-3'."""
    with contextlib.suppress(ValueError):
        if isinstance(left, str) and type(right) in (int, float):
            return float(left), right
        if isinstance(right, str) and type(left) in (int, float):
            return left, float(right)
    return left, right


def _check_equality(node: Node, fields: Fields) -> None:
    """Catches the two slips that would otherwise select the wrong runs, or blame the wrong thing."""
    left, right = node.parts
    for member in right.parts if right.kind == "list" else (right,):
        if left.kind != "name" or not fields.runs:
            return
        if (
            member.kind == "name"
            and member.value not in fields.param_names
            and member.value in fields.values(left.value)
        ):
            raise ConfigError(f"Text in a filter needs quotes: write {member.value!r}.")
        is_status = left.value.removeprefix(FACT_PREFIX) == "status" and left.value not in fields.param_names
        if is_status and member.kind == "value" and member.value not in STATUSES:
            raise ConfigError(f"There is no status {member.value!r}.{did_you_mean(str(member.value), STATUSES)}")
