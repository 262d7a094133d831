"""The state of a vectorised environment: its own wrappers, and each environment's, in whichever process."""

from __future__ import annotations

from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper

from rla.checkpoints.tracking import stateful
from rla.integrations.sb3 import attributes, workers

_NOT_STATE = {
    # How it was made.
    *("spec", "_cached_spec", "_saved_kwargs", "metadata", "render_mode", "class_attributes"),
    # The process's own: files, windows, pipes, and the wall clock.
    *("results_writer", "t_start", "screen", "surf", "clock", "window", "viewer", "video_recorder"),
    *("envs", "remotes", "work_remotes", "processes", "waiting", "closed"),
}


def capture(vec_env: Any) -> dict[str, Any]:
    """Its "gaps" say what could not be saved."""
    layers = _vec_layers(vec_env)
    base = layers[-1]
    is_known = isinstance(base, DummyVecEnv | SubprocVecEnv) or stateful.has_state_dict(base)
    frozen = attributes.freeze(attributes.numbered(layers if is_known else layers[:-1]), _is_state, {"base": base})
    envs = _for_each(base, _capture_env, [None] * base.num_envs)
    gaps = [gap for env in envs for gap in env["gaps"]] + ([] if is_known else [type(base).__name__])
    return {"vec": frozen, "envs": envs, "gaps": list(dict.fromkeys(gaps + frozen["lost"]))}


def restore(vec_env: Any, state: dict[str, Any]) -> None:
    layers = _vec_layers(vec_env)
    if state["envs"] and len(state["envs"]) != vec_env.num_envs:
        raise ValueError(f"there are {vec_env.num_envs} environments, but {len(state['envs'])} were saved")
    attributes.thaw(state["vec"], attributes.numbered(layers), {"base": layers[-1]})
    _for_each(layers[-1], _restore_env, state["envs"])


def _for_each(base: Any, function: Any, arguments: list[Any]) -> list[Any]:
    if isinstance(base, SubprocVecEnv):
        return workers.call(base, function, arguments)
    envs = base.envs if isinstance(base, DummyVecEnv) else []
    return [function(env, argument) for env, argument in zip(envs, arguments, strict=False)]


def _vec_layers(vec_env: Any) -> list[Any]:
    return [vec_env, *_vec_layers(vec_env.venv)] if isinstance(vec_env, VecEnvWrapper) else [vec_env]


def _layers(env: Any) -> list[Any]:
    """Outermost first, down to the first that can give its state itself."""
    return [env] if env.unwrapped is env or stateful.has_state_dict(env) else [env, *_layers(env.env)]


def _is_simulator(layer: Any) -> bool:
    """Gymnasium's mark of a state that lives outside Python."""
    return "_ezpickle_args" in vars(layer) and not stateful.has_state_dict(layer)


def _is_state(layer: Any, name: str, value: Any) -> bool:
    if _is_simulator(layer):
        return name in ("_np_random", "action_space")
    return name not in _NOT_STATE and name != workers.HOOK


def _capture_env(env: Any, _: None) -> dict[str, Any]:
    layers = attributes.numbered(_layers(env))
    frozen = attributes.freeze(layers, _is_state, {})
    simulators = [label for label, layer in layers.items() if _is_simulator(layer)]
    return {"layers": list(layers), "state": frozen, "gaps": simulators + frozen["lost"]}


def _restore_env(env: Any, saved: dict[str, Any]) -> None:
    layers = attributes.numbered(_layers(env))
    if list(layers)[-1] != saved["layers"][-1]:
        raise ValueError(f"it is a {list(layers)[-1]}, but was saved as a {saved['layers'][-1]}")
    attributes.thaw(saved["state"], layers, {})
