"""TensorBoard events, built from its protos alone: its writers would import torch or TensorFlow."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

from google_crc32c import value as crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from rla.metrics.values import Histogram, Value, clean_text
from rla.store.params import flatten

__all__ = ["Event"]

HPARAMS_TAG = "_hparams_/session_start_info"
#: TFRecord adds this to a rotated CRC.
CHECKSUM_DELTA = 0xA282EAD8

_STRING_TYPE = 7  # DT_STRING
_BEFORE_ALL_STEPS = -(2**62)
_MAX_EXACT_INTEGER = 2**53
_pack_length = struct.Struct("<Q").pack
_pack_checksum = struct.Struct("<I").pack


def framed(data: bytes) -> bytes:
    """One TFRecord: length, its checksum, data, its checksum."""
    length = _pack_length(len(data))
    return b"".join((length, masked_checksum(length), data, masked_checksum(data)))


def read_framed(file: BinaryIO, limit: int) -> bytes:
    """The data of the next TFRecord. Empty if that is torn, damaged or longer than `limit`."""
    head = file.read(12)
    size = int.from_bytes(head[:8], "little")
    if size > limit:
        return b""
    rest = file.read(size + 4)
    return rest[:size] if head + rest == framed(rest[:size]) else b""


def masked_checksum(data: bytes) -> bytes:
    crc = crc32c(data)
    return _pack_checksum((((crc >> 15) | (crc << 17)) + CHECKSUM_DELTA) & 0xFFFFFFFF)


def opening_events(params: Mapping[str, Any] | None, group: str, now: float) -> list[Any]:
    """A file repeats the run's whole history, so it tells a watching TensorBoard to drop all it has."""
    restart = Event(wall_time=now, step=_BEFORE_ALL_STEPS, session_log=SessionLog(status=SessionLog.START))
    events = [Event(wall_time=now, file_version="brain.Event:2"), restart]
    return [*events, _hparams_event(params, group, now)] if params else events


def add_value(event: Any, tag: str, value: Value) -> None:
    if isinstance(value, Histogram):
        event.summary.value.add(tag=tag).histo.MergeFrom(_histogram_proto(value))
    elif isinstance(value, str):
        add_bytes(event, tag, "text", value.encode())
    elif value is not None:
        event.summary.value.add(tag=tag, simple_value=float(value))


def _histogram_proto(histogram: Histogram) -> Any:
    from tensorboard.compat.proto.summary_pb2 import HistogramProto

    size, mean, std = histogram.size, histogram.mean, histogram.std
    return HistogramProto(
        min=histogram.min,
        max=histogram.max,
        num=size,
        sum=mean * size,
        sum_squares=(std * std + mean * mean) * size,
        bucket_limit=histogram.edges[1:],
        bucket=histogram.counts,
    )


def add_bytes(event: Any, tag: str, plugin: str, data: bytes) -> None:
    entry = event.summary.value.add(tag=tag)
    entry.metadata.plugin_data.plugin_name = plugin
    entry.tensor.dtype = _STRING_TYPE
    entry.tensor.string_val.append(data)


def summary_event(summary: Any) -> Any:
    """From a TensorFlow Summary, serialised or not."""
    event = Event()
    if hasattr(summary, "numpy"):
        summary = summary.numpy()
    event.summary.MergeFromString(summary if isinstance(summary, bytes) else summary.SerializeToString())
    return event


def scalars_of(event: Any) -> dict[str, float]:
    scalars = {}
    for value in event.summary.value:
        if value.HasField("simple_value"):
            scalars[value.tag] = value.simple_value
        elif value.metadata.plugin_data.plugin_name == "scalars":
            from tensorboard.util.tensor_util import make_ndarray

            scalars[value.tag] = float(make_ndarray(value.tensor).item())
    return scalars


def _hparams_event(params: Mapping[str, Any], group: str, now: float) -> Any:
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    data = HParamsPluginData()
    session = data.session_start_info
    session.group_name, session.start_time_secs = clean_text(group), now
    for key, value in flatten(params).items():
        slot = session.hparams[clean_text(key)]
        if isinstance(value, bool):
            slot.bool_value = value
        elif _is_exact_float(value):
            slot.number_value = value
        else:
            slot.string_value = clean_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    event = Event(wall_time=now)
    entry = event.summary.value.add(tag=HPARAMS_TAG)
    entry.metadata.plugin_data.plugin_name = "hparams"
    entry.metadata.plugin_data.content = data.SerializeToString(deterministic=True)
    entry.tensor.dtype = 1  # DT_FLOAT; TensorBoard wants a tensor here and ignores it
    entry.tensor.float_val.append(0)
    return event


def _is_exact_float(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) <= _MAX_EXACT_INTEGER
    return isinstance(value, float) and math.isfinite(value)
