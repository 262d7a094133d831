"""Reads TensorBoard's event files. Its own loaders are slow, and import TensorFlow if that is installed.

A file is read twice. The first pass checks it and finds the restarts, which take back earlier events.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from rla.importing.event_blocks import BLOCK_BYTES, Block, blocks, checked_blocks
from rla.importing.files import Point, is_date, metric_key
from rla.importing.marks import Marks
from rla.importing.scalar_shapes import NO_NUMBER, UNREADABLE, label_of, number_in, scalars_in
from rla.metrics.board.hparams import params_of
from rla.metrics.values import clean_key, clean_text
from rla.store.params import to_json
from rla.text import activity
from rla.text.redaction import redact_logged

# In protobuf's encoding, a session log whose status is START. Other bytes may look the same.
_MAY_RESTART = re.compile(rb"\x3a[\x80-\xff]{0,4}[\x01-\x7f]\x08\x01")


class EventFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        #: The bytes that are sound.
        self.size = 0
        #: The number of each event that restarts the run, and its step.
        self.restarts: list[tuple[int, int]] = []
        #: The earliest of the first wall times.
        self.start = math.inf

    def check(self, marks: Marks) -> None:
        """Raises at a fault, and what came before that can then be read."""
        opening, has_begun, count = xxhash.xxh3_64(), False, 0
        try:
            for block, crcs in checked_blocks(self.path):
                marks.extend(crcs)
                self.size += len(block.data)
                has_begun = has_begun or self._read_opening(block, opening)
                if _MAY_RESTART.search(block.data):
                    self.restarts += _restarts_in(block, count)
                count += len(block.starts)
        finally:
            if has_begun:
                marks.keep(opening.digest())
            marks.drop()

    def _read_opening(self, block: Block, digest: xxhash.xxh3_64) -> bool:
        """Up to the first summary, since TensorFlow dates the events before that in whole seconds."""
        for start, stop in zip(block.starts, block.stops, strict=True):
            digest.update(block.data[start:stop])
            event = _parsed(block.data[start:stop])
            if is_date(event.wall_time):
                self.start = min(self.start, event.wall_time)
            if event.WhichOneof("what") in ("summary", "session_log"):
                return True
        return False


def first_events(path: Path, most: int) -> list[Any]:
    """For a glance at what a folder is. Faults are left for the import itself to report."""
    found: list[bytes] = []
    with contextlib.suppress(OSError):
        for block, _ in checked_blocks(path):
            found += block.records()
            if len(found) >= most or sum(map(len, found)) > BLOCK_BYTES:
                break
    return list(map(_parsed, found[:most]))


def _parsed(data: bytes) -> Any:
    try:
        return Event.FromString(data)
    except UNREADABLE:
        return Event()


def _restarts_in(block: Block, first: int) -> Iterator[tuple[int, int]]:
    for number, data in enumerate(block.records(), first):
        if _MAY_RESTART.search(data):
            event = _parsed(data)
            if event.session_log.status == SessionLog.START:
                yield number, event.step


class EventFolder:
    """The event files of one folder, which TensorBoard reads as one run."""

    def __init__(self, files: Sequence[EventFile], rename: Callable[[str], str], report: Callable[[str], None]) -> None:
        #: Masked. They are known once the points are read.
        self.params: dict[str, Any] = {}
        self._files = files
        self._report = report
        self._key = functools.cache(lambda tag: metric_key(rename(tag)))
        self._plugins: dict[str, str] = {}

    def points(self) -> Iterator[Point]:
        """In the order of the files, without those that a later restart took back."""
        return itertools.chain.from_iterable(self._stretches())

    def _stretches(self) -> Iterator[Iterable[Point]]:
        restarts = [step for file in self._files for _, step in file.restarts]
        #: From the end: the step from which the events before each restart are taken back.
        limits = list(itertools.accumulate(reversed(restarts), min, initial=math.inf))
        for file in self._files:
            numbers, count = {number for number, _ in file.restarts}, 0
            for block in blocks(file.path, file.size):
                for index, points in self._points_in(block, file.path):
                    if count + index in numbers:
                        limits.pop()
                    yield points if len(limits) == 1 else [point for point in points if point[0] < limits[-1]]
                count += len(block.starts)
                activity.advance(len(block.data))

    def _points_in(self, block: Block, path: Path) -> Iterator[tuple[int, Iterable[Point]]]:
        """Stretches of usual scalars, and each other record by itself. With the index of the first record."""
        steps, wall_times, shapes, values = scalars_in(block)
        labels = {shape: label for shape in set(shapes) if (label := label_of(shape))}
        keys = list(map({shape: self._key(label.tag) for shape, label in labels.items()}.get, shapes))
        usual = zip(steps, wall_times, keys, values, strict=True)
        done = 0
        for index in [*(index for index, key in enumerate(keys) if key is None), len(keys)]:
            if done < index:
                for shape in dict.fromkeys(shapes[done:index]):
                    self._plugin_of(*labels[shape])
                yield done, itertools.islice(usual, index - done)
            if next(usual, None):
                yield index, list(self._points_of(block.data[block.starts[index] : block.stops[index]], path))
            done = index + 1

    def _plugin_of(self, tag: str, named: str) -> str:
        """TensorFlow 1 names it only in a tag's first value."""
        if named:
            self._plugins.setdefault(tag, named)
        return named or self._plugins.get(tag, "")

    def _points_of(self, data: bytes, path: Path) -> Iterator[Point]:
        try:
            event = Event.FromString(data)
        except UNREADABLE:
            self._report(f"{path} holds records that are not events. They are left out.")
            return
        wall_time = event.wall_time if math.isfinite(event.wall_time) else 0.0
        for value in event.summary.value:
            try:
                found = self._read(value)
            except NO_NUMBER:
                self._report(f"{path} holds values under {value.tag[:200]!r} that cannot be read, and are left out.")
                continue
            if found:
                yield event.step, wall_time, *found

    def _read(self, value: Any) -> tuple[str | None, Any] | None:
        """The key and the value of its point, if it makes one."""
        tag = value.tag or value.node_name
        plugin = self._plugin_of(tag, value.metadata.plugin_data.plugin_name)
        if value.HasField("simple_value"):
            return self._key(tag), value.simple_value
        if plugin == "scalars" and value.HasField("tensor"):
            return self._key(tag), number_in(value.tensor)
        event = Event()
        event.summary.value.append(value)
        if params := params_of(event):
            self.params |= to_json(params)
        if params or plugin == "hparams":
            return None
        (copy,) = event.summary.value
        copy.tag = self._key(tag)
        for field in ("display_name", "summary_description"):
            if text := getattr(copy.metadata, field):
                setattr(copy.metadata, field, clean_key(text))
        if plugin == "text":
            texts = [text.decode("utf-8", "replace") for text in copy.tensor.string_val]
            label = tag.removesuffix("/text_summary")
            copy.tensor.string_val[:] = [clean_text(redact_logged(label, text)).encode() for text in texts]
        return None, event.SerializeToString()
