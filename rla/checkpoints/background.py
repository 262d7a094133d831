"""Runs one write at a time beside the training loop."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable


class BackgroundWriter:
    def __init__(self) -> None:
        # Not Thread.join: interrupted by a signal, that can report a running thread as ended.
        self._idle = threading.Event()
        self._idle.set()
        self._error: BaseException | None = None

    def start(self, job: Callable[[], object]) -> None:
        """The previous job must have been waited for."""
        jobs = [job]
        idle = threading.Event()

        def work() -> None:
            try:
                jobs.pop()()  # popped, so the job's copy of the state is freed before `wait` returns
            except BaseException as error:
                traceback.clear_frames(error.__traceback__)
                self._error = error
            finally:
                idle.set()

        # Not a daemon: the interpreter waits for it at exit.
        thread = threading.Thread(target=work, name="rla-checkpoint", daemon=False)
        try:
            thread.start()
        except RuntimeError:  # the interpreter is shutting down, or is out of threads
            if thread.ident is not None:
                raise
            work()
        self._idle = idle

    def wait(self) -> None:
        """Raises what the last job raised, once."""
        self._idle.wait()
        error, self._error = self._error, None
        if error is not None:
            raise error
