"""What each file of a run was like, on both sides, when the two last agreed.

It lives in the local root and is only a cache: without it, a pass compares contents instead.
"""

from __future__ import annotations

import contextlib
import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import filelock

from rla.errors import StorageError, SyncError
from rla.store.manifest import FORMAT_VERSION, read_json, write_json
from rla.store.names import TIME_LENGTH
from rla.store.paths import RunPaths
from rla.sync.remote import Remote
from rla.sync.transports.base import Entry

LEDGER_DIR = ".rla-sync"
MAX_WAIT_SECONDS = 600
# A file changed this recently could change again within the same tick of its file system's clock.
_UNSETTLED_SECONDS = 2
_CHEAP_TO_RECHECK_BYTES = 16 << 10


class Agreement(NamedTuple):
    size: int
    digest: str
    #: Each is None while the stamp alone cannot vouch for the contents.
    local_stamp: int | str | None
    remote_stamp: int | str | None

    def holds_for_remote(self, entry: Entry) -> bool:
        return (entry.size, entry.stamp) == (self.size, self.remote_stamp)

    def holds_for_local(self, entry: Entry) -> bool:
        return (entry.size, entry.stamp) == (self.size, self.local_stamp)


class Ledger:
    def __init__(self, run: RunPaths, remote: Remote) -> None:
        name = f"{run.name[:TIME_LENGTH]}-{zlib.crc32(ascii(repr(remote)).encode()):08x}"
        self._path = run.root / LEDGER_DIR / run.task_folder / run.day / f"{name}.json"
        self._files: dict[str, Agreement] = {}
        self._has_changed = False
        self._is_kept = False

    @contextlib.contextmanager
    def opened(self, is_read_only: bool) -> Iterator[None]:
        """Also makes this machine's passes over one run take turns, where the file system can lock."""
        with contextlib.ExitStack() as stack:
            try:
                if not is_read_only:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    self._is_kept = True
                    stack.enter_context(filelock.FileLock(self._path.with_suffix(".lock"), MAX_WAIT_SECONDS))
            except filelock.Timeout:
                raise SyncError(
                    f"Another process has been syncing this run for over {MAX_WAIT_SECONDS} s. Wait for it."
                ) from None
            except (OSError, NotImplementedError):
                pass  # a read-only or full root can still be pushed
            with contextlib.suppress(FileNotFoundError, StorageError, KeyError, TypeError, AttributeError):
                if (stored := read_json(self._path))["format_version"] == FORMAT_VERSION:
                    self._files = {path: Agreement(*fields) for path, fields in stored["files"].items()}
            try:
                yield
            finally:
                self.save()

    def get(self, path: str) -> Agreement | None:
        return self._files.get(path)

    def note(self, path: str, size: int, digest: str, local: Entry, remote: Entry, is_push: bool) -> None:
        changed_at = int(str(local.stamp).split(":")[1]) / 1e9
        is_settled = local.size == size and abs(time.time() - changed_at) > _UNSETTLED_SECONDS
        is_fresh = (
            not is_push and isinstance(remote.stamp, int) and abs(time.time() - remote.stamp) <= _UNSETTLED_SECONDS
        )
        remote_stamp = None if is_fresh and size <= _CHEAP_TO_RECHECK_BYTES else remote.stamp
        agreement = Agreement(size, digest, local.stamp if is_settled else None, remote_stamp)
        if self._files.get(path) != agreement:
            self._files[path], self._has_changed = agreement, True

    def note_digest(self, path: str, digest: str) -> None:
        """For a file that each pass reads on both sides anyway."""
        self._files[path], self._has_changed = Agreement(0, digest, None, 0), True

    def save(self) -> None:
        if self._is_kept and self._has_changed:
            with contextlib.suppress(OSError):
                write_json(self._path, {"format_version": FORMAT_VERSION, "files": dict(self._files)})
                self._has_changed = False
