"""`tb/events/`: one event file that holds the run's current history, and the files that TensorBoard reads beside it.

Those side files travel inside an event of the record, so they are superseded, forked and rebuilt like any row.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError

from rla.metrics import attachments, events
from rla.metrics.checksums import Checksum
from rla.metrics.rows import STEP, TIMESTAMP, Row
from rla.metrics.values import Histogram, Value, as_number
from rla.metrics.views.base import FileView, MismatchError
from rla.store import reader
from rla.store.atomic import make_folder, replacing, write_atomically

if TYPE_CHECKING:
    from rla.metrics.slab import Slab

_EVENT_FILE = re.compile(r"events\.out\.tfevents\.(\d{10,})\.rla")
_MAX_CACHED_VALUES = 10_000
# A resume copies this much at most. A larger file is cut in place, and takes the next name.
_MAX_COPIED_BYTES = 16 << 20
_BLOCK_BYTES = 1 << 20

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
        self._lacks_attachment = False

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

    def render_slab(self, slab: Slab) -> bytes:
        from rla.metrics.scalar_events import scalar_events

        framed = scalar_events(slab) if self._kinds.claim_for_scalars(slab.keys[2:]) else None
        return framed or b"".join(map(self.render, slab.rows()))

    def header(self, record: Path, end: int) -> bytes:
        return self._header_at(time.time())

    def rebuild(self, record: Path, end: int) -> None:
        own = self.path
        older, self.path = self._files_and_next()
        self._kinds, self._side_files = _TagKinds(), _SideFiles(self.path.parent)
        self._templates.clear()
        self._lacks_attachment = False
        super().rebuild(record, end)
        if own in older:
            with contextlib.suppress(OSError):
                own.unlink()
        self._empty_superseded(older)

    def bookmark(self) -> dict[str, Any] | None:
        body = super().bookmark()
        # The attachment may yet arrive, with a pull.
        if body is None or self._lacks_attachment:
            return None
        return body | {"kinds": self._kinds.bookmark(), "side_files": self._side_files.bookmark()}

    def cut_back(self, bookmark: dict[str, Any]) -> None:
        older, successor = self._files_and_next()
        if not older:
            raise MismatchError
        self.path = source = older[-1]
        try:
            side_files = _SideFiles.from_bookmark(source.parent, bookmark["side_files"])
            header_size, is_header_current = self._read_header()
            if is_header_current and bookmark["size"] > _MAX_COPIED_BYTES:
                self._move_to(successor, bookmark, header_size)
            else:
                self._copy_to(successor, bookmark, header_size)
        except BaseException:
            # Or a rebuild would take an earlier attempt's file for this process's own, and delete it.
            self.path = source.with_name(self.label)
            self.invalidate()
            raise
        self._kinds, self._side_files = _TagKinds(bookmark["kinds"]), side_files
        self._templates.clear()
        self._lacks_attachment = False
        self._empty_superseded(older)

    def _files_and_next(self) -> tuple[list[Path], Path]:
        """The event files, oldest first, and the name of the next.

        A watching TensorBoard never rereads a file, and moves on only to one whose name sorts later.
        """
        directory = self.path.parent
        matches = filter(None, map(_EVENT_FILE.fullmatch, reader.names(directory)))
        stamps = {directory / match[0]: int(match[1]) for match in matches}
        stamp = max(int(time.time()), max(stamps.values(), default=0) + 1)
        return sorted(stamps, key=stamps.__getitem__), directory / f"events.out.tfevents.{stamp:010}.rla"

    def _header_at(self, now: float) -> bytes:
        opening = events.opening_events(self.params, self._folder.name, now)
        return b"".join(events.framed(event.SerializeToString()) for event in opening)

    def _read_header(self) -> tuple[int, bool]:
        """Its size, and whether it has the parameters as they are now."""
        with self.path.open("rb") as file:
            version = events.read_framed(file, reader.MAX_JSON_BYTES)
            restart = events.read_framed(file, reader.MAX_JSON_BYTES)
            if not version or not restart:
                raise MismatchError
            size = file.tell()
            if events.HPARAMS_TAG.encode() in events.read_framed(file, reader.MAX_JSON_BYTES):
                size = file.tell()
            file.seek(0)
            return size, file.read(size) == self._header_at(events.Event.FromString(version).wall_time)

    def _move_to(self, successor: Path, bookmark: dict[str, Any], header_size: int) -> None:
        """The cut comes first, so that the new name never shows superseded events."""
        self._cut_in_place(bookmark, header_size)
        self.close()  # Windows replaces no open file
        source = self.path
        try:
            # Not a rename: after a kill the old name would be gone, and a remote would keep its superseded events.
            os.link(source, successor)
        except OSError:
            self._copy_to(successor, bookmark, header_size)
            return
        write_atomically(source, b"")
        self.path = successor
        self._continue_from(bookmark, header_size, self._checksum)

    def _copy_to(self, successor: Path, bookmark: dict[str, Any], header_size: int) -> None:
        left, checksum = bookmark["size"], Checksum()
        self.invalidate()
        self.close()
        with self.path.open("rb") as source, replacing(successor) as target:
            source.seek(header_size)
            new_header_size = target.write(self._header_at(time.time()))
            while block := source.read(min(left, _BLOCK_BYTES)):
                left -= target.write(block)
                checksum.update(block)
            if checksum.intdigest() != bookmark["checksum"]:
                raise MismatchError
        self.path = successor
        self._continue_from(bookmark, new_header_size, checksum)

    def _empty_superseded(self, event_files: Iterable[Path]) -> None:
        """They may have been synced. Emptying travels; deleting does not."""
        with contextlib.suppress(OSError):
            self._side_files.empty_superseded()
        for path in event_files:
            with contextlib.suppress(OSError):
                if _size(path):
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
        elif attachments.file_of(self._folder, row.meta):
            self._lacks_attachment = True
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

    def __init__(self, kinds: Mapping[str, str] | None = None) -> None:
        self._kinds = dict(kinds or {})

    def bookmark(self) -> dict[str, str]:
        return dict(self._kinds)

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
        #: By place, the size.
        self._current: dict[str, int] = {}
        #: Serialised entries, in order. One that comes again after a failed write counts once.
        self._embeddings: dict[bytes, None] = {}

    @classmethod
    def from_bookmark(cls, folder: Path, bookmark: dict[str, Any]) -> _SideFiles:
        if any(_size(folder / place) != size for place, size in bookmark["sizes"].items()):
            raise MismatchError
        files = cls(folder)
        files._current = dict(bookmark["sizes"])
        files._embeddings = dict.fromkeys(bookmark["embeddings"])
        if files._embeddings:
            files._write_projector_file()
        return files

    def bookmark(self) -> dict[str, Any]:
        return {"sizes": dict(self._current), "embeddings": list(self._embeddings)}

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
        self._current[place] = len(data)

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
