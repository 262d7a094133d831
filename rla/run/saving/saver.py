"""Saves a run's checkpoints together with everything a resume needs."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rla.checkpoints import rng
from rla.checkpoints.background import BackgroundWriter
from rla.checkpoints.retention import Retention
from rla.checkpoints.store import CheckpointStore, Writer
from rla.checkpoints.tf.files import point_to_latest
from rla.checkpoints.tf.sessions import SessionSaver
from rla.checkpoints.tracking.tracker import Layout
from rla.errors import CheckpointError, RlaError
from rla.metrics.log_folder import LogFolder
from rla.metrics.rows import AFTER_CHECKPOINT
from rla.notices import Trouble
from rla.run.position import Position
from rla.run.saving.problem_log import ProblemLog
from rla.run.saving.resume_state import ResumeState
from rla.store.archive import Packed

if TYPE_CHECKING:
    from rla.run.ranks.team import Team


class Saver:
    def __init__(
        self,
        store: CheckpointStore,
        folder: LogFolder,
        position: Position,
        problems: ProblemLog,
        is_displaced: Callable[[], bool],
    ) -> None:
        self.store = store
        self.retention = Retention()
        self.last_step: int | None = None
        self.sessions = SessionSaver(None)
        self.before_save: list[Callable[[], None]] = []
        self.team: Team | None = None
        self._folder = folder
        self._position = position
        self._problems = problems
        self._lost_generators = Trouble(problems.on_save)
        self._is_displaced = is_displaced
        self._background = BackgroundWriter()
        self._pid = os.getpid()

    def prepare(
        self,
        name: str,
        write: Writer,
        score: float | None,
        custom_data: Packed,
        layout: Layout,
        is_planned: bool = True,
    ) -> Callable[[], None]:
        """Notes where the run stands now. The returned job writes the checkpoint, from any thread."""
        for hook in self.before_save:
            hook()
        position, journal = self._position, self._folder.journal
        step = position.checkpoint_step
        team = self.team if self.team and self.team.is_of_this_process else None
        gather_parts = team.meet(name, position) if team else None
        try:
            offset = self._folder.position()
        except OSError as error:
            raise _not_saved(name, step, error) from error
        state = ResumeState(
            step=position.clock.time,
            loop_position=position.loop_resumes_at,
            loop_totals=list(position.loop_totals),
            in_loop=position.is_in_loop,
            next_step=position.next_step,
            record_line=0,
            within_step=position.is_within_step,
            rng=rng.capture(self._lost_generators),
            logger=self._folder.recorder.get_state(),
            custom_data=custom_data,
            layout=layout,
            problems=list(self._problems.of_saves),
        )

        self.last_step = step
        if position.is_in_loop and position.is_within_step:
            self._folder.recorder.mark = {AFTER_CHECKPOINT: step}

        def write_if_still_owner(prefix: Path) -> str:
            format_name = write(prefix)
            if gather_parts:
                gather_parts(prefix)
            if self._is_displaced():
                raise CheckpointError(
                    f"{name}-{step} was not saved: another process has taken over this run. Stop this one."
                )
            return format_name

        def job() -> None:
            try:
                # The rows first: after a power cut, no checkpoint may be ahead of the record.
                journal.sync()
                data = state._replace(record_line=journal.line_number(offset)).to_bytes()
                self._commit(name, step, write_if_still_owner, data, score, is_planned)
            except RlaError:
                raise
            except Exception as error:
                raise _not_saved(name, step, error) from error
            finally:
                if team:
                    team.after_save()

        return job

    def start(self, job: Callable[[], None]) -> None:
        self._writer().start(job)

    def wait(self) -> None:
        """Until no save is in flight. Raises if the last one failed."""
        self._writer().wait()

    def _commit(self, name: str, step: int, write: Writer, state: bytes, score: float | None, is_planned: bool) -> None:
        checkpoint = self.store.commit(name, step, write, state, self.retention, score, is_planned)
        if checkpoint.format.startswith("tensorflow"):
            point_to_latest(checkpoint)

    def _writer(self) -> BackgroundWriter:
        if self._pid != os.getpid():  # a forked child does not have the parent's thread
            self._pid, self._background = os.getpid(), BackgroundWriter()
        return self._background


def _not_saved(name: str, step: int, error: BaseException) -> CheckpointError:
    # torch reports a failed write as its own error, raised while handling the real one.
    cause = error.__context__ if isinstance(error.__context__, OSError) else error
    is_disk = isinstance(cause, OSError) or "space" in str(cause)
    remedy = "Check the disk's free space and permissions" if is_disk else "Save only what can be pickled"
    return CheckpointError(
        f"{name}-{step} was not saved ({type(cause).__name__}: {cause}). Earlier checkpoints are intact. {remedy}."
    )
