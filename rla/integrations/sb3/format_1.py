"""Resumes a model from a checkpoint of format 1, which holds the attributes of each object as a pickle."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from rla.checkpoints import pickles
from rla.checkpoints.by_position import parts, stateful
from rla.integrations.sb3 import buffers
from rla.integrations.sb3.parts import find_callbacks
from rla.integrations.training import Training
from rla.state.matching import restoring

#: A worker can only be told to set an attribute of its environment, and to call one.
_HOOK = "_rla_call"


def is_format_1(saved: Mapping[str, Any]) -> bool:
    return "attributes" in saved


def restore(saved: Mapping[str, Any], model: Any, root_callback: Any, own_callback: Any, training: Training) -> None:
    callbacks = _numbered([one for one in find_callbacks(root_callback) if one is not own_callback])
    envs = {"env": model.env}
    for label, callback in callbacks.items():
        held = {name: value for name, value in vars(callback).items() if isinstance(value, VecEnv)}
        envs |= {f"{label}.{name}": env for name, env in held.items() if env is not model.env}
    buffer = getattr(model, "replay_buffer", None)
    size = getattr(buffer, "buffer_size", None)
    own = {"model": model, "replay_buffer": buffer, "action_noise": model.action_noise, "logger": model.logger}
    objects = {label: obj for label, obj in own.items() if obj is not None} | callbacks

    with restoring("model"):
        model.set_parameters(saved["parameters"], exact_match=True, device=model.device)
        for distribution, noise in zip(_noisy_distributions(model), saved["noise"], strict=True):
            vars(distribution).update({name: tensor.to(model.device) for name, tensor in noise.items()})
        _set_attributes(saved["attributes"], objects, {"policy": model.policy, "rla": own_callback, **envs})
    if buffer is not None:
        with restoring("model.replay_buffer"):
            buffers.check_size(size, buffer.buffer_size)
            buffers.put_rows(buffer, saved["replay_buffer"])
    for label, env in envs.items():
        if label in saved["envs"]:
            with restoring(label):
                _restore_vec_env(env, saved["envs"][label])
    if saved["envs"]["env"]["gaps"]:
        buffers.start_new_episodes(model)
    if lost := _not_saved(saved, model):
        training.run.resume.record_problem(
            f"the checkpoint is of format 1 and lacks the state of {', '.join(lost)}, so this resume is not exact."
        )


def vec_env_layers(saved: Mapping[str, Any]) -> list[tuple[str, list[str]]]:
    """The class and the attributes of the model's environment and of each that it wraps, the outermost first."""

    class Unpickler(pickles.LENIENT):  # type: ignore[misc,valid-type]
        def persistent_load(self, label: str) -> None:
            return None

    by_label = Unpickler(io.BytesIO(saved["envs"]["env"]["vec"]["pickled"])).load()
    return [(label.partition(" ")[0], list(attributes)) for label, attributes in by_label.items()]


def _not_saved(saved: Mapping[str, Any], model: Any) -> list[str]:
    lost = [gap for env in saved["envs"].values() for gap in env["gaps"]] + saved["attributes"]["lost"]
    if hasattr(model, "_last_lstm_states"):
        lost.append("model._last_lstm_states")
    return list(dict.fromkeys(lost))


def _noisy_distributions(model: Any) -> list[Any]:
    found = [vars(module).get("action_dist") for module in model.policy.modules()]
    return [one for one in found if getattr(one, "exploration_mat", None) is not None]


def _numbered(objects: list[Any]) -> dict[str, Any]:
    labelled: dict[str, Any] = {}
    counts: dict[str, int] = {}
    for obj in objects:
        kind = type(obj).__name__
        counts[kind] = counts.get(kind, 0) + 1
        labelled[kind if counts[kind] == 1 else f"{kind} {counts[kind]}"] = obj
    return labelled


def _set_attributes(saved: Mapping[str, Any], objects: Mapping[str, Any], shared: Mapping[str, Any]) -> None:
    """The pickle refers to `objects` and `shared` by label. "in_place" has the state of modules and generators."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, label: str) -> Any:
            return objects.get(label, shared.get(label))

    values = Unpickler(io.BytesIO(saved["pickled"])).load()
    for (label, name), state in saved["in_place"].items():
        live = objects.get(label)
        if name is not None:
            live = getattr(live, "__dict__", {}).get(name)
        kind = stateful.rng_kind(live) or parts.kind_of_part(live)
        if kind:
            kind.restore(live, state)
            values[label].pop(name, None)
    for label, own in values.items():
        if label in objects:
            vars(objects[label]).update(own)


def _restore_vec_env(vec_env: Any, saved: Mapping[str, Any]) -> None:
    if saved["envs"] and len(saved["envs"]) != vec_env.num_envs:
        raise ValueError(f"there are {vec_env.num_envs} environments, but {len(saved['envs'])} were saved")
    layers = [vec_env]
    while isinstance(layers[-1], VecEnvWrapper):
        layers.append(layers[-1].venv)
    base = layers[-1]
    _set_attributes(saved["vec"], _numbered(layers), {"base": base})
    for index, state in enumerate(saved["envs"]):
        if isinstance(base, DummyVecEnv):
            _restore_env(base.envs[index], state)
        elif isinstance(base, SubprocVecEnv):
            base.set_attr(_HOOK, _restore_in_worker, indices=index)
            (error,) = base.env_method(_HOOK, state, indices=index)
            if error:
                raise ValueError(error)


def _restore_in_worker(saved: Mapping[str, Any]) -> str | None:
    env = sys._getframe(1).f_locals["env"]
    vars(env).pop(_HOOK, None)
    try:
        _restore_env(env, saved)
    except Exception as error:  # it would end the worker
        return f"{type(error).__name__}: {error}"
    return None


def _restore_env(env: Any, saved: Mapping[str, Any]) -> None:
    layers = [env]
    while layers[-1].unwrapped is not layers[-1] and not stateful.has_state_dict(layers[-1]):
        layers.append(layers[-1].env)
    labelled = _numbered(layers)
    if list(labelled)[-1] != saved["layers"][-1]:
        raise ValueError(f"it is a {list(labelled)[-1]}, but was saved as a {saved['layers'][-1]}")
    _set_attributes(saved["state"], labelled, {})
