"""A stop that needs no signal from outside: once a file appears, the process sends itself SIGTERM.

srun and torchrun answer a signal by killing their tasks, at once or soon after, and a shell passes none on.
"""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from pathlib import Path

from rla.run.status import Status
from rla.runtime import process
from rla.store.assignment import current_assignment
from rla.store.watchers import add_watcher

VARIABLE = "RLA_STOP_FILE"
POLL_SECONDS = 1.0

_IMPORTED_AT = time.time()

#: By process id and file. Each lasts as long as its process, so that a stop between two runs is not lost.
_watches: dict[tuple[int, Path], _Watch] = {}


def watch(status: Status) -> None:
    """Called as a run starts."""
    assignment = current_assignment()
    if assignment:
        file = assignment.stop_file
    elif os.environ.get(VARIABLE):
        file = Path(os.environ[VARIABLE]).absolute()
    else:
        return
    key = (os.getpid(), file)
    if key in _watches:
        _watches[key].status = status
        return
    # A trial's file belongs to one attempt, and so is never stale.
    _watches[key] = _Watch(file, status, stale_time=None if assignment else _stale_time(file))
    if assignment:
        _enrol(file)


class _Watch:
    def __init__(self, file: Path, status: Status, stale_time: float | None) -> None:
        #: Of the latest run.
        self.status = status
        self._file = file
        self._stale_time = stale_time
        threading.Thread(target=self._await_file, name="rla-stop-file", daemon=True).start()

    def _await_file(self) -> None:
        while _modified_at(self._file) in (None, self._stale_time):
            time.sleep(POLL_SECONDS)
        if not self.status.stop_signal:
            process.signal_self(_signal_to_stop_with())


def _signal_to_stop_with() -> int:
    """Behind srun, a trial may save in its own handler for SIGUSR1, which is all that srun can pass on."""
    if "SLURM_STEP_ID" in os.environ and current_assignment() and process.script_handles(signal.SIGUSR1):
        return signal.SIGUSR1
    return signal.SIGTERM


def _stale_time(file: Path) -> float | None:
    """A file that is older than the script was meant for an earlier one. It counts once it is touched again."""
    modified = _modified_at(file)
    if modified is not None and modified < _IMPORTED_AT:
        return modified
    return None


def _modified_at(file: Path) -> float | None:
    with contextlib.suppress(OSError):
        os.scandir(file.parent).close()  # or NFS goes on remembering that the file was absent
    try:
        return file.stat().st_mtime
    except OSError:
        return None


def _enrol(file: Path) -> None:
    """Where this fails, the sweep sends signals."""
    pid = os.getpid()

    def withdraw(is_dying: bool) -> None:
        if os.getpid() == pid:
            with contextlib.suppress(OSError):
                entry.unlink()

    with contextlib.suppress(OSError):
        entry = add_watcher(file)
        process.last_of_all.append(withdraw)
