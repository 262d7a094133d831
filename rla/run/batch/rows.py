"""Splits what `runs.log` is given into one row for each run. All is checked before any row is written."""

from __future__ import annotations

from typing import Any

import numpy as np

from rla.errors import ConfigError
from rla.metrics.series import flatten


def split_by_run(values: Any, count: int) -> list[dict[str, Any]]:
    columns = {key: _by_run(f"{key!r}", array, count) for key, array in flatten(values, "runs.log").items()}
    return [{key: column[index] for key, column in columns.items()} for index in range(count)]


def steps_by_run(step: Any, count: int) -> list[Any]:
    return list(_by_run("step", np.asarray(step), count))


def _by_run(name: str, array: np.ndarray[Any, Any], count: int) -> Any:
    if array.ndim == 0:
        return [array[()]] * count
    if len(array) != count:
        raise ConfigError(
            f"runs.log: {name} has the shape {array.shape}, but the leading axis is the run, and there are {count:,}. "
            "Give one value for each run, or a scalar for all. For rows over time, use runs.log_series."
        )
    return array
