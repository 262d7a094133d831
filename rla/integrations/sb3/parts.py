"""The model, its buffers and its callbacks, each of which has attributes that the state engine must leave alone."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from rla.state import kinds


class Part:
    def __init__(self, obj: Any, not_state: Collection[str] = (), settings: Collection[str] = ()) -> None:
        """`settings` are attributes such as schedules. Every number and text counts as one too."""
        #: Weak, so that the callbacks and environments of earlier calls of `learn` can be freed.
        self.get: Callable[[], Any] = weakref.ref(obj)
        self.not_state = not_state
        #: As the script gave them. One that training leaves alone is the next start's to choose.
        self.settings = {
            name: value for name, value in vars(obj).items() if name in settings or kinds.is_constant(value)
        }

    def unchanged_settings(self) -> list[str]:
        now = getattr(self.get(), "__dict__", {})
        return [
            name for name, first in self.settings.items() if name in now and kinds.is_same_constant(first, now[name])
        ]

    def reset_settings(self, names: Collection[str]) -> None:
        own = getattr(self.get(), "__dict__", {})
        own.update(
            {name: value for name, value in self.settings.items() if name in names and name not in self.not_state}
        )


@contextlib.contextmanager
def set_aside(obj: Any, names: Collection[str]) -> Iterator[None]:
    """Takes attributes off for a while, so that the engine misses them by whichever way it reaches the object."""
    own = getattr(obj, "__dict__", {})
    aside = {name: own.pop(name) for name in names if name in own}
    try:
        yield
    finally:
        own.update(aside)


def find_callbacks(root: Any) -> list[Any]:
    """Each comes before those that it holds."""
    found: dict[int, Any] = {}
    waiting = [root]
    while waiting:
        callback = waiting.pop()
        if isinstance(callback, BaseCallback) and id(callback) not in found:
            found[id(callback)] = callback
            for value in reversed(vars(callback).values()):
                waiting += reversed(value) if isinstance(value, list) else [value]
    return list(found.values())
