"""What a checkpoint holds for `load_policy`: how to build the policy, and the best one so far.

An evaluation comes in the middle of a rollout, and the next checkpoint after an update. So the best policy is copied
when its score is recorded, and travels in every later checkpoint. That way a resume takes it back with the history.
"""

from __future__ import annotations

import copy
import io
import math
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from rla.integrations.sb3.wrappers import describe_wrappers
from rla.text.notices import WarnOnce
from rla.text.redaction import secrets_in_state

#: The key under which EvalCallback records.
SCORE = "eval/mean_reward"

#: A class of the script is pickled with the globals that it names, which may be the model and its replay buffer.
_MAX_RECIPE_BYTES = 1 << 20


class PolicyKeeper:
    """One for all calls of a model's `learn` in a run."""

    def __init__(self, model: Any, warn_once: WarnOnce) -> None:
        self._model, self._warn_once = model, warn_once
        self.best: dict[str, Any] | None = None
        policy = uncompiled(model.policy)
        arguments = dict(model.policy_kwargs)
        if isinstance(model, OnPolicyAlgorithm) and model.use_sde:
            arguments["use_sde"] = True
        self._recipe = _pickled((type(policy), arguments), _MAX_RECIPE_BYTES)
        self._spaces = _pickled((model.observation_space, model.action_space), math.inf)

    def watch(self, logger: Any) -> None:
        """At `record` and not at `dump`, which may come after the next update."""
        record = logger.record
        if isinstance(record, _Recording):  # left by a call that raised
            record = record.record
        logger.record = _Recording(record, self._offer)

    def capture(self) -> dict[str, Any]:
        return {"policy_set_up": self._set_up(), "best": self.best}

    def _set_up(self) -> dict[str, Any]:
        return {
            "recipe": self._recipe,
            "python": tuple(sys.version_info[:2]),
            "spaces": self._spaces,
            "modules": module_classes(self._model.policy),
            "wrappers": describe_wrappers(self._model.env),
        }

    def _offer(self, value: Any) -> None:
        """The earliest wins a tie. NaN never wins."""
        try:
            score = float(value)
            if math.isnan(score) or (self.best and score <= self.best["score"]):
                return
            set_up = self._set_up()
            normalizers = [data for _, data in set_up["wrappers"] if data]
            self.best = {
                "score": score,
                "num_timesteps": self._model.num_timesteps,
                "parameters": {"policy": copy.deepcopy(uncompiled(self._model.policy).state_dict())},
                "vec_normalize": normalizers[-1] if normalizers else None,
                "policy_set_up": set_up,
            }
        except Exception as error:
            self._warn_once(
                "best policy", f"the policy with {SCORE} = {value!r:.40} is not kept: {error!r}. Training goes on."
            )


class _Recording:
    """Stands in for a logger's `record`."""

    def __init__(self, record: Callable[..., None], on_score: Callable[[Any], None]) -> None:
        self.record, self._on_score = record, on_score

    def __call__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> None:
        self.record(key, value, *args, **kwargs)
        if key == SCORE and value is not None:
            self._on_score(value)


class _LimitedFile(io.BytesIO):
    def __init__(self, limit: float) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise OverflowError
        return super().write(data)


def uncompiled(policy: Any) -> Any:
    return getattr(policy, "_orig_mod", policy)


def module_classes(policy: Any) -> dict[str, str]:
    """By path. Weights fit a network with another activation just as well."""
    return {path: type(module).__name__ for path, module in uncompiled(policy).named_modules() if path}


def _pickled(content: Any, limit: float) -> bytes | None:
    """As `model.save` does it, with the script's own classes by value. Without it, `load_policy` asks for `into`."""
    file = _LimitedFile(limit)
    try:
        cloudpickle.dump(content, file)
    except Exception:
        return None
    return None if secrets_in_state(file.getvalue()) else file.getvalue()
