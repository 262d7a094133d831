"""A rank other than 0: answers its rounds, and hands it this rank's part of each checkpoint."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

from rla.errors import CheckpointError, RankError, UnreadableError
from rla.run.core import RunCore
from rla.run.ranks import exchange, parts
from rla.run.ranks.exchange import Message, Peer
from rla.run.ranks.launch import Launch
from rla.run.ranks.patience import Patience
from rla.run.ranks.team import Save, Team
from rla.store import reader
from rla.store.manifest import FAILED, FINISHED, MANIFEST_FILE, read_manifest, write_json

# Rank 0 never takes the parts of saves that only this rank makes.
_MAX_PROMISES = 200


class Follower(Team):
    def __init__(self, folder: Path, launch: Launch, patience: Patience) -> None:
        super().__init__(folder, launch, patience)
        self._leader = self._peers[0] = Peer(folder, 0)
        self._serial = 0
        self._says |= {"promises": [], "kinds": []}
        self._start_thread()

    def await_run(self) -> Message:
        """Which run rank 0 has opened, and from which checkpoint."""
        for waited in self._waiting():
            if run := self._leader.state.get("run"):
                return dict(run)
            if self._leader.is_gone or waited > self._patience.known:
                break
        self._says["follows_another"] = True
        raise RankError(f"Rank 0 could not start the run. {self._leader.failure or ''}".rstrip())

    def follow(self, core: RunCore) -> None:
        self._core = core

    def _meet(self, save: Save) -> None:
        self._serial += 1
        taken = self._taken()
        waiting = [promise for promise in self._says["promises"] if promise["serial"] > taken][-_MAX_PROMISES:]
        for promise in self._says["promises"]:
            if promise not in waiting:
                shutil.rmtree(self._part_folder(promise["serial"]), ignore_errors=True)
        promise = {"serial": self._serial, "save": list(save), "means": self.means.size}
        self._says |= {"promises": [*waiting, promise], "kinds": sorted({*self._says["kinds"], save.kind})}
        self._nudges.put(None)

    def deliver(self, write: Callable[[Path], object]) -> None:
        """Writes the part that `meet` promised."""
        *earlier, promise = self._says["promises"]
        save = Save(*promise["save"])
        try:
            outcome: Message = {"files": parts.fill(self._part_folder(self._serial), save, write)}
        except BaseException as error:
            outcome = {"error": f"{type(error).__name__}: {error}"}
            raise
        finally:
            self._says["promises"] = [*earlier, promise | outcome]
            self._nudges.put(None)
        # Or this rank's exit could make the launcher kill rank 0 in mid-save. Other saves rank 0 may not be making.
        waiting = self._wait_for(self._leader, save, self._patience.known)
        if save.is_automatic and not any(self._is_dealt_with(save) for _ in waiting):
            raise CheckpointError(f"{save.name}-{save.step} was not saved, because rank 0 did not save it.")

    def conclude(self, status: str, traceback: str | None) -> tuple[str, str | None]:
        self._says |= {"status": status, "traceback": traceback}
        self._catch_up()
        if status == FAILED and self._leader.state.get("is_closing"):
            for waited in self._waiting():
                if self._leader_has_left() or waited > self._patience.likely:
                    break
            self._amend_manifest(f"Rank {self.rank} failed on {self._says['host']}:\n{traceback or ''}")
        self._is_over = True
        self.means.close()
        if self._leader_has_left() and self._is_last():
            parts.clean_up(self._core.paths.checkpoint if self._core else None, self._folder)
        return status, traceback

    def _look(self) -> None:
        if not self._leader.state:
            exchange.names_in(self._folder)
        self._leader.refresh()
        round_ = self._leader.state.get("round")
        if round_ and round_["number"] > self._says["rounds_done"]:
            self._enter_round(round_)
        is_undecided = self._round["number"] > self._says["rounds_done"] and "gate" not in self._round
        if self._leader.state.get("status") == FINISHED and self._core and (self._core.stop_signal or is_undecided):
            # There is nobody left to agree with.
            signal = self._core.stop_signal or self._round["signal"]
            self._enter_round({"number": self._says["rounds_done"] + 1, "signal": signal, "gate": 0})

    def _is_dealt_with(self, save: Save) -> bool:
        state = self._leader.state
        is_past = state.get(save.axis, save.place) > save.place and not state.get("saving")
        return self._taken() >= self._serial or is_past or state.get("status") == FINISHED

    def _taken(self) -> int:
        return int(self._leader.state.get("taken", {}).get(str(self.rank), 0))

    def _part_folder(self, serial: int) -> Path:
        assert self._core is not None
        return parts.staging_folder(self._core.paths.checkpoint, self._folder) / f"{self.rank}-{serial}"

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
        if self._core and self._leader.state.get("status") == FINISHED:
            with contextlib.suppress(OSError):
                if (manifest := read_manifest(self._core.paths.log))["status"] == FINISHED:
                    amended = manifest | {"status": FAILED, "traceback": failure}
                    write_json(self._core.paths.log / MANIFEST_FILE, amended, durable=True)
