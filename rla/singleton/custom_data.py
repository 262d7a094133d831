"""The rules of `tester.add_custom_data`."""

from __future__ import annotations

from collections import deque
from typing import Any

from rla.errors import ConfigError, UsageError, did_you_mean
from rla.metrics.values import as_array


def add(store: dict[Any, Any], key: Any, data: Any, dtype: type, max_len: int | None, mode: str) -> None:
    if mode not in ("append", "replace"):
        raise ConfigError(f"mode must be 'append' or 'replace', not {mode!r}.")
    if mode == "replace" or not (isinstance(dtype, type) and issubclass(dtype, list | deque)):
        store[key] = data
        return
    limit = max_len if max_len and max_len > 0 else None
    values = store.setdefault(key, deque(maxlen=limit) if issubclass(dtype, deque) else [])
    if not isinstance(values, list | deque):
        raise UsageError(f"The custom data {key!r} is a single value, so nothing can be appended. Pass mode='replace'.")
    values.append(data)
    while limit and len(values) > limit:
        del values[0]


def mean(store: dict[Any, Any], key: Any) -> float:
    if key not in store:
        hint = did_you_mean(str(key), map(str, store)) or " Call add_custom_data first."
        raise UsageError(f"There is no custom data {key!r}.{hint}")
    values = store[key]
    try:
        array = as_array(values if hasattr(values, "__len__") else [values])
        return float(array.mean()) if array.size else float("nan")
    except (TypeError, ValueError, LookupError):
        raise UsageError(f"The custom data {key!r} is not numbers, so it has no mean. Use get_custom_data.") from None
