"""The wrappers of a vectorised environment: notes those of training, and gives another environment their statistics."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Sequence
from typing import Any

import gymnasium
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize

from rla.errors import CheckpointError, ConfigError
from rla.text import notices

#: The name of its class, and for a VecNormalize the bytes that its `save` would write.
Wrapper = tuple[str, bytes | None]

#: These change no value that a policy sees. SB3 adds the last by itself.
_NEUTRAL = ("VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage")
#: A VecNormalize's attributes that describe the environment under it.
_OF_THE_ENVIRONMENT = (
    *("num_envs", "observation_space", "action_space", "render_mode", "metadata"),
    *("venv", "reset_infos", "_seeds", "_options", "old_obs", "old_reward"),
)


def describe_wrappers(env: Any) -> list[Wrapper]:
    """The innermost first."""
    return [(type(one).__name__, pickle.dumps(one) if isinstance(one, VecNormalize) else None) for one in _layers(env)]


class EvaluationEnv:
    """`env` is the caller's, wrapped as in training. What the caller gave is unchanged until `set_statistics`."""

    def __init__(self, env: Any, trained: Sequence[Wrapper], spaces: tuple[Any, Any] | None) -> None:
        self._trained = trained
        self._saved = [_load_normalize(name, data) for name, data in trained if data]
        env = _vectorized(env)
        self._given = [type(layer).__name__ for layer in _layers(env)]
        if not _normalizers(env):
            env = self._add_normalizers(env)
        self._check_normalizers(env)
        self._check_order(env)
        self.env = BaseAlgorithm._wrap_env(env)
        if spaces:
            try:
                check_for_correct_spaces(self.env, *spaces)
            except ValueError as error:
                raise self._mismatch(str(error)) from None

    def set_statistics(self) -> None:
        for layer, saved in zip(_normalizers(self.env), self._saved, strict=True):
            vars(layer).update({name: value for name, value in vars(saved).items() if name not in _OF_THE_ENVIRONMENT})
            layer.training = layer.norm_reward = False

    def warn_of_doubts(self) -> None:
        for name, data in self._trained:
            if not data and name not in (*_NEUTRAL, *self._given):
                notices.warn(
                    f"the policy was trained under {name}, which env lacks. "
                    "If that changes observations or actions, the policy acts wrongly without it."
                )
        with contextlib.suppress(Exception):  # other libraries' environments implement only part of the interface
            if any(self.env.env_is_wrapped(gymnasium.wrappers.NormalizeObservation)):
                notices.warn(
                    "env has gymnasium's NormalizeObservation, which load_policy gives no statistics. "
                    "Set them yourself, or train with VecNormalize."
                )

    def _add_normalizers(self, env: Any) -> Any:
        for saved in self._saved:
            self._check_fits(saved, env)
            env = VecNormalize(env, norm_obs=saved.norm_obs, norm_obs_keys=saved.norm_obs_keys, clip_obs=saved.clip_obs)
        return env

    def _check_normalizers(self, env: Any) -> None:
        layers = _normalizers(env)
        if len(layers) != len(self._saved):
            raise self._mismatch(f"it has {len(layers)} VecNormalize, and training had {len(self._saved)}")
        for layer, saved in zip(layers, self._saved, strict=True):
            if type(layer).__name__ != type(saved).__name__:
                raise self._mismatch(f"it needs a {type(saved).__name__}")
            self._check_fits(saved, layer)

    def _check_fits(self, saved: Any, env: Any) -> None:
        shape, given = get_obs_shape(saved.observation_space), get_obs_shape(env.observation_space)
        if shape != given:
            raise self._mismatch(f"VecNormalize had observations of shape {shape}, and would get {given}")

    def _check_order(self, env: Any) -> None:
        """A wrapper that got normalised observations in training must get them again, and the other way round."""
        trained = _normalizers_under([(name, bool(data)) for name, data in self._trained])
        given = _normalizers_under([(type(one).__name__, isinstance(one, VecNormalize)) for one in _layers(env)])
        for name in trained.keys() & given.keys():
            if trained[name] != given[name] and name not in _NEUTRAL:
                raise self._mismatch(f"{name} is not where it was, relative to VecNormalize")

    def _mismatch(self, what: str) -> ConfigError:
        wrapped = "env"
        for name, _ in self._trained:
            wrapped = f"{name}({wrapped})"
        return ConfigError(
            f"env does not fit the policy: {what}. Give the environment of training, with its wrappers: {wrapped}."
        )


def _layers(env: Any) -> list[Any]:
    """The innermost first."""
    layers = []
    while isinstance(env, VecEnvWrapper):
        layers.append(env)
        env = env.venv
    return layers[::-1]


def _normalizers(env: Any) -> list[Any]:
    return [layer for layer in _layers(env) if isinstance(layer, VecNormalize)]


def _normalizers_under(layers: Sequence[tuple[str, bool]]) -> dict[str, set[int]]:
    """By the name of each other wrapper, how many VecNormalize are under it."""
    counts: dict[str, set[int]] = {}
    count = 0
    for name, normalizes in layers:
        if normalizes:
            count += 1
        else:
            counts.setdefault(name, set()).add(count)
    return counts


def _vectorized(env: Any) -> Any:
    """Not SB3's own way, which would transpose images before they are normalised."""
    if isinstance(env, VecEnv):
        return env
    if not isinstance(env, str | gymnasium.Env):
        raise ConfigError(f"env must be a VecEnv, a gymnasium environment or the id of one, not {env!r:.80}.")
    env = maybe_make_env(env, verbose=0)
    return DummyVecEnv([lambda: env if is_wrapped(env, Monitor) else Monitor(env)])


def _load_normalize(name: str, data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except (AttributeError, ImportError) as error:
        raise CheckpointError(f"The run's {name} cannot be loaded ({error}). Define or import that first.") from error
