"""Finds the arrays near the top of a script's objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rla.state import graph, kinds

#: Beyond so many objects lie data.
_MOST_OBJECTS, _LONGEST_LIST, _LONGEST_DICT = 10_000, 200, 2000


def find(roots: Mapping[str, Any], is_wanted: Callable[[Any], bool]) -> dict[str, Any]:
    """By path, the nearest first. An object that several paths lead to is found under each."""
    found = {}
    queue: list[tuple[str, Any, tuple[int, ...]]] = [(name, obj, ()) for name, obj in roots.items()]
    for path, obj, holders in queue:
        if is_wanted(obj):
            found[path] = obj
        elif len(queue) < _MOST_OBJECTS and id(obj) not in holders:
            within = (*holders, id(obj))
            queue += [(path + step, member, within) for step, member in _members(obj)]
    return found


def _members(obj: Any) -> list[tuple[str, Any]]:
    kind = kinds.kind_of(obj)
    if kind not in (kinds.OBJECT, kinds.STATE_DICT, *kinds.CONTAINERS):
        return []
    if kind in kinds.CONTAINERS and len(obj) > (_LONGEST_DICT if kind is kinds.DICT else _LONGEST_LIST):
        return []
    if kind is kinds.TUPLE and (fields := getattr(type(obj), "_fields", None)):
        return [(f".{field}", item) for field, item in zip(fields, obj, strict=False)]
    return graph.members(obj)
