"""`run.steps`: the training loop's counter, with checkpoints between its steps."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Iterator

from rla.run.core import RunCore
from rla.run.saving.tracked import TrackedState
from rla.run.stepping.preemption import StopSignals
from rla.run.stepping.progress import ProgressBar


def steps(core: RunCore, tracked: TrackedState, total: int, every: int, seconds: float) -> Iterator[int]:
    position, recorder = core.position, core.folder.recorder
    team = core.team if core.is_open else None
    if not _enter(core, tracked, total):
        return
    if position.loop_limit is not None and not team:  # the other ranks would not know of it
        total = min(total, position.loop_limit)
    shows_bar = "stdout" in core.request.config.views and not core.rank
    bar = ProgressBar(core.request.task, position.loop_next, total, shows_bar)
    signals = StopSignals(core, team is not None)
    # A loop left by an exception stays suspended for as long as something refers to its iterator.
    core.before_end.insert(0, bar.close)
    core.before_end.append(signals.release)
    due_at = time.monotonic() + seconds
    saved_through = position.loop_next
    try:
        position.is_in_loop = True
        with signals, bar:
            while True:
                if team and team.at_gate() and not team.stopped_by:
                    if saved_through != position.loop_next:
                        tracked.save_between_steps()
                    saved_through, due_at = position.loop_next, time.monotonic() + seconds
                if (step := position.loop_next) >= total or (team.stopped_by if team else core.stop_signal):
                    break
                position.clock.set_time(step)
                position.loop_next = done = step + 1
                yield step
                recorder.mark = None
                core.check_not_ended("The next step of run.steps")
                bar.update(done)
                is_time = seconds < math.inf and time.monotonic() >= due_at
                if (every and done % every == 0) or (is_time and not team):
                    tracked.save_between_steps()
                    saved_through, due_at = done, time.monotonic() + seconds
                elif is_time and team:
                    team.call_for_save()
            if saved_through != position.loop_next:
                tracked.save_between_steps(is_planned=position.loop_next == total)
            core.saver.wait()
        if number := team.stopped_by if team else core.stop_signal:
            name = signal.Signals(number).name
            core.folder.text.note(f"stopped by {name} with {position.loop_next:,} steps done and saved.")
            raise SystemExit(128 + number)
    finally:
        position.is_in_loop, recorder.mark = False, None
        core.before_end.remove(bar.close)
        core.before_end.remove(signals.release)


def _enter(core: RunCore, tracked: TrackedState, total: int) -> bool:
    """False for an earlier phase of the program, which was over before the checkpoint."""
    position, resumption = core.position, core.resumption
    is_first = not position.loop_totals
    position.loop_totals.append(total)
    earlier_phases = resumption.state.loop_totals[:-1] if resumption else []
    if total < position.loop_next or earlier_phases[: len(position.loop_totals)] == position.loop_totals:
        return False
    if resumption:
        tracked.finish_restoring()
        resumption.settle()
        position.clock.set_time(resumption.state.step)
    elif is_first and core.saver.last_step is None:
        tracked.rehearse()
    is_after_set_up = not resumption.state.loop_totals if resumption else core.saver.last_step is not None
    if is_first and is_after_set_up and not position.loop_next:
        # A checkpoint of the set-up could not know that a loop would follow, or which rows would be the loop's.
        tracked.save_between_steps()
        core.saver.wait()
    return True
