"""The views that people edit by hand, CSV and JSON: replacing one without losing the edits."""

from __future__ import annotations

import hashlib
from pathlib import Path

from rla.analysis.housekeeping import transfer
from rla.metrics.history import RECORD_FILE
from rla.metrics.views.csv_view import CSV_FILE, CsvView
from rla.metrics.views.json_view import JSON_FILE, JsonView
from rla.store import atomic, reader

_CLASSES = {CSV_FILE: CsvView, JSON_FILE: JsonView}


def rebuild_keeping_old(view: Path, kept: Path) -> None:
    """If the view comes out different, the old one is safe at `kept` before it is replaced."""
    rebuilt = _rebuild_aside(view)
    try:
        if _digest(view) not in (None, _digest(rebuilt)):
            transfer.replace_with_copy(view, kept)
        atomic.replace(rebuilt, view)
    finally:
        rebuilt.unlink(missing_ok=True)


def is_edited_again(view: Path, kept: Path) -> bool:
    """Whether the view is neither the one that was kept, nor what its record gives."""
    if _digest(view) in (None, _digest(kept)):
        return False
    if view.name not in _CLASSES or not reader.exists(view.with_name(RECORD_FILE)):
        return True
    rebuilt = _rebuild_aside(view)
    try:
        return _digest(rebuilt) != _digest(view)
    finally:
        rebuilt.unlink()


def _rebuild_aside(path: Path) -> Path:
    """Under a hidden name beside the view."""
    view = _CLASSES[path.name](path.with_name(f".{path.name}{atomic.TEMPORARY_SUFFIX}"))
    record = path.with_name(RECORD_FILE)
    try:
        transfer.attempt("rebuild", path, lambda: view.rebuild(record, record.stat().st_size))
    finally:
        view.close()
    return view.path


def _digest(path: Path) -> bytes | None:
    """None if the file is absent."""

    def read() -> bytes:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            for chunk in iter(lambda: file.read(1 << 20), b""):
                digest.update(chunk)
        return digest.digest()

    try:
        return reader.retried(path, read)
    except FileNotFoundError:
        return None
