"""Picks columns of numbers out of well-formed lines with array operations, and parses only their cells.

A parser would spend most of its time on the cells that were not asked for. Whatever is unusual raises NotPlain.
"""

from __future__ import annotations

import functools
import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy
import orjson
from numpy.typing import NDArray

from rla.metrics.rows import STEP

Floats = NDArray[numpy.float64]
Bytes = NDArray[numpy.uint8]
Offsets = NDArray[numpy.intp]
Mask = NDArray[numpy.bool_]
Decode = Callable[[bytes], Floats]

_MAX_NUMBER_LENGTH = 40
#: Of a cell in a record and the byte after it. No float is written longer. Whole words, for `_first_true`.
_STEP_LENGTH, _FLOAT_LENGTH = 16, 32
#: By the length of a cell and the place in it. The minimum with these turns what follows a cell into white space.
_CEILINGS = numpy.where(numpy.tri(_MAX_NUMBER_LENGTH, k=-1, dtype=bool), 255, ord(" ")).astype(numpy.uint8)
#: After the last line: room for a window, and for masks to be cut to whole words. No search stops at a digit.
_PADDING = b"0" * 128

_LINE_START = f'{{"{STEP}":'.encode()
_LINE_END = b"}\n"
#: JSON spells these as they are, and none can stand between two strings.
_PLAIN_KEY = re.compile(r"\w[ !#-\[\]-~]*", re.ASCII)

_INTEGERS = msgspec.json.Decoder(list[int])


class NotPlain(Exception):
    """The fast reader cannot vouch for these lines."""


def scan_record(chunk: bytes, keys: Sequence[str]) -> Floats:
    """Shape (keys, lines), from whole lines of a record. The step is the first key. NaN where a line lacks a key."""
    if not chunk.startswith(_LINE_START) or not chunk.endswith(_LINE_END):
        raise NotPlain
    if b"\\" in chunk or not all(map(_PLAIN_KEY.fullmatch, keys)):
        raise NotPlain
    data = numpy.frombuffer(chunk + _PADDING, numpy.uint8)
    starts = _row_starts(data)
    columns = numpy.full((len(keys), len(starts)), math.nan)
    columns[0] = _json_numbers(data, starts + len(_LINE_START), _STEP_LENGTH, _record_steps)
    for column, key in zip(columns[1:], keys[1:], strict=True):
        places = _value_starts(data, f'"{key}"'.encode())
        if len(places):
            column[_lines_of(places, starts)] = _json_numbers(data, places, _FLOAT_LENGTH, _numbers)
    return columns


def _row_starts(data: Bytes) -> Offsets:
    """Each line must be one whole object with no other in it. That rules out torn rows, and the zeros of a crash."""
    # With a sign, bytes beyond ASCII count as control characters too.
    ends = _where_rarely(data.view(numpy.int8) < ord(" "))
    if numpy.count_nonzero(data == ord("{")) != len(ends):
        raise NotPlain
    if not _all_are(data, ends[:-1] - 1, _LINE_END + _LINE_START):
        raise NotPlain
    return _starts_after(ends)


def _lines_of(places: Offsets, starts: Offsets) -> Offsets | slice:
    """No line may have two."""
    if len(places) == len(starts) and (places > starts).all() and (places[:-1] < starts[1:]).all():
        return slice(None)
    lines = starts.searchsorted(places) - 1
    if (lines[1:] == lines[:-1]).any():
        raise NotPlain
    return lines


def _value_starts(data: Bytes, quoted_key: bytes) -> Offsets:
    size = len(quoted_key)
    if size + 2 > len(data):
        raise NotPlain
    # The quotes and the last letter leave few places to compare in full.
    is_quote = data == ord('"')
    is_likely = data[size - 2 : -1] == quoted_key[-2]
    is_likely &= is_quote[: 1 - size]
    is_likely &= is_quote[size - 1 :]
    places = _where_rarely(is_likely)
    as_key = b",%b:" % quoted_key
    if not _all_are(data, places - 1, as_key):
        places = places[_is_at(data, places, quoted_key)]
        if not _all_are(data, places - 1, as_key):
            raise NotPlain
    return places + size + 1


def _json_numbers(data: Bytes, starts: Offsets, size: int, decode: Decode) -> Floats:
    cells = _windows(data, starts, size)
    lengths = _first_true((cells == ord(",")) | (cells == ord("}")))
    if lengths.min() < 1:
        raise NotPlain
    return _parse(cells, lengths, decode)


