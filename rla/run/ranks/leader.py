"""Rank 0: owns the run, calls the rounds, and records how the others ended."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from rla.errors import CheckpointError, RankError
from rla.run.core import RunCore
from rla.run.ranks import exchange, parts
from rla.run.ranks.admission import Door
from rla.run.ranks.exchange import EXCHANGE_DIR, Message, Peer
from rla.run.ranks.launch import Launch
from rla.run.ranks.means import Averager
from rla.run.ranks.patience import VARIABLE, Patience, Standstill
from rla.run.ranks.team import Save, Team
from rla.store.atomic import unique_token
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED

# When rank 0 fails or is stopped, the cause is often a rank that is writing its traceback just then.
_SECONDS_FOR_LAST_WORDS = 2.0

#: Jobs and ranks that went their own way in an earlier run of this process. They will not ask again.
_independent: set[tuple[str, int]] = set()


class Leader(Team):
    """Never waits at the start: it cannot know whether the program sends the other ranks at all."""

    def __init__(self, root: Path, launch: Launch, intent: Message, patience: Patience) -> None:
        super().__init__(root / EXCHANGE_DIR / launch.job / unique_token(), launch, patience)
        self._root = root
        self._insists: bool = intent["insists"]
        self._began = time.monotonic()
        self._apart: set[int] = set()
        self._job, may_ask_again = launch.job, self._insists or intent["has_group"]
        self._unexpected = {rank for job, rank in _independent if job == launch.job and not may_ask_again}
        self._averager: Averager | None = None
        self._ranks_at_resume = 1
        self._has_saved = self._has_counted = False
        #: Ranks and kinds of save for which waiting has proved vain.
        self._absent: set[tuple[int, str]] = set()
        self._taking: dict[int, int] = {}
        self._verdict: Message = {}
        self._says["taken"] = {}
        exchange.remove_abandoned(root)
        exchange.post_in_new_folder(self._folder / "0.json", self._state())
        self._door = Door(self._folder, launch, intent, root)
        self._start_thread()

    def lead(self, core: RunCore) -> None:
        checkpoint = core.newest_checkpoint
        self._ranks_at_resume = len(checkpoint.ranks) if checkpoint else 1
        self._averager = Averager(self._folder, core.folder.recorder, core.latest.add)
        self._began, self._core = time.monotonic(), core
        # Machines may mount the root in different places, so it is named only for a run resumed in another.
        root = None if core.paths.root == self._root else str(core.paths.root)
        self._says["run"] = {"root": root, "paths": core.paths[1:], "checkpoint": checkpoint and checkpoint.stem}
        core.after_end.insert(0, self.leave)
        self._nudges.put(None)

    def _meet(self, save: Save) -> Callable[[Path], None]:
        assert self._core is not None and self._averager is not None
        self._says["saving"] = True
        try:
            self._await_roll()
            promises = {peer: promise for peer in self._peers.values() if (promise := self._promise_of(peer, save))}
        except BaseException:
            self._says["saving"] = False
            raise
        self._taking = {peer.rank: promise["serial"] for peer, promise in promises.items()}
        self._has_saved = True
        # A checkpoint's place in the record must come after every mean that was logged before it.
        ends = {0: self.means.size} | {peer.rank: promise["means"] for peer, promise in promises.items()}
        for waited in self._waiting():
            if self._averager.write_through(ends) or waited > self._patience.needed:
                break
        staging = parts.staging_folder(self._core.paths.checkpoint, self._folder)

        def gather(prefix: Path) -> None:
            for peer, promise in promises.items():
                waiting = self._wait_for(peer, save, self._patience.known)
                if not any(parts.take(staging, peer, promise["serial"], prefix) for _ in waiting):
                    raise CheckpointError(f"{prefix.name} was not saved: the part of rank {peer.rank} never came.")

        return gather

    def after_save(self) -> None:
        taken = self._says["taken"] | {str(rank): serial for rank, serial in self._taking.items()}
        self._says |= {"taken": taken, "saving": False}
        self._nudges.put(None)

    def conclude(self, status: str, traceback: str | None) -> tuple[str, str | None]:
        # Not for as long as they live: they may be waiting for this rank in a barrier.
        limit = self._patience.maybe if status == FINISHED else min(_SECONDS_FOR_LAST_WORDS, self._patience.maybe)
        standstill = Standstill()
        for _ in self._waiting():
            peers = list(self._peers.values())
            if all(peer.is_gone for peer in peers) and (status != FINISHED or self._roll_is_closed()):
                break
            progress = [(peer.state.get("loop"), peer.state.get("clock")) for peer in peers if status == FINISHED]
            if standstill.seconds(progress) > limit or any(peer.failure for peer in peers):
                break
        self._says["is_closing"] = True
        self._catch_up()
        peers = list(self._peers.values())
        for waited in self._waiting():
            if not any(peer.is_in_doubt for peer in peers) or waited > self._patience.known:
                break
        if self._core and self._roll_is_closed():
            self._check_size(self._core)
        if self._averager:
            self._averager.write_through({0: self.means.size} | {p.rank: p.state.get("means", 0) for p in peers})
        if failures := [peer.failure for peer in peers if peer.failure and not peer.state.get("follows_another")]:
            status, traceback = FAILED, "\n".join(filter(None, [traceback, *failures]))
        elif any(peer.was_cut_off for peer in peers) and (status == FINISHED or self._says.get("follows_another")):
            status = INTERRUPTED
        self._verdict = {"status": status, "traceback": traceback}
        return status, traceback

    def leave(self) -> None:
        """After the manifest's last change, so that a rank that fails later can amend it."""
        self._says |= self._verdict
        self._catch_up()
        self._is_over = True
        self.means.close()
        self._door.close()
        if self._verdict.get("status") == FAILED and self._missing():
            self._door.mark_alone(self._verdict["traceback"] or "It exited with an error.")
        elif not self._peers:
            self._door.mark_alone()
        if all(peer.is_gone for peer in self._peers.values()) and not self._expected():
            parts.clean_up(self._core.paths.checkpoint if self._core else None, self._folder)

    def _look(self) -> None:
        names = set(exchange.names_in(self._folder))
        for rank in range(1, self.size):
            if rank not in self._peers and rank not in self._apart and f"{rank}.json" in names:
                self._admit(Peer(self._folder, rank))
        for peer in self._peers.values():
            peer.refresh()
        if len(self._peers) < self.size - 1:
            self._door.answer_requests()
        if (core := self._core) is None or self._says.get("is_closing"):
            return
        for peer in self._peers.values():
            if peer.failure and not peer.state.get("follows_another"):
                # At once, in case this rank hangs in a collective until it is killed.
                core.note_failure_of_rank(peer.failure)
        if self._roll_is_closed():
            self._check_size(core)
            self._run_round(core)
            assert self._averager is not None
            self._averager.write_complete_steps(self._state(), self._peers)

    def _admit(self, peer: Peer) -> None:
        peer.refresh()
        if not peer.state:
            return
        if peer.state.get("is_apart"):
            self._apart.add(peer.rank)
            _independent.add((self._job, peer.rank))
            self._door.mark_alone()
            return
        self._peers = self._peers | {peer.rank: peer}
        self._door.members.add(peer.rank)
        if self._has_saved and self._core:
            self._core.folder.text.warn(
                f"rank {peer.rank} joined late, so the checkpoints so far lack its state. "
                "To wait for every rank, pass ranks='together'."
            )

    def _missing(self) -> list[int]:
        return sorted(set(range(1, self.size)).difference(self._peers, self._apart, self._unexpected))

    def _expected(self) -> bool:
        """Whether a rank that was invited may still be on its way."""
        since = time.monotonic() - self._patience.likely
        return any(self._door.invited.get(rank, since) > since for rank in self._missing())

    def _roll_is_closed(self) -> bool:
        is_likely = self._peers or self._ranks_at_resume > 1
        limit = self._patience.needed if self._insists else self._patience.likely if is_likely else self._patience.maybe
        return not self._missing() or (time.monotonic() - self._began > limit and not self._expected())

    def _await_roll(self) -> None:
        waited = next(waited for waited in self._waiting() if self._roll_is_closed())
        if waited > 1 and self._core and self._missing() and not (self._peers or self._insists):
            self._core.folder.text.note("no other rank has started this run. ranks='separate' skips the wait for them.")
        if self._insists and (missing := self._missing()):
            raise RankError(
                f"Ranks {missing} of {self.size} did not join the run in {self._patience.needed:.0f} s. Every rank "
                f"must start it, under a data root that all their machines share. To wait longer, raise {VARIABLE}."
            )

    def _check_size(self, core: RunCore) -> None:
        text = core.folder.text
        if self._peers and (missing := self._missing()):
            text.warn_once("missing", f"ranks {missing} have not started the run, so it goes on without them.")
        core.record_world_size(size := len(self._peers) + 1)
        if self._peers and not self._has_counted:
            self._has_counted = True
            text.note(f"{size} ranks share this run, with rank 0's metrics. For a run each, pass ranks='separate'.")

    def _run_round(self, core: RunCore) -> None:
        states = [self._state(), *(peer.state for peer in self._peers.values() if not peer.is_gone)]
        number = self._round["number"]
        if all(state["rounds_done"] >= number for state in states):
            signal = next(filter(None, (state.get("signal") for state in states)), None)
            if not (signal or self._wants_save) or self.stopped_by:
                return
            self._enter_round({"number": (number := number + 1), "signal": signal})
            states[0] = self._state()
        if "gate" not in self._round and all(state.get("answer", [0])[0] == number for state in states):
            self._enter_round(self._round | {"gate": max(state["answer"][1] for state in states)})
        self._says["round"] = self._round

    def _promise_of(self, peer: Peer, save: Save) -> Message | None:
        """None if the program does not make this save on that rank, as under `if rank == 0:`."""
        assert self._core is not None
        is_regular = self._insists or save.kind in peer.state.get("kinds", ())
        is_doubtful = (peer.rank, save.kind) in self._absent
        first_limit = 0 if is_doubtful else self._patience.needed if save.is_automatic else self._patience.maybe
        stem, remedy = f"{save.name}-{save.step}", "Make the call that saves on every rank, at the same step."
        began = time.monotonic()
        for _ in self._wait_for(peer, save, self._patience.known if is_regular else first_limit):
            if time.monotonic() - began > self._patience.likely:
                self._core.folder.text.warn_once(
                    ("awaited", save.kind), f"rank 0 is waiting for rank {peer.rank} to save {stem} too. {remedy}"
                )
            state, taken = peer.state, self._says["taken"].get(str(peer.rank), 0)
            for promise in state.get("promises", ()):
                if promise["serial"] > taken and Save(*promise["save"]) == save:
                    return dict(promise)
            is_past = state.get(save.axis, save.place) > save.place
            if is_past or (peer.is_gone and not (peer.failure or peer.was_cut_off)):
                is_regular = False
                break
        if is_regular or self._insists or peer.state.get("has_own_objects"):
            raise CheckpointError(f"{stem} was not saved, because rank {peer.rank} did not save it. {remedy}")
        self._absent.add((peer.rank, save.kind))
        self._core.folder.text.warn_once(
            ("absent", save.kind),
            f"rank {peer.rank} did not save {stem}, so its random state is not in it and a resume from it will not "
            f"be exact. {remedy}",
        )
        return None
