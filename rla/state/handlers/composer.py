"""dm_control's composer environments: its locomotion and manipulation tasks.

Each reset edits a tree of MJCF elements and compiles a new model from it. So the episode is recorded from its
reset, and a resume plays it again and compares the physics with a hash of the saved one.
"""

from __future__ import annotations

import copy
import pickle
from typing import Any

import xxhash

from rla.runtime.extras import loaded
from rla.state.handlers.replays import MAX_CALLS, is_plain, report_mismatch, report_too_long
from rla.state.problems import report
from rla.state.registry import HANDLE, Handler, register

_RECORDER = "_rla_recorder"


class _Recorder:
    """Takes the place of an environment's `step` and `reset`."""

    def __init__(self, env: Any) -> None:
        self.env = env
        #: What the last reset began with. None in an episode that was under way when the environment was first met.
        self.start: dict[str, Any] | None = None
        #: Each action, and the generator before it if anything else has drawn from it.
        self.calls: list[tuple[Any, bytes | None]] = []
        self._generator_after_step = b""
        vars(env).update({_RECORDER: self, "step": self.step, "reset": self.reset})

    def step(self, action: Any) -> Any:
        before = _generator_state(self.env)
        call = (copy.deepcopy(action), None if before == self._generator_after_step else before)
        calls = self.calls  # after the last step of an episode, this one resets and so begins another list
        result = type(self.env).step(self.env, action)
        if len(calls) <= MAX_CALLS:
            calls.append(call)
        self._generator_after_step = _generator_state(self.env)
        return result

    def reset(self) -> Any:
        self.start = {"generator": _generator_state(self.env), "task": _settings(self.env.task)}
        self.calls = []
        self._generator_after_step = b""
        return type(self.env).reset(self.env)


def _generator_state(env: Any) -> bytes:
    _, key, *rest = env.random_state.get_state()
    return pickle.dumps((key.tobytes(), *rest))


def _put_generator(env: Any, state: bytes) -> None:
    np = loaded("numpy")
    key, *rest = pickle.loads(state)
    env.random_state.set_state(("MT19937", np.frombuffer(key, np.uint32), *rest))


def _settings(task: Any) -> dict[str, Any]:
    """Such as the level of a curriculum."""
    return {name: copy.deepcopy(value) for name, value in vars(task).items() if is_plain(value)}


def _physics_hash(env: Any) -> int:
    physics = env.physics
    return xxhash.xxh3_64_intdigest(physics.get_state().tobytes() + physics.data.geom_xpos.tobytes())


def _watch(env: Any) -> None:
    if _RECORDER not in vars(env):
        _Recorder(env)


def _save(env: Any) -> dict[str, Any] | None:
    if env._physics is None:  # closed
        return None
    recorder = vars(env)[_RECORDER]
    is_too_long = len(recorder.calls) > MAX_CALLS
    if is_too_long:
        report_too_long("Give the environment a time_limit.")
    if type(getattr(env.task.root_entity, "maze", None)).__module__ == "labmaze.random_maze":
        report("draws its mazes from a generator that exposes no state", "For an exact resume use a fixed maze.")
    return {
        "episode": pickle.dumps((recorder.start, [] if is_too_long else recorder.calls)),
        "generator": env.random_state,
        "generator_state": _generator_state(env),
        "task": _settings(env.task),
        "physics_hash": _physics_hash(env),
    }


def _cannot_make(state: dict[str, Any] | None) -> None:
    """Its task is a tree that only the script can build. One that was closed is not missed."""
    if state:
        what = "held a composer environment that training made and left open, which a resume cannot make again"
        report(what, "Make it before it is tracked, or close it after use.")


def _load(env: Any, state: dict[str, Any] | None) -> None:
    if state is None:
        return
    start, calls = pickle.loads(state["episode"])
    env._random_state = state["generator"]
    if start:
        vars(env.task).update(start["task"])
        _put_generator(env, start["generator"])
        env.reset()
    for action, generator in calls:
        if generator:
            _put_generator(env, generator)
        env.step(action)
    _put_generator(env, state["generator_state"])
    vars(env.task).update(state["task"])
    if _physics_hash(env) != state["physics_hash"]:
        report_mismatch(was_found=not start, generator="random_state")


register(
    "dm_control.composer.environment.Environment",
    Handler(_save, _load, watch=_watch, make=_cannot_make, members=lambda env: [("random_state", env.random_state)]),
)
# The replay brings these back.
for _name in ("composer.task.Task", "composer.entity.Entity", "mjcf.base.Element"):
    register(f"dm_control.{_name}", HANDLE)
