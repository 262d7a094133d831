"""A few metrics of one run as arrays of floats, without building the cells that were not asked for.

Each format has a fast reader for well-formed files. Anything else goes to the readers that `metrics()` uses.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import struct
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rla.metrics import history, rows
from rla.metrics.history import BLOCK_BYTES, read_chunks
from rla.metrics.open_rows import read_open_rows
from rla.metrics.values import as_number, is_blank
from rla.stored.legacy import progress_csv
from rla.stored.reading import sources
from rla.stored.text_files import whole_lines

Floats = NDArray[numpy.float64]

_BATCH_ROWS = 4096
_MAX_NUMBER_LENGTH = 40
#: By the length of a cell and the place in it.
_IS_PADDING = numpy.triu(numpy.ones((_MAX_NUMBER_LENGTH, _MAX_NUMBER_LENGTH), bool))
_NUMBERS = msgspec.json.Decoder(list[float | None])
_MARKER = f'"{rows.RESUME_AFTER}"'.encode()


class _NotPlain(Exception):
    """The fast reader cannot vouch for this file."""


def read_columns(file: Path, keys: tuple[str, ...], end: int = sys.maxsize) -> Floats:
    """Shape (keys, rows). The step is the first key.

    NaN where a row has nothing under the key. Infinite where it has what cannot be drawn: text, NaN or an infinity.
    A record is read up to the byte `end`.
    """
    is_record = file.name == history.RECORD_FILE
    try:
        parts = list(_from_record(file, keys, end) if is_record else _from_plain_csv(file, keys))
    except FileNotFoundError:
        parts = []
    except _NotPlain:
        if is_record:
            parts = [_from_lines(chunk, keys) for chunk in _joined(history.current_lines(file, end))]
        else:
            parts = [_from_cells(batch, keys) for batch in _batches(sources.read_rows(file, keys))]
    if is_record and end == sys.maxsize and (last := read_open_rows(file)):
        parts.append(_from_cells([row.cells for row in last], keys))
    return numpy.concatenate(parts, axis=1) if parts else numpy.empty((len(keys), 0))


def read_between(record: Path, keys: tuple[str, ...], start: int, end: int) -> list[Floats]:
    """The same in pieces, for a stretch of a record that holds no resume marker."""
    return [_from_lines(chunk, keys) for chunk in read_chunks(record, start, end)]


def has_resume_marker(chunk: bytes) -> bool:
    # Looking for one byte is many times faster than looking for the marker.
    return b"$" in chunk and _MARKER in chunk


def _from_record(file: Path, keys: tuple[str, ...], end: int) -> Iterator[Floats]:
    for chunk in read_chunks(file, 0, end):
        if has_resume_marker(chunk):
            raise _NotPlain
        yield _from_lines(chunk, keys)


def _from_lines(chunk: bytes, keys: tuple[str, ...]) -> Floats:
    try:
        decoded = _decoder(keys).decode_lines(chunk)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return _from_cells([row.cells for row in map(rows.decode, chunk.split(b"\n")) if row], keys)
    return numpy.array([_floats(list(map(operator.attrgetter(f"c{n}"), decoded))) for n in range(len(keys))])


@functools.lru_cache(maxsize=64)
def _decoder(keys: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Skips over every other key. It refuses keys that JSON must escape, and those take the slow way."""
    fields: list[Any] = [("c0", int), *((f"c{n}", Any, math.nan) for n in range(1, len(keys)))]
    names = {f"c{n}": key for n, key in enumerate(keys)}
    return msgspec.json.Decoder(msgspec.defstruct("Cells", fields, rename=names, gc=False))


def _from_plain_csv(file: Path, keys: tuple[str, ...]) -> Iterator[Floats]:
    header: list[str] = []
    for chunk in whole_lines(file):
        chunk = chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk
        if b'"' in chunk or b"\r" in chunk:
            raise _NotPlain
        if not header:
            first, _, chunk = chunk.partition(b"\n")
            header = first.decode("utf-8", "replace").split(",")
            if any(header.count(key) != 1 for key in keys):
                raise _NotPlain
        if not chunk:
            continue
        data = numpy.frombuffer(chunk + bytes(_MAX_NUMBER_LENGTH), numpy.uint8)
        # One pass over all bytes: both separators come before the characters of most numbers.
        ends = numpy.flatnonzero(data[: len(chunk)] <= ord(","))
        found = data[ends]
        ends = ends[(found == ord(",")) | (found == ord("\n"))]
        is_newline = data[ends] == ord("\n")
        width, lines = len(header), numpy.count_nonzero(is_newline)
        if not chunk.endswith(b"\n") or len(ends) != lines * width or not is_newline[width - 1 :: width].all():
            raise _NotPlain
        starts = numpy.concatenate([[0], ends[:-1] + 1])
        values = numpy.array([_parse(data, starts[at::width], ends[at::width]) for at in map(header.index, keys)])
        if not (abs(values[0]) < progress_csv.MAX_STEP).all():
            raise _NotPlain
        yield values


def _parse(data: NDArray[numpy.uint8], starts: NDArray[Any], ends: NDArray[Any]) -> Floats:
    """A column's cells, padded to one length, parse as one JSON array far faster than one by one."""
    lengths = ends - starts
    size = max(int(lengths.max()), len(b"nan")) + 2
    if size > _MAX_NUMBER_LENGTH:
        raise _NotPlain
    cells = sliding_window_view(data, size)[starts]
    numpy.putmask(cells, _IS_PADDING[:, :size].take(lengths, axis=0), ord(" "))
    if not lengths.all():
        cells[lengths == 0, :4] = tuple(b"null")
    cells[:, -1] = ord(",")
    text = cells.tobytes()[:-1]
    if b"a" in text or b"i" in text:
        text = text.replace(b"-inf ", b"null ").replace(b"nan ", b"null").replace(b"inf ", b"null")
    try:
        values = numpy.fromiter(_NUMBERS.decode(b"[%b]" % text), float, len(starts))
    except msgspec.MsgspecError:
        raise _NotPlain from None
    values[numpy.isnan(values) & (lengths > 0)] = math.inf
    return values


def _from_cells(batch: list[dict[str, Any]], keys: tuple[str, ...]) -> Floats:
    return numpy.array([[_point(cells.get(key)) for cells in batch] for key in keys], float)


def _floats(values: list[Any]) -> Floats:
    """From values as JSON has them, in which NaN can only stand for a key that is absent."""
    try:
        # Faster than numpy, and fails on text, which numpy would parse.
        return numpy.frombuffer(struct.pack(f"{len(values)}d", *values))
    except (struct.error, OverflowError):
        return numpy.array([v if type(v) is float else _point(rows.from_stored(v)) for v in values], float)


def _point(value: Any) -> float:
    if is_blank(value):
        return math.nan
    number = as_number(value)
    if number is None or not abs(number) <= sys.float_info.max:
        return math.inf
    return number


def _joined(lines: Iterable[bytes]) -> Iterator[bytes]:
    """By size, not by count: lines may be long."""
    chunk = bytearray()
    for line in lines:
        chunk += line
        if len(chunk) >= BLOCK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, _BATCH_ROWS)):
        yield batch
