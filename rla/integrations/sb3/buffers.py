"""The arrays of a model's buffers that have a row per step. Only the filled rows of a replay buffer are saved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy

#: An attribute's name, and the key if it is a dict of arrays.
Place = tuple[str, Any]


def step_arrays(buffer: Any) -> dict[Place, Any]:
    found = {}
    for name, value in vars(buffer).items():
        arrays = value if isinstance(value, dict) else {None: value}
        if all(
            isinstance(array, numpy.ndarray) and array.shape[:1] == (buffer.buffer_size,) for array in arrays.values()
        ):
            found |= {(name, key): array for key, array in arrays.items()}
    return found


def filled_rows(buffer: Any) -> dict[Place, Any]:
    """Views of the live arrays."""
    # With optimize_memory_usage, the next row already holds an observation.
    count = buffer.buffer_size if buffer.full else buffer.pos + 1
    return {place: array[:count] for place, array in step_arrays(buffer).items()}


def check_size(size: int | None, saved_size: int | None) -> None:
    if size != saved_size:
        raise ValueError(f"it has {size} places, but was saved with {saved_size}")


def put_rows(buffer: Any, saved: Mapping[Place, Any]) -> None:
    arrays = step_arrays(buffer)
    for name, _ in arrays.keys() ^ saved.keys():
        raise ValueError(f"its array {name!r} is in only one of the buffer and the checkpoint")
    for place, rows in saved.items():
        arrays[place][: len(rows)] = rows


def start_new_episodes(model: Any) -> None:
    """For environments that could not be restored. The replay buffer must not join the old episodes to the new."""
    buffer: Any = getattr(model, "replay_buffer", None)
    if hasattr(buffer, "truncate_last_trajectory"):
        buffer.truncate_last_trajectory()
    elif getattr(buffer, "optimize_memory_usage", False) or getattr(buffer, "n_steps", 1) > 1:
        # These read on past a transition.
        last = buffer.pos - 1
        buffer.timeouts[last] = numpy.maximum(buffer.timeouts[last], 1 - buffer.dones[last])
        buffer.dones[last] = True
    model._last_obs = model.env.reset()
    model._last_episode_starts = numpy.ones(model.n_envs, dtype=bool)
    if (normalize := model.get_vec_normalize_env()) is not None:
        model._last_original_obs = normalize.get_original_obs()
