"""`run.json`: what a run is and how it stands."""

from __future__ import annotations

import json
from collections.abc import Container
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rla.errors import DamagedError, StorageError
from rla.store.atomic import write_atomically
from rla.store.reader import read_json as read_json
from rla.text import notices

FORMAT_VERSION = 1
MANIFEST_FILE = "run.json"
PARAMETER_FILE = "parameter.json"

RUNNING = "running"
FINISHED = "finished"
FAILED = "failed"
INTERRUPTED = "interrupted"
CRASHED = "crashed"

if TYPE_CHECKING:
    from rla.store.manifest_fields import Manifest as Manifest
else:
    Manifest = dict  # the fields need msgspec, which a new run does without

_damage = notices.WarnOnce(notices.warn)


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


def params_at_start(manifest: Manifest) -> dict[str, Any]:
    return manifest["params_at_start" if "params_at_start" in manifest else "params"]


def without(manifest: Manifest, names: Container[str]) -> Manifest:
    return cast(Manifest, {name: value for name, value in manifest.items() if name not in names})


def json_bytes(value: Any) -> bytes:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    # A lone surrogate becomes "\udcff", which is also how JSON spells it.
    return text.encode("utf-8", "backslashreplace")


def write_json(path: Path, value: Any, durable: bool = False) -> None:
    write_atomically(path, json_bytes(value), durable)


def check_version(version: Any, path: Path, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(version, int):
        raise DamagedError(f"{path} has no format version. Restore the file from a copy.")
    if version > newest:
        raise StorageError(f"{path} has format version {version}, newer than this rla reads. Upgrade rla.")


def read_manifest(log_dir: Path) -> Manifest:
    """For whatever acts on a run. A field of a wrong type raises DamagedError."""
    manifest, wrong = _read(log_dir / MANIFEST_FILE)
    if wrong:
        raise DamagedError(_describe_damage(log_dir, wrong))
    return manifest


def read_sound_manifest(log_dir: Path) -> Manifest:
    """For looking. Warns once of fields of a wrong type and leaves them out, so that the rest can be shown."""
    manifest, wrong = _read(log_dir / MANIFEST_FILE)
    if wrong:
        _damage((log_dir, *sorted(wrong)), _describe_damage(log_dir, wrong))
    return without(manifest, wrong)


def _describe_damage(log_dir: Path, wrong: dict[str, str]) -> str:
    faults = "; ".join(sorted(wrong.values()))
    return f"{log_dir / MANIFEST_FILE} is damaged ({faults}). Correct the file, or restore it from a copy."


def _read(path: Path) -> tuple[Manifest, dict[str, str]]:
    from rla.store.manifest_fields import wrong_fields

    manifest = read_json(path)
    check_version(manifest.get("format_version"), path)
    if not isinstance(manifest.get("params"), dict) or not isinstance(manifest.get("status"), str):
        raise DamagedError(f"{path} lacks the run's parameters or status. Restore the file from a copy.")
    return cast(Manifest, manifest), wrong_fields(manifest)
