"""Lets exactly one process continue a run whose writer is gone.

Each start of a run is an attempt, numbered from 1. To begin attempt n, a process renames a filled
folder to `attempts/<n>`; the rename fails for all but the first to try.
"""

from __future__ import annotations

import contextlib
import shutil
import time
from pathlib import Path

from rla.errors import DamagedError, RunIsLiveError, StorageError
from rla.store import atomic, liveness, reader
from rla.store.claim import claim_folder
from rla.store.manifest import MANIFEST_FILE, RUNNING, Manifest, now, read_json, read_manifest, write_json
from rla.text.notices import Warn

_OWNER_FILE = "owner.json"


def attempt_directory(log_dir: Path, attempt: int) -> Path:
    return log_dir / "attempts" / str(attempt)


def take_over(log_dir: Path, warn: Warn) -> tuple[int, Manifest]:
    """Returns this process's attempt number, and the manifest as the last writer left it."""
    attempt, owner = _current_owner(log_dir)
    if _is_live(log_dir, attempt, owner, warn):
        raise _live_error(log_dir, owner)
    if not claim_folder(attempt_directory(log_dir, attempt + 1), _sign):
        raise _live_error(log_dir, _current_owner(log_dir)[1])
    try:
        return attempt + 1, read_manifest(log_dir)
    except OSError:
        # Or the run would count as live for as long as this process is.
        with contextlib.suppress(OSError):
            give_back(log_dir, attempt + 1)
        raise


def give_back(log_dir: Path, attempt: int) -> None:
    """Withdraws a claim whose attempt never began."""
    claim = attempt_directory(log_dir, attempt)
    withdrawn = claim.with_name(f".{atomic.unique_token()}")
    atomic.rename(claim, withdrawn)
    shutil.rmtree(withdrawn, ignore_errors=True)


def was_taken_over(log_dir: Path, attempt: int) -> bool:
    """True for a writer that was frozen or cut off for so long that another took it for dead."""
    return reader.exists(attempt_directory(log_dir, attempt + 1))


def _sign(claim: Path) -> None:
    mine = {"status": RUNNING, "host": liveness.host_name(), "process": liveness.this_process()}
    write_json(claim / _OWNER_FILE, mine | {"heartbeat": now()}, durable=True)


def _current_owner(log_dir: Path) -> tuple[int, Manifest]:
    try:
        owner = read_manifest(log_dir)
    except FileNotFoundError:
        raise StorageError(f"{log_dir} has no {MANIFEST_FILE}, so it cannot be resumed. Start a new run.") from None
    attempt = owner.get("attempt", 1)
    # A later claim belongs to a process that has not yet written the manifest.
    while was_taken_over(log_dir, attempt):
        claim = attempt_directory(log_dir, attempt + 1)
        try:
            owner = read_json(claim / _OWNER_FILE)
        except DamagedError:
            owner = {}
        except FileNotFoundError:
            if not reader.exists(claim) or reader.is_file(claim / _OWNER_FILE):
                continue  # it was given back just now, and perhaps claimed again
            owner = {}
        attempt += 1
    return attempt, owner


def _is_live(log_dir: Path, attempt: int, owner: Manifest, warn: Warn) -> bool:
    if owner.get("status") != RUNNING:
        return False
    if (alive := liveness.process_is_alive(owner)) is not None:
        return alive
    # A requeued job can start elsewhere seconds after the kill, while the heartbeat still looks fresh.
    # Watching it move also works when the two machines' clocks disagree.
    age = max(liveness.heartbeat_age(owner), 0)
    if age > 10 * liveness.STALE_SECONDS:
        return False
    patience = max(liveness.STALE_SECONDS - age, 1.5 * liveness.HEARTBEAT_SECONDS)
    warn(f"{log_dir.name} was last written on {owner.get('host')}. Waiting up to {patience:.0f} s for a sign of life.")
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        time.sleep(liveness.HEARTBEAT_SECONDS / 20)
        latest_attempt, latest = _current_owner(log_dir)
        if (latest_attempt, latest.get("heartbeat")) != (attempt, owner.get("heartbeat")):
            return latest_attempt != attempt or latest.get("status") == RUNNING
    return False


def _live_error(log_dir: Path, owner: Manifest) -> RunIsLiveError:
    pid = (owner.get("process") or {}).get("pid")
    return RunIsLiveError(
        f"The run in {log_dir} is still running (process {pid} on {owner.get('host')}). "
        "Stop that process first, or fork the run."
    )
