"""The right to write one attempt, of a run or of a sweep's trial. Only this module writes `run.json`.

Attempts are numbered from 1. To claim attempt n, a process renames a filled folder to `<n>`, which fails for all but
the first to try. It holds the attempt for as long as `liveness.is_alive` says so.
"""

from __future__ import annotations

import contextlib
import errno
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rla.errors import DamagedError, RunIsLiveError, StorageError, UnreadableError
from rla.runtime.locks import fork_safe_lock
from rla.store import atomic, liveness, reader
from rla.store.manifest import MANIFEST_FILE, RUNNING, Manifest, now, read_json, read_manifest, write_json
from rla.store.paths import TIME_LENGTH, RunPaths, format_record_date, task_folder
from rla.text import notices

_ATTEMPTS = "attempts"
_OWNER_FILE = "owner.json"


class Lease:
    def __init__(self, attempts: Path, number: int) -> None:
        self.number = number
        self.folder = attempts / str(number)

    def acquire(self, fill: Callable[[Path], None]) -> bool:
        """False if another process was first. `fill` writes who holds it into a folder."""
        staging = self.folder.with_name(f".{atomic.unique_token()}")
        staging.mkdir(parents=True)
        try:
            fill(staging)
            atomic.rename(staging, self.folder)
        except OSError as error:
            shutil.rmtree(staging, ignore_errors=True)
            # The winner may have withdrawn since, and then only the error tells.
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST) or reader.exists(self.folder):
                return False
            raise
        return True

    def release(self) -> None:
        """Withdraws a claim whose attempt never began."""
        withdrawn = self.folder.with_name(f".{atomic.unique_token()}")
        atomic.rename(self.folder, withdrawn)
        shutil.rmtree(withdrawn, ignore_errors=True)

    @contextlib.contextmanager
    def released_on_error(self) -> Iterator[None]:
        """Or the attempt would count as live for as long as this process is."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                self.release()
            raise

    def was_taken_over(self) -> bool:
        """True for a holder that was frozen or cut off for so long that another took it for dead."""
        return reader.exists(self.folder.with_name(str(self.number + 1)))

    @property
    def is_lost(self) -> bool:
        """False in doubt, so that training goes on. Whatever overwrites or deletes asks `was_taken_over`."""
        try:
            return self.was_taken_over()
        except UnreadableError:
            return False


class RunLease(Lease):
    """Keeps `run.json` current. Unless it `is_owner`, it only reads: so do other ranks and workers."""

    def __init__(self, log_dir: Path, manifest: Manifest, is_owner: bool = True) -> None:
        super().__init__(log_dir / _ATTEMPTS, manifest.get("attempt", 1))
        self.manifest = manifest
        self.is_owner = is_owner
        self._log_dir = log_dir
        self._warn_once = notices.WarnOnce(notices.warn)
        self._lock = fork_safe_lock()
        self._closed = threading.Event()

    def begin(self, manifest: Manifest, folder: Path | None = None) -> None:
        """The attempt's first write, which raises. A new run's log directory is still a hidden `folder`."""
        _write(folder or self._log_dir, manifest)
        self.manifest = manifest

    def start_heartbeat(self, beat: Callable[[], None], warn_once: notices.WarnOnce) -> None:
        """Calls `beat` regularly, from a thread, also while training logs nothing."""
        self._warn_once = warn_once

        def loop() -> None:
            while not self._closed.wait(liveness.HEARTBEAT_SECONDS):
                try:
                    beat()
                except Exception as error:
                    warn_once.cannot_write(MANIFEST_FILE, error)

        threading.Thread(target=loop, name="rla-heartbeat", daemon=True).start()

    def update(self, fields: Manifest) -> None:
        """What cannot be written now goes out with the next update."""
        with self._lock:
            if not self._closed.is_set():
                self._store(fields)

    def close(self, fields: Manifest) -> None:
        """The last update."""
        with self._lock:
            if not self._closed.is_set():
                self._closed.set()
                self._store(fields | {"end": now()})

    def _store(self, fields: Manifest) -> None:
        if not self.is_owner:
            return
        self.manifest = self.manifest | fields | {"heartbeat": now()}
        try:
            if not self.was_taken_over():
                _write(self._log_dir, self.manifest)
        except OSError as error:
            if self._closed.is_set():
                liveness.disown(self.manifest)
            self._warn_once.cannot_write(MANIFEST_FILE, error)


class MemberLease(RunLease):
    """For one run of a batch, whose claim and heartbeat stand for it."""

    def __init__(self, log_dir: Path, manifest: Manifest, batch: RunLease) -> None:
        super().__init__(log_dir, manifest)
        self._batch = batch
        self._warn_once = batch._warn_once

    def was_taken_over(self) -> bool:
        return self._batch.was_taken_over()


def attempt_directory(log_dir: Path, attempt: int) -> Path:
    return log_dir / _ATTEMPTS / str(attempt)


def amend_manifest(log_dir: Path, manifest: Manifest, fields: Manifest) -> None:
    """Corrects the `manifest` of a run whose owner is gone."""
    _write(log_dir, manifest | fields)


def write_imported_manifest(log_dir: Path, manifest: Manifest) -> None:
    """An imported run has no owner. It is not synced to the disk, since the import can be made again."""
    write_json(log_dir / MANIFEST_FILE, manifest)


def take_over(log_dir: Path, warn: notices.Warn) -> RunLease:
    """Claims a run's next attempt. The lease has the manifest as the last owner left it."""
    attempt, owner = _current_owner(log_dir)
    if _is_live(log_dir, attempt, owner, warn):
        raise _live_error(log_dir, owner)
    lease = RunLease(log_dir, {"attempt": attempt + 1})
    if not lease.acquire(_sign):
        raise _live_error(log_dir, _current_owner(log_dir)[1])
    with lease.released_on_error():
        lease.manifest = read_manifest(log_dir)
    return lease


