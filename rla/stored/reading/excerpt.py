"""The part of `run.json` that a listing needs.

The rest, mostly package versions, takes most of the time to parse and hundreds of megabytes for 10,000 runs.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import msgspec

from rla.store import reader
from rla.store.manifest import FORMAT_VERSION, MANIFEST_FILE, Manifest, read_sound_manifest
from rla.store.manifest_fields import SmallFields
from rla.store.reader import check_collections

_DECODER = msgspec.json.Decoder(SmallFields)
_LISTED = {"task", "params", "status", "parent", "batch", "sweep", "rerun_of", "wandb", "step", "summary"}


def read_excerpt(log_dir: str) -> Manifest:
    """Raises what `read_sound_manifest` raises."""
    manifest: Mapping[str, Any]
    try:
        data = reader.read_small(f"{log_dir}{os.sep}{MANIFEST_FILE}", reader.MAX_JSON_BYTES)
        check_collections(data)
        manifest = _DECODER.decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        manifest = {}
    if manifest.get("format_version") != FORMAT_VERSION or "params" not in manifest or "status" not in manifest:
        manifest = read_sound_manifest(Path(log_dir))
    return cast(Manifest, {key: value for key, value in manifest.items() if key in _LISTED})
