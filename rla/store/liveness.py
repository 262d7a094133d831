"""Tells whether the process that writes a run is still there.

On its own machine the process table answers at once. From elsewhere only the heartbeat can.
File locks are avoided because cluster file systems often lack them.
"""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.errors import DamagedError, UnreadableError
from rla.store import batches, reader
from rla.store.manifest import CRASHED, FINISHED, MANIFEST_FILE, RUNNING, Manifest, read_sound_manifest

if TYPE_CHECKING:
    from rla.store.manifest_fields import ProcessEntry

HEARTBEAT_SECONDS = 10.0
STALE_SECONDS = 90.0


#: Attempts of this process that ended without being able to write that down.
_disowned: set[tuple[object, object]] = set()


def disown(manifest: Manifest) -> None:
    """Lets this same process resume the run, say once the disk has room again."""
    _disowned.add((manifest.get("record_date"), manifest.get("attempt")))


def host_name() -> str:
    return os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "localhost")


def this_process() -> ProcessEntry:
    return describe_process(os.getpid())


def describe_process(pid: int) -> ProcessEntry:
    try:
        started = _start_mark(pid)
    except UnreadableError:
        started = None
    return {"machine": _machine(), "pid": pid, "started": started}


def process_is_alive(owner: Mapping[str, Any]) -> bool | None:
    """None when this machine cannot tell."""
    process = owner.get("process")
    if not isinstance(process, dict) or process.get("machine") != _machine():
        return None
    if not isinstance(pid := process.get("pid"), int):
        return None
    if pid == os.getpid() and (owner.get("record_date"), owner.get("attempt")) in _disowned:
        return False
    try:
        mark = _start_mark(pid)
    except UnreadableError:
        return None
    if mark is None:
        return None if _is_hidden(pid) else False
    if process.get("started") is None:
        return None  # it could not read its own mark
    return bool(mark == process["started"])


def heartbeat_age(owner: Manifest) -> float:
    try:
        return time.time() - datetime.fromisoformat(owner["heartbeat"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return float("inf")


def observed_status(log_dir: Path) -> str:
    manifest = read_sound_manifest(log_dir)
    if manifest["status"] == RUNNING and (status := _status_of_batch(log_dir, manifest)):
        return status
    return _own_status(log_dir, manifest, read_sound_manifest)


def _status_of_batch(log_dir: Path, member: Manifest) -> str | None:
    """A member has no heartbeat, and a signal may have left time to record only the batch's end."""
    for batch_log in batches.likely_batch_logs(log_dir, member) if "batch" in member else ():
        try:
            batch = _read_shared(batch_log)
        except (FileNotFoundError, DamagedError):
            continue
        if batch["status"] == FINISHED:
            return None  # it ends its members first, so this is a copy that was made before, and lacks rows
        if batch.get("attempt") == member.get("attempt"):
            return _own_status(batch_log, batch, _read_shared)
    return None


def _read_shared(batch_log: Path) -> Manifest:
    """A batch's manifest grows with its members, and each of them asks for it."""
    return _parsed(batch_log, reader.read_bytes(batch_log / MANIFEST_FILE, reader.MAX_JSON_BYTES))


@functools.lru_cache(maxsize=4)
def _parsed(log_dir: Path, contents: bytes) -> Manifest:
    return read_sound_manifest(log_dir)


def _own_status(log_dir: Path, manifest: Manifest, read: Callable[[Path], Manifest]) -> str:
    while manifest["status"] == RUNNING and not is_alive([manifest], functools.partial(heartbeat_age, manifest)):
        # The process may have recorded its end, and gone, since the manifest was read.
        earlier, manifest = manifest, read(log_dir)
        if manifest.get("heartbeat") == earlier.get("heartbeat") and manifest["status"] == RUNNING:
            return manifest.get("declared_status") or CRASHED
    return str(manifest["status"])


def is_alive(holders: Iterable[Mapping[str, Any]], seconds_since_heartbeat: Callable[[], float]) -> bool:
    """The one rule for whether something is still held: by the process table, else by the heartbeat."""
    answers = [process_is_alive(holder) for holder in holders]
    if any(answers):
        return True
    if answers and None not in answers:
        return False
    return seconds_since_heartbeat() < STALE_SECONDS


@functools.cache
def _machine() -> str:
    """Equal for two processes only if a process id means the same to both."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return host_name()


def _start_mark(pid: int) -> str | None:
    """Tells a process from a later one with the same id. None once it has ended."""
    if sys.platform == "linux":
        # Ticks since boot, unlike psutil's start time, do not move when the clock is set.
        try:
            fields = reader.read_bytes(Path(f"/proc/{pid}/stat")).rpartition(b")")[2].split()
        except FileNotFoundError:
            return None
        return None if len(fields) < 20 or fields[0] in (b"Z", b"X") else fields[19].decode()
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else repr(process.create_time())
    except psutil.NoSuchProcess:
        return None
    except psutil.Error as error:
        raise UnreadableError(f"Cannot look at process {pid} ({error}).") from error


def _is_hidden(pid: int) -> bool:
    """Shared servers may hide other users' processes."""
    if os.name != "posix" or pid <= 0:
        return False
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return False
