"""Runs a trial's command, and stops it so that each of its programs gets one signal and time to save."""

from __future__ import annotations

import contextlib
import enum
import signal
import subprocess
import threading
import time
from collections.abc import Callable

import psutil

POLL_SECONDS = 0.5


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

    torchrun passes the signal on and a DataLoader's workers must outlive the step, but a shell just dies.
    """
    try:
        members = {psutil.Process(pid)}
    except psutil.Error:
        return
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
                    signalled.add(member)
                    # srun answers SIGTERM by killing its tasks, and passes SIGUSR1 on to them.
                    member.send_signal(signal.SIGUSR1 if member.name() == "srun" else signal.SIGTERM)
        time.sleep(POLL_SECONDS / 5)


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    alive: set[psutil.Process] = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process not in alive and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive |= {process, *process.children(recursive=True)}
    return alive
