"""Turns stop signals into a request that the training loop answers between two steps."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from types import FrameType
from typing import Any

from rla.run.reporting import exits
from rla.text import notices

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name)]


class StopSignals:
    """Sets `run.stop_signal`. Does nothing outside the main thread, where Python allows no handlers."""

    def __init__(self, run: exits.Watched, is_a_rank: bool = False) -> None:
        self._run = run
        self._is_a_rank = is_a_rank
        self._earlier: dict[int, Any] = {}
        self._pid = os.getpid()
        self._is_active = False
        self._has_signal = False

    def __enter__(self) -> StopSignals:
        self._is_active = threading.current_thread() is threading.main_thread()
        for number in STOP_SIGNALS if self._is_active else ():
            # A shell starts background jobs with SIGINT ignored, but whoever sends it means it.
            if (handler := signal.getsignal(number)) is not None and (
                handler != signal.SIG_IGN or number == signal.SIGINT
            ):
                self._earlier[number] = handler
                signal.signal(number, self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        self._is_active = False
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._earlier.items():
                if signal.getsignal(number) is self:
                    signal.signal(number, handler)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        earlier = self._earlier[number]
        if not self._is_active or os.getpid() != self._pid:
            # A forked worker inherited this handler, or a later handler still calls it.
            if callable(handler := earlier if os.getpid() == self._pid else exits.users_handler(number, earlier)):
                handler(number, frame)
            elif handler == signal.SIG_DFL:
                exits.die(number)
            return
        if self._has_signal and (self._is_a_rank or exits.FORWARDED in os.environ) and number != signal.SIGINT:
            return  # a scheduler signals every process, and the launcher passes its own signal on as well
        if self._has_signal:
            exits.die(number)
        self._has_signal = True
        self._run.stop_signal = number
        plan = "with the other ranks. Ctrl-C" if self._is_a_rank else "after this step. A second signal"
        if exits.FORWARDED in os.environ:
            plan = plan.replace("A second signal", "Ctrl-C")
        notices.show(sys.stderr, f"\nrla: {signal.Signals(number).name}: saving {plan} exits at once.\n")
        if callable(handler := exits.users_handler(number, earlier)) and handler is not signal.default_int_handler:
            # Its wish to exit is granted, after the checkpoint.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                handler(number, frame)
