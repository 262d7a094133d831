"""Holding Ctrl-C back."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from rla.text import notices


@contextlib.contextmanager
def delayed_keyboard_interrupt() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends. Other threads than the main one are never interrupted anyway."""
    earlier = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or earlier in (None, signal.SIG_IGN):
        yield
        return
    pid, is_pressed = os.getpid(), False

    def deliver() -> None:
        signal.signal(signal.SIGINT, earlier)
        signal.raise_signal(signal.SIGINT)

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal is_pressed
        if os.getpid() != pid:
            deliver()  # a worker forked inside the block would never leave it
        elif not is_pressed:
            is_pressed = True
            notices.show(sys.stderr, "\nrla: Ctrl-C takes effect when this block ends.\n")

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
        if is_pressed:
            deliver()
