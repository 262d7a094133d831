"""What every rank does: keeps the others informed from a thread, and agrees with them where to stop or save.

`run.steps` passes a gate before each step and after the last. To stop, rank 0 opens a round. Each rank answers with
the number of gates it has passed, and passes no more until it hears the largest answer. All then go on to that gate.
So a rank that waits in a collective is never left there: the others still do the step that it has begun.
"""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from rla.checkpoints.listing import Checkpoint
from rla.distributed import exchange
from rla.distributed.exchange import Peer, RankState, Round, StallTimer, Timeouts, polls
from rla.distributed.launch import Launch
from rla.distributed.means import MeanStream, Moment
from rla.errors import CheckpointError, RankError
from rla.metrics.clock import TimeStepHolder, as_step
from rla.metrics.log_folder import LogFolder
from rla.metrics.rows import Row
from rla.store import liveness
from rla.store.paths import RunPaths
from rla.text import notices

_SECONDS_BETWEEN_POLLS = 0.25
_SECONDS_TO_PUBLISH = 10.0


class _Position(Protocol):
    clock: TimeStepHolder
    loop_next: int
    range_turn: int
    is_in_loop: bool
    is_between_steps: bool

    @property
    def checkpoint_step(self) -> int: ...


class _Status(Protocol):
    stop_signal: int | None


class Member(NamedTuple):
    """What the group needs of this rank's run."""

    paths: RunPaths
    folder: LogFolder
    position: _Position
    status: _Status
    #: The one that it goes on from.
    checkpoint: Checkpoint | None
    is_finished: bool
    show_row: Callable[[Row], None]
    record_failure: Callable[[str], None]
    record_size: Callable[[int], None]


class Save(NamedTuple):
    """By this, the ranks recognise each other's saves as the same."""

    name: str
    step: int
    #: Made by `run.steps` itself, and so by every rank.
    is_automatic: bool
    #: Which of a rank's counters tells whether it is past this save, and that counter's value here.
    axis: Literal["loop", "clock"]
    place: int

    @property
    def kind(self) -> str:
        return "" if self.is_automatic else self.name