def scan_csv(chunk: bytes, width: int, places: Sequence[int]) -> Floats:
    """Shape (places, lines), from whole lines of `width` cells without quotes. The step's place is the first.

    NaN for an empty cell, and infinite for NaN or an infinity.
    """
    data = numpy.frombuffer(chunk + _PADDING, numpy.uint8)
    # One pass over all bytes: both separators come before the characters of most numbers.
    ends = _where_often(data <= ord(","))
    found = data.take(ends)
    is_separator = (found == ord(",")) | (found == ord("\n"))
    if not is_separator.all():
        ends, found = ends[is_separator], found[is_separator]
    line = b"," * (width - 1) + b"\n"
    if not chunk.endswith(b"\n") or found.tobytes() != line * (len(found) // width):
        raise NotPlain
    starts = _starts_after(ends)
    columns = numpy.empty((len(places), len(ends) // width))
    for index, place in enumerate(places):
        decode = _numbers if index else _csv_steps
        columns[index] = _csv_numbers(data, starts[place::width], ends[place::width], decode)
    return columns


def _csv_numbers(data: Bytes, starts: Offsets, ends: Offsets, decode: Decode) -> Floats:
    lengths = ends - starts
    size = int(lengths.max()) + 1
    if size > _MAX_NUMBER_LENGTH:
        raise NotPlain
    cells = _windows(data, starts, size)
    may_have_words = b"n" in cells.tobytes()
    if lengths.all() and not may_have_words:
        return _parse(cells, lengths, decode)
    values = numpy.full(len(starts), math.nan)
    is_number = lengths > 0
    for word in (b"nan", b"inf", b"-inf") if may_have_words else ():
        is_word = (lengths == len(word)) & _is_at(data, starts, word)
        values[is_word] = math.inf
        is_number &= ~is_word
    values[is_number] = _parse(cells[is_number], lengths[is_number], decode)
    return values


def _starts_after(ends: Offsets) -> Offsets:
    starts = numpy.zeros(len(ends), ends.dtype)
    numpy.add(ends[:-1], 1, out=starts[1:])
    return starts


def _where_rarely(mask: Mask) -> Offsets:
    """`flatnonzero`, but far faster where few are true, by looking at 64 at a time. The last are padding."""
    words = numpy.packbits(mask[: len(mask) // 64 * 64], bitorder="little").view("<u8")
    places = (words != 0).nonzero()[0]
    found = words.take(places)
    if numpy.count_nonzero(found & (found - 1)):
        return mask.nonzero()[0]
    offsets: Offsets = places * 64 + _bit_place(found)
    return offsets


def _where_often(mask: Mask) -> Offsets:
    """`flatnonzero`. numpy is far slower where under a tenth are true, so it gets denser masks."""
    words = mask[: len(mask) // 4 * 4].view(numpy.uint32)
    places = (words != 0).nonzero()[0]
    hits = words.take(places).view(bool).nonzero()[0]
    offsets: Offsets = (places.take(hits >> 2) << 2) | (hits & 3)
    return offsets


def _first_true(mask: Mask) -> Offsets:
    """Per row, and negative where there is none. `argmax` is slow on short rows."""
    bits = numpy.packbits(mask, bitorder="little").view(f"<u{mask.shape[1] // 8}")
    return _bit_place(bits & -bits)


def _bit_place(words: NDArray[Any]) -> Offsets:
    """Of powers of two, by their exponent as floats."""
    places: Offsets = (words.astype(float).view(numpy.int64) >> 52) - 1023
    return places


def _windows(data: Bytes, starts: Offsets, size: int) -> Bytes:
    """Shape (starts, size): a copy of the bytes from each start on."""
    # As one item each, a window is copied whole and not byte by byte.
    every = numpy.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
    return every[starts].view(numpy.uint8).reshape(-1, size)


def _all_are(data: Bytes, starts: Offsets, text: bytes) -> bool:
    return _windows(data, starts, len(text)).tobytes() == text * len(starts)


def _is_at(data: Bytes, starts: Offsets, text: bytes) -> Mask:
    is_equal: Mask = _windows(data, starts, len(text)).view(f"S{len(text)}")[:, 0] == text
    return is_equal


def _parse(cells: Bytes, lengths: Offsets, decode: Decode) -> Floats:
    """Cells that are padded to one length parse as one JSON array far faster than one by one. Changes `cells`."""
    numpy.minimum(cells, _CEILINGS[:, : cells.shape[1]].take(lengths, axis=0), out=cells)
    cells[:, -1] = ord(",")
    try:
        values = decode(b"[%b]" % cells.tobytes()[:-1])
    except (msgspec.MsgspecError, ValueError, struct.error):
        raise NotPlain from None
    if len(values) != len(cells):
        raise NotPlain
    return values


def _numbers(text: bytes) -> Floats:
    return packed(orjson.loads(text))


# Runs mostly log at the same steps.
_csv_steps = functools.lru_cache(maxsize=4)(_numbers)


@functools.lru_cache(maxsize=4)
def _record_steps(text: bytes) -> Floats:
    return packed(_INTEGERS.decode(text))


def packed(numbers: list[Any]) -> Floats:
    """Faster than numpy, and raises `struct.error` for text, which numpy would parse."""
    return numpy.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))
