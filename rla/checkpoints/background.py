"""Runs one write at a time beside the training loop."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator

_SWITCH_SECONDS = 1e-4


@contextlib.contextmanager
def _quick_turns() -> Iterator[None]:
    """Training lets go of the GIL at every write and tensor operation. A busy pickler would keep it 5 ms each time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if ours < usual and sys.getswitchinterval() == ours:
            # Python truncates to whole microseconds, so without the half it would shrink with each save.
            sys.setswitchinterval(usual + 5e-7)


class BackgroundWriter:
    def __init__(self) -> None:
        # Not Thread.join: interrupted by a signal, that can report a running thread as ended.
        self._idle = threading.Event()
        self._idle.set()
        self._error: BaseException | None = None
        self._pid = os.getpid()

    def start(self, job: Callable[[], object]) -> None:
        """The previous job must have been waited for."""
        jobs = [job]
        idle = threading.Event()

        def work() -> None:
            try:
                with _quick_turns():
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
        if self._pid != os.getpid():  # a forked child does not have the parent's thread
            BackgroundWriter.__init__(self)
        self._idle.wait()
        error, self._error = self._error, None
        if error is not None:
            raise error
