"""How an attempt ended, from its exit status and its runs. The runs are made to agree."""

from __future__ import annotations

import contextlib
import signal
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from rla.checkpoints.listing import scan
from rla.errors import DamagedError
from rla.runtime.process import END_SIGNALS, signals
from rla.store import batches, liveness
from rla.store.assignment import read_links
from rla.store.lease import amend_manifest
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED, RUNNING, Manifest, now, read_manifest, without
from rla.store.paths import RunPaths

_STOP_SIGNALS = {*END_SIGNALS, *signals("SIGKILL")}


class Outcome(NamedTuple):
    status: str
    exit_status: int | None
    #: For people.
    reason: str


def runs_of(root: Path, trial_folder: Path, attempt: int | None = None) -> dict[RunPaths, Manifest]:
    """Oldest first. With `attempt`, those that it opened."""
    found = {}
    for link in read_links(trial_folder):
        with contextlib.suppress(FileNotFoundError, DamagedError):
            if attempt in (None, link.attempt):
                found[link.paths(root)] = read_manifest(link.paths(root).log)
    return found


def as_listed(paths: RunPaths) -> list[RunPaths]:
    """The runs that a trial's link stands for: a batch's members, or the run itself."""
    if not batches.is_batch(paths):
        return [paths]
    try:
        return list(filter(None, batches.find_members(paths)))
    except DamagedError:
        return []


def newest_checkpoints(root: Path, trial_folder: Path) -> list[str]:
    """They tell whether a trial is getting anywhere."""
    links = [link for link in read_links(trial_folder) if link.restores]
    return [checkpoint.stem for link in links for checkpoint in scan(link.paths(root).checkpoint)[-1:]]


def judge(root: Path, trial_folder: Path, attempt: int, process: Popen[bytes], was_stopped: bool) -> Outcome:
    runs, exit_status = runs_of(root, trial_folder, attempt), process.returncode
    statuses = {manifest["status"] for manifest in runs.values()}
    # A shell reports a signal as 128 plus its number.
    number = -exit_status if exit_status < 0 else exit_status - 128
    reason = f"exit status {exit_status}" if exit_status >= 0 else f"killed by {_signal_name(number)}"
    if exit_status == 0 and FAILED in statuses:
        return Outcome(FAILED, 0, "a run failed")
    # A shell script may exit with 0 after the Python that it started was killed.
    if exit_status == 0 and any(run["status"] == RUNNING and _pid(run) != process.pid for run in runs.values()):
        return Outcome(INTERRUPTED, 0, "stopped" if was_stopped else "a run did not reach its end")
    # A script that was told to stop may exit with 0, and only its runs can say that it was done.
    if exit_status == 0 and INTERRUPTED not in statuses and (not was_stopped or statuses == {FINISHED}):
        _end_abandoned(runs, FINISHED, None)
        return Outcome(FINISHED, 0, "")
    if was_stopped or exit_status == 0 or number in _STOP_SIGNALS:
        return Outcome(INTERRUPTED, exit_status, "stopped" if was_stopped else reason)
    text = f"The script ended: {reason}.\n"
    if statuses == {FINISHED}:
        _end(*list(runs.items())[-1], FAILED, text)
    _end_abandoned(runs, FAILED, text)
    return Outcome(FAILED, exit_status, reason)


def _pid(manifest: Manifest) -> object:
    return (manifest.get("process") or {}).get("pid")


def _end_abandoned(runs: dict[RunPaths, Manifest], status: str, traceback: str | None) -> None:
    for paths, manifest in runs.items():
        if manifest["status"] == RUNNING and liveness.process_is_alive(manifest) is False:
            # Without its stale summary, readers work one out from the record.
            _end(paths, without(manifest, ["summary"]), status, traceback)


def _end(paths: RunPaths, manifest: Manifest, status: str, traceback: str | None) -> None:
    for member in as_listed(paths) if batches.is_batch(paths) else ():
        with contextlib.suppress(OSError, DamagedError):
            _end(member, read_manifest(member.log), status, traceback)
    with contextlib.suppress(OSError):
        amend_manifest(
            paths.log, manifest, {"status": status, "traceback": traceback, "end": now(), "heartbeat": now()}
        )


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
