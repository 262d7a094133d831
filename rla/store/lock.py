"""The lock by which processes take turns at a file. The system frees it when its holder is killed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(lock_file: Path, seconds: float) -> Iterator[bool]:
    """Gives False, and holds nothing, where the file system cannot lock or the lock file cannot be made.

    Raises TimeoutError if another process still holds the lock after `seconds`, which may be `math.inf`.
    """
    import filelock

    with contextlib.ExitStack() as stack:
        try:
            # Writable by all, so that the users of a shared folder wait for each other.
            stack.enter_context(filelock.FileLock(lock_file, timeout=seconds, mode=0o666))
            is_held = True
        except filelock.Timeout:
            raise
        except (OSError, NotImplementedError):
            is_held = False
        yield is_held
