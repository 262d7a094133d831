"""What every rank does: keeps the others informed from a thread, and agrees with them where to stop or save.

`run.steps` passes a gate before each step and after the last. To stop, rank 0 opens a round. Each rank answers with
the number of gates it has passed, and passes no more until it hears the largest answer. All then go on to that gate.
So a rank that waits in a collective is never left there: the others still do the step that it has begun.
"""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rla.errors import CheckpointError, RankError
from rla.metrics.clock import as_step
from rla.run.position import Position
from rla.run.ranks import exchange
from rla.run.ranks.exchange import Message, Peer
from rla.run.ranks.launch import Launch
from rla.run.ranks.means import MeanStream, Moment
from rla.run.ranks.patience import Patience, Standstill, polls
from rla.store import liveness
from rla.text import notices

if TYPE_CHECKING:
    from rla.run.core import RunCore

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_TO_PUBLISH = 10.0


class Save(NamedTuple):
    """By this, the ranks recognise each other's saves as the same."""

    name: str
    step: int
    #: Made by `run.steps` itself, and so by every rank.
    is_automatic: bool
    #: Which of a rank's counters tells whether it is past this save, and that counter's value here.
    axis: str
    place: int

    @property
    def kind(self) -> str:
        return "" if self.is_automatic else self.name


