"""One call of `learn` or `fit`: drives the run's step loop from a loop that a framework owns."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from rla.integrations.session import Session, Slot
from rla.run import current
from rla.run.loop import StepLoop
from rla.run.mistakes import source
from rla.runtime import frames
from rla.runtime.frames import Exit


class SaveMethod(NamedTuple):
    """One of a framework's, that writes a model to the file that its first argument names."""

    owner: type
    name: str
    #: What the framework adds to a path that has none.
    suffix: str = ""


class Training:
    """`done` counts the steps behind it. With `steps_from_zero`, the step that is done last is `done - 1`."""

    def __init__(
        self,
        session: Session,
        params: Mapping[str, Any],
        model: Any,
        call: FrameType,
        save_methods: Iterable[SaveMethod],
        steps_from_zero: bool,
        can_save: bool = True,
        ranks: int = 1,
    ) -> None:
        self.log = log = session.open(params, can_resume=can_save)
        self.run = run = log.run
        #: False within `run.steps` or another training, whose checkpoints these are.
        self.saves = can_save and not (run.position.is_in_loop or log.is_busy)
        if self.saves and ranks > 1 and not run.group:
            self.saves = False
            run.folder.text.warn(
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
        #: It takes the place of a call that raised.
        self.is_retry = False
        self._session = session
        self._loops = log.handle._loops
        self._save_methods = save_methods
        self._steps_from_zero = steps_from_zero
        self._call: FrameType | None = call
        self._loop = StepLoop(run, log.handle._tracked, session.schedule, self._before_save, self._is_looping)
        if self.saves:
            log.call = call
            self._enter(model)

    def _enter(self, model: Any) -> None:
        resume = self.run.resume
        self.is_retry = self._loops.enter_frameworks_loop()
        self._number = len(self.run.position.loop_totals)
        self.slot = self.log.slot_for(model)
        if self.run.probe:
            self.run.probe.note_trained(model)
        if resume.is_replaying:
            self.saved = self.slot.saved
            self.is_earlier = self._number < len(resume.state.loop_totals)
            step, stopped_early = self.log.progress["ends"].get(self._number, (0, False))
            if self.is_earlier or stopped_early or (resume.is_finished and step):
                self.ended_at = step
        self.log.guards.close()
        for method in self._save_methods if self.is_earlier else ():
            self.log.guards.enter_context(self._keeping_files(method))

    def listen(self, but: Collection[int] = ()) -> None:
        """From here on, a stop signal waits for the next `pause`."""
        if self.saves:
            self._loop.listen(but)

    def go_on(self, done: int) -> None:
        """The state is back in place, and `done` steps are behind it."""
        self.saved = None
        if self.saves and not self.is_earlier:
            self._loops.go_on()
            self.slot.saved = None
            self.log.progress["ends"].pop(self._number, None)
        self._loop.plan(done)

    def keep(self, state: dict[str, Any]) -> None:
        """What the next checkpoints hold of the model."""
        self.slot.capture = lambda: state

    def move_to(self, step: int) -> None:
        """What the program logs itself lands at the framework's step."""
        if self.saves:
            self.run.position.clock.set_time(step)

    def is_due(self, done: int) -> bool:
        return self.saves and self._loop.is_due(done)

    @property
    def stop_signal(self) -> int | None:
        return self.run.status.stop_signal if self.saves else None

    def offer_turn(self, done: int, save: Callable[[], None] | None = None) -> None:
        """Where the state is whole and a step follows, but no save is due: `rla check` may look, save or halt."""
        if self.run.probe and self.saves and self.ended_at is None:
            self.run.probe.between_steps(done, save or (lambda: self.save(done, is_planned=False)))

    def pause(self, done: int) -> None:
        """Where the state is whole and a step follows."""
        if self.saves:
            with self._ending_own_run():
                self._loop.pause(done)

    def save(self, done: int, is_planned: bool) -> None:
        self._loop.save(done, is_planned)

    def finish(self, done: int, stopped_early: bool) -> None:
        """Saves the last checkpoint."""
        if self.saves:
            self._loops.note_left(Exit.BREAK)
            if not self.is_earlier:
                self.log.progress["ends"][self._number] = (done, stopped_early)
                self._loop.save(done)
            with self._ending_own_run():
                self._loop.finish(done)
        self.release()

    def stop(self, number: int, done: int) -> None:
        with self._ending_own_run():
            self._loop.stop(number, done)

    def release(self) -> None:
        self._loop.release()
        self._call = None
        if self.saves:
            self.log.call = None

    def _is_looping(self) -> bool:
        return self._call is not None and frames.is_running(self._call)

    def _before_save(self, done: int) -> None:
        self.run.status.check_not_ended("The training's checkpoint")
        self.move_to(max(done - 1, 0) if self._steps_from_zero else done)

    @contextlib.contextmanager
    def _ending_own_run(self) -> Iterator[None]:
        try:
            yield
        except SystemExit as request:
            self.release()
            self._session.end_own_run(request)
            raise

    @contextlib.contextmanager
    def _keeping_files(self, method: SaveMethod) -> Iterator[None]:
        """The model has the checkpoint's weights now, not those that the script once saved at this point."""
        save = vars(method.owner)[method.name]
        run, guarded_saves = self.run, self.log.handle._mistakes.guarded_saves

        @functools.wraps(save)
        def save_unless_kept(model: Any, *args: Any, **kwargs: Any) -> Any:
            given = [*args[:1], *(value for name, value in kwargs.items() if name.endswith("path"))]
            if given and isinstance(given[0], str | os.PathLike) and run is current.run and run.resume.is_replaying:
                guarded_saves.update(source.callers(without=source.FRAMEWORKS))
                path = os.fspath(given[0])
                if os.path.exists(path if os.path.splitext(path)[1] else path + method.suffix):
                    run.folder.text.note(f"{path} stays as it was saved before the resume.")
                    return None
                run.folder.text.warn(
                    f"{path} is saved after a training that the resume skips, and was not there. It gets the weights "
                    "of the latest checkpoint. To leave it out, save it under `if not run.is_replaying:`."
                )
            return save(model, *args, **kwargs)

        setattr(method.owner, method.name, save_unless_kept)
        try:
            yield
        finally:
            setattr(method.owner, method.name, save)
