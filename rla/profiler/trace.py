"""A trace for Perfetto and chrome://tracing, which is valid JSON after every event."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
from pathlib import Path
from typing import Any

import orjson

from rla.errors import StorageError
from rla.metrics.values import clean_text
from rla.profiler.regions import Fetch
from rla.runtime.locks import fork_safe_lock
from rla.text import notices
from rla.text.redaction import redact
from rla.timing.profile import MAX_NAME
from rla.timing.tree import Span

MAX_TRACE_BYTES = 256 << 20

_END = b"\n]\n"
_PAGE = 4096


class ChromeTrace:
    """Each event is one unbuffered write over the closing bracket, and ends with a new one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pid = os.getpid()
        # Reentrant because signal handlers open regions too.
        self._lock = fork_safe_lock()
        self._lanes: dict[Span, int] = {}
        self._unannounced: set[Span] = set()
        self._main_lane = _lane()
        title = _event("process_name", "M", 0, self._main_lane, args={"name": _safe(os.path.basename(sys.argv[0]))})
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = io.FileIO(path, "w")
            self._file.write(b"[" + title + _END)
        except OSError as error:
            raise StorageError(f"Cannot write the trace {path} ({error.strerror}). Choose a writable file.") from None
        self._size = 1 + len(title)

    def begin(self, name: str, moment: float) -> None:
        self._write(name, "B", moment, self._main_lane)

    def finish(self, name: str, moment: float) -> None:
        for span, lane in reversed(list(self._lanes.items())):
            if span not in self._unannounced:
                self._write(span.node.name, "E", moment, lane)
        self._write(name, "E", moment, self._main_lane)
        with self._lock:
            self._file.close()

    def entered(self, span: Span) -> None:
        self._lanes[span] = _lane()
        self._unannounced.add(span)
        # A fetch that finds no item leaves no event, unless regions ran inside it.
        if not isinstance(span, Fetch):
            self._announce(span)

    def left(self, span: Span, end: float) -> None:
        if span.counts:
            self._announce(span)
        if (lane := self._lanes.pop(span, None)) is not None and span not in self._unannounced:
            self._write(span.node.name, "E", end, lane)
        self._unannounced.discard(span)

    def _announce(self, span: Span) -> None:
        if span in self._unannounced:
            self._unannounced.discard(span)
            self._announce(span.outer)
            self._write(span.node.name, "B", span.start, self._lanes[span])

    def _write(self, name: str, phase: str, moment: float, lane: int) -> None:
        if self._pid != os.getpid():
            return
        data = b",\n" + _event(name, phase, moment, lane)
        with self._lock:
            if self._file.closed:
                return
            # A kill can cut a write between two pages. Then only the bracket is lost, which viewers accept.
            if (room := -self._size % _PAGE) < len(data) + len(_END):
                data = b" " * room + data
            try:
                if self._size + len(data) > MAX_TRACE_BYTES:
                    raise OSError(0, f"it has reached {MAX_TRACE_BYTES >> 20} MB")
                self._file.seek(self._size)
                if self._file.write(data + _END) != len(data) + len(_END):
                    raise OSError(0, "there is no room")
                self._size += len(data)
            except OSError as error:
                self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        with contextlib.suppress(OSError), self._file as file:
            file.seek(self._size)
            file.write(_END)
            file.truncate()
        notices.warn(f"the trace {self._path} ends here: {error.strerror}. Regions are still timed.")


def _event(name: str, phase: str, moment: float, lane: int, **more: Any) -> bytes:
    microseconds = round(float(moment) * 1e6, 3)
    return orjson.dumps({"name": _safe(name), "ph": phase, "ts": microseconds, "pid": os.getpid(), "tid": lane, **more})


def _safe(name: str) -> str:
    return clean_text(redact(name))[:MAX_NAME]


def _lane() -> int:
    """Events of one lane must nest, so each asyncio task needs its own."""
    if asyncio := sys.modules.get("asyncio"):
        with contextlib.suppress(RuntimeError, AttributeError):
            if task := asyncio.current_task():
                return id(task) // 16 % 2**31
    return threading.get_native_id()
