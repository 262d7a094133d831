"""Tells observers what happens in a run, in order. One that raises stops neither training nor the others."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

from rla.errors import ConfigError
from rla.store.manifest import Manifest
from rla.text.notices import WarnOnce

if TYPE_CHECKING:
    from pathlib import Path

Arguments = ParamSpec("Arguments")


class Observer:
    """An output of your own, for `rla.start(observers=[...])`. Override the methods that you need."""

    def on_start(self, log_dir: Path, params: dict[str, Any]) -> None:
        """Comes first, before the run takes rows. Secrets in `params` are masked."""

    def on_row(self, row: dict[str, Any]) -> None:
        """A row is on disk. It has `time-step` and `timestamp` beside the logged values."""

    def on_rewind(self, step: int, rows: Iterator[dict[str, Any]]) -> None:
        """A resume has taken the history back to `step`. `rows` reads all that it now holds, during this call."""

    def on_save(self, step: int) -> None:
        """A checkpoint is committed. May be called from another thread."""

    def on_heartbeat(self) -> None:
        """Every ten seconds, from another thread."""

    def before_end(self, status: str) -> None:
        """The run is about to get this status. It still takes rows."""

    def on_end(self, status: str) -> None:
        """The run's files are complete."""


class Hook(Generic[Arguments]):
    """The callbacks of one event."""

    def __init__(self, warn_once: WarnOnce) -> None:
        self._warn_once = warn_once
        #: Replaced, never changed, since another thread may be calling them.
        self.callbacks: tuple[Callable[Arguments, object], ...] = ()

    def add(self, callback: Callable[Arguments, object], first: bool = False) -> None:
        if callback not in self.callbacks:
            self.callbacks = (callback, *self.callbacks) if first else (*self.callbacks, callback)

    def remove(self, callback: Callable[Arguments, object]) -> None:
        self.callbacks = tuple(other for other in self.callbacks if other != callback)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        """Ctrl-C and SystemExit are passed on, once the others have been called."""
        interrupt = None
        for callback in self.callbacks:
            try:
                callback(*args, **kwargs)
            except Exception as error:
                name = getattr(callback, "__qualname__", type(callback).__name__)
                self._warn_once((name, type(error).__name__), f"{name} raised {error!r}. Training goes on.")
            except BaseException as error:
                interrupt = error
        if interrupt:
            raise interrupt


class Observers:
    """A hook for each method of `Observer`. rla's own parts also add single functions to them."""

    def __init__(self, warn_once: WarnOnce) -> None:
        self.on_start: Hook[[Path, dict[str, Any]]] = Hook(warn_once)
        self.on_row: Hook[[dict[str, Any]]] = Hook(warn_once)
        self.on_row_begun: Hook[[]] = Hook(warn_once)
        self.on_rewind: Hook[[int, Callable[[], Iterator[dict[str, Any]]]]] = Hook(warn_once)
        self.before_save: Hook[[]] = Hook(warn_once)
        self.on_save: Hook[[int]] = Hook(warn_once)
        self.on_heartbeat: Hook[[]] = Hook(warn_once)
        self.before_end: Hook[[str]] = Hook(warn_once)
        self.before_close: Hook[[Manifest]] = Hook(warn_once)
        self.on_end: Hook[[str]] = Hook(warn_once)
        self._need_every_row = False

    def need_every_row(self) -> bool:
        """An `Observer` does. rla's single functions only want to know that rows have come."""
        return self._need_every_row

    def add(self, observer: Observer) -> None:
        self._need_every_row |= _overrides(observer, "on_row")
        for name in _METHODS:
            # Rows are many, so a method that does nothing is not called.
            if _overrides(observer, name):
                getattr(self, name).add(_with_own_arguments(name, getattr(observer, name)))


class RowCallback(Observer):
    """The singleton's `log_callback_fn`."""

    def __init__(self, callback: Callable[[dict[str, Any]], object]) -> None:
        def on_row(row: dict[str, Any]) -> None:
            callback(row)

        on_row.__qualname__ = "log_callback_fn"
        vars(self)["on_row"] = on_row


_METHODS = [name for name in vars(Observer) if not name.startswith("_")]


def as_observers(given: Any) -> tuple[Observer, ...]:
    observers = tuple(given) if hasattr(given, "__iter__") and not isinstance(given, str) else (given,)
    for observer in observers if given is not None else ():
        if isinstance(observer, type) or not any(_overrides(observer, name) for name in _METHODS):
            raise ConfigError(
                f"observers takes instances of a subclass of rla.Observer, such as [MyOutput()], not {observer!r:.80}. "
                f"Each needs at least one of: {', '.join(_METHODS)}."
            )
    return observers if given is not None else ()


def _overrides(observer: object, name: str) -> bool:
    method = getattr(observer, name, None)
    return bool(method) and getattr(method, "__func__", None) is not getattr(Observer, name)


def _with_own_arguments(name: str, method: Callable[..., object]) -> Callable[..., object]:
    """So that an observer which changes a row, or uses up the history, takes nothing from the next."""
    # A row that `on_row` logs itself does not come back to it.
    busy_threads: set[int] = set()

    def call(*args: Any) -> None:
        if threading.get_ident() in busy_threads:
            return
        if name == "on_rewind":
            args = (args[0], args[1]())
        busy_threads.add(threading.get_ident())
        try:
            method(*(dict(value) if isinstance(value, dict) else value for value in args))
        finally:
            busy_threads.discard(threading.get_ident())

    call.__qualname__ = getattr(method, "__qualname__", name)
    return call
