"""The arrays of a model's buffers that have a row per step. Only the filled rows of a replay buffer are saved."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy

from rla.state import arrays, chunked

#: An attribute's name, and the key if it is a dict of arrays.
Place = tuple[str, Any]

#: Training writes these only up to the buffer's position. A subclass's own arrays may be anything, such as a sum tree.
_FILLED_IN_ORDER = (
    *("observations", "next_observations", "actions", "rewards", "dones", "timeouts"),
    *("infos", "ep_start", "ep_length"),
)


def names_of_step_arrays(buffer: Any) -> list[str]:
    def has_row_per_step(array: Any) -> bool:
        return isinstance(array, numpy.ndarray) and array.shape[:1] == (buffer.buffer_size,)

    return [name for name, value in vars(buffer).items() if all(map(has_row_per_step, _by_key(value).values()))]


def names_of_transitions(buffer: Any) -> list[str]:
    return [name for name in names_of_step_arrays(buffer) if name in _FILLED_IN_ORDER]


def filled_rows(buffer: Any, names: Collection[str]) -> dict[Place, Any]:
    """Views of the live arrays."""
    # With optimize_memory_usage, the next row already holds an observation.
    count = buffer.buffer_size if buffer.full else buffer.pos + 1
    whole = {(name, key): array for name in names for key, array in _by_key(vars(buffer)[name]).items()}
    return {place: chunked.as_buffer(array[:count]) for place, array in whole.items()}


def check_size(size: int | None, saved_size: int | None) -> None:
    if size != saved_size:
        raise ValueError(f"it has {size} places, but was saved with {saved_size}")


def put_rows(buffer: Any, saved: Mapping[Place, Any]) -> None:
    for (name, key), rows in saved.items():
        array = _by_key(getattr(buffer, name, None)).get(key)
        if array is None:
            raise ValueError(f"it has no {name}, with which it was saved")
        arrays.assign(array[: rows.shape[0]], rows)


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


def _by_key(value: Any) -> dict[Any, Any]:
    """With a Dict space, an attribute holds an array per key."""
    return value if isinstance(value, dict) and value else {None: value}
