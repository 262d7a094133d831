"""`run.steps`: the training loop's counter, with checkpoints between its steps."""

from __future__ import annotations

import inspect
import math
import signal
import sys
import time
from collections.abc import Generator, Iterable, Iterator

from rla.checkpoints.retention import count_or_none
from rla.errors import ConfigError
from rla.metrics.clock import STEP_LIMIT
from rla.run.core import RunCore
from rla.run.saving.tracked import TrackedState
from rla.run.stepping.mistakes import LoopMistakes
from rla.run.stepping.plan import Plan, plan_loop
from rla.run.stepping.preemption import StopSignals
from rla.run.stepping.progress import ProgressBar
from rla.state.registry import HANDLE, register


class Steps(Iterator[int]):
    """What `run.steps` returns. It has a length, for progress bars such as tqdm's."""

    def __init__(self, turns: Generator[int, None, None], core: RunCore, wanted: int | range) -> None:
        self._turns, self._core, self._wanted = turns, core, wanted

    def __iter__(self) -> Iterator[int]:
        return self._turns

    def __next__(self) -> int:
        return next(self._turns)

    def __len__(self) -> int:
        """How many steps remain."""
        position, state = self._core.position, inspect.getgeneratorstate(self._turns)
        if state == inspect.GEN_CLOSED:
            return 0
        if state == inspect.GEN_CREATED:
            plan = plan_loop(self._core, self._wanted)
            total = position.loop_next if plan.is_over else plan.total
        else:
            total = position.loop_totals[-1]
        return min(max(_within_limit(self._core, total) - position.loop_next, 0), sys.maxsize)

    def close(self) -> None:
        self._turns.close()


register(Steps, HANDLE)


def total_or_range(given: object) -> int | range:
    if isinstance(given, range):
        if abs(given.start) >= STEP_LIMIT:
            raise ConfigError(f"A step must be below 2**62 in size, and {given!r} starts beyond that.")
        return given
    if given is None:
        raise ConfigError("run.steps needs the total number of steps, or a range.")
    if isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", None) != 0:
        raise ConfigError(
            f"run.steps takes a total or a range, not {type(given).__name__!r}. Loop over run.steps(len(items)) and "
            "index the items. A progress bar goes outside: tqdm(run.steps(...))."
        )
    return count_or_none("total", given)


def steps(
    core: RunCore, tracked: TrackedState, mistakes: LoopMistakes, wanted: int | range, every: int, seconds: float
) -> Steps:
    return Steps(_turns(core, tracked, mistakes, wanted, every, seconds), core, wanted)


def _turns(
    core: RunCore, tracked: TrackedState, mistakes: LoopMistakes, wanted: int | range, every: int, seconds: float
) -> Generator[int, None, None]:
    position, recorder = core.position, core.folder.recorder
    team = core.team if core.is_open else None
    plan = plan_loop(core, wanted)
    if not _enter(core, tracked, mistakes, plan):
        return
    if every or seconds < math.inf:
        mistakes.check_loop_line()
    loop, total = plan.loop, _within_limit(core, plan.total)

    def save(is_planned: bool = True) -> None:
        # A script that asks for no checkpoints and no resume may use the loop just to count.
        if every or seconds < math.inf or (core.request.resume and position.loop_next < total):
            mistakes.check_something_is_tracked()
        tracked.save_between_steps(is_planned)

    shows_bar = "stdout" in core.request.config.views and not core.rank
    bar = ProgressBar(core.request.task, loop.count_before(position.loop_next), loop.count_before(total), shows_bar)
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
                        save()
                    saved_through, due_at = position.loop_next, time.monotonic() + seconds
                if position.loop_next >= total or (team.stopped_by if team else core.stop_signal):
                    break
                if core.probe:
                    core.probe.between_steps(position.loop_next, save)
                yield position.begin_turn(loop)
                done = loop.count_before(position.loop_next)
                recorder.mark = None
                core.check_not_ended("The next step of run.steps")
                bar.update(done)
                is_time = seconds < math.inf and time.monotonic() >= due_at
                if (every and done % every == 0) or (is_time and not team):
                    save()
                    saved_through, due_at = position.loop_next, time.monotonic() + seconds
                elif is_time and team:
                    team.call_for_save()
            if saved_through != position.loop_next:
                save(is_planned=position.loop_next == total)
            core.saver.wait()
        if number := team.stopped_by if team else core.stop_signal:
            name = signal.Signals(number).name
            core.folder.text.note(
                f"stopped by {name} with {loop.count_before(position.loop_next):,} steps done and saved."
            )
            raise SystemExit(128 + number)
    finally:
        position.is_in_loop, recorder.mark = False, None
        core.before_end.remove(bar.close)
        core.before_end.remove(signals.release)


def _within_limit(core: RunCore, total: int) -> int:
    limit = core.position.loop_limit
    return total if limit is None or core.team else min(total, limit)  # the other ranks would not know of it


def _enter(core: RunCore, tracked: TrackedState, mistakes: LoopMistakes, plan: Plan) -> bool:
    """False for an earlier phase of the program, which was over before the checkpoint."""
    position, resumption = core.position, core.resumption
    is_first = not position.loop_totals
    position.loops[len(position.loop_totals)] = plan.loop
    position.loop_totals.append(plan.total)
    tracked.follow_into_callees()
    if plan.is_over:
        return False
    position.saved_totals, position.saved_loops = [], {}
    tracked.begin_loop()
    if plan.warning:
        core.folder.text.warn(plan.warning)
    if resumption:
        if 0 < position.loop_next < plan.total:
            mistakes.check_something_is_tracked()
        tracked.undo_later_set_up(mistakes.has_asked_for_step)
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
