"""A few metrics of one run as arrays of floats, without building the cells that were not asked for.

Each format has a fast reader for well-formed files. Anything else goes to the readers that `metrics()` uses.
"""

from __future__ import annotations

import contextlib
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

from rla.metrics import history, rows
from rla.metrics.history import BLOCK_BYTES, read_chunks
from rla.metrics.open_rows import OPEN_ROWS_FILE, read_open_rows
from rla.metrics.values import as_number, is_blank
from rla.store import reader
from rla.stored.legacy import progress_csv
from rla.stored.reading import sources
from rla.stored.reading.scanning import Floats as Floats
from rla.stored.reading.scanning import NotPlain, packed, scan_csv, scan_record
from rla.stored.text_files import whole_lines

_BATCH_ROWS = 4096
#: Less is parsed sooner than it is scanned.
_MIN_SCANNED_BYTES = 1 << 16
_MAX_WHOLE_BYTES = 1 << 20
_MARKER = f'"{rows.RESUME_AFTER}"'.encode()

# glibc keeps up to twice the largest block that was ever freed. With less, it would hand the working arrays back to
# the system after each run, and faulting them in again would take longer than the reading.
numpy.empty(4 * _MAX_WHOLE_BYTES, numpy.uint8)


def read_columns(file: Path | str, keys: tuple[str, ...], end: int = sys.maxsize) -> Floats:
    """Shape (keys, rows). The step is the first key.

    NaN where a row has nothing under the key. Infinite where it has what cannot be drawn: text, NaN or an infinity.
    A record is read up to the byte `end`.
    """
    path = str(file)
    is_record = path.endswith(history.RECORD_FILE)
    try:
        parts = list(_from_record(path, keys, end) if is_record else _from_plain_csv(path, keys))
    except FileNotFoundError:
        parts = []
    except NotPlain:
        if is_record:
            parts = [_from_lines(chunk, keys) for chunk in _joined(history.current_lines(Path(path), end))]
        else:
            parts = [_from_cells(batch, keys) for batch in _batches(sources.read_rows(Path(path), keys))]
    if is_record and end == sys.maxsize and reader.exists(path.removesuffix(history.RECORD_FILE) + OPEN_ROWS_FILE):
        parts.append(_from_cells([row.cells for row in read_open_rows(Path(path))], keys))
    if len(parts) == 1:
        return parts[0]
    return numpy.concatenate(parts, axis=1) if parts else numpy.empty((len(keys), 0))


def read_between(record: Path, keys: tuple[str, ...], start: int, end: int) -> list[Floats]:
    """The same in pieces, for a stretch of a record that holds no resume marker."""
    return [_from_lines(chunk, keys) for chunk in read_chunks(record, start, end)]


def has_resume_marker(chunk: bytes) -> bool:
    # Looking for one byte is many times faster than looking for the marker.
    return b"$" in chunk and _MARKER in chunk


def _from_record(file: str, keys: tuple[str, ...], end: int) -> Iterator[Floats]:
    whole = _if_small(file) if end == sys.maxsize else None
    for chunk in [whole] if whole else read_chunks(Path(file), 0, end):
        if has_resume_marker(chunk):
            raise NotPlain
        yield _from_lines(chunk, keys)


def _if_small(file: str) -> bytes | None:
    """Each further piece has a cost that shows over thousands of short runs."""
    try:
        return reader.read_small(file, _MAX_WHOLE_BYTES)
    except reader.TooLargeError:
        return None


def _from_lines(chunk: bytes, keys: tuple[str, ...]) -> Floats:
    if len(chunk) >= _MIN_SCANNED_BYTES:
        with contextlib.suppress(NotPlain):
            return scan_record(chunk, keys)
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


def _from_plain_csv(file: str, keys: tuple[str, ...]) -> Iterator[Floats]:
    header: list[str] = []
    whole = _if_small(file)
    for chunk in [whole] if whole else whole_lines(file):
        chunk = chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk
        if b'"' in chunk or b"\r" in chunk:
            raise NotPlain
        if not header:
            first, _, chunk = chunk.partition(b"\n")
            header = first.decode("utf-8", "replace").split(",")
            if any(header.count(key) != 1 for key in keys):
                raise NotPlain
        if not chunk:
            continue
        values = scan_csv(chunk, len(header), [header.index(key) for key in keys])
        if not (abs(values[0]) < progress_csv.MAX_STEP).all():
            raise NotPlain
        yield values


def _from_cells(batch: list[dict[str, Any]], keys: tuple[str, ...]) -> Floats:
    return numpy.array([[_point(cells.get(key)) for cells in batch] for key in keys], float)


def _floats(values: list[Any]) -> Floats:
    """From values as JSON has them, in which NaN can only stand for a key that is absent."""
    try:
        return packed(values)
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
