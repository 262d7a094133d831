"""A checkpoint's index of chunked arrays, and reading their chunks from the packs.

The index is JSON Lines. The first line lists the packs, and each further line is one array.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import orjson
import xxhash

from rla.checkpoints import listing
from rla.checkpoints.listing import INDEX_SUFFIX, Checkpoint
from rla.errors import CheckpointDamagedError
from rla.state.chunked import ChunkedArray, Layout
from rla.store import reader
from rla.text import activity

#: Its digest, the name of its pack, its offset there, and its size. A chunk of zeros is in no pack.
Chunk = tuple[str, str | None, int, int]

#: A stretch of zeros is compared with the live array in pieces of this size.
_ZEROS_BYTES = 64 << 10

digest_of = xxhash.xxh3_128_hexdigest


class StoredArray(NamedTuple):
    #: Where the script had it. Only for people.
    path: str
    layout: Layout
    chunks: Sequence[Chunk]


@functools.lru_cache(256)
def digest_of_zeros(size: int) -> str:
    return digest_of(bytes(size))


def write_index(prefix: Path, packs: Mapping[str, tuple[int, int]], arrays: Sequence[StoredArray]) -> None:
    with Path(f"{prefix}{INDEX_SUFFIX}").open("wb") as file:
        file.write(orjson.dumps({"packs": listing.describe_files(packs)}, option=orjson.OPT_APPEND_NEWLINE))
        for array in arrays:
            path = array.path.encode(errors="backslashreplace").decode()
            fields = {"path": path, **array.layout._asdict(), "chunks": _with_zeros_joined(array.chunks)}
            file.write(orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE))


def _with_zeros_joined(chunks: Sequence[Chunk]) -> list[Chunk]:
    """Or else the index of a buffer that is nearly empty would be larger than its contents."""
    joined: list[Chunk] = []
    for pack, stretch in itertools.groupby(chunks, key=lambda chunk: chunk[1]):
        if pack:
            joined += stretch
        else:
            joined.append(("", None, 0, sum(chunk[3] for chunk in stretch)))
    return joined


def _with_zeros_split(chunks: Sequence[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk[1]:
            yield chunk
            continue
        for start in range(0, chunk[3], _ZEROS_BYTES):
            size = min(_ZEROS_BYTES, chunk[3] - start)
            yield digest_of_zeros(size), None, 0, size


def read_index(checkpoint: Checkpoint, stem: str) -> list[StoredArray]:
    """`stem` is the checkpoint's own, or that of a rank. It must have been verified."""
    if stem + INDEX_SUFFIX not in checkpoint.files:
        return []
    # One text for each pack, and not one for each chunk.
    names: dict[str | None, str | None] = {name: name for name in checkpoint.packs} | {None: None}
    arrays = []
    for line in reader.read_bytes(checkpoint.path(stem + INDEX_SUFFIX)).splitlines()[1:]:
        fields = orjson.loads(line)
        chunks = [(digest, names[pack], offset, size) for digest, pack, offset, size in fields["chunks"]]
        strides = fields["strides"] and tuple(fields["strides"])
        layout = Layout(fields["dtype"], tuple(fields["shape"]), tuple(fields["axes"]), fields["torch_dtype"], strides)
        arrays.append(StoredArray(fields["path"], layout, chunks))
    return arrays


def chunked_arrays(checkpoint: Checkpoint, stem: str) -> list[ChunkedArray]:
    """By number. None is read yet."""
    return [
        ChunkedArray(number, array.layout, functools.partial(_reading, checkpoint, array))
        for number, array in enumerate(read_index(checkpoint, stem))
    ]


@contextlib.contextmanager
def _reading(checkpoint: Checkpoint, array: StoredArray) -> Iterator[_ChunkReader]:
    size = sum(chunk[3] for chunk in array.chunks)
    with activity.showing(f"reading {array.path} from {checkpoint.stem}", size):
        source = _ChunkReader(checkpoint, array)
        with contextlib.closing(source):
            yield source


class _ChunkReader:
    """One array's bytes, in order. Each chunk is checked against its digest."""

    def __init__(self, checkpoint: Checkpoint, array: StoredArray) -> None:
        self._checkpoint = checkpoint
        self._chunks = _with_zeros_split(array.chunks)
        self._left_over = memoryview(b"")
        self._pack: str | None = None
        self._path = checkpoint.folder
        self._file: BinaryIO | None = None

    def read_into(self, memory: memoryview) -> None:
        activity.advance(len(memory))
        while len(memory):
            if not len(self._left_over):
                chunk = next(self._chunks)
                if chunk[3] <= len(memory):
                    self._read(chunk, memory[: chunk[3]])
                    memory = memory[chunk[3] :]
                    continue
                self._left_over = memoryview(bytearray(chunk[3]))
                self._read(chunk, self._left_over)
            size = min(len(memory), len(self._left_over))
            memory[:size] = self._left_over[:size]
            memory, self._left_over = memory[size:], self._left_over[size:]

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _read(self, chunk: Chunk, memory: memoryview) -> None:
        digest, pack, offset, size = chunk
        if pack is None:
            # Writing would give memory to zeros that have none.
            if digest_of(memory) != digest:
                memory[:] = bytes(size)
            return
        if pack != self._pack:
            self.close()
            self._pack, self._path = pack, self._checkpoint.path(pack)
        try:
            count = reader.retried(self._path, lambda: self._read_at(offset, memory))
        except FileNotFoundError:
            raise self._damaged(f"{listing.place_of(pack)} is missing") from None
        if count != size or digest_of(memory) != digest:
            raise self._damaged(f"the contents of {listing.place_of(pack)} were altered")

    def _read_at(self, offset: int, memory: memoryview) -> int:
        file: Any = self._file or self._path.open("rb")
        self._file = file
        try:
            file.seek(offset)
            return int(file.readinto(memory))
        except OSError:
            self.close()  # a stale handle stays so
            raise

    def _damaged(self, problem: str) -> CheckpointDamagedError:
        return CheckpointDamagedError(f"{self._checkpoint.stem} in {self._checkpoint.folder} is damaged: {problem}.")
