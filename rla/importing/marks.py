"""How an import knows a folder again, wherever it is by now, and whether it has grown.

A source file is a row of items: events, or rows of a table. Its mark is a digest of how it starts, and its trail has
the CRC of each item. Two files are the same one at different times if one trail is the start of the other.
"""

from __future__ import annotations

import contextlib
import enum
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import xxhash

from rla.errors import DamagedError
from rla.store import reader
from rla.store.atomic import replacing

MARKS_FILE = "imported.marks"

_CRC_BYTES = 4
_BLOCK_BYTES = 1 << 18


class Trail(NamedTuple):
    offset: int
    size: int
    #: The last item may have been cut short, as a line without its newline may.
    is_open: bool


class _Head(msgspec.Struct):
    """The first line of the file. The trails follow it."""

    trails: dict[str, Trail]
    record_bytes: int


class Relation(enum.IntEnum):
    """Of a folder to a stored run, closest first."""

    SAME = enum.auto()
    OLDER = enum.auto()
    GROWN = enum.auto()
    #: They share a file, and each has something that the other lacks.
    DIVERGED = enum.auto()
    UNRELATED = enum.auto()


class Marks:
    def __init__(self, file: IO[bytes], head: _Head) -> None:
        self.trails = head.trails
        self.record_bytes = head.record_bytes
        self._file = file
        self._start = self._kept = file.tell()

    def extend(self, crcs: bytes) -> None:
        """The trail of the file that is being read."""
        self._file.write(crcs)

    def keep(self, start: bytes, is_open: bool = False) -> None:
        """Ends that trail. `start` are the file's first items."""
        mark = xxhash.xxh3_64_hexdigest(start)
        while mark in self.trails:
            mark = xxhash.xxh3_64_hexdigest(mark.encode())
        end = self._file.tell()
        self.trails[mark] = Trail(self._kept, end - self._kept, is_open)
        self._kept = end

    def drop(self) -> None:
        """Forgets that trail, unless it was kept."""
        self._file.seek(self._kept)
        self._file.truncate()

    def save(self, log_dir: Path, record_bytes: int) -> None:
        self._file.seek(0)
        with replacing(log_dir / MARKS_FILE) as file:
            file.write(msgspec.json.encode(_Head(self.trails, record_bytes)) + b"\n")
            shutil.copyfileobj(self._file, file)

    def relation_to(self, stored: Marks) -> Relation:
        shared = {mark for mark in self.trails.keys() & stored.trails.keys() if self._agrees(stored, mark)}
        if not shared:
            return Relation.UNRELATED
        has_more, has_less = self._exceeds(stored, shared), stored._exceeds(self, shared)
        if has_more:
            return Relation.DIVERGED if has_less else Relation.GROWN
        return Relation.OLDER if has_less else Relation.SAME

    def _exceeds(self, other: Marks, shared: set[str]) -> bool:
        has_longer = any(_extent(self.trails[mark]) > _extent(other.trails[mark]) for mark in shared)
        return has_longer or len(self.trails) > len(shared)

    def _agrees(self, other: Marks, mark: str) -> bool:
        shorter, longer = sorted([self.trails[mark], other.trails[mark]], key=_extent)
        size = shorter.size
        if shorter.is_open and _extent(shorter) != _extent(longer):
            size -= _CRC_BYTES
        return all(map(bytes.__eq__, self._blocks(mark, size), other._blocks(mark, size)))

    def _blocks(self, mark: str, size: int) -> Iterator[bytes]:
        self._file.seek(self._start + self.trails[mark].offset)
        for left in range(size, 0, -_BLOCK_BYTES):
            yield self._file.read(min(left, _BLOCK_BYTES))


@contextlib.contextmanager
def new_marks() -> Iterator[Marks]:
    with tempfile.SpooledTemporaryFile(_BLOCK_BYTES) as file:
        yield Marks(file, _Head({}, 0))


@contextlib.contextmanager
def stored_marks(log_dir: Path) -> Iterator[Marks]:
    path = log_dir / MARKS_FILE
    with reader.retried(path, lambda: path.open("rb")) as file:
        try:
            head = msgspec.json.decode(file.readline(reader.MAX_JSON_BYTES), type=_Head)
        except (ValueError, RecursionError, msgspec.MsgspecError):
            raise DamagedError(f"{path} is damaged.") from None
        sizes = [number for trail in head.trails.values() for number in (trail.offset, trail.offset + trail.size)]
        if min(sizes, default=0) < 0 or file.tell() + max(sizes, default=0) != path.stat().st_size:
            raise DamagedError(f"{path} is damaged.")
        yield Marks(file, head)


def _extent(trail: Trail) -> tuple[int, bool]:
    return trail.size, not trail.is_open
