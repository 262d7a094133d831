"""`tb/events/`: one event file that holds the run's current history, and the files that TensorBoard reads beside it.

Those side files travel inside an event of the record, so they are superseded, forked and rebuilt like any row.
"""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from rla.metrics import attachments, events
from rla.metrics.rows import STEP, TIMESTAMP, Row
from rla.metrics.values import Histogram, Value, as_number
from rla.metrics.views.base import FileView
from rla.store import reader
from rla.store.atomic import make_folder, write_atomically

_EVENT_FILE = re.compile(r"events\.out\.tfevents\.(\d{10,})\.rla")
_MAX_CACHED_VALUES = 10_000

# The names of TensorBoard's plugins.
SCALARS, HISTOGRAMS, TEXT = "scalars", "histograms", "text"
_KIND_OF_FIELD = {"simple_value": SCALARS, "histo": HISTOGRAMS, "image": "images", "audio": "audio"}

SESSIONS, EMBEDDINGS = "hparams", "embeddings"
PROJECTOR_FILE = "projector_config.pbtxt"

_PLUGIN = "rla_file"
#: In the bytes of every event that carries a file.
_FILE_PLUGIN = _PLUGIN.encode()
# A record may come from someone else, and the program may keep files of its own in these folders.
_SIDE_FILE = re.compile(
    rf"{SESSIONS}/[^./\\:\0][^/\\:\0]*/events\.out\.tfevents\.\d+\.[0-9a-f]{{16}}\.rla"
    rf"|{EMBEDDINGS}/[0-9a-f]{{16}}/(?:tensors\.tsv|metadata\.tsv|sprite\.png)"
)


class TensorBoardView(FileView):
    def __init__(self, folder: Path, params: Mapping[str, Any] | None) -> None:
        super().__init__(folder / "tb" / "events" / "the event file")
        self.params = params
        self._folder = folder
        # Filling in an existing message is several times faster than building one.
        self._templates: dict[tuple[str, ...], tuple[Any, list[Any]]] = {}
        self._cached_values = 0
        self._kinds = _TagKinds()
        self._side_files = _SideFiles(self.path.parent)

    def render(self, row: Row) -> bytes:
        if not row.is_simple or not row.has_metrics:
            return self._render_any(row)
        keys = tuple(row.cells)
        if not (template := self._templates.get(keys) or self._new_template(keys)):
            return self._render_any(row)
        event, slots = template
        values = iter(row.cells.values())
        event.step = next(values)
        event.wall_time = next(values)
        for slot in slots:
            slot.simple_value = next(values)
        return events.framed(event.SerializeToString())

    def header(self, record: Path, end: int) -> bytes:
        opening = events.opening_events(self.params, self._folder.name, time.time())
        return b"".join(events.framed(event.SerializeToString()) for event in opening)

    def rebuild(self, record: Path, end: int) -> None:
        """A watching TensorBoard never rereads a file, and moves on only to one whose name sorts later."""
        own = self.path
        directory = self.path.parent
        matches = filter(None, map(_EVENT_FILE.fullmatch, reader.names(directory)))
        older = {directory / match[0]: int(match[1]) for match in matches}
        stamp = max(int(time.time()), max(older.values(), default=0) + 1)
        self.path = directory / f"events.out.tfevents.{stamp:010}.rla"
        self._kinds, self._side_files = _TagKinds(), _SideFiles(directory)
        self._templates.clear()
        super().rebuild(record, end)
        with contextlib.suppress(OSError):
            self._side_files.empty_superseded()
        for path in older:
            with contextlib.suppress(OSError):
                if path == own:
                    path.unlink()
                elif _size(path):
                    # An earlier attempt's file may have been synced. Emptying travels; deleting does not.
                    write_atomically(path, b"")

    def _new_template(self, keys: tuple[str, ...]) -> tuple[Any, list[Any]] | None:
        if not self._kinds.claim_for_scalars(keys[2:]):
            return None
        if self._cached_values > _MAX_CACHED_VALUES:
            self._templates.clear()
            self._cached_values = 0
        event = events.Event()
        self._templates[keys] = event, [event.summary.value.add(tag=key) for key in keys[2:]]
        self._cached_values += len(keys)
        return self._templates[keys]

    def _render_any(self, row: Row) -> bytes:
        event = events.Event()
        if attached := attachments.load(self._folder, row.meta):
            with contextlib.suppress(DecodeError):
                event.MergeFromString(attached)
            if _FILE_PLUGIN in attached:
                self._side_files.take_from(event)
            self._kinds.retag(event)
        for key, value in list(row.cells_for("tensorboard").items())[2:]:
            self._kinds.add_cell(event, key, value)
        if event.WhichOneof("what") is None:
            return b""
        event.step, event.wall_time = row.cells[STEP], row.cells[TIMESTAMP]
        return events.framed(event.SerializeToString())


