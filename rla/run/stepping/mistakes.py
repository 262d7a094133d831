"""Notices loops that a resume would get wrong though every tracked object is restored."""

from __future__ import annotations

from rla.run.core import RunCore
from rla.run.saving.rebinding import script_frame
from rla.run.saving.tracked import TrackedState
from rla.run.stepping import plain_loops

NOTHING_TRACKED = (
    "run.steps saves checkpoints, but nothing is tracked: a resume skips the steps that are done, and goes on with "
    "fresh weights. Call run.track_variables() or run.track(...) before the loop. If there is nothing to save, say so "
    "with run.track()."
)
COUNTS_FROM_THE_START = (
    "the script's loop counts from its beginning on a resume, while the tracked objects go on from the checkpoint, "
    "so steps are done twice. Loop over run.steps(total), or over range(run.step, total)."
)


class LoopMistakes:
    def __init__(self, core: RunCore, tracked: TrackedState) -> None:
        self._core, self._tracked = core, tracked
        #: The script has called `run.track`, if only to say that it has nothing to save.
        self.has_tracked = False
        #: The script has read `run.step` or `run.resumed_from`, and so may know where to go on.
        self.has_asked_for_step = False
        self._opened_at = plain_loops.callers()
        self._has_looked_at_source = False
        self._repeated_steps: set[int] = set()
        self._has_skipped_a_checkpoint = False

    def check_something_is_tracked(self) -> None:
        # Rank 0 may track more than the others.
        if self._tracked.is_empty and not (self.has_tracked or self._core.rank):
            self._core.record_problem(NOTHING_TRACKED)

    def note_tracking(self, call: str, is_new: bool) -> None:
        self.has_tracked = True
        if is_new and self._core.position.is_in_loop and self._core.request.resume and not self.has_asked_for_step:
            self._core.record_problem(
                f"{call} is called inside the loop, so a resume will find more in the checkpoint than is tracked, and "
                "refuse it. Call it before the loop. Tracked variables and dicts may gain their objects later."
            )

    def check_loop_line(self) -> None:
        """Called from within `run.steps`, while the script stands at its `for`."""
        if self.has_asked_for_step or not self._core.request.resume:
            return
        if name := plain_loops.restarting_companion(script_frame()):
            self._core.record_problem(
                f"the loop takes {name}() of run.steps, and what that adds to the steps starts from its beginning "
                "on a resume. Loop over run.steps alone, and derive the rest from the step."
            )

    def check_checkpoint(self) -> None:
        """For `run.checkpoint`. A loop's source can show the mistake before any resume does."""
        core = self._core
        if core.position.is_in_loop:
            self.check_something_is_tracked()
        self.check_step(is_checkpoint=True)
        if core.position.loop_totals or self.has_asked_for_step or self._tracked.is_empty or not core.request.resume:
            return
        # Once is enough for each start, but a checkpoint of the set-up must not be that once.
        if not self._has_looked_at_source:
            verdict = plain_loops.starts_anew(plain_loops.callers(), self._opened_at)
            self._has_looked_at_source = verdict is not None
            if verdict:
                core.record_problem(COUNTS_FROM_THE_START)

    def check_step(self, is_checkpoint: bool = False) -> None:
        """The script has set the step. It is counting anew if it works its way up to the checkpoint again.

        An earlier step alone proves nothing: the set-up may log at step 0, and rows may use another axis.
        """
        core, resumption = self._core, self._core.resumption
        if resumption is None or resumption.state.loop_totals or self._tracked.is_empty:
            return
        step, saved_step = core.position.clock.time, resumption.state.step
        has_gone_back = len(self._repeated_steps) >= 2
        if has_gone_back and (step == saved_step or (is_checkpoint and step < saved_step)):
            core.record_problem(COUNTS_FROM_THE_START)
        elif step < saved_step and not has_gone_back:
            self._repeated_steps.add(step)

    def note_skipped_checkpoint(self) -> None:
        self._has_skipped_a_checkpoint = True

    def check_end(self, error: BaseException | None) -> None:
        core, position = self._core, self._core.position
        if error is not None or not core.is_open or self._tracked.is_empty:
            return
        # After `break` nobody knows whether the step was complete, so the loop cannot save it.
        if position.loop_next > position.saved_turns:
            core.folder.text.warn(
                f"the loop was left at step {position.loop_step:,}, which no checkpoint holds. "
                "To keep it, call run.checkpoint() before `break`."
            )
        if core.resumption and 0 < len(position.loop_totals) < len(position.saved_totals):
            core.folder.text.warn(
                f"{core.resumption.checkpoint.stem} was saved in loop {len(position.saved_totals)} of the run, which "
                "the script did not reach, so it trained nothing. A resumed script must make the same loops as before."
            )
        if self._has_skipped_a_checkpoint and core.resumption and position.saved_totals and not position.loop_totals:
            core.folder.text.warn(
                f"{core.resumption.checkpoint.stem} was saved by run.steps, which the script no longer calls, so its "
                "checkpoints were taken for the set-up's and skipped. Loop over run.steps again, or fork the run."
            )
