"""Which processes of a trial's attempt watch its stop file. Each has a small file beside it."""

from __future__ import annotations

import contextlib
import fnmatch
from pathlib import Path

from rla.errors import DamagedError
from rla.store import liveness, reader
from rla.store.atomic import unique_token
from rla.store.manifest import write_json


def add_watcher(stop_file: Path) -> Path:
    """This process counts as one until it dies, or the file that is returned is removed."""
    entry = stop_file.with_name(f"watcher-{unique_token()}.json")
    write_json(entry, {"process": liveness.this_process()})
    return entry


def is_watched(stop_file: Path) -> bool:
    """A watcher that was killed on another machine still counts. Raises UnreadableError."""
    for name in fnmatch.filter(reader.names(stop_file.parent), "watcher-*.json"):
        with contextlib.suppress(FileNotFoundError, DamagedError):
            if liveness.process_is_alive(reader.read_json(stop_file.with_name(name))) is not False:
                return True
    return False
