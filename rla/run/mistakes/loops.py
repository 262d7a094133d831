"""Notices loops that a resume would get wrong though every tracked object is restored."""

from __future__ import annotations

from collections.abc import Callable

from rla.run.lifecycle import OpenRun
from rla.run.mistakes import source
from rla.run.position import Plan
from rla.runtime.frames import script_frame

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
    def __init__(self, run: OpenRun, tracks_nothing: Callable[[], bool]) -> None:
        self._run = run
        self._tracks_nothing = tracks_nothing
        #: The script has called `run.track`, if only to say that it has nothing to save.
        self.has_tracked = False
        #: The script has read `run.step` or `run.resumed_from`, and so may know where to go on.
        self.has_asked_for_step = False
        #: It has read `run.is_replaying`, and so can guard what must not be done again.
        self.knows_of_replay = False
        #: The lines from which a framework's model was saved on the way through skipped loops. rla guards those itself.
        self.guarded_saves: set[source.Call] = set()
        self._opened_at = source.callers()
        self._has_looked_at_source = False
        self._repeated_steps: set[int] = set()
        self._has_skipped_a_checkpoint = False

    def check_something_is_tracked(self) -> None:
        # Rank 0 may track more than the others.
        if self._tracks_nothing() and not (self.has_tracked or self._run.rank):
            self._run.resume.record_problem(NOTHING_TRACKED)

    def note_tracking(self, call: str, is_new: bool) -> None:
        self.has_tracked = True
        if is_new and self._run.position.is_in_loop and self._run.request.resume and not self.has_asked_for_step:
            self._run.resume.record_problem(
                f"{call} is called inside the loop, so a resume will find more in the checkpoint than is tracked, and "
                "refuse it. Call it before the loop. Tracked variables and dicts may gain their objects later."
            )

    def check_loop_line(self) -> None:
        """Called from within `run.steps`, while the script stands at its `for`."""
        if self.has_asked_for_step or not self._run.request.resume:
            return
        if name := source.restarting_companion(script_frame()):
            self._run.resume.record_problem(
                f"the loop takes {name}() of run.steps, and what that adds to the steps starts from its beginning "
                "on a resume. Loop over run.steps alone, and derive the rest from the step."
            )

    def check_plan(self, wanted: int | range, plan: Plan) -> None:
        """Before the loop is entered."""
        position, resume, text = self._run.position, self._run.resume, self._run.folder.text
        if plan.warning and not plan.is_over:
            text.warn(plan.warning)
        if resume.is_finished:
            self.check_finished_run_had(plan.total)
        follows_a_loop = bool(position.loops) and not (resume.is_replaying or resume.is_finished)
        if follows_a_loop and isinstance(wanted, int) and wanted and plan.total <= position.loop_next:
            reached = plan.loop.step_at(position.loop_next)
            text.warn_once(
                "no steps",
                f"run.steps({wanted}) has no steps, because the run is already at step {reached:,}: a total counts "
                f"from the run's beginning. For {wanted:,} more, use run.steps({reached + wanted}), or a range.",
            )

    def check_finished_run_had(self, total: int) -> None:
        """Under resume="always", for the script's next loop."""
        resume, index = self._run.resume, len(self._run.position.loop_totals)
        saved = resume.state.loop_totals if resume.newest else []
        if index >= len(saved) or total > saved[index]:
            self._run.folder.text.warn_once(
                "finished",
                "the finished run has no checkpoint of this loop's end, and nothing more of it is stored. "
                f"To train on, pass resume={self._run.paths.record_date!r}, or name what has changed in may_change.",
            )
            return
        state, last_step = resume.state, self._run.lease.manifest.get("step") or 0
        was_left = state.loop_position < saved[-1] and len(saved) - 1 not in state.ended_loops
        if was_left and last_step != state.step:
            self._run.folder.text.warn_once(
                "finished",
                f"the finished run left its loop at step {last_step:,}, but the tracked objects get the state of its "
                f"last checkpoint, of step {state.loop_step:,}. To keep the last step, call run.end_loop() in it.",
            )

    def check_code_between(
        self, skipped: list[source.Call], following: list[source.Call], keeps_changes_to: Callable[[str | None], bool]
    ) -> None:
        """The script has passed a loop that was over, and has come to its next."""
        if self.knows_of_replay or self._run.rank:
            return
        script = source.Script(self.guarded_saves, self.has_asked_for_step, keeps_changes_to)
        if found := source.first_effect(skipped, following, script):
            self._run.folder.text.warn_once(
                "code between loops",
                f"the resume skips loops that were over, but the code between them, such as {found.file}, line "
                f"{found.line}, runs again, with the state of the latest checkpoint. If it writes files or changes "
                "that state, put it under `if not run.is_replaying:`. If it computes a value from either, track that.",
            )

    def warn_of_skipped_step(self, step: int) -> None:
        self._run.folder.text.warn_once(
            ("skipped step", step),
            f"step {step:,} was cut short by an exception, and the loop goes on after it. To repeat such a step, set "
            f'run.step = {step} before the loop. To undo what it had done too, start the run again with resume="auto".',
        )

    def warn_of_listed_steps(self) -> None:
        self._run.folder.text.warn_once(
            "listed steps",
            "run.steps is made into a list, so all its steps count as done before any is made, and a resume will "
            "skip them. Loop over run.steps itself.",
        )

    def is_in_own_loop(self) -> bool:
        return source.starts_anew(source.callers(), self._opened_at) is not None

    def check_checkpoint(self) -> None:
        """For `run.checkpoint`. A loop's source can show the mistake before any resume does."""
        run = self._run
        if run.position.is_in_loop:
            self.check_something_is_tracked()
        self.check_step(is_checkpoint=True)
        if run.position.loop_totals or self.has_asked_for_step or self._tracks_nothing() or not run.request.resume:
            return
        # Once is enough for each start, but a checkpoint of the set-up must not be that once.
        if not self._has_looked_at_source:
            verdict = source.starts_anew(source.callers(), self._opened_at)
            self._has_looked_at_source = verdict is not None
            if verdict:
                run.resume.record_problem(COUNTS_FROM_THE_START)

    def check_step(self, is_checkpoint: bool = False) -> None:
        """The script has set the step. It is counting anew if it works its way up to the checkpoint again.

        An earlier step alone proves nothing: the set-up may log at step 0, and rows may use another axis.
        """
        run, resume = self._run, self._run.resume
        if not resume.is_replaying or resume.state.loop_totals or self._tracks_nothing():
            return
        step, saved_step = run.position.clock.time, resume.state.step
        has_gone_back = len(self._repeated_steps) >= 2
        if has_gone_back and (step == saved_step or (is_checkpoint and step < saved_step)):
            run.resume.record_problem(COUNTS_FROM_THE_START)
        elif step < saved_step and not has_gone_back:
            self._repeated_steps.add(step)

    def note_skipped_checkpoint(self) -> None:
        self._has_skipped_a_checkpoint = True

    def check_end(self, error: BaseException | None) -> None:
        run, position = self._run, self._run.position
        if error is not None or not run.status.is_open or run.resume.is_finished or self._tracks_nothing():
            return
        # After `break` nobody knows whether the step was complete, so the loop cannot save it.
        if position.loop_next > position.saved_turns:
            run.folder.text.warn(
                f"the loop was left at step {position.loop_step:,}, which no checkpoint holds. "
                "To keep it, call run.end_loop() before `break`."
            )
        if run.resume.is_replaying and 0 < len(position.loop_totals) < len(position.saved_totals):
            run.folder.text.warn(
                f"{run.resume.checkpoint.stem} was saved in loop {len(position.saved_totals)} of the run, which "
                "the script did not reach, so it trained nothing. A resumed script must make the same loops as before."
            )
        if (
            self._has_skipped_a_checkpoint
            and run.resume.is_replaying
            and position.saved_totals
            and not position.loop_totals
        ):
            run.folder.text.warn(
                f"{run.resume.checkpoint.stem} was saved by run.steps, which the script no longer calls, so its "
                "checkpoints were taken for the set-up's and skipped. Loop over run.steps again, or fork the run."
            )
