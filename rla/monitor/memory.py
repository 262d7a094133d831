"""Which variables hold the most memory."""

from __future__ import annotations

import sys
import types
from collections import deque
from collections.abc import Mapping
from typing import Any

#: Objects looked at per variable.
MAX_OBJECTS = 200_000
_SAMPLE = 1000

_NOT_DATA = (types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType, type)


def largest(variables: Mapping[str, Any], count: int = 10) -> list[tuple[str, int]]:
    sizes = [
        (name, size_of(value))
        for name, value in variables.items()
        if not name.startswith("__") and not isinstance(value, _NOT_DATA)
    ]
    return sorted(sizes, key=lambda item: -item[1])[:count]


def size_of(root: Any) -> int:
    """Bytes reachable from `root`, counting the storage of arrays and tensors."""
    total = 0.0
    seen: set[int] = set()
    queue: deque[tuple[Any, float]] = deque([(root, 1.0)])
    while queue and len(seen) < MAX_OBJECTS:
        obj, weight = queue.popleft()
        if id(obj) in seen or isinstance(obj, _NOT_DATA):
            continue
        seen.add(id(obj))
        try:
            if (storage := _storage_bytes(obj)) is not None:
                total += weight * storage
                continue
            total += weight * sys.getsizeof(obj)
            children = _children(obj)
        except Exception:
            continue
        # A buffer of a million transitions is judged by a thousand of them.
        sample = children[:: max(len(children) // _SAMPLE, 1)]
        queue.extend((child, weight * len(children) / len(sample)) for child in sample)
    return round(total)


def _storage_bytes(obj: Any) -> int | None:
    if hasattr(type(obj), "nbytes"):
        return int(obj.nbytes)
    if type(obj).__module__.startswith("tensorflow") and hasattr(obj, "dtype") and hasattr(obj, "shape"):
        return int(obj.shape.num_elements() * obj.dtype.size)
    return sys.getsizeof(obj) if type(obj).__module__.startswith("pandas") else None


def _children(obj: Any) -> list[Any]:
    if isinstance(obj, dict):
        return list(obj.values())
    if isinstance(obj, list | tuple | set | frozenset | deque):
        return list(obj)
    return list(getattr(obj, "__dict__", {}).values())
