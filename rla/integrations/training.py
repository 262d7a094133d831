"""One call of `learn` or `fit`: what `run.steps` does for a loop, done for a loop that a framework owns.

A script may train several times in one run. A resume replays the script, so each call counts as one of the
run's loops: those that were over before the checkpoint are skipped, and the one that saved it goes on.
"""

from __future__ import annotations

import contextlib
import math
import signal
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from types import FrameType
from typing import Any, NoReturn

from rla.errors import CheckpointError, RlaError
from rla.integrations import frames
from rla.integrations.attachment import Slot
from rla.integrations.session import Session
from rla.run.core import RunCore
from rla.run.stepping.preemption import StopSignals
from rla.state.matching import RESTORE_REMEDY

#: Among the totals of the run's loops.
_FRAMEWORKS_LOOP = -1


class CallSignals(StopSignals):
    """Lets go once `call` is over: most frameworks do not tell their callbacks of an exception."""

    def __init__(self, core: RunCore, call: FrameType) -> None:
        super().__init__(core, core.team is not None)
        self._call: FrameType | None = call

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._call is not None and not frames.is_running(self._call):
            self.release()
        super().__call__(number, frame)

    def release(self) -> None:
        self._call = None
        super().release()


class Training:
    def __init__(
        self,
        session: Session,
        params: Mapping[str, Any],
        model: Any,
        call: FrameType,
        can_save: bool = True,
        ranks: int = 1,
    ) -> None:
        self.attachment = attachment = session.open(params, can_resume=can_save)
        self.core = core = attachment.core
        self._session, self._tracked = session, attachment.run._tracked
        #: False within `run.steps` or another training, whose checkpoints these are.
        self.saves = can_save and not (core.position.is_in_loop or attachment.is_busy)
        if self.saves and ranks > 1 and not core.team:
            self.saves = False
            core.folder.text.warn(
                f"the {ranks} ranks do not share this run, so it gets no checkpoints. "
                "Name a task so that the logger starts the run, or launch with torchrun or srun."
            )
        self.slot = Slot(model)
        #: The state to put back, if this start resumes.
        self.saved: dict[str, Any] | None = None
        #: The step at which this training ended, if nothing of it is to be done again.
        self.ended_at: int | None = None
        #: The checkpoint was saved after this training.
        self.is_earlier = False
        self._signals = CallSignals(core, call)
        self._due_step = self._due_time = math.inf
        if self.saves:
            attachment.call = call
            self._enter(model)

    def _enter(self, model: Any) -> None:
        loops, resumption = self.core.position.loop_totals, self.core.resumption
        loops.append(_FRAMEWORKS_LOOP)
        self._number = len(loops)
        if resumption and len(resumption.state.loop_totals) < self._number:
            self._settle()
        self.slot = self.attachment.slot_for(model)
        if self.core.probe:
            self.core.probe.note_trained(model)
        if resumption := self.core.resumption:
            self.saved = self.slot.saved
            self.is_earlier = self._number < len(resumption.state.loop_totals)
            step, stopped_early = self.attachment.progress["ends"].get(self._number, (0, False))
            self.ended_at = step if self.is_earlier or stopped_early else None

    def listen(self, but: Collection[int] = ()) -> None:
        """From here on, a stop signal waits for the next `pause`."""
        if self.saves:
            left_alone = {number: signal.getsignal(number) for number in but}
            self._signals.__enter__()
            for number, handler in left_alone.items():
                signal.signal(number, handler)
            self.core.before_end.append(self._signals.release)

    @staticmethod
    @contextlib.contextmanager
    def restoring(what: str) -> Iterator[None]:
        """Turns any failure into an error that names the part."""
        try:
            yield
        except RlaError:
            raise
        except Exception as error:
            cause = str(error).strip().rstrip(".")
            raise CheckpointError(
                f"{what!r} cannot be restored from the checkpoint: {cause}. {RESTORE_REMEDY}"
            ) from error

    def go_on(self, done: int) -> None:
        """The state is back in place, and `done` steps are behind it."""
        self.saved = None
        if self.saves and not self.is_earlier:
            self._settle()
            self.slot.saved = None
            self.attachment.progress["ends"].pop(self._number, None)
        self._plan(done)

    def keep(self, state: dict[str, Any]) -> None:
        """What the next checkpoints hold of the model."""
        self.slot.capture = lambda: state

    def move_to(self, step: int) -> None:
        """What the program logs itself lands at the framework's step."""
        if self.saves:
            self.core.position.clock.set_time(step)

    def is_due(self, done: int) -> bool:
        return self.saves and (done >= self._due_step or time.monotonic() >= self._due_time)

    @property
    def stop_signal(self) -> int | None:
        return self.core.stop_signal if self.saves else None

    def offer_turn(self, done: int, save: Callable[[], None]) -> None:
        """Where the state is whole and a step follows, `rla check` may look at it, save, or halt."""
        if self.core.probe and self.saves and not self.is_earlier and self.ended_at is None:
            self.core.probe.between_steps(done, save)

    def pause(self, step: int, done: int) -> None:
        """Where the state is whole. Saves if it is time, and answers a stop signal."""
        number = self.stop_signal
        if (is_due := self.is_due(done)) or number:
            self.save(step, done, is_due)
        if number:
            self.stop(number, done)

    def save(self, step: int, done: int, is_planned: bool) -> None:
        self.core.check_not_ended("The training's checkpoint")
        self.move_to(step)
        self._tracked.save_between_steps(is_planned)
        self._plan(done)

    def finish(self, step: int, done: int, stopped_early: bool) -> None:
        """Saves the last checkpoint. A stop signal that came meanwhile is still answered."""
        if self.saves and not self.is_earlier:
            self.attachment.progress["ends"][self._number] = (done, stopped_early)
            self.save(step, done, is_planned=True)
            self.core.saver.wait()
        if number := self.stop_signal:
            self.stop(number, done)
        self.release()

    def stop(self, number: int, done: int) -> NoReturn:
        self.core.saver.wait()
        self.release()
        self.core.stop_signal = number
        self.core.folder.text.note(f"stopped by {signal.Signals(number).name} with {done:,} steps done and saved.")
        request = SystemExit(128 + number)
        self._session.end_own_run(request)
        raise request

    def release(self) -> None:
        self._signals.release()
        if self.saves:
            self.attachment.call = None

    def _plan(self, done: int) -> None:
        every, seconds = self._session.every, self._session.seconds
        self._due_step = (done // every + 1) * every if every else math.inf
        self._due_time = time.monotonic() + (seconds or math.inf)

    def _settle(self) -> None:
        if resumption := self.core.resumption:
            self._tracked.finish_restoring()
            resumption.settle()
