"""Follows the files that `tf.summary` writes. It writes from C++, and within `tf.function` no Python runs at all."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

from rla.capture import recording as recordings
from rla.capture.imports import when_imported
from rla.capture.writers import guarded, record_event, warn_once
from rla.runtime import process
from rla.store import reader

_WRITING_OPS = ("write_summary", "write_scalar_summary", "write_raw_proto_summary", "flush_summary_writer")
_SECONDS_TO_WAIT = 2
_MAX_EVENT_BYTES = 1 << 30

#: By file, how far it has been read.
_offsets: dict[str, int] = {}
process.after_fork(_offsets.clear)


@functools.cache
def listen() -> None:
    when_imported("tensorflow.python.ops.gen_summary_ops", _wrap_ops)


def read_new_events(*_: object) -> None:
    from rla.metrics.events import read_framed

    # The heartbeat calls this too, and whoever has the lock may be waiting for that to end.
    with process.locked_within(recordings.lock, _SECONDS_TO_WAIT) as is_locked:
        for path, offset in list(_offsets.items()) if is_locked else ():
            # A script may delete its folder.
            with guarded(), contextlib.suppress(FileNotFoundError):
                if os.stat(path).st_size <= offset:
                    continue
                with open(path, "rb") as file:
                    file.seek(offset)
                    while data := read_framed(file, _MAX_EVENT_BYTES):
                        _offsets[path] = file.tell()
                        record_event("tensorflow", os.path.dirname(path), data)


def _wrap_ops(ops: Any) -> None:
    ops.create_summary_file_writer = _following(ops.create_summary_file_writer)
    for name in _WRITING_OPS:
        setattr(ops, name, _then_reading(getattr(ops, name)))


def _then_reading(op: Any) -> Any:
    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        read_new_events()
        return result

    return call


def _following(create: Any) -> Any:
    @functools.wraps(create)
    def create_summary_file_writer(writer: Any, logdir: Any, max_queue: Any, *args: Any, **kwargs: Any) -> Any:
        folder = os.fsdecode(logdir.numpy()) if hasattr(logdir, "numpy") else logdir
        if not isinstance(folder, str) or "://" in folder:
            warn_once(
                "unfollowed",
                "rla cannot follow a tf.summary writer that is made in a graph, or that writes to another machine. "
                "Bring its files in afterwards, with: rla import",
            )
            return create(writer, logdir, max_queue, *args, **kwargs)
        earlier: set[str] = set()
        with guarded():
            earlier.update(reader.names(Path(folder)))
        # Without a queue, each event is in the file when its op returns.
        result = create(writer, logdir, 0, *args, **kwargs)
        with guarded():
            _follow(os.path.abspath(folder), earlier)
        return result

    return create_summary_file_writer


def _follow(folder: str, earlier: set[str]) -> None:
    with recordings.lock:
        for name in set(reader.names(Path(folder))) - earlier:
            if f".{os.getpid()}." in name:
                _offsets[os.path.join(folder, name)] = 0
        if recording := recordings.recording_for_events(folder):
            recording.watch(read_new_events)
