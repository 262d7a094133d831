"""Tells which copy of a run has got further, so that an older one never overwrites it."""

from __future__ import annotations

import contextlib
import json
from datetime import datetime
from typing import Any, NamedTuple

from rla.errors import SyncError
from rla.metrics.history import RECORD_FILE
from rla.metrics.views.csv_view import CSV_FILE
from rla.store.manifest import RUNNING
from rla.store.manifest_fields import wrong_fields
from rla.store.reader import check_collections
from rla.sync.comparison import starts_alike
from rla.sync.link import Ends
from rla.sync.transports.base import Transport

MAX_JSON_BYTES = 64 << 20


class Standing(NamedTuple):
    """From a run's manifest; all zero for a run without one."""

    attempt: int = 0
    heartbeat: float = 0.0
    is_running: bool = False


def read_object(transport: Transport, path: str) -> tuple[bytes | None, dict[str, Any]]:
    """A small JSON file's bytes, None if it is missing, and its contents, empty if it is damaged."""
    buffer = bytearray()
    try:
        for chunk in transport.read(path):
            buffer += chunk
            if len(buffer) > MAX_JSON_BYTES:
                raise SyncError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MB, so rla did not write it. Remove it.")
    except FileNotFoundError:
        return None, {}
    data = bytes(buffer)
    with contextlib.suppress(ValueError, RecursionError):
        check_collections(data)
        if isinstance(value := json.loads(data), dict):
            return data, value
    return data, {}


def standing_of(manifest: dict[str, Any]) -> Standing:
    try:
        heartbeat = datetime.fromisoformat(manifest["heartbeat"]).timestamp()
        return Standing(int(manifest["attempt"]), heartbeat, manifest["status"] == RUNNING)
    except (KeyError, TypeError, ValueError, OverflowError):
        return Standing()


def is_sound(manifest: dict[str, Any]) -> bool:
    return bool(standing_of(manifest).attempt) and not wrong_fields(manifest)


def is_target_ahead(ends: Ends, log: str, source: Standing, target: Standing, target_moved: bool) -> bool:
    """Raises SyncError if each copy has rows that the other lacks.

    `target_moved` says that the target's manifest is not the one last synced. Only then do heartbeats
    count, so that a clock set back cannot stop a run's own updates.
    """
    record = f"{log}/{RECORD_FILE}"
    mine, theirs = _size(ends.source, record), _size(ends.target, record)
    if not (mine or theirs or source.attempt or target.attempt):
        # Runs of other tools have no record, and their CSV only grows.
        record = f"{log}/{CSV_FILE}"
        mine, theirs = _size(ends.source, record), _size(ends.target, record)
    if not theirs and target.attempt > source.attempt > 0:
        return True  # a later attempt whose record is gone, or was left out
    if starts_alike(ends, record, record, min(mine, theirs)):
        if mine != theirs:
            return theirs > mine
        return target.attempt > source.attempt or (
            target.attempt == source.attempt and target_moved and target.heartbeat > source.heartbeat
        )
    raise SyncError(
        "The run went on in two places, and its copies have different histories, so neither is overwritten. "
        "Remove the one you do not want with `rla rm`, or pull into another root to have both."
    )


def _size(transport: Transport, path: str) -> int:
    try:
        return transport.stat(path).size
    except FileNotFoundError:
        return 0
