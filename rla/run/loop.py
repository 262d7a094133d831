"""The step loop: between two steps it saves if that is due, and stops if that was asked for.

`run.steps` drives it with a generator, and the adapters from their framework's callbacks. A resume replays the script,
so each such call counts as one of the run's loops: those that were over before the checkpoint are skipped, and the one
that saved it goes on.
"""

from __future__ import annotations

import inspect
import math
import signal
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from typing import NamedTuple, NoReturn

from rla.checkpoints.retention import count_or_none
from rla.errors import CheckpointError, ConfigError, UsageError
from rla.metrics.clock import STEP_LIMIT
from rla.run.lifecycle import OpenRun
from rla.run.mistakes import source
from rla.run.mistakes.loops import LoopMistakes
from rla.run.position import FRAMEWORKS_LOOP, Plan
from rla.run.progress import ProgressBar
from rla.run.tracked import TrackedState
from rla.runtime import frames, loader_workers, process
from rla.runtime.frames import Exit
from rla.state.registry import HANDLE, register


class Schedule(NamedTuple):
    """A checkpoint is due after so many steps, or so much wall time. 0 and infinity mean never."""

    every: int
    seconds: float

    @staticmethod
    def of(every: object, seconds: object) -> Schedule:
        if seconds is None:
            seconds = math.inf
        if not (isinstance(seconds, int | float) and seconds > 0):
            raise ConfigError(f"checkpoint_seconds must be a number above 0 or None, not {seconds!r}.")
        return Schedule(count_or_none("checkpoint_every", every), seconds)

    @property
    def is_set(self) -> bool:
        return bool(self.every) or self.seconds < math.inf


