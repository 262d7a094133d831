"""Takes a run with history back to its newest sound checkpoint.

A resumed script replays its set-up before it reaches the point where training goes on. The set-up draws
random numbers and may log, so the last part of the restore waits for that point: see `settle`.
"""

from __future__ import annotations

from rla.checkpoints import rng
from rla.checkpoints.listing import Checkpoint, scan
from rla.checkpoints.store import CheckpointStore
from rla.errors import CheckpointDamagedError
from rla.metrics.log_folder import LogFolder
from rla.run.position import Position
from rla.run.saving.problem_log import ProblemLog
from rla.run.saving.resume_state import ResumeState, read_state, resumable
from rla.text.notices import WarnOnce


class Resumption:
    def __init__(self, folder: LogFolder, problems: ProblemLog, checkpoint: Checkpoint, state: ResumeState) -> None:
        self.checkpoint = checkpoint
        self.state = state
        #: The script has restored something from the checkpoint.
        self.is_taken_up = False
        #: `run.steps` goes on from it though nothing is tracked, so whatever the script had learnt is gone.
        self.is_empty = False
        self._folder = folder
        self._lost_generators = WarnOnce(problems.on_restore)
        self._line, self._kept_keys = state.rest_of_step(folder.journal.path)
        if (missing := state.record_line - folder.journal.line_number(folder.position())) > 0:
            problems.on_restore(
                f"the record lacks the last {missing:,} rows before {checkpoint.stem}, so the history will have a gap."
            )
            self._line -= missing
        folder.rewind(self._line, state.step)
        self._rewound_at = folder.position()
        folder.recorder.set_state(state.logger, self._kept_keys)

    def is_ahead_of(self, position: Position, is_fork_point: bool) -> bool:
        """Whether the script is still on its way to where the checkpoint was saved."""
        state = self.state
        if 0 < len(position.loop_totals) < len(state.loop_totals):
            return True
        has_ranges = any(loop.is_range for loop in state.loops.values())
        # With a range, the step tells nothing of how far the script is. A fork's may count for itself, though.
        if has_ranges and not position.loop_totals and not is_fork_point:
            return True
        return position.clock.time < state.next_step + bool(state.loop_totals)

    def restore_generators(self) -> None:
        self.is_taken_up = True
        rng.restore(self.state.rng, self._lost_generators)

    def settle(self) -> None:
        """Undoes what the replayed set-up did to the history and the global generators."""
        if self._folder.position() != self._rewound_at:
            self._folder.text.note("rows logged while setting up again are superseded: the history has the first ones.")
            self._folder.rewind(self._line, self.state.step)
            self._rewound_at = self._folder.position()
        self._folder.recorder.set_state(self.state.logger, self._kept_keys)
        self.restore_generators()

    def allow_step_again(self) -> None:
        """A program that saves before a step, not after it, will log that step anew. Its first row shows which."""

        def check(step: int) -> None:
            if step == self.state.step and self._line != self.state.record_line:
                self._folder.rewind(self.state.record_line, step)

        self._folder.recorder.before_next_row = check


def resume_from_newest(store: CheckpointStore, folder: LogFolder, problems: ProblemLog) -> Resumption | None:
    """None if there is nothing to resume from: the run then starts over."""
    store.recover()
    for checkpoint in reversed(resumable(scan(store.folder))):
        try:
            checkpoint.verify()
            state = read_state(checkpoint)
        except CheckpointDamagedError as error:
            folder.text.warn(
                f"{error} Falling back to the checkpoint before it. Its files are now in {store.set_aside(checkpoint)}"
            )
        else:
            return Resumption(folder, problems, checkpoint, state)
    folder.rewind(0, 0)
    return None
