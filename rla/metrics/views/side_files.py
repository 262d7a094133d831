"""Files that TensorBoard reads beside the event file.

They travel inside an event of the record, so they are superseded, forked and rebuilt like any row.
"""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from rla.metrics import events
from rla.store import reader
from rla.store.atomic import make_folder, write_atomically

SESSIONS, EMBEDDINGS = "hparams", "embeddings"
PROJECTOR_FILE = "projector_config.pbtxt"

_PLUGIN = "rla_file"
#: In the bytes of every event that carries a file.
FILE_PLUGIN = _PLUGIN.encode()
# A record may come from someone else, and the program may keep files of its own in these folders.
_OWN_FILE = re.compile(
    rf"{SESSIONS}/[^./\\:\0][^/\\:\0]*/events\.out\.tfevents\.\d+\.[0-9a-f]{{16}}\.rla"
    rf"|{EMBEDDINGS}/[0-9a-f]{{16}}/(?:tensors\.tsv|metadata\.tsv|sprite\.png)"
)


def put(event: Any, place: str, data: bytes) -> None:
    """For PROJECTOR_FILE, `data` is one more of its entries."""
    events.add_bytes(event, place, _PLUGIN, data)


class SideFiles:
    """Those of one pass through the history."""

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
            elif _OWN_FILE.fullmatch(value.tag):
                self._write(value.tag, data)
        for value in carried:
            event.summary.value.remove(value)

    def empty_superseded(self) -> None:
        """Emptying travels with sync; deleting does not."""
        for name in (SESSIONS, EMBEDDINGS):
            for path in reader.files_under(self._folder / name):
                place = path.relative_to(self._folder).as_posix()
                if place not in self._current and _OWN_FILE.fullmatch(place) and _size(path):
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
