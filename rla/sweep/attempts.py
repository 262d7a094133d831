"""A trial's state on disk: a folder for each attempt, held by a lease."""

from __future__ import annotations

import contextlib
import math
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import DamagedError
from rla.store import liveness, reader
from rla.store.lease import Lease
from rla.store.manifest import FAILED, INTERRUPTED, RUNNING, now
from rla.sweep.folder import numbered, read_record, write_record

QUEUED = "queued"
OUTPUT_FILE = "output.log"

_RECORD = "attempt.json"


class State(NamedTuple):
    status: str
    #: 0 before the first.
    attempt: int = 0
    record: dict[str, Any] = {}  # noqa: RUF012
    #: Some process is looking after the attempt, or the attempt's own is still there.
    is_held: bool = False


def read_state(trial_folder: Path) -> State:
    if not (numbers := numbered(trial_folder)):
        return State(QUEUED)
    record = read_attempt(trial_folder, numbers[-1])
    if record["status"] in (RUNNING, QUEUED):
        if _is_alive(record, trial_folder / str(numbers[-1]) / _RECORD):
            return State(record["status"], numbers[-1], record, is_held=True)
        # Its holder may have recorded the end, and gone, since the record was read.
        record = read_attempt(trial_folder, numbers[-1])
    return State(INTERRUPTED if record["status"] in (RUNNING, QUEUED) else record["status"], numbers[-1], record)


def read_attempt(trial_folder: Path, number: int) -> dict[str, Any]:
    try:
        return read_record(trial_folder / str(number) / _RECORD, "status")
    except (FileNotFoundError, DamagedError):
        return {"status": INTERRUPTED}  # a power cut came before the record reached the disk


def count_failures(trial_folder: Path, source: int) -> int:
    """Those of an earlier source do not count: it may have been replaced to mend them."""
    records = [read_attempt(trial_folder, number) for number in numbered(trial_folder)]
    return sum(record["status"] == FAILED and record.get("source") == source for record in records)


def _is_alive(record: dict[str, Any], file: Path) -> bool:
    def seconds_since_heartbeat() -> float:
        status = reader.status(file)
        return math.inf if status is None else time.time() - status.st_mtime

    holders = [{"process": record[key]} for key in ("holder", "process") if key in record]
    return liveness.is_alive(holders, seconds_since_heartbeat)


class Attempt(Lease):
    """One that this process holds."""

    def __init__(self, trial_folder: Path, number: int, record: dict[str, Any]) -> None:
        super().__init__(trial_folder, number)
        self.trial_folder = trial_folder
        self.record = record
        self._beaten = time.monotonic()

    @classmethod
    def claim(cls, trial_folder: Path, number: int, **entries: Any) -> Attempt | None:
        """None if another process was first."""
        record = {"status": RUNNING, "start": now(), "host": liveness.host_name(), "holder": liveness.this_process()}
        attempt = cls(trial_folder, number, record | entries)
        if attempt.acquire(lambda folder: write_record(folder / _RECORD, attempt.record, durable=False)):
            return attempt
        return None

    def update(self, durable: bool = False, **entries: Any) -> None:
        self.record |= entries
        write_record(self.folder / _RECORD, self.record, durable)

    def beat(self) -> None:
        """Shows other machines that the attempt is held. Cheap to call often."""
        if time.monotonic() - self._beaten >= liveness.HEARTBEAT_SECONDS:
            self._beaten = time.monotonic()
            with contextlib.suppress(OSError):
                os.utime(self.folder / _RECORD)
