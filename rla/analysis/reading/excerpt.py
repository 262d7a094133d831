"""The part of `run.json` that a listing needs.

The rest, mostly package versions, takes most of the time to parse and hundreds of megabytes for 10,000 runs.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from rla.store.manifest import FORMAT_VERSION, MANIFEST_FILE, Manifest, read_manifest
from rla.store.resumes import OLDER_LOG_SIZE


class _Excerpt(TypedDict, total=False):
    format_version: int
    task: str
    params: dict[str, Any]
    status: str
    parent: dict[str, Any] | None
    sweep: dict[str, Any] | None
    rerun_of: dict[str, Any] | None
    step: int
    summary: dict[str, dict[str, Any]]


_DECODER = msgspec.json.Decoder(_Excerpt)
_SHAPES: dict[str, Any] = {
    **dict.fromkeys(("git", "source", "packages", "parent", "sweep", "rerun_of"), dict | None),
    "command": list | None,
    "ranks": int,
    OLDER_LOG_SIZE: int,
}


def read_excerpt(log_dir: Path) -> Manifest:
    """Raises what `read_manifest` raises. A progress report that is not sound is left out."""
    with contextlib.suppress(PermissionError, IsADirectoryError, msgspec.MsgspecError, ValueError, RecursionError):
        with open(os.path.join(log_dir, MANIFEST_FILE), "rb", buffering=0) as file:
            excerpt = _DECODER.decode(file.read())
        if excerpt.get("format_version") == FORMAT_VERSION and "params" in excerpt and "status" in excerpt:
            return dict(excerpt)
    manifest = read_sound_manifest(log_dir)
    return {key: manifest.get(key) for key in ("task", "params", "status", "parent", "sweep", "rerun_of")}


def read_sound_manifest(log_dir: Path) -> Manifest:
    """Without the descriptions that an edit has left in another shape, so that the rest can still be shown."""
    return {key: value for key, value in read_manifest(log_dir).items() if isinstance(value, _SHAPES.get(key, object))}
