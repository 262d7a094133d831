"""Leads a script's other processes to its run, so that they make none of their own."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rla.errors import RlaError
from rla.metrics.clock import TimeStepHolder
from rla.run import current
from rla.run.lifecycle import OpenRun
from rla.run.starting import open_as_worker
from rla.runtime import process
from rla.store.manifest import MANIFEST_FILE, RUNNING, read_manifest

#: The log directory of the run that an ancestor had open when this process started.
_RUN = "RLA_CAPTURE_RUN"
#: Where an ancestor tells its workers which run is open, and opens one if none is.
_ADDRESS = "RLA_CAPTURE_ADDRESS"
_SECONDS_TO_OPEN = 120


def is_importing_script() -> bool:
    """A spawned worker runs the script's top level again, before it does its own work."""
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and getattr(multiprocessing.current_process(), "_inheriting", False))


def is_worker() -> bool:
    return process.is_worker() or is_importing_script()


def has_parents_run() -> bool:
    return _RUN in os.environ


def publish(run: OpenRun) -> None:
    """To the processes that are started while it is open."""
    log_dir = os.environ[_RUN] = str(run.folder.path)

    def withdraw(status: str) -> None:
        if os.environ.get(_RUN) == log_dir:
            del os.environ[_RUN]

    run.observers.on_end.add(withdraw)


def join_parents_run() -> OpenRun | None:
    run = join(os.environ[_RUN]) if has_parents_run() else None
    if run is None and is_worker() and (log_dir := _ask_parent()):
        run = join(log_dir)
    if run:
        current.follow(run)
    return run


def leave_if_ended(run: OpenRun) -> bool:
    """A pool outlasts a run, if the script starts one after another."""
    if run.status.is_open and not run.opening.is_worker:
        return False
    try:
        status = os.stat(run.paths.log / MANIFEST_FILE)
        has_ended = _has_ended(run.paths.log, status.st_ino, status.st_mtime_ns)
    except (OSError, RlaError):
        return False
    if has_ended:
        current.remove(run.folder.recorder)
    return has_ended


@functools.lru_cache(maxsize=4)
def _has_ended(log_dir: Path, *stamp: int) -> bool:
    return bool(read_manifest(log_dir)["status"] != RUNNING)


def join(log_dir: str) -> OpenRun | None:
    """None if that run has ended."""
    try:
        return open_as_worker(Path(log_dir), [], TimeStepHolder(), None)
    except RlaError:
        return None


def serve_workers(module: Any, get_run: Callable[[], OpenRun]) -> None:
    """Only the workers may log. Their run must outlast each of them, so this process opens it when one asks."""
    start = module.BaseProcess.start

    @functools.wraps(start)
    def start_worker(worker: Any) -> None:
        if not is_worker():
            with contextlib.suppress(OSError):
                _listen(get_run, os.getpid())
        start(worker)

    module.BaseProcess.start = start_worker


@functools.cache
def _listen(get_run: Callable[[], OpenRun], pid: int) -> None:
    from multiprocessing.connection import Listener

    listener = Listener(backlog=128)

    def answer() -> None:
        while True:
            with listener.accept() as connection, contextlib.suppress(RlaError, OSError):
                connection.send_bytes(os.fsencode(get_run().folder.path))

    os.environ[_ADDRESS] = str(listener.address)
    threading.Thread(target=answer, name="rla-workers", daemon=True).start()


def _ask_parent() -> str | None:
    from multiprocessing.connection import Client

    with contextlib.suppress(KeyError, OSError, EOFError), Client(os.environ[_ADDRESS]) as connection:
        # A forked worker holds the listening socket too, so it would wait for ever on a parent that was killed.
        if connection.poll(_SECONDS_TO_OPEN):
            return os.fsdecode(connection.recv_bytes())
    return None