class _TagKinds:
    """Keeps each tag to one kind of data. A value that does not suit its tag goes to `<tag>/<kind>`.

    TensorBoard takes a tag's kind from its first value. Its loaders then drop, or fail on, values of another.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}

    def claim_for_scalars(self, tags: Iterable[str]) -> bool:
        return all(self._kinds.setdefault(tag, SCALARS) == SCALARS for tag in tags)

    def add_cell(self, event: Any, key: str, value: Value) -> None:
        """So that a series has no holes: among scalars a histogram also counts as its mean, and the other way round."""
        kind = self._kinds.get(key)
        if kind == SCALARS and type(value) is float:
            event.summary.value.add(tag=key, simple_value=value)
            return
        number = as_number(value)
        if isinstance(value, Histogram):
            self._add(event, key, HISTOGRAMS, value)
            if kind == SCALARS:
                self._add(event, key, SCALARS, number)
        elif isinstance(value, str) and (number is None or kind == TEXT):
            self._add(event, key, TEXT, value)
        elif kind == HISTOGRAMS and number is not None and math.isfinite(number):
            self._add(event, key, HISTOGRAMS, Histogram(1, number, number, number, 0.0, [number, number], [1]))
        elif number is not None:
            self._add(event, key, SCALARS, number)

    def retag(self, event: Any) -> None:
        """For an event that was made elsewhere."""
        for value in event.summary.value:
            # TensorFlow names the plugin only in a tag's first value.
            if kind := _KIND_OF_FIELD.get(value.WhichOneof("value")) or value.metadata.plugin_data.plugin_name:
                value.tag = self._tag_for(value.tag, kind)

    def _add(self, event: Any, key: str, kind: str, value: Value) -> None:
        events.add_value(event, self._tag_for(key, kind), value)

    def _tag_for(self, tag: str, kind: str) -> str:
        while self._kinds.setdefault(tag, kind) != kind:
            tag += f"/{kind}"
        return tag


def add_side_file(event: Any, place: str, data: bytes) -> None:
    """For PROJECTOR_FILE, `data` is one more of its entries."""
    events.add_bytes(event, place, _PLUGIN, data)


class _SideFiles:
    """The side files of one pass through the history."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._current: set[str] = set()
        #: Serialised entries, in order. One that comes again after a failed write counts once.
        self._embeddings: dict[bytes, None] = {}

    def take_from(self, event: Any) -> None:
        """Writes the files that the event carries, and takes them out of it."""
        carried = [value for value in event.summary.value if value.metadata.plugin_data.plugin_name == _PLUGIN]
        for value in carried:
            data = b"".join(value.tensor.string_val)
            if value.tag == PROJECTOR_FILE:
                self._embeddings[data] = None
                self._write_projector_file()
            elif _SIDE_FILE.fullmatch(value.tag):
                self._write(value.tag, data)
        for value in carried:
            event.summary.value.remove(value)

    def empty_superseded(self) -> None:
        """Emptying travels with sync; deleting does not."""
        for name in (SESSIONS, EMBEDDINGS):
            for path in reader.files_under(self._folder / name):
                place = path.relative_to(self._folder).as_posix()
                if place not in self._current and _SIDE_FILE.fullmatch(place) and _size(path):
                    if name == EMBEDDINGS:
                        self._write_projector_file()
                    write_atomically(path, b"")

    def _write(self, place: str, data: bytes) -> None:
        path = self._folder / place
        # The name has a hash of the content.
        if _size(path) != len(data):
            make_folder(path.parent)
            write_atomically(path, data)
        self._current.add(place)

    def _write_projector_file(self) -> None:
        from google.protobuf import text_format
        from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

        config, names = ProjectorConfig(), set[str]()
        for data in self._embeddings:
            entry = config.embeddings.add()
            with contextlib.suppress(DecodeError):
                entry.MergeFromString(data)
            if entry.tensor_name in names:
                entry.tensor_name += f"~{len(names) + 1}"
            names.add(entry.tensor_name)
        write_atomically(self._folder / PROJECTOR_FILE, text_format.MessageToString(config).encode())


def _size(path: Path) -> int | None:
    status = reader.status(path)
    return None if status is None else status.st_size