class StepLoop:
    """`done` is how many steps are behind the loop. `before_save` is told that before each save."""

    def __init__(
        self,
        run: OpenRun,
        tracked: TrackedState,
        schedule: Schedule,
        before_save: Callable[[int], None],
        is_looping: Callable[[], bool] = lambda: True,
        stops_with_ranks: bool = False,
    ) -> None:
        self._run = run
        self._tracked = tracked
        self._schedule = schedule
        self._before_save = before_save
        self._group = run.group if stops_with_ranks and run.status.is_open else None
        self._signals = process.StopSignals(run.request_stop, run.group is not None, is_looping)
        self._due_step = self._due_time = math.inf
        #: The `done` that the latest checkpoint holds.
        self.saved_at: int | None = None

    def plan(self, done: int) -> None:
        every, seconds = self._schedule
        self._due_step = (done // every + 1) * every if every else math.inf
        self._due_time = time.monotonic() + seconds

    def listen(self, but: Collection[int] = ()) -> None:
        """From here on, a stop signal waits for the next `pause`."""
        self._signals.install(but)
        loader_workers.protect()
        # A loop left by an exception may never be heard of again.
        self._run.observers.before_end.add(self.release)

    def release(self, *_: object) -> None:
        self._run.observers.before_end.remove(self.release)
        self._signals.release()

    def is_due(self, done: int) -> bool:
        return done >= self._due_step or time.monotonic() >= self._due_time

    def pause(self, done: int, is_last: bool = False) -> None:
        """Call it wherever the state is whole."""
        # A checkpoint completes the open row. So does every pause, or rows would depend on where those fall.
        self._run.folder.recorder.complete_row()
        group = self._group
        if done >= self._due_step:
            self.save(done)
        elif self._due_time < math.inf and time.monotonic() >= self._due_time:
            if group:
                group.call_for_save()
            else:
                self.save(done)
        if group and group.at_gate() and not group.stopped_by:
            self.save_unless_saved(done)
        if stop_signal := self._stop_signal():
            self.save_unless_saved(done, is_planned=is_last)
            self.stop(stop_signal, done)
        if self._run.probe and not is_last:
            self._run.probe.between_steps(done, lambda: self.save(done, is_planned=False))

    def save(self, done: int, is_planned: bool = True) -> None:
        self._before_save(done)
        self._tracked.save_between_steps(is_planned)
        self.saved_at = done
        self.plan(done)

    def save_unless_saved(self, done: int, is_planned: bool = True) -> None:
        if done == self.saved_at:
            self.plan(done)
        else:
            self.save(done, is_planned)

    def finish(self, done: int) -> None:
        """Waits for the last checkpoint. A stop signal that came meanwhile is still answered."""
        self._run.position.last_end = (len(self._run.position.loop_totals), done)
        self._run.checkpointer.wait()
        self.release()
        if stop_signal := self._stop_signal():
            self.stop(stop_signal, done)

    def stop(self, number: int, done: int) -> NoReturn:
        self._run.checkpointer.wait()
        self._run.request_stop(number)
        self._run.status.has_stopped_a_loop = True
        self._run.folder.text.note(f"stopped by {signal.Signals(number).name} with {done:,} steps done and saved.")
        self._signals.hand_over(number)
        self.release()
        raise SystemExit(self._signals.exit_status(number))

    def _stop_signal(self) -> int | None:
        return self._group.stopped_by if self._group else self._run.status.stop_signal


class _Call:
    """One call of `run.steps`, `learn` or `fit`."""

    def __init__(self, wanted: int | range) -> None:
        self.wanted = wanted
        self.callers = source.callers(without=source.FRAMEWORKS)
        #: Changes when an exception reaches the prompt.
        self.last_uncaught = id(getattr(sys, "last_value", None))
        #: How it was left. It counts as cut off until something better is known.
        self.exit = Exit.UNKNOWN
        #: The step that the script had been given and had not completed.
        self.open_step: int | None = None
        #: The script has asked for that step again.
        self.repeats_step = False
        #: It was over before the checkpoint.
        self.was_skipped = False
        #: It only takes up the last loop again, which a resumed script will call but once.
        self.is_retry = False


class Loops:
    """A run's loops, one after the other."""

    def __init__(self, run: OpenRun, tracked: TrackedState, mistakes: LoopMistakes) -> None:
        self._run = run
        self._tracked = tracked
        self._mistakes = mistakes
        self._last: _Call | None = None
        #: The place among the run's loops of each call over a total, by where it was made and what it wanted.
        self._places: dict[tuple[object, ...], int] = {}
        self._guards_read: Counter[tuple[int, int, str]] = Counter()
        #: Of the `run.steps` under way: where the script called it, and how to close it.
        self._made_at: list[source.Call] = []
        self._close: Callable[[], None] = lambda: None

    def steps(self, wanted: int | range, schedule: Schedule) -> Steps:
        made_at = source.callers()
        if self._run.position.is_in_loop and source.has_left(self._made_at, made_at):
            self._close()  # a variable has kept its iterator alive
        if self._run.position.is_in_loop:
            raise UsageError("run.steps is already running. Use range() for an inner loop.")
        steps = Steps(self, self._mistakes, wanted, self._turns(wanted, schedule))
        self._made_at, self._close = made_at, steps.weak_close()
        return steps

    def end_loop(self) -> None:
        position = self._run.position
        if not position.is_in_loop:
            raise UsageError(
                "run.end_loop ends a loop over run.steps, and none is running. "
                "To stop learn or fit, use the framework's own early stopping."
            )
        position.ended_loops.add(len(position.loop_totals) - 1)

    @property
    def is_ended(self) -> bool:
        return len(self._run.position.loop_totals) - 1 in self._run.position.ended_loops

    def is_replaying(self) -> bool:
        """A checkpoint that the script saved outside its loops also holds what it had guarded on the way there."""
        position, resume = self._run.position, self._run.resume
        if resume.is_replaying_to_loop or resume.is_finished:
            return True
        if position.last_end[0] != len(position.loop_totals):
            return False
        guard = (*position.last_end, frames.script_frame().f_code.co_name)
        self._guards_read[guard] += 1
        return self._guards_read[guard] <= position.guards_passed.get(guard, 0)

    def note_checkpoint(self) -> None:
        position = self._run.position
        if self._guards_read and (position.loop_totals or not self._mistakes.is_in_own_loop()):
            passed = self._guards_read | Counter(position.guards_passed)
            position.guards_passed = {guard: count for guard, count in passed.items() if guard[:2] == position.last_end}

    def note_step_set(self, step: int) -> None:
        """After a step has raised, setting `run.step` to it lets the next loop repeat it."""
        if self._last and self._last.open_step == step:
            is_within_step = self._run.position.is_in_loop and not source.has_left(self._made_at, source.callers())
            self._last.repeats_step = not is_within_step

    def note_left(self, how: Exit) -> None:
        if self._last:
            self._last.exit = how

    def count_remaining(self, wanted: int | range, has_begun: bool) -> int:
        position = self._run.position
        index = len(position.loop_totals)
        if self._last and (has_begun or self._is_retry(_Call(wanted))):
            return self._limit(index - 1, position.loop_totals[-1]) - position.loop_next + self._last.repeats_step
        plan = self._plan(wanted)
        return 0 if plan.is_over else self._limit(index, plan.total) - position.loop_next

    def enter_frameworks_loop(self) -> bool:
        """True if it takes the place of the last, which raised."""
        position, resume = self._run.position, self._run.resume
        call = _Call(FRAMEWORKS_LOOP)
        if resume.is_finished:
            self._mistakes.check_finished_run_had(FRAMEWORKS_LOOP)
        self._begin_call(call)
        if not call.is_retry:
            position.loop_totals.append(FRAMEWORKS_LOOP)
        number = len(position.loop_totals)
        if resume.is_replaying and len(resume.state.loop_totals) < number:
            self.go_on()
        call.was_skipped = resume.is_replaying and number < len(resume.state.loop_totals)
        return call.is_retry

    def go_on(self) -> None:
        """The replay is over."""
        self._tracked.finish_restoring()
        self._run.resume.go_on()

    def _begin_call(self, call: _Call) -> None:
        last, status = self._last, self._run.status
        call.is_retry = self._is_retry(call)
        self._last = call
        # Whoever caught the exit of a Ctrl-C and loops again wants to go on. A scheduler's signal stands.
        was_answered = status.has_stopped_a_loop or process.is_interactive()
        if was_answered and status.stop_signal == signal.SIGINT and not self._run.group:
            status.stop_signal, status.has_stopped_a_loop = None, False
        if last and last.was_skipped:
            self._mistakes.check_code_between(last.callers, call.callers, self._tracked.keeps_changes_to)
        if last is None or last.open_step is None:
            return
        goes_on_counting = isinstance(call.wanted, int) and call.wanted != FRAMEWORKS_LOOP
        if call.is_retry or (last.exit is Exit.EXCEPTION and goes_on_counting):
            if last.repeats_step:
                self._run.resume.repeat_step()
            else:
                self._mistakes.warn_of_skipped_step(last.open_step)

    def _is_retry(self, call: _Call) -> bool:
        last = self._last
        return last is not None and last.wanted == call.wanted and self._follows_failure(call, last.callers)

    def _follows_failure(self, call: _Call, earlier: list[source.Call]) -> bool:
        """Whether it repeats the call that was made at `earlier`, because the last loop was cut off."""
        last = self._last
        if last is None or last.exit is Exit.BREAK or last.was_skipped:
            return False
        if process.is_interactive() and call.last_uncaught != last.last_uncaught:
            return True
        if earlier == call.callers:
            return source.is_retried(call.callers)
        return earlier[-1:] == call.callers[-1:] and source.is_in_handler(call.callers, earlier)

    def _take_back_loops(self, call: _Call) -> bool:
        """A retry may begin at an earlier loop, or want another total. Totals share one count, so no step repeats."""
        position = self._run.position
        count = len(position.loop_totals)
        place = self._places.get((*call.callers, call.wanted))
        if place is None and process.is_interactive():
            place = count - 1
        if place is None or not isinstance(call.wanted, int) or not self._follows_failure(call, call.callers):
            return False
        loops = [position.loops.get(index) for index in range(place, count)]
        if not all(loop and not loop.is_range for loop in loops):
            return False
        del position.loop_totals[place:]
        position.loops = {index: loop for index, loop in position.loops.items() if index < place}
        return True

    def _plan(self, wanted: int | range) -> Plan:
        resume = self._run.resume
        return self._run.position.plan(wanted, resume.is_replaying, resume.is_at_fork_point)

    def _limit(self, index: int, total: int) -> int:
        run, position = self._run, self._run.position
        if run.resume.is_finished or index in position.ended_loops:
            return min(total, position.loop_next)
        if position.loop_limit is None or run.group:  # the other ranks would not know of the limit
            return total
        return min(total, position.loop_limit)

    def _enter(self, call: _Call) -> bool:
        """False for an earlier phase of the program, which was over before the checkpoint."""
        run, position, resume, tracked = self._run, self._run.position, self._run.resume, self._tracked
        is_repeated = not self._is_retry(call) and self._take_back_loops(call)
        self._begin_call(call)
        if call.is_retry:
            if process.is_interactive() and position.latest_loop:
                run.folder.text.note(f"the loop goes on at step {position.latest_loop.step_at(position.loop_next):,}.")
            tracked.follow_into_callees()
            return True
        plan = self._plan(call.wanted)
        if not is_repeated:
            self._mistakes.check_plan(call.wanted, plan)
        is_first = not (position.loop_totals or is_repeated)
        self._places[(*call.callers, call.wanted)] = len(position.loop_totals)
        position.loops[len(position.loop_totals)] = plan.loop
        position.loop_totals.append(plan.total)
        tracked.follow_into_callees()
        if plan.is_over:
            call.was_skipped = resume.is_replaying
            return False

        position.saved_totals, position.saved_loops = [], {}
        tracked.begin_loop()
        if resume.is_replaying:
            is_after_set_up = not resume.state.loop_totals
            if 0 < position.loop_next < plan.total:
                self._mistakes.check_something_is_tracked()
            tracked.undo_later_set_up(self._mistakes.has_asked_for_step)
            self.go_on()
            position.clock.set_time(resume.state.step)
        else:
            is_after_set_up = run.checkpointer.last_step is not None
            if is_first and not is_after_set_up:
                tracked.rehearse()
        if is_first and is_after_set_up and not position.loop_next:
            # A checkpoint of the set-up could not know that a loop would follow, or which rows would be the loop's.
            tracked.save_between_steps()
            run.checkpointer.wait()
        return True

    def _turns(self, wanted: int | range, schedule: Schedule) -> Generator[int, None, None]:
        run, position, recorder = self._run, self._run.position, self._run.folder.recorder
        call = _Call(wanted)
        if not self._enter(call):
            call.exit = Exit.BREAK
            return
        if schedule.is_set:
            self._mistakes.check_loop_line()
        index = len(position.loop_totals) - 1
        counter = position.loops[index]
        total = self._limit(index, position.loop_totals[index])
        consumer = frames.loop_consumer()

        def before_save(done: int) -> None:
            # A script that asks for no checkpoints and no resume may use the loop just to count.
            if schedule.is_set or (run.request.resume and position.loop_next < total):
                self._mistakes.check_something_is_tracked()

        loop = StepLoop(run, self._tracked, schedule, before_save, stops_with_ranks=True)
        done = counter.count_before(position.loop_next)
        if not call.is_retry or position.saved_turns == position.loop_next:
            loop.saved_at = done
        loop.plan(done)
        shows_bar = "stdout" in run.request.config.views and not run.rank
        bar = ProgressBar(run.request.title, done, counter.count_before(total), shows_bar)
        run.observers.before_end.add(bar.close, first=True)
        try:
            position.is_in_loop = True
            loop.listen()
            bar.open()
            while True:
                is_last = position.loop_next >= total
                loop.pause(done, is_last)
                if is_last:
                    break
                call.open_step = position.begin_turn(counter)
                yield call.open_step
                call.open_step = recorder.mark = None
                if run.status.has_ended:
                    run.status.check_not_ended("The next step of run.steps")
                done += 1
                bar.update(done)
                if index in position.ended_loops:
                    total = position.loop_next
            call.exit = Exit.BREAK
            loop.save_unless_saved(done)
            loop.finish(done)
        except GeneratorExit:
            if call.exit is Exit.UNKNOWN:
                call.exit = frames.loop_exit(consumer)
            self._note_early_exit(call, loop, counter.count_before(position.loop_next))
            raise
        finally:
            position.is_in_loop = False
            recorder.mark = None
            loop.release()
            bar.close()
            run.observers.before_end.remove(bar.close)

    def _note_early_exit(self, call: _Call, loop: StepLoop, done: int) -> None:
        """Python ignores whatever is raised here."""
        position, text = self._run.position, self._run.folder.text
        if not self._run.status.is_open:
            return
        if self.is_ended and call.exit is not Exit.EXCEPTION:
            call.exit = Exit.BREAK
            position.last_end = (len(position.loop_totals), done)
            try:
                loop.save(done)
                self._run.checkpointer.wait()
            except CheckpointError as error:
                text.warn(f"{error} Leave out `break` after run.end_loop(), so that such a failure raises.")
        elif call.exit is Exit.EXCEPTION and call.open_step is not None and process.is_interactive():
            text.note(f"step {call.open_step:,} has raised. To repeat it, set run.step = {call.open_step} first.")


class Steps(Iterator[int]):
    """What `run.steps` returns. It has a length, for progress bars such as tqdm's."""

    def __init__(
        self, loops: Loops, mistakes: LoopMistakes, wanted: int | range, turns: Generator[int, None, None]
    ) -> None:
        self._loops = loops
        self._mistakes = mistakes
        self._wanted = wanted
        self._turns = turns
        #: `list` and its like ask for both the iterator and the length, in one call.
        self._asked: dict[str, tuple[int, int]] = {}

    def __iter__(self) -> Iterator[int]:
        self._note_asked("iterator")
        return self._take_turns()

    def __next__(self) -> int:
        return next(self._turns)

    def __len__(self) -> int:
        """How many steps remain."""
        state = inspect.getgeneratorstate(self._turns)
        if state == inspect.GEN_CLOSED:
            return 0
        remaining = self._loops.count_remaining(self._wanted, has_begun=state != inspect.GEN_CREATED)
        if remaining > 0:
            self._note_asked("length")
        return min(max(remaining, 0), sys.maxsize)

    def close(self) -> None:
        if inspect.getgeneratorstate(self._turns) == inspect.GEN_SUSPENDED:
            self._loops.note_left(Exit.BREAK)
        self._turns.close()

    def weak_close(self) -> Callable[[], None]:
        """A `for` closes the generator by dropping it, so the run must not hold it."""
        turns = weakref.ref(self._turns)
        return lambda: generator.close() if (generator := turns()) else None

    def _take_turns(self) -> Iterator[int]:
        """`break` closes this, even if a variable holds the steps. They may then be taken up again, unless ended."""
        try:
            for step in self._turns:  # noqa: UP028
                yield step
        finally:
            if self._loops.is_ended:
                self._turns.close()

    def _note_asked(self, what: str) -> None:
        caller = sys._getframe(1).f_back
        self._asked[what] = (id(caller), caller.f_lasti if caller else 0)
        if self._asked.get("iterator") == self._asked.get("length"):
            self._mistakes.warn_of_listed_steps()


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
