"""From a stored run to a policy, and an environment that gives it observations as training did."""

from __future__ import annotations

import functools
import math
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any

import pandas
import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from rla.checkpoints import formats, loading, pickles
from rla.checkpoints.listing import DEFAULT_NAME, Checkpoint
from rla.checkpoints.retention import best_of
from rla.errors import CheckpointError, CheckpointNotFoundError, ConfigError, did_you_mean
from rla.integrations.sb3 import earlier_policies
from rla.integrations.sb3.keeping import SCORE, module_classes, uncompiled
from rla.integrations.sb3.wrappers import EvaluationEnv
from rla.run.resume import read_state
from rla.state.snapshot import Snapshot
from rla.stored import legacy
from rla.stored.run import StoredRun, shared_paths
from rla.text import notices

_FIRST_MODEL = "trained"
_USE_INTO = "Build the model as the training script does, and pass it as into=model."

Saved = Mapping[str, Any]


def load_policy(
    run: StoredRun, env: Any, which: str | int = "best", *, name: str | None = None, into: Any = None
) -> tuple[BasePolicy, VecEnv]:
    """`(policy, env)` for evaluation: use both. Runs a pickle: load only what you trust.

    Args:
        run: From `rla.runs`. It is only read.
        env: A VecEnv, a gymnasium environment or its id. What is returned normalises its observations with the
            policy's statistics, frozen, and leaves rewards as they are. A VecNormalize that it has is set in place.
        which: "best" for the policy that earned the highest `eval/mean_reward`, "latest", or a checkpoint's step.
        name: In a run with several models: "trained", "trained_2" and so on.
        into: A model or policy to fill, in place of a new policy on the CPU.
    """
    if not isinstance(run, StoredRun):
        raise ConfigError(f'load_policy takes one stored run, such as rla.runs("runs", "task")[-1], not {run!r:.80}.')
    policy = getattr(into, "policy", into)
    if into is not None and not isinstance(uncompiled(policy), BasePolicy):
        raise ConfigError(f"into takes a model or a policy of stable-baselines3, not {into!r:.80}.")
    name, saved = _read(run, which, name)
    set_up = saved.get("policy_set_up") or {"wrappers": earlier_policies.find_wrappers(saved)}
    spaces = pickle.loads(set_up["spaces"]) if set_up.get("spaces") else None
    evaluation = EvaluationEnv(env, set_up["wrappers"], spaces)
    # Building a network draws random numbers, and the caller may be a training that has to stay reproducible.
    with torch.random.fork_rng(devices=[]):
        if policy is None:
            params = run.params if name == _FIRST_MODEL else {}
            policy = _build(functools.partial(_recipe, set_up, params), evaluation.env)
        _fill(uncompiled(policy), saved["parameters"]["policy"], set_up.get("modules"))
    evaluation.set_statistics()
    evaluation.warn_of_doubts()
    return policy, evaluation.env


def _read(run: StoredRun, which: Any, name: str | None) -> tuple[str, Saved]:
    """The model's name, and what was saved of it."""
    paths = shared_paths(run)
    scan = legacy.checkpoint_scanner(paths)
    is_best = isinstance(which, str) and which == "best"
    # Scores that the script gave to checkpoints come first, as in `load_checkpoint`.
    has_scores = is_best and best_of([one for one in scan(paths.checkpoint) if one.name == DEFAULT_NAME], "max")
    at = "latest" if is_best and not has_scores else which
    # This way of reading leaves the replay buffer's chunks on disk.
    read = functools.partial(formats.read, reading=pickles.TO_RESTORE, map_location="cpu")
    checkpoint, content = loading.load(paths.checkpoint, DEFAULT_NAME, at, read, scan, checks_packs=False)
    models = _models_in(content.payload if isinstance(content, Snapshot) else content)
    name = _choose(models, name, checkpoint.stem)
    if has_scores:
        return name, _scored(models[name], checkpoint)
    if is_best:
        # Several models log under one key.
        logged = _highest_logged(run) if len(models) == 1 else math.nan
        return name, _kept_best(models[name], logged, run)
    return name, models[name]


def _scored(saved: Saved, checkpoint: Checkpoint) -> Saved:
    """One that `learn` saved has its score from the script's checkpoint of that step, from before the update."""
    if read_state(checkpoint).within_step:
        return saved
    best: Saved | None = saved.get("best")
    if best and (best["score"], best["num_timesteps"]) == (checkpoint.score, checkpoint.step):
        return best
    raise CheckpointError(
        f"{checkpoint.stem} has the best score, but learn saved that step again, so its weights may not be those that "
        f"earned it. Ask for step {checkpoint.step} to have them anyway. In a callback, give the score to "
        f'self.logger.record("{SCORE}", score), and not to run.checkpoint.'
    )


