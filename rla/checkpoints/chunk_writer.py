"""Stores large arrays in chunks, of which only those that the previous checkpoint lacks are written.

Training waits while each chunk is hashed and the new ones are copied. Those wait in memory for the writing thread,
up to a budget. Beyond it they go to their pack at once, so a save never holds a second copy of the arrays.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import shutil
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

from rla.checkpoints import listing
from rla.checkpoints.chunk_index import Chunk, StoredArray, digest_of, digest_of_zeros, read_index, write_index
from rla.checkpoints.listing import PACK_DIR, PACK_SUFFIX, STAGING_PREFIX, Checkpoint
from rla.errors import CheckpointError, UnreadableError
from rla.state.chunked import Layout
from rla.store import atomic, reader
from rla.text import activity
from rla.text.notices import WarnOnce

CHUNK_BYTES = 64 << 10
#: A pack can be deleted only as a whole.
PACK_BYTES = 64 << 20

#: New chunks wait in memory up to this share of the arrays, or up to so many bytes if that is more.
_WAITING_SHARE, WAITING_BYTES = 0.04, 16 << 20
_FLUSH_BYTES = 1 << 20

#: A pack is small if it has less than this share of the chunks. Above so many small ones, they are merged.
_SMALL_SHARE, MAX_SMALL_PACKS = 1 / 256, 64
#: Sparse packs are emptied once the packs are over twice as large as their chunks in use, and this much more.
SPARE_BYTES = 16 << 20
#: A save moves this share of the chunks for either reason, or half as much as last changed if that is more.
_MOVED_SHARE = 0.005

#: Each save reads one pack again that has gone unchecked for this long.
RECHECK_SECONDS = 600.0


@dataclasses.dataclass(eq=False)
class _Pack:
    name: str
    size: int = 0
    crc32: int = 0
    #: The file's time of change when it was last known to be sound, and when that was.
    modified: int = 0
    checked: float = dataclasses.field(default_factory=time.monotonic)


class ChunkWriter:
    """One for each of a process's files in a checkpoint. It knows the chunks of the last one."""

    def __init__(self, folder: Path, warn_once: WarnOnce) -> None:
        self._folder, self._warn_once = folder, warn_once
        self._chunks: dict[str, Chunk] = {}
        self._packs: dict[str, _Pack] = {}
        self._last_changed = 0

    def go_on_from(self, checkpoint: Checkpoint, stem: str) -> None:
        """It has just been verified. If its index cannot be read, the next save only writes more."""
        with contextlib.suppress(FileNotFoundError, UnreadableError):
            arrays = read_index(checkpoint, stem)
            chunks = {chunk[0]: chunk for array in arrays for chunk in array.chunks if chunk[1]}
            names = {str(chunk[1]) for chunk in chunks.values()}
            self._packs = {name: _Pack(name, *checkpoint.packs[name], self._modified(name)) for name in names}
            self._chunks = chunks

    def begin(self, takes_all: bool, prunes: bool) -> ChunkedSave:
        """The previous save must be over. Without pruning, no pack is ever freed by moving its chunks."""
        for pack in list(self._packs.values()):
            self._check_if_touched(pack)
        known = {digest: chunk for digest, chunk in self._chunks.items() if chunk[1] in self._packs}
        moved = self._chunks_to_move(known, prunes)
        for digest in moved:
            del known[digest]
        return ChunkedSave(self._folder, known, dict(self._packs), takes_all)

    def write(self, save: ChunkedSave, prefix: Path) -> None:
        """From any thread. Stages the index and the new packs beside `prefix`."""
        try:
            new = save.move_packs_to(prefix.parent)
        finally:
            save.discard()
        chunks = {chunk[0]: chunk for array in save.arrays for chunk in array.chunks if chunk[1]}
        every_pack = save.earlier_packs | {pack.name: pack for pack in new}
        packs = {name: every_pack[name] for name in sorted({str(chunk[1]) for chunk in chunks.values()})}
        if save.arrays:
            write_index(prefix, {name: (pack.size, pack.crc32) for name, pack in packs.items()}, save.arrays)
        self._last_changed = sum(chunk[3] for digest, chunk in chunks.items() if digest not in self._chunks)
        # If the commit fails, the next save does not find these packs, and stores their chunks again.
        self._chunks, self._packs = chunks, packs
        self._check_the_longest_unchecked(but=new)

    def _chunks_to_move(self, known: dict[str, Chunk], prunes: bool) -> list[str]:
        """They are stored anew from the live arrays, so that their packs can go."""
        by_pack: dict[str, list[Chunk]] = collections.defaultdict(list)
        for chunk in known.values():
            by_pack[str(chunk[1])].append(chunk)
        used = {name: sum(chunk[3] for chunk in chunks) for name, chunks in by_pack.items()}
        total = sum(used.values())
        small = [name for name in used if used[name] < min(total * _SMALL_SHARE, PACK_BYTES / 2)]
        to_empty = sorted(small, key=used.__getitem__) if len(small) > MAX_SMALL_PACKS else []
        if prunes and sum(self._packs[name].size for name in used) > 2 * total + SPARE_BYTES:
            share_used = {name: used[name] / self._packs[name].size for name in used}
            to_empty += sorted((name for name in used if share_used[name] < 0.5), key=share_used.__getitem__)
        budget = max(total * _MOVED_SHARE, self._last_changed / 2)
        moved: list[str] = []
        for name in dict.fromkeys(to_empty):
            for digest, _, _, size in by_pack[name]:
                if budget <= 0:
                    return moved
                moved.append(digest)
                budget -= size
        return moved

    # A damaged pack would spoil every later checkpoint too, where a damaged file spoils one.

    def _check_if_touched(self, pack: _Pack) -> None:
        try:
            found = reader.status(self._folder / PACK_DIR / pack.name)
        except UnreadableError:
            found = None
        if found is None:
            del self._packs[pack.name]
        elif (found.st_size, found.st_mtime_ns) != (pack.size, pack.modified):
            self._check(pack)

    def _check_the_longest_unchecked(self, but: list[_Pack]) -> None:
        earlier = [pack for pack in self._packs.values() if pack not in but]
        pack = min(earlier, key=lambda pack: pack.checked, default=None)
        if pack and time.monotonic() - pack.checked >= RECHECK_SECONDS:
            self._check(pack)

    def _check(self, pack: _Pack) -> None:
        """No later checkpoint builds on it unless it is sound."""
        path = self._folder / PACK_DIR / pack.name
        del self._packs[pack.name]
        with contextlib.suppress(FileNotFoundError, UnreadableError):
            pack.modified, pack.checked = self._modified(pack.name), time.monotonic()
            if listing.measure(path) == (pack.size, pack.crc32):
                self._packs[pack.name] = pack
            else:
                self._warn_once(
                    path,
                    f"{path} was altered, so the checkpoints that need it are damaged. "
                    "Later ones store its chunks again. Check the disk.",
                )

    def _modified(self, name: str) -> int:
        path = self._folder / PACK_DIR / name
        return reader.retried(path, path.stat).st_mtime_ns


