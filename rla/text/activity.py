"""One line on a terminal that says what the program is waiting for, once that takes more than a moment."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from rla.text import notices
from rla.text.tables import format_bytes, format_clock

DELAY_SECONDS = 0.5
_SECONDS_BETWEEN_REDRAWS = 0.2
_ERASE = "\r\x1b[K"


class _Activity:
    def __init__(self, title: str, total: int) -> None:
        self.title, self.total, self.done = title, total, 0

    def describe(self, seconds: float) -> str:
        parts = [f"rla: {notices.printable(self.title)}"]
        if self.total and self.done:
            parts.append(f"{min(self.done / self.total, 1):.0%} of {format_bytes(self.total)}")
        elif self.done:
            parts.append(format_bytes(self.done))
        return "  ".join([*parts, format_clock(seconds)])


#: The innermost is the one that is shown.
_activities: list[_Activity] = []


@contextlib.contextmanager
def showing(title: str, total: int = 0) -> Iterator[None]:
    """`total` is in bytes, if it is known. Work in the background is not shown: nobody waits for it."""
    if threading.current_thread() is not threading.main_thread() or not is_terminal(sys.stderr):
        yield
        return
    is_outermost = not _activities
    _activities.append(_Activity(title, total))
    try:
        with _drawing() if is_outermost else contextlib.nullcontext():
            yield
    finally:
        _activities.pop()


def advance(size: int) -> None:
    """From any thread: so many more bytes are done."""
    for activity in _activities[-1:]:
        activity.done += size


def is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):
        return False


@contextlib.contextmanager
def _drawing() -> Iterator[None]:
    """From a thread, since much of the work is single calls that report nothing, such as fsync."""
    is_over = threading.Event()
    thread = threading.Thread(target=_draw_until, args=(is_over,), name="rla-activity", daemon=True)
    with contextlib.suppress(RuntimeError):  # the interpreter is shutting down, or is out of threads
        thread.start()
    try:
        yield
    finally:
        is_over.set()
        if thread.ident is not None:
            thread.join()


def _draw_until(is_over: threading.Event) -> None:
    began = time.monotonic()
    if is_over.wait(DELAY_SECONDS):
        return
    # Past `sys.stderr`, which a progress bar may have replaced with something that waits for whole lines.
    with contextlib.suppress(OSError, ValueError):
        terminal = sys.stderr.fileno()
        while not is_over.is_set():
            columns = os.get_terminal_size(terminal).columns or 80
            for activity in _activities[-1:]:
                text = activity.describe(time.monotonic() - began)[: columns - 1]
                # The cursor goes back, so that whatever is printed next covers the line.
                os.write(terminal, f"{_ERASE}{text}\r".encode(errors="replace"))
            is_over.wait(_SECONDS_BETWEEN_REDRAWS)
        os.write(terminal, _ERASE.encode())
