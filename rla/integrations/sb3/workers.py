"""Runs functions inside the processes of a SubprocVecEnv."""

from __future__ import annotations

import atexit
import signal
import sys
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.vec_env import SubprocVecEnv

from rla.run.stepping.preemption import STOP_SIGNALS

#: A worker can only be told to set an attribute of its environment, and to call one.
HOOK = "_rla_call"

_handlers: dict[int, Any] = {}


def call(vec_env: Any, function: Callable[[Any, Any], Any], arguments: list[Any]) -> list[Any]:
    """`function(env, argument)` in each worker."""
    vec_env.set_attr(HOOK, _in_worker)
    results = []
    for index, argument in enumerate(arguments):
        ((result, error),) = vec_env.env_method(HOOK, function, argument, indices=index)
        if error:
            raise ValueError(error)
        results.append(result)
    return results


def _in_worker(function: Callable[[Any, Any], Any], argument: Any) -> tuple[Any, str | None]:
    try:
        return function(sys._getframe(1).f_locals["env"], argument), None
    except Exception as error:  # it would end the worker
        return None, f"{type(error).__name__}: {error}"


class Shield:
    """Ctrl-C and schedulers signal the whole process group, but the last checkpoint needs the workers."""

    def __init__(self, vec_envs: list[Any]) -> None:
        self._bases = [env.unwrapped for env in vec_envs if isinstance(env.unwrapped, SubprocVecEnv)]

    def raise_(self) -> None:
        if self._bases:
            # After an exception nobody lowers it, and multiprocessing would wait for ever on its SIGTERM.
            atexit.register(self._kill)
            self._tell(True)

    def lower(self) -> None:
        if self._bases:
            self._tell(False)
            atexit.unregister(self._kill)

    def _tell(self, ignores: bool) -> None:
        for base in self._bases:
            if not base.closed:
                call(base, _ignore_signals, [ignores] * base.num_envs)

    def _kill(self) -> None:
        for base in self._bases:
            for process in base.processes:
                process.kill()


def _ignore_signals(env: Any, ignores: bool) -> None:
    for number in STOP_SIGNALS:
        if ignores:
            _handlers.setdefault(number, signal.signal(number, signal.SIG_IGN))
        elif (handler := _handlers.pop(number, None)) is not None:
            signal.signal(number, handler)
