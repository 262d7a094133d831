"""What each file of a run was like, on both sides, when the two last agreed.

It lives in the local root, and nothing is lost with it: a pass then compares contents instead.
"""

from __future__ import annotations

import contextlib
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rla.checkpoints.listing import RECEIPT_SUFFIX, stem_of
from rla.errors import DamagedError, SyncError, UnreadableError
from rla.store import reader
from rla.store.lock import locked
from rla.store.manifest import FORMAT_VERSION, write_json
from rla.store.paths import TIME_LENGTH, RunPaths
from rla.sync.remote import Remote
from rla.sync.transports.base import Entry
from rla.text.notices import Warn

SYNC_STATE_DIR = ".rla-sync"
MAX_WAIT_SECONDS = 600
_UNSETTLED_SECONDS = 2
_CHEAP_TO_RECHECK_BYTES = 16 << 10


class SyncedFile(NamedTuple):
    size: int
    digest: str
    #: Each is None while the stamp alone cannot vouch for the contents.
    local_stamp: int | str | None
    remote_stamp: int | str | None

    def holds_for_remote(self, entry: Entry) -> bool:
        return (entry.size, entry.stamp) == (self.size, self.remote_stamp)

    def holds_for_local(self, entry: Entry) -> bool:
        return (entry.size, entry.stamp) == (self.size, self.local_stamp)


class RemoteCheckpoints(NamedTuple):
    """The checkpoints that a remote had after the last pass, by their stems."""

    #: Those that a pull would fetch if they were not here.
    stems: list[str]
    #: Those that a pull passed by, and that this root has never held.
    left_out: list[str]
    #: For the command that fetches them: its `--config`, and whether it has patterns to overrule.
    config_file: str | None
    has_ignore_rules: bool


def remote_checkpoints_of(run: RunPaths) -> list[RemoteCheckpoints]:
    """For each remote that is known to have the run's checkpoint folder. Raises UnreadableError."""
    found = [_read(file)[1] for file in sync_states_of(run)]
    return [checkpoints for checkpoints in found if checkpoints]


def sync_states_of(run: RunPaths) -> list[Path]:
    """One for each remote that it was synced with under this task. Raises UnreadableError."""
    folder, time = _folder(run), run.name[:TIME_LENGTH]
    return [folder / name for name in reader.names(folder) if name.startswith(time) and name.endswith(".json")]


class SyncState:
    def __init__(self, run: RunPaths, remote: Remote) -> None:
        name = f"{run.name[:TIME_LENGTH]}-{zlib.crc32(ascii(repr(remote)).encode()):08x}"
        self._path = _folder(run) / f"{name}.json"
        self._files: dict[str, SyncedFile] = {}
        self.checkpoints: RemoteCheckpoints | None = None
        self.is_unreadable = False
        self._has_changed = False
        self._is_kept = False

    @contextlib.contextmanager
    def opened(self, is_read_only: bool, warn: Warn) -> Iterator[None]:
        """Also makes this machine's passes over one run take turns, where the file system can lock."""
        with contextlib.ExitStack() as stack:
            try:
                if not is_read_only:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    self._is_kept = True
                    stack.enter_context(locked(self._path.with_suffix(".lock"), MAX_WAIT_SECONDS))
            except TimeoutError:
                raise SyncError(
                    f"Another process has been syncing this run for over {MAX_WAIT_SECONDS} s. Wait for it."
                ) from None
            except OSError:
                pass  # a read-only or full root can still be pushed
            try:
                self._files, self.checkpoints = _read(self._path)
            except UnreadableError as error:
                self.is_unreadable, self._is_kept = True, False
                warn(f"no checkpoint is pruned, and files are compared by content. {error}")
            try:
                yield
            finally:
                self.save()

    def get(self, path: str) -> SyncedFile | None:
        return self._files.get(path)

    def note(self, path: str, size: int, digest: str, local: Entry, remote: Entry, is_push: bool) -> None:
        is_settled = local.size == size and not is_recent(changed_at(local), time.time())
        is_fresh = not is_push and isinstance(remote.stamp, int) and is_recent(remote.stamp, time.time())
        remote_stamp = None if is_fresh and size <= _CHEAP_TO_RECHECK_BYTES else remote.stamp
        synced = SyncedFile(size, digest, local.stamp if is_settled else None, remote_stamp)
        if self._files.get(path) != synced:
            self._files[path], self._has_changed = synced, True

    def note_digest(self, path: str, digest: str) -> None:
        """For a file that each pass reads on both sides anyway."""
        self._files[path], self._has_changed = SyncedFile(0, digest, None, 0), True

    def note_checkpoints(self, checkpoints: RemoteCheckpoints | None) -> None:
        if checkpoints != self.checkpoints:
            self.checkpoints, self._has_changed = checkpoints, True
            self.save()

    def save(self) -> None:
        if self._is_kept and self._has_changed:
            stored = {"format_version": FORMAT_VERSION, "files": dict(self._files), "checkpoints": self.checkpoints}
            with contextlib.suppress(OSError):
                write_json(self._path, stored)
                self._has_changed = False


def changed_at(entry: Entry) -> float:
    """In seconds since 1970."""
    if isinstance(entry.stamp, int):
        return entry.stamp
    return int(entry.stamp.split(":")[1]) / 1e9


def is_recent(moment: float, now: float) -> bool:
    """What changed so recently could change again within the same tick of its file system's clock."""
    return abs(now - moment) <= _UNSETTLED_SECONDS


def _folder(run: RunPaths) -> Path:
    return run.root / SYNC_STATE_DIR / run.task_folder / run.day


def _read(path: Path) -> tuple[dict[str, SyncedFile], RemoteCheckpoints | None]:
    """A damaged sync state knows as little as an absent one."""
    try:
        stored = reader.read_json(path)
        if stored["format_version"] != FORMAT_VERSION:
            return {}, None
        files = {name: SyncedFile(*fields) for name, fields in stored["files"].items()}
        sound = {name: synced for name, synced in files.items() if isinstance(synced.size, int)}
        return sound, _as_checkpoints(stored.get("checkpoints"))
    except (FileNotFoundError, DamagedError, KeyError, TypeError, AttributeError):
        return {}, None


def _as_checkpoints(fields: Any) -> RemoteCheckpoints | None:
    if fields is None:
        return None
    found = RemoteCheckpoints(*fields)
    if all(isinstance(stem, str) and stem_of(stem + RECEIPT_SUFFIX) for stem in [*found.stems, *found.left_out]):
        return found
    return None
