"""Saves a run's checkpoints together with everything a resume needs."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rla.checkpoints import rng
from rla.checkpoints.background import BackgroundWriter
from rla.checkpoints.by_position.restorer import Layout
from rla.checkpoints.listing import read_checkpoint
from rla.checkpoints.retention import Retention
from rla.checkpoints.store import CheckpointStore, Writer
from rla.checkpoints.tf import SessionSaver, point_to_latest
from rla.errors import CheckpointError, RlaError, StorageError
from rla.metrics.log_folder import LogFolder
from rla.metrics.rows import AFTER_CHECKPOINT
from rla.run.position import Position
from rla.run.saving import stored_secrets
from rla.run.saving.problem_log import ProblemLog
from rla.run.saving.resume_state import ResumeState
from rla.store.archive import Packed
from rla.text.notices import WarnOnce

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
        #: Called after each commit, from any thread.
        self.after_save: list[Callable[[], None]] = []
        self.team: Team | None = None
        self._folder = folder
        self._position = position
        self._problems = problems
        self._lost_generators = WarnOnce(problems.on_save)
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
            loop_step=position.loop_step if position.loop_totals else position.loop_resumes_at - 1,
            loop_totals=list(position.loop_totals),
            loops=dict(position.loops),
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

        is_first_of_turn = position.saved_turns != position.loop_next
        reuses_step = is_first_of_turn and position.repeats_a_step
        self.last_step, position.saved_turns = step, position.loop_next
        if position.is_in_loop and position.is_within_step:
            self._folder.recorder.mark = {AFTER_CHECKPOINT: position.loop_next - 1}

        def write_if_still_owner(prefix: Path) -> str:
            format_name = write(prefix)
            stored_secrets.check_checkpoint(prefix, self._folder.text.warn_once)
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
                own_score = self._replace_earlier_loops(name, step, score) if reuses_step else score
                self._commit(name, step, write_if_still_owner, data, own_score, is_planned)
            except StorageError as error:
                raise _not_saved(name, step, error) from error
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
        for hook in self.after_save:
            hook()

    def _replace_earlier_loops(self, name: str, step: int, score: float | None) -> float | None:
        """Warns if that loop's checkpoint of this step was meant to stay. Returns the score to save."""
        earlier = read_checkpoint(self.store.folder, name, step, set())
        if earlier is None:
            return score
        is_for_good = earlier.keep_every and earlier.number % earlier.keep_every == 0
        if earlier.score is not None or is_for_good or not earlier.keep:
            self._folder.text.warn_once(
                "step of an earlier loop",
                f"{earlier.stem} of an earlier loop is replaced, because this loop has step {step:,} too. "
                "To keep both, give the loops ranges that do not overlap.",
            )
        # Without a score it would inherit the earlier one. NaN never counts as the best.
        return math.nan if score is None and earlier.score is not None else score

    def _writer(self) -> BackgroundWriter:
        if self._pid != os.getpid():  # a forked child does not have the parent's thread
            self._pid, self._background = os.getpid(), BackgroundWriter()
        return self._background


def _not_saved(name: str, step: int, error: BaseException) -> CheckpointError:
    if isinstance(error, StorageError):
        return CheckpointError(f"{name}-{step} was not saved, and earlier checkpoints are intact. {error}")
    # torch reports a failed write as its own error, raised while handling the real one.
    cause = error.__context__ if isinstance(error.__context__, OSError) else error
    is_disk = isinstance(cause, OSError) or "space" in str(cause)
    remedy = "Check the disk's free space and permissions" if is_disk else "Save only what can be pickled"
    return CheckpointError(
        f"{name}-{step} was not saved ({type(cause).__name__}: {cause}). Earlier checkpoints are intact. {remedy}."
    )
