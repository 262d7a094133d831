"""Keeps TensorBoard-only data (images, graphs, TensorFlow summaries) in the record.

There it is superseded, forked and rebuilt like any row. Large items get a file of their own, so that
reading metrics stays fast.
"""

from __future__ import annotations

import binascii
import re
from pathlib import Path
from typing import Any

from rla.store import reader
from rla.store.atomic import make_folder, write_atomically

ATTACHMENT_DIR = "attachments"
_INLINE_BYTES = 2048


def store(folder: Path, event: bytes) -> dict[str, str]:
    """The line's meta entry for a serialised event."""
    if len(event) > _INLINE_BYTES:
        import hashlib

        path = folder / ATTACHMENT_DIR / f"{hashlib.sha256(event).hexdigest()[:32]}.pb"
        try:
            make_folder(path.parent)
            write_atomically(path, event)
            return {"event_file": path.name}
        except OSError:
            pass  # inline, it waits with the rows until the disk has room
    return {"event": binascii.b2a_base64(event, newline=False).decode()}


def file_of(folder: Path, meta: dict[str, Any] | None) -> Path | None:
    if not meta or "event_file" not in meta:
        return None
    name = str(meta["event_file"])
    return folder / ATTACHMENT_DIR / name if re.fullmatch(r"[0-9a-f]+\.pb", name) else None


def load(folder: Path, meta: dict[str, Any] | None) -> bytes:
    """Empty if the line has no event, or has lost it."""
    try:
        if path := file_of(folder, meta):
            return reader.read_bytes(path)
        return binascii.a2b_base64(meta.get("event", "")) if meta else b""
    except (FileNotFoundError, ValueError, TypeError):
        return b""