def _kept_best(saved: Saved, logged: float, run: StoredRun) -> Saved:
    best: Saved | None = saved.get("best")
    if not best:
        raise _no_best(run, logged)
    if logged > best["score"] and not math.isclose(logged, best["score"], rel_tol=1e-6):
        notices.warn(
            f"the run logged {SCORE} = {logged:g}, but its latest checkpoint does not hold the policy that earned it. "
            f"This is the best that it holds, with {best['score']:g} at step {best['num_timesteps']:,}."
        )
    return best


def _models_in(payload: Any) -> dict[str, Saved]:
    return {
        name: saved
        for name, saved in (payload.items() if isinstance(payload, Mapping) else ())
        if isinstance(saved, Mapping) and {"parameters", "vec_normalize"} <= saved.keys()
    }


def _choose(models: Mapping[str, Saved], name: str | None, stem: str) -> str:
    if not models:
        raise CheckpointError(
            f"{stem} holds no model that RlaCallback saved. Use run.load_checkpoint() for what the script saved itself."
        )
    if name is None and len(models) > 1:
        raise ConfigError(f"The run trained several models. Choose one with name=, from: {', '.join(models)}.")
    if name is not None and name not in models:
        raise ConfigError(f"{stem} holds no model named {name!r}.{did_you_mean(str(name), models)}")
    return name or next(iter(models))


def _highest_logged(run: StoredRun) -> float:
    """NaN if there is none."""
    with notices.collecting():  # it would warn that there is none
        scores = run.metrics(SCORE)[SCORE]
    return float(pandas.to_numeric(scores, errors="coerce").max())


def _no_best(run: StoredRun, logged: float) -> CheckpointNotFoundError:
    if math.isnan(logged):
        cause = f"its model recorded no {SCORE}. To have one, give learn an EvalCallback beside the RlaCallback"
    else:
        cause = (
            f"it logged {SCORE}, but no checkpoint holds a policy that earned one. It was stored by an earlier "
            "version of rla, has not saved since, or logged the score without model.logger.record"
        )
    return CheckpointNotFoundError(
        f'The run has no best policy: {cause}. Load "latest", or one of the steps {run.checkpoints()[-10:]}.'
    )


def _recipe(set_up: Saved, params: Mapping[str, Any]) -> tuple[type, dict[str, Any]]:
    """The policy's class and arguments."""
    if "recipe" not in set_up:
        return earlier_policies.find_recipe(params)
    if set_up["recipe"] is None:
        raise LookupError("its class and policy_kwargs were too large to store, held a secret or cannot be pickled")
    # Bytecode of another version can crash the interpreter.
    if tuple(set_up["python"]) != sys.version_info[:2] and b"cloudpickle" in set_up["recipe"]:
        raise LookupError("it has code of the training script, for Python {}.{}".format(*set_up["python"]))
    recipe: tuple[type, dict[str, Any]] = pickle.loads(set_up["recipe"])
    return recipe


def _build(find_recipe: Callable[[], tuple[type, dict[str, Any]]], env: Any) -> Any:
    try:
        cls, arguments = find_recipe()
        return cls(env.observation_space, env.action_space, _no_learning, **arguments)
    except Exception as error:
        raise CheckpointError(f"The policy cannot be built: {error}. {_USE_INTO}") from error


def _no_learning(progress_remaining: float) -> float:
    return 0.0


def _fill(policy: Any, weights: Saved, trained_modules: Mapping[str, str] | None) -> None:
    if trained_modules is not None:
        modules = module_classes(policy)
        for path in {**trained_modules, **modules}:
            now, then = modules.get(path, "absent"), trained_modules.get(path, "absent")
            if now != then:
                raise CheckpointError(f"The policy's {path} is {now}, but was {then} in training. {_USE_INTO}")
    try:
        policy.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise CheckpointError(f"The weights do not fit: {cause} Check env and its wrappers. {_USE_INTO}") from None
    policy.set_training_mode(False)
    # gSDE drew its noise with the initial weights.
    for module in policy.modules():
        if getattr(module, "use_sde", False) and hasattr(module, "reset_noise"):
            module.reset_noise()
