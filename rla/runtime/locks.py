"""Locks for what a forked child shares with its parent's threads, which it does not have and so must not wait for."""

from __future__ import annotations

import threading
import weakref

from rla.runtime import process

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()


def fork_safe_lock() -> threading.RLock:
    """A child finds it free, unless the thread that forked holds it."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_those_of_other_threads() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]  # as `logging` does with its own


process.after_fork(_free_those_of_other_threads)
