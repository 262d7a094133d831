"""A run inside the user's own submitit job: submitit's handler requeues it, but only after the checkpoint."""

from __future__ import annotations

import functools
import os
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from rla.runtime.slurm import is_cancelled, is_preempted
from rla.text import notices

# A job that is cancelled is killed well before.
_SECONDS_TO_LINGER = 300.0

Requeue = Callable[[int, FrameType | None], object]


def is_requeue_handler(handler: Any) -> bool:
    return getattr(handler, "__qualname__", None) == "SignalHandler.checkpoint_and_try_requeue"


@functools.cache
def job_of(number: int, requeue: Requeue) -> SubmititJob:
    """One for all the loops of a script, so that it is requeued once."""
    return SubmititJob(number, requeue)


class SubmititJob:
    """submitit ignores SIGTERM, and requeues on another signal. That may come before SIGTERM, after it, or alone."""

    def __init__(self, number: int, requeue: Requeue) -> None:
        #: The signal that asks for the job to be requeued.
        self.number = number
        #: submitit's local executor starts a job again if it exits with this.
        self.exit_status: int | None = None
        self._is_local = os.environ.get("SUBMITIT_EXECUTOR") == "local"
        self._requeue = requeue
        self._is_asked = False
        self._has_answered = False
        #: Nothing is left to wait for.
        self._is_over = False

    def _note_signal(self, number: int) -> None:
        if number == self.number:
            self._is_asked = True
        elif number == signal.SIGTERM and self._is_asked:
            self._is_over = True

    def on_signal_within_step(self, number: int) -> None:
        """A SIGTERM after the request means that time is up. The step may never end, so the answer cannot wait."""
        self._note_signal(number)
        if self._is_over:
            try:
                self.answer()
            except Exception:
                self._has_answered = False  # it raises again after the save

    def note_saved(self, number: int) -> None:
        """That signal has stopped the loop. It may have come before the loop, or to another rank."""
        # A GraceTime may be so long that the signal to requeue is still far off.
        if number == self.number or (not self._is_asked and is_preempted()):
            self._is_asked = True

    def answer(self) -> None:
        """Requeues the job if that was asked for. Raises submitit's error if it refuses."""
        if self._has_answered or not self._is_asked:
            return
        self._has_answered = True
        was_over, self._is_over = self._is_over, True
        if was_over and is_cancelled():
            return  # Slurm would take it back
        # It returns in all tasks but the first. The run's own exit follows.
        try:
            self._requeue(self.number, None)
        except SystemExit as request:
            if self._is_local and isinstance(request.code, int):
                self.exit_status = request.code
        else:
            self._is_over = was_over

    def on_signal_after_save(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGTERM:
            self._is_over = True
        self._note_signal(number)
        self.answer()

    def linger(self) -> None:
        """Waits for the signal to requeue, or for the SIGTERM that follows once the first task has answered it.

        After an exit nobody would requeue the job, and Slurm may kill the other tasks in mid-save.
        """
        if self._is_local:
            return
        if not (self._is_over or self._is_asked):
            name = signal.Signals(self.number).name
            notices.show(sys.stderr, f"rla: waiting for the {name} on which submitit requeues. SIGTERM exits.\n")
        deadline = time.monotonic() + _SECONDS_TO_LINGER
        while not self._is_over and time.monotonic() < deadline:
            time.sleep(0.1)
