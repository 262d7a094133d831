"""A rank other than 0: answers its rounds, and hands it this rank's part of each checkpoint."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rla.checkpoints.listing import STATE_SUFFIX, Checkpoint, rank_stem, scan
from rla.distributed import exchange, parts
from rla.distributed.exchange import Peer, Promise, RunNotice, Timeouts, polls
from rla.distributed.group import RankGroup, Save
from rla.distributed.launch import Launch
from rla.errors import CheckpointError, RankError, UnreadableError
from rla.store import reader
from rla.store.lease import amend_manifest
from rla.store.manifest import FAILED, FINISHED, MANIFEST_FILE, read_manifest
from rla.store.paths import RunPaths

# Rank 0 never takes the parts of saves that only this rank makes.
_MAX_PROMISES = 200


class SharedRun(NamedTuple):
    paths: RunPaths
    checkpoint: Checkpoint | None
    is_finished: bool


class Follower(RankGroup):
    def __init__(self, folder: Path, launch: Launch, timeouts: Timeouts) -> None:
        super().__init__(folder, launch, timeouts)
        self._leader = self._peers[0] = Peer(folder, 0)
        self._serial = 0
        self._own |= {"promises": [], "kinds": []}
        self._start_thread()

    def await_run(self, root: Path) -> SharedRun:
        """Which run rank 0 has opened, and from which checkpoint."""
        for waited in self._waiting():
            if run := self._leader.state.get("run"):
                return _await_files(root, run, self._timeouts)
            if self._leader.is_gone or waited > self._timeouts.known:
                break
        self._own["follows_another"] = True
        raise RankError(f"Rank 0 could not start the run. {self._leader.failure or ''}".rstrip())

    def _announce(self, save: Save) -> None:
        self._serial += 1
        taken = self._taken()
        waiting = [promise for promise in self._own["promises"] if promise["serial"] > taken][-_MAX_PROMISES:]
        for promise in self._own["promises"]:
            if promise not in waiting:
                shutil.rmtree(self._part_folder(promise["serial"]), ignore_errors=True)
        promise = Promise(serial=self._serial, save=list(save), means=self.means.size)
        self._own |= {"promises": [*waiting, promise], "kinds": sorted({*self._own["kinds"], save.kind})}
        self._wakeups.put(None)

    def deliver(self, write: Callable[[Path], object], state: bytes) -> None:
        def write_part(prefix: Path) -> None:
            write(prefix)
            prefix.with_name(rank_stem(prefix.name, self.rank) + STATE_SUFFIX).write_bytes(state)

        *earlier, promise = self._own["promises"]
        save = Save(*promise["save"])
        try:
            outcome: Promise = {"files": parts.fill(self._part_folder(self._serial), save, write_part)}
        except BaseException as error:
            outcome = {"error": f"{type(error).__name__}: {error}"}
            raise
        finally:
            self._own["promises"] = [*earlier, promise | outcome]
            self._wakeups.put(None)
        # Or this rank's exit could make the launcher kill rank 0 in mid-save. Other saves rank 0 may not be making.
        waiting = self._wait_for(self._leader, save, self._timeouts.known)
        if save.is_automatic and not any(self._is_dealt_with(save) for _ in waiting):
            raise CheckpointError(f"{save.name}-{save.step} was not saved, because rank 0 did not save it.")

    def conclude(self, status: str, traceback: str | None) -> tuple[str, str | None]:
        self._own |= {"status": status, "traceback": traceback}
        self._catch_up()
        if status == FAILED and self._leader.state.get("is_closing"):
            for waited in self._waiting():
                if self._leader_has_left() or waited > self._timeouts.likely:
                    break
            self._amend_manifest(f"Rank {self.rank} failed on {self._own['host']}:\n{traceback or ''}")
        self._is_over = True
        self.means.close()
        if self._leader_has_left() and self._is_last():
            parts.clean_up(self._member.paths.checkpoint if self._member else None, self._folder)
        return status, traceback

    def _poll(self) -> None:
        if not self._leader.state:
            exchange.names_in(self._folder)
        self._leader.refresh()
        round_ = self._leader.state.get("round")
        if round_ and round_["number"] > self._own["rounds_done"]:
            self._enter_round(round_)
        is_undecided = self._round["number"] > self._own["rounds_done"] and "gate" not in self._round
        if (
            self._leader.state.get("status") == FINISHED
            and self._member
            and (self._member.status.stop_signal or is_undecided)
        ):
            # There is nobody left to agree with.
            signal = self._member.status.stop_signal or self._round["signal"]
            self._enter_round({"number": self._own["rounds_done"] + 1, "signal": signal, "gate": 0})

    def _is_dealt_with(self, save: Save) -> bool:
        state = self._leader.state
        is_past = state.get(save.axis, save.place) > save.place and not state.get("saving")
        return self._taken() >= self._serial or is_past or state.get("status") == FINISHED

    def _taken(self) -> int:
        return int(self._leader.state.get("taken", {}).get(str(self.rank), 0))

    def _part_folder(self, serial: int) -> Path:
        assert self._member is not None
        return parts.staging_folder(self._member.paths.checkpoint, self._folder) / f"{self.rank}-{serial}"

    def _leader_has_left(self) -> bool:
        """It may have cleared the folder before its last words were read, and live on."""
        if self._leader.is_gone:
            return True
        try:
            return bool(self._leader.state.get("is_closing")) and "0.json" not in reader.names(self._folder)
        except UnreadableError:
            return False

    def _is_last(self) -> bool:
        try:
            names = [name for name in reader.names(self._folder) if name.endswith(".json") and name != "0.json"]
        except UnreadableError:
            return False
        states = (exchange.fetch(self._folder / name) or {} for name in names)
        return all(state.get("status") or state.get("is_apart") for state in states)

    def _amend_manifest(self, failure: str) -> None:
        """Rank 0 has recorded the end without knowing of this."""
        if self._member is None or self._member.is_finished or self._leader.state.get("status") != FINISHED:
            return
        with contextlib.suppress(OSError):
            manifest = read_manifest(self._member.paths.log)
            if manifest["status"] == FINISHED:
                amend_manifest(self._member.paths.log, manifest, {"status": FAILED, "traceback": failure})


def _await_files(root: Path, run: RunNotice, timeouts: Timeouts) -> SharedRun:
    """What rank 0 has written may take a while to show on this machine."""
    root = Path(run["root"] or root)
    paths = RunPaths(root, *run["paths"])
    for waited in polls(0.5):
        if _is_visible(paths.log / MANIFEST_FILE, root) and _is_visible(paths.checkpoint, root):
            found = [c for c in scan(paths.checkpoint) if c.stem == run["checkpoint"] and not c.problem]
            if found or not run["checkpoint"]:
                return SharedRun(paths, found[0] if found else None, run["is_finished"])
        if waited > timeouts.needed:
            break
    raise RankError(
        f"Rank 0 has started {paths.record_date}, but this rank cannot see its files under {root}. "
        "All of the data root must be on a file system that the machines share."
    )


def _is_visible(path: Path, root: Path) -> bool:
    return path == root or (_is_visible(path.parent, root) and path.name in exchange.names_in(path.parent))
