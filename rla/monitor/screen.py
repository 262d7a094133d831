"""What each thread or task has open, and the one line of a terminal that is redrawn in place to show it."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from contextvars import ContextVar
from typing import Any

from rla.metrics.text_log import INFO
from rla.run import current
from rla.runtime import process
from rla.text import notices
from rla.text.activity import is_terminal
from rla.text.tables import shown, width

_ERASE = "\r\x1b[K"
SECONDS_BETWEEN_REDRAWS = 0.1
SECONDS_BETWEEN_PLAIN_LINES = 5.0
#: Redraws that may come in a row. Otherwise a change just before a long wait would not show.
_BURST = 20


class _Yielding:
    """Stands in for stdout or stderr, so that what the program prints appears above the status line."""

    def __init__(self, stream: Any, line: StatusLine) -> None:
        self.stream, self._line = stream, line

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("stream"), name)

    def write(self, text: str) -> Any:
        return self._line.write_above(self.stream, text)

    def writelines(self, lines: Any) -> None:
        self.write("".join(lines))


class StatusLine:
    """Belongs to the main thread of the main process. Others, like a pipe or a file, get plain lines."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._terminal: Any = None
        self._text = ""
        self._is_drawn = self._is_mid_line = False

    @property
    def is_live(self) -> bool:
        return (
            is_terminal(sys.stdout)
            and threading.current_thread() is threading.main_thread()
            and self._pid == os.getpid()
            and not process.is_worker()
            and os.environ.get("TERM") != "dumb"
            and current.recorder.text.shows_messages
            # The progress bar of `run.steps` has the last line.
            and not hasattr(sys.stdout, "rich_proxied_file")
        )

    def show(self, text: str) -> None:
        with self._lock:
            if self._terminal is None:
                self._terminal, self._is_mid_line = getattr(sys.stdout, "stream", None) or sys.stdout, False
                for name in ("stdout", "stderr"):
                    if is_terminal(stream := getattr(sys, name)) and not isinstance(stream, _Yielding):
                        setattr(sys, name, _Yielding(stream, self))
            self._text = shown("".join(current.recorder.text.prefixes)) + text
            self._draw()

    def hide(self) -> None:
        if self._pid != os.getpid() or threading.current_thread() is not threading.main_thread():
            return
        with self._lock:
            self._erase()
            self._terminal = None
            for name in ("stdout", "stderr"):
                if isinstance(stream := getattr(sys, name), _Yielding):
                    setattr(sys, name, stream.stream)

    def write_above(self, stream: Any, text: str) -> Any:
        if self._pid != os.getpid() or not text:
            return stream.write(text)
        with self._lock:
            self._erase()
            written = stream.write(text)
            self._is_mid_line = not text.endswith("\n")
            if not self._is_mid_line:
                self._draw()
            return written

    def _draw(self) -> None:
        if self._terminal is None or self._is_mid_line:
            return
        try:
            columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
        except (OSError, ValueError):
            columns = 80
        # A line that wraps could not be erased.
        text = self._text[: columns - 1]
        while width(text) >= columns:
            text = text[:-1]
        notices.show(self._terminal, _ERASE + text)
        self._is_drawn = True

    def _erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            notices.show(self._terminal, _ERASE)


line = StatusLine()


def keep(text: str) -> None:
    """A line for good: on the console, and in `log.txt`."""
    current.recorder.text.message(INFO, text)


class Activity:
    """A section or a loop."""

    def __init__(self) -> None:
        self.outer: Activity | None = None
        self.is_open = False
        self._next_look = -math.inf
        self._next_plain_line = math.inf

    def describe(self) -> str:
        raise NotImplementedError

    def open(self) -> None:
        self.outer, self.is_open = innermost(), True
        self._next_plain_line = time.monotonic() + SECONDS_BETWEEN_PLAIN_LINES
        _innermost.set(self)

    def close(self) -> None:
        """Hands the status line back to what is around it."""
        self.is_open = False
        if (outer := innermost()) is None:
            line.hide()
        else:
            outer.refresh(at_once=True)

    def refresh(self, at_once: bool = False) -> None:
        now = time.monotonic()
        if not self.is_open or (now < self._next_look and not at_once):
            return
        self._next_look = max(self._next_look, now - _BURST * SECONDS_BETWEEN_REDRAWS) + SECONDS_BETWEEN_REDRAWS
        if line.is_live:
            line.show(self.describe())
        elif now >= self._next_plain_line:
            self.keep()

    def keep(self) -> None:
        self._next_plain_line = time.monotonic() + SECONDS_BETWEEN_PLAIN_LINES
        keep(self.describe())


_innermost: ContextVar[Activity | None] = ContextVar("rla activity", default=None)


def innermost() -> Activity | None:
    activity = _innermost.get()
    while activity and not activity.is_open:
        activity = activity.outer
    return activity


def open_activities() -> list[Activity]:
    """From the inside out."""
    found, activity = [], innermost()
    while activity:
        found += [activity] * activity.is_open
        activity = activity.outer
    return found
