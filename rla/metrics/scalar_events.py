"""The TensorBoard events of a slab, laid out by numpy. They differ in the time, the step and four bytes per value."""

from __future__ import annotations

import functools
import itertools

import numpy
from google_crc32c import value as crc32c

from rla.metrics import events
from rla.metrics.slab import Array, Slab

_LARGEST_FLOAT = float(numpy.finfo(numpy.float32).max)
# In protobuf's encoding: field 1 of 8 bytes, and field 2 as a varint.
_WALL_TIME, _STEP = b"\x09", b"\x10"
# A varint has seven bits to the byte. A step of 0 is left out, and a negative one takes all ten bytes.
_SHIFTS = numpy.arange(0, 64, 7, dtype=numpy.uint64)
_FIRST_OF_EACH_SIZE = numpy.uint64(1) << _SHIFTS
HEAD_BYTES, TAIL_BYTES = 12, 4


def scalar_events(slab: Slab) -> bytes | None:
    """Framed. None if a value is too large for 32 bits: protobuf's implementations round those differently."""
    values = slab.floats[:, 2:]
    size = numpy.abs(values)
    if ((size > _LARGEST_FLOAT) & (size < numpy.inf)).any():
        return None
    with numpy.errstate(all="ignore"):
        floats = values.astype("<f4", order="C")
    steps = slab.steps.astype(numpy.uint64)
    times = slab.floats[:, 1:2].astype("<f8", order="C")
    sizes = _FIRST_OF_EACH_SIZE.searchsorted(steps, "right")
    changes = (sizes[1:] != sizes[:-1]).nonzero()[0] + 1
    return b"".join(
        _equally_long_events(slab, steps[start:end], int(sizes[start]), times[start:end], floats[start:end])
        for start, end in itertools.pairwise([0, *changes.tolist(), slab.count])
    )


def _equally_long_events(slab: Slab, steps: Array, step_bytes: int, times: Array, floats: Array) -> bytes:
    summary, places = _summary_of(slab.keys[2:])
    opening = _WALL_TIME + bytes(times.itemsize) + (_STEP if step_bytes else b"")
    template = events.framed(opening + bytes(step_bytes) + summary)
    records = numpy.frombuffer(bytearray(template) * len(steps), numpy.uint8).reshape(len(steps), -1)

    time_at = HEAD_BYTES + len(_WALL_TIME)
    records[:, time_at : time_at + times.itemsize] = times.view(numpy.uint8)
    step_at = HEAD_BYTES + len(opening)
    summary_at = step_at + step_bytes
    if step_bytes:
        # The high bit says that another byte follows.
        records[:, step_at:summary_at] = (steps[:, None] >> _SHIFTS[:step_bytes]).astype(numpy.uint8) | 0x80
        records[:, summary_at - 1] &= 0x7F
    records[:, places + summary_at] = floats.view(numpy.uint8)

    bodies = records[:, HEAD_BYTES:-TAIL_BYTES]
    masked = masked_checksums(list(map(crc32c, bodies.view(f"V{bodies.shape[1]}").ravel().tolist())))
    records[:, -TAIL_BYTES:] = masked.view(numpy.uint8).reshape(-1, TAIL_BYTES)
    return records.tobytes()


def masked_checksums(crcs: list[int]) -> Array:
    """As records hold them."""
    array = numpy.array(crcs, numpy.uint32)
    return (((array >> 15) | (array << 17)) + numpy.uint32(events.CHECKSUM_DELTA)).astype("<u4")


@functools.lru_cache(maxsize=32)
def _summary_of(tags: tuple[str, ...]) -> tuple[bytes, Array]:
    """An event's summary field, and where in it the bytes of the values are."""

    def serialised(value: float) -> bytes:
        event = events.Event()
        for tag in tags:
            events.add_value(event, tag, value)
        return bytes(event.SerializeToString())

    # No byte of a third is zero.
    zeros, thirds = serialised(0.0), serialised(1 / 3)
    return zeros, numpy.flatnonzero(numpy.frombuffer(zeros, numpy.uint8) != numpy.frombuffer(thirds, numpy.uint8))
