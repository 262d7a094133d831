"""Compares the two sides.

Of a run: which copy has got further, so that an older one never overwrites it.
Of a file: whether it needs nothing, its new tail, or a whole new copy.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import xxhash

from rla.errors import SyncError
from rla.metrics.history import RECORD_FILE
from rla.metrics.views.csv_view import CSV_FILE
from rla.store.manifest import RUNNING
from rla.store.manifest_fields import wrong_fields
from rla.store.reader import MAX_JSON_BYTES, check_collections
from rla.sync.link import Ends
from rla.sync.selection import Selection
from rla.sync.state import SyncedFile, SyncState
from rla.sync.transports.base import Entry, Transport
from rla.text.notices import Warn

SAMPLE_BYTES = 4096
#: Up to this size, reading a remote file is preferred to guessing about it.
_SMALL_BYTES = 256 << 10


class Change(NamedTuple):
    path: str
    source: Entry
    target: Entry | None
    #: Where the new bytes start in the file at the target. None for a new copy, moved into place when whole.
    offset: int | None = None
    #: The target's contents may exist nowhere else.
    is_conflict: bool = False

    @property
    def size(self) -> int:
        return self.source.size - (self.offset or 0)


class Comparison:
    def __init__(self, selection: Selection, state: SyncState, warn: Warn) -> None:
        self._selection, self._state, self._warn = selection, state, warn
        self._prefixes: dict[tuple[str, int], xxhash.xxh3_128] = {}

    def plan(self, ends: Ends, path: str, source: Entry, target: Entry | None, is_same_attempt: bool) -> Change | None:
        is_log, is_derived = self._selection.is_log(path), self._selection.is_derived(path)
        if target is None or target.type != "file":
            is_link = target is not None and target.type == "other"
            return Change(path, source, None, 0 if is_log and target is None else None, is_conflict=is_link)
        local, remote = (source, target) if ends.is_push else (target, source)
        known = self._state.get(path)
        local_holds = known is not None and local.size == known.size and self._starts_as_known(ends, path, local, known)
        remote_holds = known is not None and known.holds_for_remote(remote)
        source_holds, target_holds = (local_holds, remote_holds) if ends.is_push else (remote_holds, local_holds)

        # A large file that changed only at the source is not read a second time to make sure.
        if source.size == target.size and (remote_holds or not target_holds or source.size <= _SMALL_BYTES):
            digest = known.digest if known and remote_holds else digest_of(ends.remote.read(path)).hexdigest()
            if (local_holds and remote_holds) or digest == self.prefix(ends, path, local.size).hexdigest():
                self._state.note(path, local.size, digest, local, remote, ends.is_push)
                return None
            source_holds = source_holds or (known is not None and not ends.is_push and digest == known.digest)
        if source.size > target.size and self._has_only_grown(ends, path, local, remote, known, is_same_attempt):
            return Change(path, source, target, target.size)
        if source_holds and not is_derived:
            self._warn(
                f"{path} is kept as it is at the target: it was changed only there. Delete it there to copy it again."
            )
            return None
        # Within one attempt, logs only grow: the shorter one is the older.
        may_be_older = source.size < target.size and is_log and is_same_attempt and not target_holds
        if may_be_older and starts_alike(ends, path, path, source.size):
            return None
        return Change(path, source, target, is_conflict=not (target_holds or is_derived))

    def prefix(self, ends: Ends, path: str, size: int) -> xxhash.xxh3_128:
        """The digest of a local file's first bytes. Kept, so that a long log is read once per pass."""
        if (path, size) not in self._prefixes:
            self._prefixes[path, size] = digest_of(ends.local.read(path, 0, size) if size else ())
        return self._prefixes[path, size]

    def _starts_as_known(self, ends: Ends, path: str, local: Entry, known: SyncedFile) -> bool:
        return known.holds_for_local(local) or (
            local.size >= known.size and self.prefix(ends, path, known.size).hexdigest() == known.digest
        )

    def _has_only_grown(
        self, ends: Ends, path: str, local: Entry, remote: Entry, known: SyncedFile | None, is_same_attempt: bool
    ) -> bool:
        selection, size = self._selection, min(local.size, remote.size)
        if path.startswith(f"{selection.checkpoints}/"):
            return False  # a reader could meet half of the addition
        if known and ends.is_push:
            if known.holds_for_remote(remote):
                return self._starts_as_known(ends, path, local, known)
            if remote.size >= known.size and not self._starts_as_known(ends, path, local, known):
                return False
        if not selection.is_log(path):
            return False
        if not is_same_attempt and selection.is_view(path):
            return False  # steps that were done again may differ just where no sample looks
        if size <= _SMALL_BYTES and not selection.is_derived(path):
            return digest_of(ends.remote.read(path, 0, size)).digest() == self.prefix(ends, path, size).digest()
        # The remote side cannot be read for free, so samples must do. The copy checks the seam in any case.
        return starts_alike(ends, path, path, size, at_end=ends.is_push or ends.remote.reads_ranges)


