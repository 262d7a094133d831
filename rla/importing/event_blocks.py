"""The records of an event file, many at a time. Each is a length, its checksum, the data, and its checksum."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from google_crc32c import value as crc32c

from rla.errors import DamagedError
from rla.importing.files import read_at
from rla.metrics import events
from rla.metrics.scalar_events import HEAD_BYTES, TAIL_BYTES, masked_checksums

MAX_EVENT_BYTES = 256 << 20
BLOCK_BYTES = 1 << 16

Array = numpy.ndarray[Any, Any]

_FRAME_BYTES = HEAD_BYTES + TAIL_BYTES
_length_at = struct.Struct("<Q").unpack_from


class TornError(DamagedError):
    """The file ends within an event, as it does while it is written, or after a kill."""


class Block(NamedTuple):
    """Whole records, and where the data of each starts and stops."""

    data: bytes
    starts: Array
    stops: Array

    def records(self) -> list[bytes]:
        return slices(self.data, self.starts, self.stops)

    def first(self, count: int) -> Block:
        size = self.stops[count - 1] + TAIL_BYTES if count else 0
        return Block(self.data[:size], self.starts[:count], self.stops[:count])


def slices(data: bytes, starts: Array, stops: Array) -> list[bytes]:
    return [data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def at_every_byte(data: bytes | bytearray, dtype: str) -> Array:
    """Item n is the number that starts at byte n."""
    return numpy.ndarray(max(len(data) - numpy.dtype(dtype).itemsize + 1, 0), dtype, data, strides=1)


def checked_blocks(path: Path) -> Iterator[tuple[Block, bytes]]:
    """Each with the checksums of its records. After the last sound record, a fault raises DamagedError."""
    offset, end = 0, path.stat().st_size
    while offset < end:
        block = _read_block(path, offset, end)
        words = at_every_byte(block.data, "<u4")
        crcs = masked_checksums(list(map(crc32c, block.records())))
        lengths, places = numpy.unique(block.stops - block.starts, return_inverse=True)
        of_lengths = masked_checksums([crc32c(length.to_bytes(8, "little")) for length in lengths.tolist()])[places]
        is_sound = (words[block.stops] == crcs) & (words[block.starts - 4] == of_lengths)
        sound = block if is_sound.all() else block.first(int(is_sound.argmin()))
        if not sound.data:
            raise _fault_at(path, offset, end)
        yield sound, crcs[: len(sound.starts)].tobytes()
        offset += len(sound.data)


def blocks(path: Path, end: int) -> Iterator[Block]:
    """Of the bytes up to `end`, which have been checked."""
    offset = 0
    while offset < end:
        block = _read_block(path, offset, end)
        if not block.data:
            raise DamagedError(f"{path} changed while it was read. Import it again.")
        yield block
        offset += len(block.data)


def _read_block(path: Path, offset: int, end: int) -> Block:
    """Empty if the first record is torn, or too large."""
    data = read_at(path, offset, min(BLOCK_BYTES, end - offset))
    if len(data) < _size_of_record(data) <= min(MAX_EVENT_BYTES, end - offset):
        data = read_at(path, offset, _size_of_record(data))
    edges = _edges_in(data)
    return Block(data[: edges[-1]], edges[:-1] + HEAD_BYTES, edges[1:] - TAIL_BYTES)


def _edges_in(data: bytes) -> Array:
    """Where each whole record starts, and the last one ends.

    Each length leads to the next. numpy finds the rows of short records, so that Python takes each in one stride.
    """
    starts, ends = _like_short_records(data)
    last_of_rows = numpy.flatnonzero(ends != numpy.append(starts[1:], -1))
    edges, at = [numpy.zeros(1, numpy.int64)], 0
    while at + _FRAME_BYTES <= len(data):
        first = starts.searchsorted(at)
        if first < len(starts) and starts[first] == at:
            last = last_of_rows[last_of_rows.searchsorted(first)]
            edges.append(ends[first : last + 1])
            at = int(ends[last])
        else:
            at += _length_at(data, at)[0] + _FRAME_BYTES
            edges.append(numpy.array([min(at, len(data) + 1)]))
    found = numpy.concatenate(edges)
    return found[: found.searchsorted(len(data), "right")]


def _like_short_records(data: bytes) -> tuple[Array, Array]:
    """The starts and ends of all that has a length of one byte. Some may lie within a record's data."""
    array = numpy.frombuffer(data[:BLOCK_BYTES].ljust(8, b"\0"), numpy.uint8)
    zero = array == 0
    two_zeros = zero[:-1] & zero[1:]
    starts = numpy.flatnonzero(~zero[:-7] & zero[1:-6] & two_zeros[2:-4] & two_zeros[4:-2] & two_zeros[6:])
    return starts, starts + array[starts] + _FRAME_BYTES


def _size_of_record(data: bytes) -> int:
    """0 if its length is torn or damaged."""
    is_sound = data[8:HEAD_BYTES] == events.masked_checksum(data[:8])
    return _length_at(data)[0] + _FRAME_BYTES if is_sound else 0


def _fault_at(path: Path, offset: int, end: int) -> DamagedError:
    head = read_at(path, offset, min(HEAD_BYTES, end - offset))
    size = _size_of_record(head)
    if len(head) < HEAD_BYTES or offset + size > end:
        return TornError(f"{path} ends within an event, at byte {offset:,}. The events before that are read.")
    if size > MAX_EVENT_BYTES:
        cause = f"has an event of over {MAX_EVENT_BYTES >> 20} MB"
    elif offset or size:
        cause = "is damaged: a checksum is wrong"
    else:
        return DamagedError(f"{path} is not an event file, or its start is damaged. Restore it from a copy.")
    return DamagedError(f"{path} {cause} at byte {offset:,}. The {end - offset:,} bytes from there on are left out.")
