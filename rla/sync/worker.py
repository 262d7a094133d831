"""The process that sends a run while it trains.

A process, not a thread: encryption then cannot hold the trainer's GIL, a stalled server cannot hold its
exit, and the last rows still go out after the trainer is killed. Each line it prints is a warning.
"""

from __future__ import annotations

import contextlib
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from rla.errors import ConnectionLostError, SignInError
from rla.runtime.process import END_SIGNALS, handle
from rla.store.paths import RunPaths
from rla.sync.batches import send
from rla.sync.link import Link, SyncProgress
from rla.sync.remote import Remote
from rla.text import notices
from rla.text.redaction import keep_secret, redact

MAX_PAUSE_SECONDS = 900.0


def main(job: dict[str, Any]) -> None:
    remote, run = Remote(*job["remote"]), RunPaths(Path(job["root"]), *job["run"])
    if remote.password:
        keep_secret(remote.password)
    # A scheduler signals every process of a job. This one is needed until the trainer has saved and gone.
    handle(END_SIGNALS, signal.SIG_IGN)
    if hasattr(os, "nice"):
        with contextlib.suppress(OSError):
            os.nice(5)
    has_ended = _watch_trainer(job["parent"], job["exit_seconds"])
    warn_once = notices.WarnOnce(lambda text: notices.show(sys.stdout, ascii(redact(text)) + "\n"))
    progress = SyncProgress(lambda text: warn_once(text, text))
    failures = 0
    while True:
        is_last = has_ended.is_set()
        pause = job["interval"]
        try:
            with Link(run.root, remote, is_push=True) as link:
                if not send(link, run, progress):
                    progress.warn(f"{remote} has a later state of this run, so nothing is sent.")
            failures = 0
        except Exception as error:
            failures += 1
            warn_once(_kind_of(error).__name__, f"the run is not being sent. Training goes on. {error}")
            # Servers ban addresses that keep failing to sign in.
            pause = max(MAX_PAUSE_SECONDS, pause) if isinstance(error, SignInError) else back_off(pause, failures)
        if is_last:
            sys.exit(1 if failures else 0)
        # Jittered, so that the runs of a sweep do not all call at once.
        has_ended.wait(pause * random.uniform(0.9, 1))


def _kind_of(error: Exception) -> type[Exception]:
    """A server that stalls and then dies is worth one warning."""
    for kind in (SignInError, ConnectionLostError):
        if isinstance(error, kind):
            return kind
    return type(error)


def back_off(interval: float, failures: int) -> float:
    return float(max(min(interval * 2 ** min(failures, 20), MAX_PAUSE_SECONDS), interval))


def _watch_trainer(parent: int, exit_seconds: float) -> threading.Event:
    has_ended = threading.Event()

    def wait_for_word() -> None:
        os.read(0, 1)
        has_ended.set()

    def enforce_deadline() -> None:
        # A killed trainer's forked children may keep the pipe open.
        while not has_ended.wait(1) and (os.name == "nt" or os.getppid() == parent):
            pass
        has_ended.set()
        time.sleep(exit_seconds)
        os._exit(1)

    for watcher in (wait_for_word, enforce_deadline):
        threading.Thread(target=watcher, daemon=True).start()
    return has_ended