def starts_alike(ends: Ends, source_path: str, target_path: str, size: int, at_end: bool = True) -> bool:
    """Whether the first `size` bytes agree, judged by their start and their end."""
    length = min(size, SAMPLE_BYTES)
    offsets = {0} if ends.remote.reads_ranges else set()
    return not size or all(
        ends.source.read_bytes(source_path, offset, length) == ends.target.read_bytes(target_path, offset, length)
        for offset in (offsets | {size - length} if at_end else offsets)
    )


def digest_of(chunks: Iterable[bytes]) -> xxhash.xxh3_128:
    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest


class RunVersion(NamedTuple):
    """From a run's manifest; all zero for a run without one."""

    attempt: int = 0
    heartbeat: float = 0.0
    is_running: bool = False


def read_object(transport: Transport, path: str) -> tuple[bytes | None, dict[str, Any]]:
    """A small JSON file's bytes, None if it is missing, and its contents, empty if it is damaged."""
    buffer = bytearray()
    try:
        for chunk in transport.read(path):
            buffer += chunk
            if len(buffer) > MAX_JSON_BYTES:
                raise SyncError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MB, so rla did not write it. Remove it.")
    except FileNotFoundError:
        return None, {}
    data = bytes(buffer)
    with contextlib.suppress(ValueError, RecursionError):
        check_collections(data)
        if isinstance(value := json.loads(data), dict):
            return data, value
    return data, {}


def version_of(manifest: dict[str, Any]) -> RunVersion:
    try:
        heartbeat = datetime.fromisoformat(manifest["heartbeat"]).timestamp()
        return RunVersion(int(manifest["attempt"]), heartbeat, manifest["status"] == RUNNING)
    except (KeyError, TypeError, ValueError, OverflowError):
        return RunVersion()


def is_sound(manifest: dict[str, Any]) -> bool:
    return bool(version_of(manifest).attempt) and not wrong_fields(manifest)


def is_target_ahead(ends: Ends, log: str, source: RunVersion, target: RunVersion, target_moved: bool) -> bool:
    """Raises SyncError if each copy has rows that the other lacks.

    `target_moved` says that the target's manifest is not the one last synced. Only then do heartbeats
    count, so that a clock set back cannot stop a run's own updates.
    """
    record = f"{log}/{RECORD_FILE}"
    mine, theirs = _size(ends.source, record), _size(ends.target, record)
    if not (mine or theirs or source.attempt or target.attempt):
        # Runs of other tools have no record, and their CSV only grows.
        record = f"{log}/{CSV_FILE}"
        mine, theirs = _size(ends.source, record), _size(ends.target, record)
    if not theirs and target.attempt > source.attempt > 0:
        return True  # a later attempt whose record is gone, or was left out
    if starts_alike(ends, record, record, min(mine, theirs)):
        if mine != theirs:
            return theirs > mine
        return target.attempt > source.attempt or (
            target.attempt == source.attempt and target_moved and target.heartbeat > source.heartbeat
        )
    raise SyncError(
        "The run went on in two places, and its copies have different histories, so neither is overwritten. "
        "Remove the one you do not want with `rla rm`, or pull into another root to have both."
    )


def _size(transport: Transport, path: str) -> int:
    try:
        return transport.stat(path).size
    except FileNotFoundError:
        return 0
