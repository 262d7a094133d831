"""Runs a trial's command, and stops it so that each of its programs gets one signal and time to save."""

from __future__ import annotations

import contextlib
import enum
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import PurePath

import psutil

from rla.errors import UnreadableError
from rla.store.assignment import Assignment, assignment_in
from rla.store.watchers import is_watched

POLL_SECONDS = 0.5

#: Once signalled, these kill their tasks without waiting for a slow step and a checkpoint.
_LAUNCHERS = {"srun", "torchrun", "torch.distributed.run", "mpirun", "mpiexec"}


class Order(enum.IntEnum):
    GO_ON = 0
    #: The scheduler has signalled the trial itself, and a second signal would cut its checkpoint short.
    AWAIT = 1
    STOP = 2
    KILL = 3


def supervise(process: subprocess.Popen[bytes], ask: Callable[[], Order], grace: float) -> Order:
    """Returns, once the process has ended, the last order. `ask` is called regularly."""
    has_ended = threading.Event()

    def wait() -> None:
        # Popen.wait with a timeout polls, and would notice the end late.
        process.wait()
        has_ended.set()

    threading.Thread(target=wait, daemon=True).start()
    while not has_ended.wait(POLL_SECONDS):
        if order := ask():
            stop_tree(process.pid, lambda: max(order, ask()), grace)
            has_ended.wait()
            return order
    return Order.GO_ON


def stop_tree(pid: int, ask: Callable[[], Order], grace: float) -> None:
    """A process is signalled only when no parent is left to look after it.

    A script's workers must outlive the step, but a shell just dies. Behind a launcher, the stop file does the job.
    """
    with contextlib.suppress(psutil.Error):
        _stop({psutil.Process(pid)}, ask, grace)


def await_orphans(assignment: Assignment, ask: Callable[[], Order], grace: float) -> None:
    """For an attempt whose shell has died of the scheduler's signal, while its script may still be saving."""
    everyone = psutil.process_iter(["environ"])
    _stop({found for found in everyone if _is_of(assignment, found.info["environ"] or {})}, ask, grace)


def _is_of(assignment: Assignment, environment: dict[str, str]) -> bool:
    return assignment.as_environment().items() <= environment.items()


def _stop(members: set[psutil.Process], ask: Callable[[], Order], grace: float) -> None:
    signalled: set[psutil.Process] = set()
    deadline = time.monotonic() + grace
    while members := _with_descendants(members):
        order = ask() if time.monotonic() < deadline else Order.KILL
        pids = {member.pid for member in members}
        for member in members:
            with contextlib.suppress(psutil.Error):
                if order == Order.KILL:
                    member.kill()
                elif order == Order.STOP and member not in signalled and member.ppid() not in pids:
                    if _is_launcher(member) and _stop_by_file(member):
                        continue
                    signalled.add(member)
                    # srun answers SIGTERM by killing its tasks, and passes SIGUSR1 on to them.
                    member.send_signal(signal.SIGUSR1 if member.name() == "srun" else signal.SIGTERM)
        time.sleep(POLL_SECONDS / 5)


def _is_launcher(member: psutil.Process) -> bool:
    """Its name may follow `python -m`, or a wrapper such as `uv run`."""
    return any(PurePath(word).name in _LAUNCHERS for word in member.cmdline()[:4])


def _stop_by_file(launcher: psutil.Process) -> bool:
    """False if nothing behind it watches the file: not yet, no longer, or because the script does not use rla."""
    assignment = assignment_in(launcher.environ())
    if assignment is None:
        return False
    try:
        if not assignment.stop_file.exists():
            assignment.stop_file.touch()
        return is_watched(assignment.stop_file)
    except UnreadableError:
        return True  # it is asked again in a moment
    except OSError:
        return False


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    alive: set[psutil.Process] = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process not in alive and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive |= {process, *process.children(recursive=True)}
    return alive
