"""Reads a block's scalars with numpy, several times faster than protobuf reads them one by one.

The events of one tag differ only in their wall time, their step and four bytes of value. What is left is the event's
shape. Protobuf reads each shape once, and vouches for where its value is.
"""

from __future__ import annotations

import functools
import struct
from typing import Any, NamedTuple

import numpy
from google.protobuf.message import DecodeError

from rla.importing.event_blocks import Array, Block, at_every_byte, slices
from rla.metrics.events import Event

UNREADABLE = (DecodeError, UnicodeDecodeError)
#: What reading a number from a tensor raises, if it holds none.
NO_NUMBER = (ValueError, TypeError, LookupError, AttributeError)

# In protobuf's encoding: field 1 of 8 bytes, field 2 as a varint, and field 5 with a length.
_WALL_TIME, _STEP, _SUMMARY = 0x09, 0x10, 0x2A
#: What `tf.summary.scalar` writes after the value. With other writers, the value comes last.
_PLUGIN = b"\x4a\x0b\x0a\x09\x0a\x07scalars"
_PLUGIN_END = int.from_bytes(_PLUGIN[-8:], "little")
# Nine bytes hold any step that is not negative.
_MAX_STEP_BYTES = 9
_MAX_SHAPE_BYTES = 500
_PADDING = bytes(32)
_FLOAT, _STRING = 1, 7  # DT_FLOAT and DT_STRING


class Label(NamedTuple):
    tag: str
    plugin: str


class Scalars(NamedTuple):
    """One item per record. They mean something only where `label_of` knows the shape."""

    steps: list[int]
    wall_times: list[float]
    shapes: list[bytes]
    values: list[float]


def scalars_in(block: Block) -> Scalars:
    copy = bytearray(block.data + _PADDING)
    data, starts, stops = numpy.frombuffer(copy, numpy.uint8), block.starts, block.stops
    wall_times = at_every_byte(copy, "<f8")[starts + 1]
    steps, shape_starts = _steps_at(data, starts + 9)
    value_starts = stops - 4 - len(_PLUGIN) * (at_every_byte(copy, "<u8")[stops - 8] == _PLUGIN_END)
    is_usual = (data[starts] == _WALL_TIME) & numpy.isfinite(wall_times) & (data[shape_starts] == _SUMMARY)
    is_usual &= (steps >= 0) & (shape_starts < value_starts) & (stops - shape_starts <= _MAX_SHAPE_BYTES)
    floats = at_every_byte(copy, "<f4")
    with numpy.errstate(invalid="ignore"):
        values = floats[value_starts].tolist()
    floats[value_starts[is_usual]] = 0
    shapes = slices(bytes(copy), numpy.where(is_usual, shape_starts, stops), stops)
    return Scalars(steps.tolist(), wall_times.tolist(), shapes, values)


def _steps_at(data: Array, places: Array) -> tuple[Array, Array]:
    """The steps, and the places after them. A step of 0 is left out, and one that is too long comes as -1."""
    steps = numpy.zeros(len(places), numpy.int64)
    goes_on = data[places] == _STEP
    places = places + goes_on
    for shift in range(0, 7 * _MAX_STEP_BYTES, 7):
        if not goes_on.any():
            break
        byte = data[places] * goes_on
        steps |= (byte & 0x7F).astype(numpy.int64) << shift
        places += goes_on
        goes_on = byte >= 0x80
    steps[goes_on] = -1
    return steps, places


@functools.lru_cache(maxsize=4096)
def label_of(shape: bytes) -> Label | None:
    """None unless any four bytes in the place of the value make it an event of one scalar, with that value."""
    end = len(shape) - len(_PLUGIN) * shape.endswith(_PLUGIN[-8:])
    labels = set()
    # The probes have nothing in common, so what both give comes from its place.
    for step, probe in ((1, b"\x01\x02\x03\x44"), (2, b"\x85\x86\x87\xc8")):
        opening = Event(wall_time=step, step=step).SerializeToString()
        try:
            event = Event.FromString(opening + shape[: end - 4] + probe + shape[end:])
            (value,) = event.summary.value
            is_scalar = value.metadata.plugin_data.plugin_name == "scalars"
            number = number_in(value.tensor) if is_scalar and value.HasField("tensor") else value.simple_value
        except (*UNREADABLE, *NO_NUMBER):
            return None
        if (event.wall_time, event.step, number) != (step, step, *struct.unpack("<f", probe)):
            return None
        labels.add(Label(value.tag, value.metadata.plugin_data.plugin_name))
    label = labels.pop()
    return label if label.tag and not labels else None


def number_in(tensor: Any) -> float:
    if tensor.dtype == _FLOAT and len(tensor.tensor_content) == 4:
        return float(struct.unpack("<f", tensor.tensor_content)[0])
    # Checked first, because a tensor of any shape is filled up with its last value.
    if tensor.dtype == _STRING or any(axis.size != 1 for axis in tensor.tensor_shape.dim):
        raise ValueError("not one number")
    if tensor.dtype == _FLOAT and len(tensor.float_val) == 1:
        return float(tensor.float_val[0])
    from tensorboard.util.tensor_util import make_ndarray

    return float(make_ndarray(tensor).item())