class RankGroup(ABC):
    def __init__(self, folder: Path, launch: Launch, timeouts: Timeouts) -> None:
        self.rank, self.size = launch.rank, launch.size
        #: The signal on which all ranks have stopped.
        self.stopped_by: int | None = None
        self._wants_save = False
        self.means = MeanStream(folder, launch.rank)
        self._folder, self._timeouts = folder, timeouts
        self._member: Member | None = None
        self._peers: dict[int, Peer] = {}
        #: What this rank tells the others, beside its progress. Values are replaced, never changed.
        self._own: RankState = {"process": liveness.this_process(), "host": liveness.host_name(), "rounds_done": 0}
        self._published: RankState = {}
        self._round: Round = {"number": 0}
        self._gates_passed = 0
        self._gate_lock = threading.RLock()
        self._needs_attention = False
        # Unlike an Event, safe to use in a signal handler.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._poll_count = 0
        self._is_over = False

    @property
    def is_of_this_process(self) -> bool:
        """False in a forked child, which does not have the thread."""
        return bool(self._own["process"]["pid"] == os.getpid())

    def join(self, member: Member) -> None:
        """The group is older than the run: rank 0 answers the others while it opens it."""
        self._member = member

    def announce_save(self, name: str) -> None:
        """Before a save, on the main thread."""
        assert self._member is not None
        position = self._member.position
        save = functools.partial(Save, name, position.checkpoint_step, position.is_between_steps)
        if position.is_in_loop:
            self._announce(save("loop", position.loop_next - 1))
        else:
            self._announce(save("clock", position.clock.time))

    @abstractmethod
    def _announce(self, save: Save) -> None: ...

    def gather(self, prefix: Path) -> None:  # noqa: B027
        """On rank 0, brings the others' files of the announced save to that prefix."""

    def deliver(self, write: Callable[[Path], object], state: bytes) -> None:  # noqa: B027
        """On the others, writes their part of it."""

    def leave(self, *_: object) -> None:  # noqa: B027
        """The run's files are complete."""

    def after_save(self) -> None:  # noqa: B027
        """The save that was announced is committed, or has failed."""

    def call_for_save(self) -> None:
        """The ranks' clocks run out at different steps, so only rank 0's counts."""
        self._wants_save = self.rank == 0

    def contribute(self, values: Mapping[str, Any], step: Any = None) -> None:
        """To the means of a step, by default the current one."""
        member = self._member
        assert member is not None
        with member.folder.recorder.lock:
            now = member.position.clock.time
            self.means.add(values, Moment(member.position.range_turn, now if step is None else as_step(step, now)))

    def expect_own_objects(self) -> None:
        self._own["has_own_objects"] = True

    @abstractmethod
    def conclude(self, status: str, traceback: str | None) -> tuple[str, str | None]:
        """This rank is ending. Returns the status and traceback to record."""

    @abstractmethod
    def _poll(self) -> None:
        """Reads what the others say, and acts on it. Only the thread calls this."""

    def at_gate(self) -> bool:
        """True if all ranks save here. `stopped_by` is set if they also stop."""
        assert self._member is not None
        with self._gate_lock:
            if not (self._needs_attention or self._member.status.stop_signal or self._wants_save):
                self._gates_passed += 1
                return False
        if self.stopped_by:
            return True
        for waited in self._waiting():
            with self._gate_lock:
                if (saves := self._try_gate(self._member)) is not None:
                    return saves
            if waited > self._timeouts.known:
                break
        raise RankError(
            f"The ranks did not agree on a step to stop at in {self._timeouts.known:.0f} s. Resume the run."
        )

    def _try_gate(self, member: Member) -> bool | None:
        round_ = self._round
        is_pending = round_["number"] > self._own["rounds_done"]
        if is_pending and self._gates_passed >= round_.get("gate", float("inf")):
            self._own["rounds_done"], self._wants_save = round_["number"], False
            if round_["signal"]:
                self._own["stopped"] = True
                self.stopped_by = member.status.stop_signal = member.status.stop_signal or round_["signal"]
            self._gates_passed += 1
            return True
        self._raise_if_a_rank_is_lost()
        is_held = "gate" not in round_ if is_pending else member.status.stop_signal or self._wants_save
        self._gates_passed += not is_held
        return None if is_held else False

    def _enter_round(self, round_: Round) -> None:
        with self._gate_lock:
            if round_["number"] > self._round["number"]:
                self._own["answer"] = [round_["number"], self._gates_passed]
            self._round, self._needs_attention = round_, True

    def _raise_if_a_rank_is_lost(self) -> None:
        for peer in list(self._peers.values()):
            if peer.failure:
                self._own["follows_another"] = True
                raise RankError(f"Rank {self.rank} cannot go on without rank {peer.rank}. {peer.failure.rstrip()}")
            if peer.was_cut_off:
                notices.warn(
                    f"rank {peer.rank} was stopped outside a step of run.steps, so rank {self.rank} stops too."
                )
                raise SystemExit(128 + signal.SIGTERM)

    def _wait_for(self, peer: Peer, save: Save, limit: float) -> Iterator[None]:
        """Raises once the peer is lost, and ends once it has stood still for `limit` seconds."""
        stall = StallTimer()
        for _ in self._waiting():
            yield
            if stall.seconds(peer.state.get(save.axis)) > limit:
                return
            if peer.failure or peer.was_cut_off:
                yield  # it may have delivered just before
                self._own["follows_another"] = True
                cause = peer.failure or f"Rank {peer.rank} was stopped."
                raise CheckpointError(f"{save.name}-{save.step} was not saved. {cause.rstrip()}")

    def _waiting(self) -> Iterator[float]:
        for waited in polls(_SECONDS_BETWEEN_POLLS):
            yield waited
            if self._wakeups.empty():
                self._wakeups.put(None)

    def _catch_up(self) -> None:
        """Until the thread has read and written everything anew."""
        enough = self._poll_count + 2
        for waited in self._waiting():
            if self._poll_count >= enough or waited > _SECONDS_TO_PUBLISH:
                return

    def _start_thread(self) -> None:
        threading.Thread(target=self._exchange_states, name="rla-ranks", daemon=True).start()

    def _exchange_states(self) -> None:
        warn_once = notices.WarnOnce(notices.warn)
        while not self._is_over:
            try:
                self._poll()
                with self._gate_lock:
                    is_lost = any(peer.failure or peer.was_cut_off for peer in self._peers.values())
                    self._needs_attention = is_lost or self._round["number"] > self._own["rounds_done"]
                if (state := self._state()) != self._published and not self._is_over:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    exchange.post(self._folder / f"{self.rank}.json", state)
                    self._published = state
            except Exception as error:
                warn_once(
                    type(error).__name__, f"rank {self.rank} cannot reach the others in {self._folder} ({error!r})."
                )
            self._poll_count += 1
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=_SECONDS_BETWEEN_POLLS + len(self._peers) / 500)

    def _state(self) -> RankState:
        state: RankState = {"beat": time.monotonic() // liveness.HEARTBEAT_SECONDS}
        if member := self._member:
            # The steps first: whatever was done before reaching them is then sure to be in the rest.
            state |= {"range_turn": member.position.range_turn}
            state |= {"loop": member.position.loop_next - 1, "clock": member.position.clock.time}
            state |= {"means": self.means.size, "signal": member.status.stop_signal}
        return state | self._own
