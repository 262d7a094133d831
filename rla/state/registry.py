"""Handlers: how to save and load the types whose state is not just their attributes."""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import sys
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

from rla.errors import ConfigError


@dataclasses.dataclass(frozen=True)
class Handler:
    #: Returns the object's state. The engine copies it, and stores references to tracked objects by name.
    save: Callable[[Any], Any] | None = None
    #: Puts that state back. Raises if it does not fit. Runs before the attributes are set.
    load: Callable[[Any, Any], object] | None = None
    #: If given, the object's attributes are saved too, except for these names and whatever its pickle does.
    leave_out: Callable[[Any], Collection[str]] | None = None
    #: Called when the object is first met, at `track` if it exists by then, and before `save` and `load`.
    watch: Callable[[Any], object] | None = None
    #: Builds an object from its state, for one that the set-up does not make. `load` follows.
    make: Callable[[Any], Any] | None = None
    #: More objects that it holds, as (key, object), to be restored in place.
    members: Callable[[Any], list[tuple[Any, Any]]] | None = None
    #: What a reader of the checkpoint finds in its place, within a tracked object. By default, its state.
    show: Callable[[Any], Any] | None = None
    #: It draws random numbers, so each rank needs its own.
    is_generator: bool = False


#: For what belongs to a process, such as a lock or a window. A resume keeps the new process's own.
HANDLE = Handler()

#: While a handler saves: returns the objects that are tracked or have been saved so far, to which it may refer.
known_objects: contextvars.ContextVar[Callable[[], list[Any]]] = contextvars.ContextVar("known_objects", default=list)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_caches: list[Any] = []
_handlers: dict[type | str, Handler] = {}


def cached_by_class(function: _Function) -> _Function:
    """Until the next handler is registered."""
    _caches.append(functools.lru_cache(maxsize=16384)(function))
    return cast("_Function", _caches[-1])


def register_state(cls: type | str, save: Callable[[Any], Any], load: Callable[[Any, Any], object]) -> None:
    """Tells rla how to save objects of a class and its subclasses, wherever it meets them.

    `save(obj)` returns the state, and `load(obj, state)` puts it back.
    `cls` may be a dotted name, such as "mypackage.Simulator", so that nothing is imported.
    """
    if not isinstance(cls, type) and not (isinstance(cls, str) and "." in cls):
        raise ConfigError(f'register_state takes a class, or its dotted name such as "package.Class", not {cls!r}.')
    if not (callable(save) and callable(load)):
        raise ConfigError("register_state takes two functions: save(obj), and load(obj, state).")
    register(cls, Handler(save, load))


def register(cls: type | str, handler: Handler) -> None:
    _handlers.pop(cls, None)  # the last to be registered wins
    _handlers[cls] = handler
    for cache in _caches:
        cache.cache_clear()


@cached_by_class
def handler_for(cls: type) -> Handler | None:
    """That of the nearest class in the order of inheritance."""
    by_class = {_imported(key) if isinstance(key, str) else key: handler for key, handler in _handlers.items()}
    return next((by_class[base] for base in cls.__mro__ if base in by_class), None)


def _imported(dotted: str) -> Any:
    """None if the program has not imported it. Asks no module for an attribute, since lazy ones would import."""
    parts = dotted.split(".")
    for cut in range(len(parts) - 1, 0, -1):
        found = sys.modules.get(".".join(parts[:cut]))
        for name in parts[cut:]:
            found = getattr(found, "__dict__", {}).get(name)
        if isinstance(found, type):
            return found
    return None
