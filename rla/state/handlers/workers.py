"""Vector environments whose environments live in other processes: AsyncVectorEnv and SubprocVecEnv.

Each worker has a tracker of its own. A worker can only be told to set an attribute of its environment and to call
one, so a request is set as an attribute, and takes itself off again when it is called.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import pickle
import signal
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from rla.runtime.process import STOP_SIGNALS, handle
from rla.state import registry
from rla.state.handlers import atari, box2d, generators
from rla.state.problems import Problem, report
from rla.state.registry import Handler, register
from rla.state.snapshot import Snapshot
from rla.state.tracker import Tracker

_HOOK = "_rla_request"
#: State that a worker keeps in local variables, beyond the reach of its commands.
_LOCALS = ("autoreset", "observation", "reset_info")

#: Takes the frame of the worker's loop, and an argument.
Request = Callable[[FrameType, Any], Any]


class _Gymnasium:
    """How to talk to the workers of an AsyncVectorEnv."""

    not_saved = (
        *("env_fns", "worker", "context", "shared_memory"),
        *("parent_pipes", "processes", "error_queue", "closed", "_state"),
    )

    def __init__(self, vector: Any) -> None:
        self.vector = vector

    @property
    def pipes(self) -> Any:
        return self.vector.parent_pipes

    def start_again(self) -> None:
        from gymnasium.vector import AsyncVectorEnv

        names = inspect.signature(AsyncVectorEnv).parameters
        options = {name: value for name, value in vars(self.vector).items() if name in names}
        # Its observations are about to be replaced by the saved ones, which no worker shares.
        AsyncVectorEnv.__init__(self.vector, **options | {"shared_memory": False})

    def waits_for(self) -> str | None:
        name = self.vector._state.name
        return None if name == "DEFAULT" else str(name)

    def wait_for(self, name: str | None) -> None:
        self.vector._state = type(self.vector._state)[name or "DEFAULT"]

    def send(self, pipe: Any, function: Callable[[], Any]) -> None:
        pipe.send(("_setattr", (_HOOK, function)))
        self.receive(pipe)
        pipe.send(("_call", (_HOOK, (), {})))

    def receive(self, pipe: Any) -> Any:
        reply, succeeded = pipe.recv()
        if not succeeded:
            self.vector._raise_if_errors([other is not pipe for other in self.pipes])
        return reply


class _StableBaselines:
    """How to talk to the workers of a SubprocVecEnv."""

    not_saved = ("remotes", "work_remotes", "processes", "closed", "waiting")

    def __init__(self, vector: Any) -> None:
        self.vector = vector
        self.pipes = vector.remotes

    def start_again(self) -> None:
        """It does not keep the functions that make its environments."""
        self.vector.closed = True
        what = "held a SubprocVecEnv that training made and left open, whose workers a resume cannot start again"
        report(what, "Make it before it is tracked, or close it after use.")

    def waits_for(self) -> str | None:
        return "step" if self.vector.waiting else None

    def wait_for(self, name: str | None) -> None:
        self.vector.waiting = name is not None

    def send(self, pipe: Any, function: Callable[[], Any]) -> None:
        pipe.send(("set_attr", (_HOOK, function)))
        self.receive(pipe)
        pipe.send(("env_method", (_HOOK, (), {})))

    def receive(self, pipe: Any) -> Any:
        return pipe.recv()


_Workers = _Gymnasium | _StableBaselines
_watched: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _ask(workers: _Workers, request: Request, arguments: list[Any]) -> list[Any]:
    for pipe, argument in zip(workers.pipes, arguments, strict=True):
        workers.send(pipe, functools.partial(_answer, request, argument))
    return [workers.receive(pipe) for pipe in workers.pipes]


def _take_pending(workers: _Workers) -> tuple[str, list[Any]] | None:
    """After `step_async`, the results stand in the pipes, ahead of any answer to us."""
    name = workers.waits_for()
    if name is None:
        return None
    replies = [workers.receive(pipe) for pipe in workers.pipes]
    workers.wait_for(None)
    return name, replies


def _put_pending(workers: _Workers, pending: tuple[str, list[Any]] | None) -> None:
    """Has the workers send those results again."""
    if pending:
        name, replies = pending
        for pipe, reply in zip(workers.pipes, replies, strict=True):
            workers.send(pipe, functools.partial(_echo, reply))
        workers.wait_for(name)


def _results(answers: list[Any]) -> list[Any]:
    """Passes on what the workers raised and reported."""
    for index, (_, _, error) in enumerate(answers):
        if error:
            raise ValueError(f"in worker {index}: {error}")
    # The workers usually agree, and one warning will do.
    first_worker: dict[Problem, int] = {}
    for index, (_, problems, _) in enumerate(answers):
        for problem in problems:
            first_worker.setdefault(problem, index)
    for problem, index in first_worker.items():
        report(f"has a worker ({index}) in which {problem.path!r} {problem.what}", problem.remedy)
    return [result for result, _, _ in answers]


def _watch(workers: _Workers) -> None:
    vector = workers.vector
    # The script may well make more environments like the workers', in this process.
    atari.record_new_emulators()
    box2d.record_new_environments()
    if not vector.closed and not (vector.processes and all(vector.processes)):  # a resume has rebuilt it
        workers.start_again()
    if id(vector) in _watched or vector.closed:
        return
    # The workers are about to ignore SIGTERM, which is how their owner and multiprocessing end them.
    for process in vector.processes:
        process._popen.terminate = process._popen.kill
    pending = _take_pending(workers)
    answers = _ask(workers, _start_tracking, [_users_handlers()] * len(workers.pipes))
    _put_pending(workers, pending)
    _results(answers)
    _watched[id(vector)] = vector


def _users_handlers() -> bytes:
    """A worker that was started before `register_state`, or not by a fork, lacks them."""
    import cloudpickle  # both libraries send their environments with it

    handlers = {}
    for key, handler in registry._handlers.items():
        module = getattr(handler.save, "__module__", None) or ""
        if handler.save and not module.startswith("rla.state."):
            # A class of the main script is the worker's own under its name after a fork, and a copy otherwise.
            names = [key] if isinstance(key, str) else [key, f"{key.__module__}.{key.__qualname__}"]
            try:
                handlers[names[-1]] = cloudpickle.dumps(dict.fromkeys(names, handler))
            except Exception:  # if a worker needs it, the worker reports the object
                continue
    return pickle.dumps(list(handlers.values()))


def _save(workers: _Workers) -> dict[str, Any] | None:
    if workers.vector.closed:
        return None
    pending = _take_pending(workers)
    answers = _ask(workers, _capture, [None] * len(workers.pipes))
    _put_pending(workers, pending)
    return {"workers": _results(answers), "pending": pending}


def _load(workers: _Workers, state: dict[str, Any] | None) -> None:
    if state is None or workers.vector.closed:
        return
    if len(state["workers"]) != len(workers.pipes):
        raise ValueError(f"it has {len(workers.pipes)} environments, but {len(state['workers'])} were saved")
    _take_pending(workers)
    _results(_ask(workers, _restore, state["workers"]))
    _put_pending(workers, state["pending"])


# What follows runs in a worker.

_tracker: Any = None
_variables: dict[str, Any] = {}


def _answer(request: Request, argument: Any) -> tuple[Any, list[Problem], str | None]:
    frame = sys._getframe(1)
    try:
        _take_hook_off(frame)
        result, problems = request(frame, argument)
    except Exception as error:  # it would end the worker
        return None, [], f"{type(error).__name__}: {error}"
    return result, problems, None


def _echo(reply: Any) -> Any:
    _take_hook_off(sys._getframe(1))
    return reply


def _take_hook_off(frame: FrameType) -> None:
    layer = frame.f_locals.get("env")
    while layer is not None:
        vars(layer).pop(_HOOK, None)
        layer = vars(layer).get("env")


def _start_tracking(frame: FrameType, handlers: bytes) -> tuple[None, list[Problem]]:
    global _tracker
    # Ctrl-C and schedulers signal the whole process group, but the last checkpoint needs the workers.
    handle(STOP_SIGNALS, signal.SIG_IGN)
    for pickled in pickle.loads(handlers):
        for key, handler in pickle.loads(pickled).items():
            register(key, handler)
    if "env" not in frame.f_locals:
        raise ValueError("rla needs a custom worker to keep its environment in a variable named `env`")
    _tracker = Tracker()
    _tracker.add({"env": frame.f_locals["env"], "variables": _variables})
    return None, []


def _capture(frame: FrameType, _: None) -> tuple[dict[str, Any], list[Problem]]:
    _variables.update({name: frame.f_locals[name] for name in _LOCALS if name in frame.f_locals})
    snapshot = _tracker.capture()
    state = {"snapshot": snapshot.to_bytes(), "generators": pickle.dumps(generators.capture_globals())}
    return state, list(snapshot.problems)


def _restore(frame: FrameType, state: dict[str, Any]) -> tuple[None, list[Problem]]:
    problems = _tracker.restore(Snapshot.from_bytes(state["snapshot"]), "the checkpoint")
    generators.restore_globals(pickle.loads(state["generators"]))
    frame.f_locals.update(_variables)
    if sys.version_info < (3, 13):  # since then, `f_locals` writes through
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
    return None, list(problems)


def _handler(kind: type[_Workers]) -> Handler:
    return Handler(
        save=lambda vector: _save(kind(vector)),
        load=lambda vector, state: _load(kind(vector), state),
        leave_out=lambda vector: kind.not_saved,
        watch=lambda vector: _watch(kind(vector)),
    )


register("gymnasium.vector.async_vector_env.AsyncVectorEnv", _handler(_Gymnasium))
register("stable_baselines3.common.vec_env.subproc_vec_env.SubprocVecEnv", _handler(_StableBaselines))
