"""Files, locks and the other objects of the standard library that are more than their attributes."""

from __future__ import annotations

import copy
import csv
import io
import logging
import os
import threading
import weakref
from collections.abc import Collection
from typing import Any

from rla.state import code
from rla.state.problems import report
from rla.state.registry import Handler, register


def _save_file(file: Any) -> dict[str, Any] | None:
    """None for one that has no place to go back to, such as a pipe."""
    if file.closed or not isinstance(name := getattr(file, "name", None), str) or not os.path.isfile(name):
        return None
    binary = getattr(file, "buffer", file)
    mode = file.mode if isinstance(getattr(binary, "raw", binary), io.FileIO) else None  # else it is compressed
    state = {"path": os.path.abspath(name), "mode": mode, "encoding": getattr(file, "encoding", None)}
    if file.writable():
        return state
    try:
        return state | {"position": file.tell()}
    except OSError:
        report("is a file that is read with next(), which hides its position", "Read it with readline().")
        return state


def _load_file(file: Any, state: dict[str, Any] | None) -> None:
    if state and "position" in state and not file.closed:
        file.seek(state["position"])


def _open_again(state: dict[str, Any] | None) -> Any:
    """One that was being written is appended to, so nothing in it is lost."""
    if not (state and state["mode"] and os.path.isfile(state["path"])):
        return None
    mode = state["mode"].replace("w", "a").replace("x", "a")
    return open(state["path"], mode, encoding=state["encoding"])


def _load_memory_file(file: Any, state: tuple[Any, int] | None) -> None:
    if state and not file.closed:
        file.seek(0)
        file.truncate()
        file.write(state[0])
        file.seek(state[1])


def _skip_rows(reader: Any, line: int) -> None:
    while reader.line_num < line:
        next(reader)


def _make_event(is_set: bool) -> threading.Event:
    event = threading.Event()
    if is_set:
        event.set()
    return event


def _internals_of_thread(thread: threading.Thread) -> Collection[str]:
    """A subclass of the user's may be an actor, with a generator and an environment of its own."""
    return vars(threading.Thread()) if code.is_users(type(thread)) else vars(thread)


def _load_shared_value(shared: Any, state: Any) -> None:
    shared.value = state


def _load_shared_array(shared: Any, state: Any) -> None:
    shared[:] = state


def _label(obj: Any) -> str:
    return f"<{type(obj).__name__}, not saved>"


def _report_actor(actor: Any) -> None:
    report("is a Ray actor, whose state is in another process", "Track an object whose state_dict fetches it.")


for _cls in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO, "gzip.GzipFile"):
    register(_cls, Handler(_save_file, _load_file, make=_open_again, show=_label))

for _memory in (io.BytesIO, io.StringIO):
    register(
        _memory,
        Handler(
            lambda file: None if file.closed else (file.getvalue(), file.tell()),
            _load_memory_file,
            make=lambda state, cls=_memory: cls(),  # type: ignore[misc]
            show=lambda file: _label(file) if file.closed else copy.copy(file),
        ),
    )

# They have no state to save, but an object that training made needs new ones.
for _make in (threading.Lock, threading.RLock, threading.Condition):
    register(type(_make()), Handler(make=lambda state, make=_make: make(), show=_label))  # type: ignore[misc]
register(threading.Event, Handler(make=_make_event, save=threading.Event.is_set, show=_label))
register(threading.Thread, Handler(leave_out=_internals_of_thread, make=lambda state: None, show=_label))
for _reader in (type(csv.reader([])), csv.DictReader):
    register(_reader, Handler(lambda reader: reader.line_num, _skip_rows, make=lambda state: None, show=_label))
register(
    weakref.WeakKeyDictionary,
    Handler(
        lambda table: list(table.items()),
        lambda table, pairs: table.update(pair for pair in pairs if pair[0] is not None),
        make=lambda pairs: weakref.WeakKeyDictionary(),
    ),
)
register(logging.Logger, Handler(lambda logger: logger.name, make=logging.getLogger, show=_label))

register("multiprocessing.sharedctypes.Synchronized", Handler(lambda shared: shared.value, _load_shared_value))
register("multiprocessing.sharedctypes.SynchronizedArray", Handler(lambda shared: shared[:], _load_shared_array))
register("ray.actor.ActorHandle", Handler(_report_actor, show=_label))
