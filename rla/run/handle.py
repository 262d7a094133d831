"""The run object that `rla.start` returns."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any

from rla.checkpoints.retention import as_score, count_or_none
from rla.errors import ConfigError, UsageError
from rla.run.core import RunCore
from rla.run.live_params import LiveParams
from rla.run.saving.tracked import TrackedState
from rla.run.stepping import loop
from rla.run.stepping.mistakes import LoopMistakes


class Run:
    """One open run. Comes from `rla.start`. As a context manager, it records how the block ended."""

    def __init__(self, core: RunCore) -> None:
        self._core, core.handle = core, self
        self._tracked = TrackedState(core)
        self._mistakes = LoopMistakes(core, self._tracked)
        self._params = LiveParams(core)

    def __repr__(self) -> str:
        return f"<Run {self.task} {self.record_date}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """In the process that receives it, the run is attached."""
        receive = importlib.import_module("rla.attaching").receive
        views = [view for view in self._core.request.config.views if view != "stdout" or not self.rank]
        return receive, (str(self._core.folder.journal.path.parent), views, self._core.position.clock.time)

    def __deepcopy__(self, memo: object) -> Run:
        return self

    def __enter__(self) -> Run:
        self._core.scope.leave()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._mistakes.check_end(error)
        self._core.end(error)

    def log(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Writes one row. A given `step` becomes the current one.

        Until something sets the step, rows are numbered 0, 1, 2, ...
        """
        core = self._core
        core.check_not_ended("run.log")
        if type(values) is not dict and not isinstance(values, Mapping):
            raise ConfigError(f"run.log takes a dict such as {{'reward': 1.0}}, not {type(values).__name__!r}.")
        if step is not None:
            core.position.clock.set_time(step)
            if core.resumption:
                self._mistakes.check_step()
        elif values:
            core.position.number_next_row()
        if row := core.folder.recorder.write(values, step):
            core.latest.add(row)

    def log_mean(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Like `log`, but each key gets its mean over what all ranks log for it at this step. Waits for no rank."""
        core = self._core
        if not (core.team and core.is_open and isinstance(values, Mapping)):
            self.log(values, step)
            return
        if step is not None:
            self.step = step
        elif values:
            core.position.number_next_row()
        core.team.contribute(values)

    def log_image(self, key: str, image: Any, step: Any = None, *, layout: str | None = None) -> Path | None:
        """As `logger.log_image`."""
        self._core.check_not_ended("run.log_image")
        return self._core.media.image(key, image, step, layout)

    def log_figure(self, key: str, figure: Any = None, step: Any = None, *, close: bool = True) -> Path | None:
        """As `logger.log_figure`."""
        self._core.check_not_ended("run.log_figure")
        return self._core.media.figure(key, figure, step, close)

    def log_video(
        self, key: str, frames: Iterable[Any], step: Any = None, *, fps: float = 30, layout: str | None = None
    ) -> Path | None:
        """As `logger.log_video`."""
        self._core.check_not_ended("run.log_video")
        return self._core.media.video(key, frames, step, fps, layout)

    def track(self, /, **objects: Any) -> None:
        """Makes the objects part of every checkpoint. On a resume, restores them in place at once."""
        self._core.check_can_save("run.track")
        self._mistakes.note_tracking("run.track", is_new=not objects.keys() <= self._tracked.names)
        self._tracked.track(objects)
        if self._core.probe:
            self._core.probe.note_tracked(objects)

    def track_variables(self, *names: str, exclude: Iterable[str] = ()) -> None:
        """Tracks variables of the calling module or function. On a resume, binds them again at once.

        Without names: all of them, with those that the loop creates, except code and handles.
        A variable that training never changed keeps the new process's value.
        """
        self._core.check_can_save("run.track_variables")
        self._mistakes.note_tracking("run.track_variables", is_new=True)
        self._tracked.track_variables(names, [exclude] if isinstance(exclude, str) else list(exclude))
        if self._core.probe:
            self._core.probe.note_variables(self._tracked.read_variables)

    def track_per_rank(self, /, **objects: Any) -> None:
        """Like `track`, for what each rank has its own of, such as an environment or a buffer."""
        self._core.check_can_save("run.track_per_rank")
        self._tracked.track_per_rank(objects)
        if self._core.probe:
            self._core.probe.note_tracked(objects)

    def steps(
        self, total: int | range, checkpoint_every: int | None = None, *, checkpoint_seconds: float | None = None
    ) -> loop.Steps:
        """Yields the steps that remain, of `range(total)` or of a given range. `checkpoint_every` counts turns.

        Checkpoints fall between steps: by count, by wall time, after the last, and on a stop signal,
        which then raises SystemExit.
        """
        self._core.check_can_save("run.steps")
        if self._core.position.is_in_loop:
            raise UsageError("run.steps is already running. Use range() for an inner loop.")
        wanted = loop.total_or_range(total)
        if checkpoint_seconds is not None and not (
            isinstance(checkpoint_seconds, int | float) and checkpoint_seconds > 0
        ):
            raise ConfigError(f"checkpoint_seconds must be a number above 0, not {checkpoint_seconds!r}.")
        every = count_or_none("checkpoint_every", checkpoint_every)
        return loop.steps(self._core, self._tracked, self._mistakes, wanted, every, checkpoint_seconds or math.inf)

    def checkpoint(self, score: Any = None, wait: bool = False) -> None:
        """Copies the tracked state, then writes it in the background. It stands for the end of the current step.

        A failed write raises CheckpointError at the next checkpoint or at the end of the run.
        """
        core = self._core
        core.check_can_save("run.checkpoint")
        number = as_score(score)
        self._mistakes.check_checkpoint()
        self._params.store()
        if (resumption := core.resumption) and resumption.is_ahead_of(core.position, core.is_at_fork_point):
            # Saved under the set-up's step, it would send the next resume back there.
            core.folder.text.note(f"a checkpoint of the set-up is skipped: the run has {resumption.checkpoint.stem}.")
            self._mistakes.note_skipped_checkpoint()
            return
        self._tracked.finish_restoring()
        self._tracked.save(number, wait)

    def finish(self) -> None:
        """Waits for the last checkpoint and ends the run. Exit does this too.

        Called in a `finally` that an exception passes through, it records that exception.
        """
        error = self._core.scope.error_in_flight()
        self._mistakes.check_end(error)
        self._core.end(error)

    @property
    def step(self) -> int:
        """The current step. After a resume, the first that remains."""
        self._mistakes.has_asked_for_step = True
        return self._core.position.clock.time

    @step.setter
    def step(self, step: Any) -> None:
        self._core.position.clock.set_time(step)
        self._mistakes.check_step()

    @property
    def resumed_from(self) -> int | None:
        """The step of the checkpoint that this start went on from, if any."""
        self._mistakes.has_asked_for_step = True
        return self._core.resumed_from

    @property
    def rank(self) -> int:
        """This process's rank in the run. 0 for the one that writes the metrics, and so for a run of its own."""
        return self._core.rank

    @property
    def task(self) -> str:
        return self._core.request.task

    @property
    def params(self) -> dict[str, Any]:
        """As given. A fork, or a run resumed by its date, also has those it inherited.

        What is assigned to it is stored with the run.
        """
        return self._params.lend()

    @property
    def record_date(self) -> str:
        return self._core.paths.record_date

    @property
    def log_dir(self) -> Path:
        return self._core.paths.log

    @property
    def code_dir(self) -> Path:
        return self._core.paths.code

    @property
    def checkpoint_dir(self) -> Path:
        return self._core.paths.checkpoint

    @property
    def results_dir(self) -> Path:
        return self._core.paths.directory("results")

    @property
    def tmp_data_dir(self) -> Path:
        return self._core.paths.directory("tmp_data")

    @property
    def hyperparameter_dir(self) -> Path:
        return self._core.paths.directory("hyperparameter")