class ChunkedSave:
    """The large arrays of one checkpoint, as they were when they were added."""

    def __init__(self, folder: Path, known: dict[str, Chunk], earlier_packs: dict[str, _Pack], takes_all: bool) -> None:
        self.takes_all = takes_all
        self.earlier_packs = earlier_packs
        self.arrays: list[StoredArray] = []
        self._folder = folder / f"{STAGING_PREFIX}chunks-{atomic.unique_token()}"
        self._known = known
        self._packs: list[_Pack] = []
        #: By the name of their pack: the chunks that are not written yet.
        self._waiting: dict[str, list[bytes]] = collections.defaultdict(list)
        self._waiting_bytes = self._total_bytes = 0
        self._has_flushed = False

    def add(self, path: str, layout: Layout, size: int, slabs: Iterator[memoryview]) -> int:
        self._total_bytes += size
        chunks: list[Chunk] = []
        known, is_changing = self._known, False
        with activity.showing(f"saving {path}", size):
            for slab in slabs:
                for start in range(0, len(slab), CHUNK_BYTES):
                    memory = slab[start : start + CHUNK_BYTES]
                    # Changes come in stretches, within which a first look would be wasted.
                    chunk = None if is_changing else known.get(digest_of(memory))
                    if chunk is None:
                        # The copy is hashed, since another thread or process may be writing to the array.
                        data = bytes(memory)
                        digest = digest_of(data)
                        is_changing = digest not in known
                        chunk = self._keep(digest, data) if is_changing else known[digest]
                    chunks.append(chunk)
                activity.advance(len(slab))
        self.arrays.append(StoredArray(path, layout, chunks))
        return len(self.arrays) - 1

    def move_packs_to(self, staging: Path) -> list[_Pack]:
        self._flush()
        for pack in self._packs:
            path = staging / pack.name
            atomic.rename(self._folder / pack.name, path)
            size, pack.crc32 = listing.measure(path)
            if size != pack.size:
                raise OSError(f"{path} has {size:,} bytes instead of {pack.size:,}")
            pack.modified = reader.retried(path, path.stat).st_mtime_ns
        return self._packs

    def discard(self) -> None:
        self._waiting.clear()
        self._known = {}
        if self._has_flushed:
            _remove(self._folder, os.getpid())

    def _keep(self, digest: str, data: bytes) -> Chunk:
        size = len(data)
        if digest == digest_of_zeros(size):
            self._known[digest] = digest, None, 0, size
            return self._known[digest]
        if not self._packs or self._packs[-1].size + size > PACK_BYTES:
            # Not the `random` module: drawing from it would change the user's results.
            self._packs.append(_Pack(os.urandom(12).hex() + PACK_SUFFIX))
        pack = self._packs[-1]
        chunk = self._known[digest] = digest, pack.name, pack.size, size
        pack.size += size
        self._waiting[pack.name].append(data)
        self._waiting_bytes += size
        budget = _FLUSH_BYTES if self._has_flushed else max(WAITING_BYTES, self._total_bytes * _WAITING_SHARE)
        if self._waiting_bytes > budget:
            self._flush_or_refuse()
        return chunk

    def _flush_or_refuse(self) -> None:
        try:
            self._flush()
        except OSError as error:
            raise CheckpointError(
                f"The checkpoint was not saved ({type(error).__name__}: {error}). Earlier checkpoints are intact. "
                "Check the disk's free space and permissions."
            ) from error

    def _flush(self) -> None:
        if self._waiting and not self._has_flushed:
            self._has_flushed = True
            # For a save that fails before it is written.
            weakref.finalize(self, _remove, self._folder, os.getpid())
            atomic.make_folder(self._folder)
        for name, chunks in self._waiting.items():
            with (self._folder / name).open("ab") as file:
                file.writelines(chunks)
        self._waiting.clear()
        self._waiting_bytes = 0


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a worker that was forked meanwhile
        shutil.rmtree(folder, ignore_errors=True)