class Team(ABC):
    def __init__(self, folder: Path, launch: Launch, patience: Patience) -> None:
        self.rank, self.size = launch.rank, launch.size
        #: The signal on which all ranks have stopped.
        self.stopped_by: int | None = None
        self._wants_save = False
        self.means = MeanStream(folder, launch.rank)
        self._folder, self._patience = folder, patience
        self._core: RunCore | None = None
        self._peers: dict[int, Peer] = {}
        #: What this rank tells the others, beside its progress. Values are replaced, never changed.
        self._says: Message = {"process": liveness.this_process(), "host": liveness.host_name(), "rounds_done": 0}
        self._said: Message = {}
        self._round: Message = {"number": 0}
        self._gates_passed = 0
        self._gate_lock = threading.RLock()
        self._needs_attention = False
        # Unlike an Event, safe to use in a signal handler.
        self._nudges: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._looks = 0
        self._is_over = False

    @property
    def is_of_this_process(self) -> bool:
        """False in a forked child, which does not have the thread."""
        return bool(self._says["process"]["pid"] == os.getpid())

    def meet(self, name: str, position: Position) -> Callable[[Path], None] | None:
        """Before a save, on the main thread. Rank 0 gets a function that brings the others' files to a prefix."""
        axis, place = ("loop", position.loop_next - 1) if position.is_in_loop else ("clock", position.clock.time)
        return self._meet(Save(name, position.checkpoint_step, position.is_between_steps, axis, place))

    @abstractmethod
    def _meet(self, save: Save) -> Callable[[Path], None] | None: ...

    def after_save(self) -> None:  # noqa: B027
        """The save that `meet` announced is committed, or has failed."""

    def call_for_save(self) -> None:
        """The ranks' clocks run out at different steps, so only rank 0's counts."""
        self._wants_save = self.rank == 0

    def contribute(self, values: Mapping[str, Any], step: Any = None) -> None:
        """To the means of a step, by default the current one."""
        core = self._core
        assert core is not None
        # The history already has what a resumed script logs on its way to the loop.
        if values and not (core.resumption and core.resumption.state.loop_totals):
            with core.folder.recorder.lock:
                now = core.position.clock.time
                self.means.add(values, Moment(core.position.range_turn, now if step is None else as_step(step, now)))

    def expect_own_objects(self) -> None:
        self._says["has_own_objects"] = True

    @abstractmethod
    def conclude(self, status: str, traceback: str | None) -> tuple[str, str | None]:
        """This rank is ending. Returns the status and traceback to record."""

    @abstractmethod
    def _look(self) -> None:
        """Reads what the others say, and acts on it. Only the thread calls this."""

    def at_gate(self) -> bool:
        """True if all ranks save here. `stopped_by` is set if they also stop."""
        assert self._core is not None
        with self._gate_lock:
            if not (self._needs_attention or self._core.stop_signal or self._wants_save):
                self._gates_passed += 1
                return False
        if self.stopped_by:
            return True
        for waited in self._waiting():
            with self._gate_lock:
                if (saves := self._try_gate(self._core)) is not None:
                    return saves
            if waited > self._patience.known:
                break
        raise RankError(
            f"The ranks did not agree on a step to stop at in {self._patience.known:.0f} s. Resume the run."
        )

    def _try_gate(self, core: RunCore) -> bool | None:
        round_ = self._round
        is_pending = round_["number"] > self._says["rounds_done"]
        if is_pending and self._gates_passed >= round_.get("gate", float("inf")):
            self._says["rounds_done"], self._wants_save = round_["number"], False
            if round_["signal"]:
                self._says["stopped"] = True
                self.stopped_by = core.stop_signal = core.stop_signal or round_["signal"]
            self._gates_passed += 1
            return True
        self._raise_if_a_rank_is_lost()
        is_held = "gate" not in round_ if is_pending else core.stop_signal or self._wants_save
        self._gates_passed += not is_held
        return None if is_held else False

    def _enter_round(self, round_: Message) -> None:
        with self._gate_lock:
            if round_["number"] > self._round["number"]:
                self._says["answer"] = [round_["number"], self._gates_passed]
            self._round, self._needs_attention = round_, True

    def _raise_if_a_rank_is_lost(self) -> None:
        for peer in list(self._peers.values()):
            if peer.failure:
                self._says["follows_another"] = True
                raise RankError(f"Rank {self.rank} cannot go on without rank {peer.rank}. {peer.failure.rstrip()}")
            if peer.was_cut_off:
                notices.warn(
                    f"rank {peer.rank} was stopped outside a step of run.steps, so rank {self.rank} stops too."
                )
                raise SystemExit(128 + signal.SIGTERM)

    def _wait_for(self, peer: Peer, save: Save, limit: float) -> Iterator[None]:
        """Raises once the peer is lost, and ends once it has stood still for `limit` seconds."""
        standstill = Standstill()
        for _ in self._waiting():
            yield
            if standstill.seconds(peer.state.get(save.axis)) > limit:
                return
            if peer.failure or peer.was_cut_off:
                yield  # it may have delivered just before
                self._says["follows_another"] = True
                cause = peer.failure or f"Rank {peer.rank} was stopped."
                raise CheckpointError(f"{save.name}-{save.step} was not saved. {cause.rstrip()}")

    def _waiting(self) -> Iterator[float]:
        for waited in polls(_SECONDS_BETWEEN_LOOKS):
            yield waited
            if self._nudges.empty():
                self._nudges.put(None)

    def _catch_up(self) -> None:
        """Until the thread has read and written everything anew."""
        enough = self._looks + 2
        for waited in self._waiting():
            if self._looks >= enough or waited > _SECONDS_TO_PUBLISH:
                return

    def _start_thread(self) -> None:
        threading.Thread(target=self._keep_in_touch, name="rla-ranks", daemon=True).start()

    def _keep_in_touch(self) -> None:
        warn_once = notices.WarnOnce(notices.warn)
        while not self._is_over:
            try:
                self._look()
                with self._gate_lock:
                    is_lost = any(peer.failure or peer.was_cut_off for peer in self._peers.values())
                    self._needs_attention = is_lost or self._round["number"] > self._says["rounds_done"]
                if (state := self._state()) != self._said and not self._is_over:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    exchange.post(self._folder / f"{self.rank}.json", state)
                    self._said = state
            except Exception as error:
                warn_once(
                    type(error).__name__, f"rank {self.rank} cannot reach the others in {self._folder} ({error!r})."
                )
            self._looks += 1
            with contextlib.suppress(queue.Empty):
                self._nudges.get(timeout=_SECONDS_BETWEEN_LOOKS + len(self._peers) / 500)

    def _state(self) -> Message:
        state: dict[str, Any] = {"beat": time.monotonic() // liveness.HEARTBEAT_SECONDS}
        if core := self._core:
            # The steps first: whatever was done before reaching them is then sure to be in the rest.
            state |= {"range_turn": core.position.range_turn}
            state |= {"loop": core.position.loop_next - 1, "clock": core.position.clock.time}
            state |= {"means": self.means.size, "signal": core.stop_signal}
        return state | self._says
