"""The one line of a terminal that is redrawn in place. Everything permanent goes through the text log."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from rla.metrics.text_log import INFO
from rla.run import current
from rla.run.progress import is_terminal
from rla.text import notices
from rla.text.tables import shown, width

_ERASE = "\r\x1b[K"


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
            and not ((workers := sys.modules.get("multiprocessing")) and workers.parent_process())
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
