"""Rank 0: owns the run, calls the rounds, and records how the others ended."""

from __future__ import annotations

import time
from pathlib import Path

from rla.distributed import exchange, parts
from rla.distributed.exchange import EXCHANGE_DIR, VARIABLE, Intent, Peer, Promise, RankState, StallTimer, Timeouts
from rla.distributed.group import Member, RankGroup, Save
from rla.distributed.handshake import JoinServer
from rla.distributed.launch import Launch
from rla.distributed.means import Averager
from rla.errors import CheckpointError, RankError
from rla.store.atomic import unique_token
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED

# When rank 0 fails or is stopped, the cause is often a rank that is writing its traceback just then.
_SECONDS_FOR_TRACEBACKS = 2.0

#: Jobs and ranks that went their own way in an earlier run of this process. They will not ask again.
_independent: set[tuple[str, int]] = set()


class Leader(RankGroup):
    """Never waits at the start: it cannot know whether the program sends the other ranks at all."""

    def __init__(self, root: Path, launch: Launch, intent: Intent, timeouts: Timeouts) -> None:
        super().__init__(root / EXCHANGE_DIR / launch.job / unique_token(), launch, timeouts)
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
        #: The save under way, and by rank the serial of its part.
        self._save: Save | None = None
        self._taking: dict[int, int] = {}
        self._ending: RankState = {}
        self._own["taken"] = {}
        exchange.remove_abandoned(root)
        exchange.post_in_new_folder(self._folder / "0.json", self._state())
        self._server = JoinServer(self._folder, launch, intent, root)
        self._start_thread()

    def join(self, member: Member) -> None:
        checkpoint = member.checkpoint
        self._ranks_at_resume = len(checkpoint.ranks) if checkpoint else 1
        self._averager = Averager(self._folder, member.folder.recorder, member.show_row)
        self._began, self._member = time.monotonic(), member
        # Machines may mount the root in different places, so it is named only for a run resumed in another.
        root = None if member.paths.root == self._root else str(member.paths.root)
        self._own["run"] = {
            "root": root,
            "paths": list(member.paths[1:]),
            "checkpoint": checkpoint.stem if checkpoint else None,
            "is_finished": member.is_finished,
        }
        self._wakeups.put(None)

    def _announce(self, save: Save) -> None:
        assert self._member is not None and self._averager is not None
        self._own["saving"] = True
        try:
            self._await_members()
            promises = {peer: promise for peer in self._peers.values() if (promise := self._promise_of(peer, save))}
        except BaseException:
            self._own["saving"] = False
            raise
        self._taking = {peer.rank: promise["serial"] for peer, promise in promises.items()}
        self._save = save
        self._has_saved = True
        # A checkpoint's place in the record must come after every mean that was logged before it.
        ends = {0: self.means.size} | {peer.rank: promise["means"] for peer, promise in promises.items()}
        for waited in self._waiting():
            if self._averager.write_through(ends) or waited > self._timeouts.needed:
                break

    def gather(self, prefix: Path) -> None:
        assert self._member is not None and self._save is not None
        staging = parts.staging_folder(self._member.paths.checkpoint, self._folder)
        for rank, serial in self._taking.items():
            peer = self._peers[rank]
            waiting = self._wait_for(peer, self._save, self._timeouts.known)
            if not any(parts.take(staging, peer, serial, prefix) for _ in waiting):
                raise CheckpointError(f"{prefix.name} was not saved: the part of rank {rank} never came.")

    def after_save(self) -> None:
        taken = self._own["taken"] | {str(rank): serial for rank, serial in self._taking.items()}
        self._own |= {"taken": taken, "saving": False}
        self._wakeups.put(None)

    def conclude(self, status: str, traceback: str | None) -> tuple[str, str | None]:
        # Not for as long as they live: they may be waiting for this rank in a barrier.
        limit = self._timeouts.maybe if status == FINISHED else min(_SECONDS_FOR_TRACEBACKS, self._timeouts.maybe)
        stall = StallTimer()
        for _ in self._waiting():
            peers = list(self._peers.values())
            if all(peer.is_gone for peer in peers) and (status != FINISHED or self._has_all_members()):
                break
            progress = [(peer.state.get("loop"), peer.state.get("clock")) for peer in peers if status == FINISHED]
            if stall.seconds(progress) > limit or any(peer.failure for peer in peers):
                break
        self._own["is_closing"] = True
        self._catch_up()
        peers = list(self._peers.values())
        for waited in self._waiting():
            if not any(peer.is_in_doubt for peer in peers) or waited > self._timeouts.known:
                break
        if self._member and self._has_all_members():
            self._check_size(self._member)
        if self._averager:
            self._averager.write_through({0: self.means.size} | {p.rank: p.state.get("means", 0) for p in peers})
        if failures := [peer.failure for peer in peers if peer.failure and not peer.state.get("follows_another")]:
            status, traceback = FAILED, "\n".join(filter(None, [traceback, *failures]))
        elif any(peer.was_cut_off for peer in peers) and (status == FINISHED or self._own.get("follows_another")):
            status = INTERRUPTED
        self._ending = {"status": status, "traceback": traceback}
        return status, traceback

    def leave(self, *_: object) -> None:
        """After the manifest's last change, so that a rank that fails later can amend it."""
        self._own |= self._ending
        self._catch_up()
        self._is_over = True
        self.means.close()
        self._server.close()
        if self._ending.get("status") == FAILED and self._missing():
            self._server.mark_alone(self._ending["traceback"] or "It exited with an error.")
        elif not self._peers:
            self._server.mark_alone()
        if all(peer.is_gone for peer in self._peers.values()) and not self._expected():
            parts.clean_up(self._member.paths.checkpoint if self._member else None, self._folder)

    def _poll(self) -> None:
        names = set(exchange.names_in(self._folder))
        for rank in range(1, self.size):
            if rank not in self._peers and rank not in self._apart and f"{rank}.json" in names:
                self._admit(Peer(self._folder, rank))
        for peer in self._peers.values():
            peer.refresh()
        if len(self._peers) < self.size - 1:
            self._server.answer_requests()
        if (member := self._member) is None or self._own.get("is_closing"):
            return
        for peer in self._peers.values():
            if peer.failure and not peer.state.get("follows_another"):
                # At once, in case this rank hangs in a collective until it is killed.
                member.record_failure(peer.failure)
        if self._has_all_members():
            self._check_size(member)
            self._run_round(member)
            assert self._averager is not None
            self._averager.write_complete_steps(self._state(), self._peers)

    def _admit(self, peer: Peer) -> None:
        peer.refresh()
        if not peer.state:
            return
        if peer.state.get("is_apart"):
            self._apart.add(peer.rank)
            _independent.add((self._job, peer.rank))
            self._server.mark_alone()
            return
        self._peers = self._peers | {peer.rank: peer}
        self._server.members.add(peer.rank)
        if self._has_saved and self._member:
            self._member.folder.text.warn(
                f"rank {peer.rank} joined late, so the checkpoints so far lack its state. "
                "To wait for every rank, pass ranks='together'."
            )

    def _missing(self) -> list[int]:
        return sorted(set(range(1, self.size)).difference(self._peers, self._apart, self._unexpected))

    def _expected(self) -> bool:
        """Whether a rank that was invited may still be on its way."""
        since = time.monotonic() - self._timeouts.likely
        return any(self._server.invited.get(rank, since) > since for rank in self._missing())

    def _has_all_members(self) -> bool:
        if self._insists:
            limit = self._timeouts.needed
        elif self._peers or self._ranks_at_resume > 1:
            limit = self._timeouts.likely
        else:
            limit = self._timeouts.maybe
        return not self._missing() or (time.monotonic() - self._began > limit and not self._expected())

    def _await_members(self) -> None:
        waited = next(waited for waited in self._waiting() if self._has_all_members())
        if waited > 1 and self._member and self._missing() and not (self._peers or self._insists):
            self._member.folder.text.note(
                "no other rank has started this run. ranks='separate' skips the wait for them."
            )
        if self._insists and (missing := self._missing()):
            raise RankError(
                f"Ranks {missing} of {self.size} did not join the run in {self._timeouts.needed:.0f} s. Every rank "
                f"must start it, under a data root that all their machines share. To wait longer, raise {VARIABLE}."
            )

    def _check_size(self, member: Member) -> None:
        text = member.folder.text
        size = len(self._peers) + 1
        if self._peers and (missing := self._missing()):
            text.warn_once("missing", f"ranks {missing} have not started the run, so it goes on without them.")
        member.record_size(size)
        if self._peers and not self._has_counted:
            self._has_counted = True
            text.note(f"{size} ranks share this run, with rank 0's metrics. For a run each, pass ranks='separate'.")

    def _run_round(self, member: Member) -> None:
        states = [self._state(), *(peer.state for peer in self._peers.values() if not peer.is_gone)]
        number = self._round["number"]
        if all(state["rounds_done"] >= number for state in states):
            signal = next(filter(None, (state.get("signal") for state in states)), None)
            if not (signal or self._wants_save) or self.stopped_by:
                return
            number += 1
            self._enter_round({"number": number, "signal": signal})
            states[0] = self._state()
        if "gate" not in self._round and all(state.get("answer", [0])[0] == number for state in states):
            self._enter_round(self._round | {"gate": max(state["answer"][1] for state in states)})
        self._own["round"] = self._round

    def _promise_of(self, peer: Peer, save: Save) -> Promise | None:
        """None if the program does not make this save on that rank, as under `if rank == 0:`."""
        assert self._member is not None
        is_regular = self._insists or save.kind in peer.state.get("kinds", ())
        if is_regular:
            limit = self._timeouts.known
        elif (peer.rank, save.kind) in self._absent:
            limit = 0
        else:
            limit = self._timeouts.needed if save.is_automatic else self._timeouts.maybe
        stem, remedy = f"{save.name}-{save.step}", "Make the call that saves on every rank, at the same step."
        began = time.monotonic()
        for _ in self._wait_for(peer, save, limit):
            if time.monotonic() - began > self._timeouts.likely:
                self._member.folder.text.warn_once(
                    ("awaited", save.kind), f"rank 0 is waiting for rank {peer.rank} to save {stem} too. {remedy}"
                )
            state, taken = peer.state, self._own["taken"].get(str(peer.rank), 0)
            for promise in state.get("promises", ()):
                if promise["serial"] > taken and Save(*promise["save"]) == save:
                    return promise
            is_past = state.get(save.axis, save.place) > save.place
            if is_past or (peer.is_gone and not (peer.failure or peer.was_cut_off)):
                is_regular = False
                break
        if is_regular or self._insists or peer.state.get("has_own_objects"):
            raise CheckpointError(f"{stem} was not saved, because rank {peer.rank} did not save it. {remedy}")
        self._absent.add((peer.rank, save.kind))
        self._member.folder.text.warn_once(
            ("absent", save.kind),
            f"rank {peer.rank} did not save {stem}, so its random state is not in it and a resume from it will not "
            f"be exact. {remedy}",
        )
        return None