def _write(log_dir: Path, manifest: Manifest) -> None:
    write_json(log_dir / MANIFEST_FILE, manifest, durable=True)


def _sign(claim: Path) -> None:
    mine = {"status": RUNNING, "host": liveness.host_name(), "process": liveness.this_process(), "heartbeat": now()}
    write_json(claim / _OWNER_FILE, mine, durable=True)


def _current_owner(log_dir: Path) -> tuple[int, Manifest]:
    owner: Any
    try:
        owner = read_manifest(log_dir)
    except FileNotFoundError:
        raise StorageError(f"{log_dir} has no {MANIFEST_FILE}, so it cannot be resumed. Start a new run.") from None
    attempt = owner.get("attempt", 1)
    # A later claim belongs to a process that has not yet written the manifest.
    while reader.exists(claim := attempt_directory(log_dir, attempt + 1)):
        try:
            owner = read_json(claim / _OWNER_FILE)
        except DamagedError:
            owner = {}
        except FileNotFoundError:
            if not reader.exists(claim) or reader.is_file(claim / _OWNER_FILE):
                continue  # it was released just now, and perhaps claimed again
            owner = {}
        attempt += 1
    return attempt, owner


def _is_live(log_dir: Path, attempt: int, owner: Manifest, warn: notices.Warn) -> bool:
    if owner.get("status") != RUNNING:
        return False
    if (alive := liveness.process_is_alive(owner)) is not None:
        return alive
    # A requeued job can start elsewhere seconds after the kill, while the heartbeat still looks fresh.
    # Watching it move also works when the two machines' clocks disagree.
    age = max(liveness.heartbeat_age(owner), 0)
    if age > 10 * liveness.STALE_SECONDS:
        return False
    seconds = max(liveness.STALE_SECONDS - age, 1.5 * liveness.HEARTBEAT_SECONDS)
    warn(f"{log_dir.name} was last written on {owner.get('host')}. Waiting up to {seconds:.0f} s for a sign of life.")
    deadline = time.monotonic() + seconds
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


@contextlib.contextmanager
def claim_record_date(root: Path, task: str, name_at: Callable[[datetime], str]) -> Iterator[tuple[RunPaths, Path]]:
    """Yields the run's paths and a hidden folder, which becomes its log directory when the block ends.

    Readers therefore never meet a run without its manifest.
    """
    (moment,) = claim_record_dates(root, task_folder(task), datetime.now(), 1)
    paths = RunPaths(root, task_folder(task), format_record_date(moment).rpartition("/")[0], name_at(moment))
    hidden = hidden_log(paths)
    try:
        yield paths, hidden
        atomic.rename(hidden, paths.log)
    except BaseException:
        shutil.rmtree(hidden, ignore_errors=True)
        raise


def hidden_log(paths: RunPaths) -> Path:
    return paths.log.with_name(f".{paths.name[:TIME_LENGTH]}")


def claim_record_dates(root: Path, task_folder: str, moment: datetime, count: int) -> list[datetime]:
    """The first that are free from `moment` on. Each is held by an empty folder, at `hidden_log` of its run."""
    claimed: dict[datetime, Path] = {}
    try:
        while len(claimed) < count:
            hidden = _hidden_at(root, task_folder, moment)
            atomic.make_folder(hidden.parent)
            with contextlib.suppress(FileExistsError):
                hidden.mkdir()
                claimed[moment] = hidden
            moment += timedelta(microseconds=1)
            if len(claimed) == count:
                _give_up_taken(claimed)
    except BaseException:
        for hidden in claimed.values():
            shutil.rmtree(hidden, ignore_errors=True)
        raise
    return list(claimed)


def release_record_dates(root: Path, task_folder: str, moment: datetime, count: int) -> None:
    """Those that a killed process had claimed and not used."""
    for offset in range(count):
        with contextlib.suppress(OSError):
            _hidden_at(root, task_folder, moment + timedelta(microseconds=offset)).rmdir()


def _hidden_at(root: Path, task_folder: str, moment: datetime) -> Path:
    day, _, time = format_record_date(moment).rpartition("/")
    return hidden_log(RunPaths(root, task_folder, day, time))


def _give_up_taken(claimed: dict[datetime, Path]) -> None:
    """An earlier holder of a time has given its hidden folder the full name by now."""
    days = {hidden.parent for hidden in claimed.values()}
    taken = {(day, name[:TIME_LENGTH]) for day in days for name in reader.names(day)}
    for moment, hidden in list(claimed.items()):
        if (hidden.parent, hidden.name[1:]) in taken:
            hidden.rmdir()
            del claimed[moment]
