"""A model's hyper-parameters: the arguments that its class takes, as the model holds them."""

from __future__ import annotations

import inspect
from typing import Any

from rla.run.opening.contents import Described

#: These do not decide the result, or are state rather than settings.
_LEFT_OUT = {"self", "policy", "env", "device", "verbose", "tensorboard_log"}


def argument_names(model: Any) -> list[str]:
    inits = [vars(cls)["__init__"] for cls in type(model).__mro__[:-1] if "__init__" in vars(cls)]
    return list(dict.fromkeys(name for init in inits for name in inspect.signature(init).parameters))


def hyper_parameters(model: Any, total_timesteps: int) -> dict[str, Any]:
    found = {
        "algorithm": type(model).__name__,
        "policy": model.policy_class.__name__,
        "env": _name_of(model.get_env()),
        "n_envs": model.n_envs,
        "total_timesteps": total_timesteps,
    }
    names = [name for name in argument_names(model) if name in vars(model) and name not in _LEFT_OUT]
    return found | {name: _plain(vars(model)[name]) for name in names}


def _name_of(vec_env: Any) -> str:
    try:
        if vec_env.has_attr("spec") and (spec := vec_env.get_attr("spec", [0])[0]):
            return str(spec.id)
    except Exception:  # other libraries' vectorised environments implement only part of the interface
        pass
    inner = vec_env.unwrapped
    return type(inner.envs[0].unwrapped if hasattr(inner, "envs") else inner).__name__


def _plain(value: Any) -> Any:
    """SB3 wraps some numbers in schedules. A user's schedule is not called: it may keep state."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, type):
        return value.__name__
    if type(value).__name__ == "TrainFreq":
        return value.frequency if value.unit.value == "step" else [value.frequency, value.unit.value]
    if type(value).__name__ == "FloatSchedule":
        return _plain(value.value_schedule)
    if type(value).__name__ == "ConstantSchedule":
        return value.val
    if inspect.isfunction(value):
        # Its repr would be the same for `linear(3e-4)` and `linear(1e-3)`.
        held = [*value.__code__.co_consts, *inspect.getclosurevars(value).nonlocals.values()]
        numbers = ", ".join(repr(item) for item in held if isinstance(item, int | float))
        return Described.of(value, f"{value.__qualname__}({numbers})")
    return value
