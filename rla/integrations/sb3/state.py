"""Everything that decides how `learn` goes on: the model, its buffer, its environments and the other callbacks."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from rla.integrations.sb3 import attributes, envs
from rla.integrations.sb3.settings import argument_names
from rla.integrations.training import Training

_OF_THIS_CALL = {"start_time", "_total_timesteps", "_num_timesteps_at_start", "lr_schedule", "exploration_schedule"}
_NOT_CALLBACK_STATE = {"locals", "globals", "pbar"}
_PENDING = ("name_to_value", "name_to_count", "name_to_excluded")
_NOISE = ("exploration_mat", "exploration_matrices")


class ModelState:
    def __init__(self, model: Any, root_callback: Any, own_callback: Any, training: Training) -> None:
        self._model, self._training = model, training
        self._own_callback = own_callback
        self._callbacks = attributes.numbered([one for one in _callbacks(root_callback) if one is not own_callback])
        self._envs = {"env": model.env} | {
            f"{label}.{name}": value
            for label, callback in self._callbacks.items()
            for name, value in vars(callback).items()
            if isinstance(value, VecEnv) and value is not model.env
        }
        self.vec_envs = list(self._envs.values())
        self._buffer: Any = getattr(model, "replay_buffer", None)
        modules, _ = model._get_torch_save_params()
        self._left_out = {*model._excluded_save_params(), *modules, *_OF_THIS_CALL}
        # A setting is saved only once training has changed it, so that the script's own value counts otherwise.
        settings = {name: vars(model)[name] for name in argument_names(model) if name in vars(model)}
        self._settings = training.slot.notes.setdefault("settings", settings)
        self._first = {id(callback): dict(vars(callback)) for callback in self._callbacks.values()}

    def capture(self) -> dict[str, Any]:
        """Refers to the live arrays: the tracker makes the one copy."""
        model, trouble = self._model, self._training.core.folder.text.trouble
        frozen = attributes.freeze(self._objects(), self._is_state, self._shared())
        states = {label: envs.capture(env) for label, env in self._envs.items()}
        if gaps := list(dict.fromkeys(gap for state in states.values() for gap in state["gaps"])):
            trouble.once(
                "sb3 env",
                f"the state of {', '.join(gaps)} cannot be saved, so a resume starts new episodes and is not exact. "
                "To make it exact, give the environment state_dict and load_state_dict methods.",
            )
        if frozen["lost"]:
            trouble.once(
                "sb3 lost", f"{', '.join(frozen['lost'])} cannot be pickled, and will start afresh on a resume."
            )
        return {
            "num_timesteps": model.num_timesteps,
            "parameters": model.get_parameters(),
            # For users, as `VecNormalize.save` writes it. A copy of the object could not be pickled again.
            "vec_normalize": pickle.dumps(normalize) if (normalize := model.get_vec_normalize_env()) else None,
            "replay_buffer": {place: array[: self._filled()] for place, array in self._arrays().items()},
            "noise": [{name: getattr(one, name).detach() for name in _NOISE} for one in self._noisy()],
            "envs": states,
            "attributes": frozen,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        model, restoring = self._model, self._training.restoring
        with restoring("model"):
            model.set_parameters(saved["parameters"], exact_match=True, device=model.device)
            for distribution, noise in zip(self._noisy(), saved["noise"], strict=True):
                vars(distribution).update({name: tensor.to(model.device) for name, tensor in noise.items()})
            size = getattr(self._buffer, "buffer_size", None)
            attributes.thaw(saved["attributes"], self._objects(), self._shared())
        with restoring("replay_buffer"):
            if size != (saved_size := getattr(self._buffer, "buffer_size", None)):
                raise ValueError(f"it has {size} places, but was saved with {saved_size}")
            for place, array in self._arrays().items():
                rows = saved["replay_buffer"][place]
                array[: len(rows)] = rows
        for label, env in self._envs.items():
            if label in saved["envs"]:
                with restoring(label):
                    envs.restore(env, saved["envs"][label])
        if saved["envs"]["env"]["gaps"]:
            self._start_new_episodes()

    def _start_new_episodes(self) -> None:
        model, buffer = self._model, self._buffer
        if hasattr(buffer, "truncate_last_trajectory"):
            buffer.truncate_last_trajectory()
        elif getattr(buffer, "optimize_memory_usage", False) or getattr(buffer, "n_steps", 1) > 1:
            # These read on past a transition, which would now lead into another episode.
            last = buffer.pos - 1
            buffer.timeouts[last] = numpy.maximum(buffer.timeouts[last], 1 - buffer.dones[last])
            buffer.dones[last] = True
        model._last_obs = model.env.reset()
        model._last_episode_starts = numpy.ones(model.n_envs, dtype=bool)
        if (normalize := model.get_vec_normalize_env()) is not None:
            model._last_original_obs = normalize.get_original_obs()

    def _objects(self) -> dict[str, Any]:
        model = self._model
        own = {"model": model, "replay_buffer": self._buffer, "action_noise": model.action_noise}
        own |= {"logger": model.logger} if hasattr(model.logger, "__dict__") else {}
        return {label: obj for label, obj in own.items() if obj is not None} | self._callbacks

    def _shared(self) -> dict[str, Any]:
        return {"policy": self._model.policy, "rla": self._own_callback, **self._envs}

    def _is_state(self, obj: Any, name: str, value: Any) -> bool:
        if obj is self._model:
            # Lists of tensors are views of the networks' batch statistics.
            is_view = isinstance(value, list) and all(isinstance(item, torch.Tensor) for item in value) and value
            return not (name in self._left_out or self._settings.get(name, ...) is value or is_view)
        if obj is self._buffer:
            return name != "device" and not any(place[0] == name for place in self._arrays())
        if obj is self._model.logger:
            return name in _PENDING
        if id(obj) in self._first:
            is_setting = (
                isinstance(value, str | int | float | PurePath) and self._first[id(obj)].get(name, ...) is value
            )
            return not (name in _NOT_CALLBACK_STATE or is_setting or _holds_callbacks(value))
        return True

    def _arrays(self) -> dict[tuple[str, Any], Any]:
        """The buffer's arrays that have a row per transition."""
        return {
            (name, key): array
            for name, value in getattr(self._buffer, "__dict__", {}).items()
            for key, array in (value.items() if isinstance(value, dict) else [(None, value)])
            if isinstance(array, numpy.ndarray) and array.shape[:1] == (self._buffer.buffer_size,)
        }

    def _filled(self) -> int:
        # With optimize_memory_usage, the next row already holds an observation.
        return int(self._buffer.buffer_size if self._buffer.full else self._buffer.pos + 1)

    def _noisy(self) -> list[Any]:
        """gSDE draws its noise just before a rollout starts."""
        found = [vars(module).get("action_dist") for module in self._model.policy.modules()]
        return [one for one in found if getattr(one, _NOISE[0], None) is not None]


def _holds_callbacks(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, BaseCallback) for item in value)


def _callbacks(callback: Any, seen: set[int] | None = None) -> Iterator[Any]:
    seen = set() if seen is None else seen
    if isinstance(callback, BaseCallback) and id(callback) not in seen:
        seen.add(id(callback))
        yield callback
        for value in list(vars(callback).values()):
            for item in value if _holds_callbacks(value) else [value]:
                yield from _callbacks(item, seen)
