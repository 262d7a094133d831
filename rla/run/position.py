"""Where a run stands, and which turns of its next loop remain.

The step may be counted by `run.steps`, by the program, or by `run.log`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from rla.errors import CheckpointError
from rla.metrics.clock import TimeStepHolder

#: Among the totals of a run's loops: a call of `learn` or `fit`.
FRAMEWORKS_LOOP = -1


class Loop(NamedTuple):
    """One call of `run.steps`. Turns are counted from 0 across all of a run's loops, and only go up."""

    first_turn: int
    #: The step of that turn.
    start: int
    stride: int = 1
    #: False for a total. In a run that has only those, each turn is its own step.
    is_range: bool = False

    def step_at(self, turn: int) -> int:
        return self.start + (turn - self.first_turn) * self.stride

    def steps_before(self, turn: int) -> range:
        return range(self.start, self.step_at(turn), self.stride)

    def count_before(self, turn: int) -> int:
        """What `checkpoint_every` and the progress bar count. A total includes the steps of earlier loops."""
        return turn - self.first_turn if self.is_range else self.step_at(turn)


class Plan(NamedTuple):
    loop: Loop
    #: The loop ends when the run has had so many turns.
    total: int
    #: It was over before the checkpoint, so training goes on in a later loop.
    is_over: bool
    warning: str | None = None


class Position:
    def __init__(self, clock: TimeStepHolder) -> None:
        self.clock = clock
        #: The first turn that `run.steps` has not yet begun, and the step that it yielded last.
        self.loop_next = 0
        self.loop_step = -1
        #: For each loop so far, the turn at which it ends.
        self.loop_totals: list[int] = []
        #: Those that are calls of `run.steps`, by their place in `loop_totals`.
        self.loops: dict[int, Loop] = {}
        #: The same two as the checkpoint has them, until a loop goes on from it.
        self.saved_totals: list[int] = []
        self.saved_loops: dict[int, Loop] = {}
        #: The places of those that `run.end_loop` has ended.
        self.ended_loops: set[int] = set()
        #: How many turns the latest checkpoint holds.
        self.saved_turns = 0
        #: `loop_next` as of the latest turn over a range. Unlike the step, it orders what the ranks log.
        self.range_turn = 0
        #: Where the loop was left by a sweep's run that finished, and is now only being replayed.
        self.loop_limit: int | None = None
        #: How many loops there had been when one last came to its end, and how many steps it had done.
        self.last_end = (0, 0)
        #: How often each function had read `run.is_replaying` since such an end, when the script saved a checkpoint.
        self.guards_passed: dict[tuple[int, int, str], int] = {}
        self.is_in_loop = False
        #: The loop's last step is complete, and the program has not had control since.
        self.is_between_steps = False
        self.has_numbered_a_row = False

    def number_next_row(self) -> None:
        """Rows count 0, 1, 2, ... for as long as nothing else sets the step."""
        if not self.clock.is_driven:
            self.clock.time += self.has_numbered_a_row
            self.has_numbered_a_row = True

    def begin_turn(self, loop: Loop) -> int:
        """Returns its step."""
        self.loop_step = loop.step_at(self.loop_next)
        # The clock first: another thread tells the ranks of both.
        self.clock.set_time(self.loop_step)
        self.loop_next += 1
        if loop.is_range:
            self.range_turn = self.loop_next
        return self.loop_step

    @contextlib.contextmanager
    def at_step(self, step: Any) -> Iterator[None]:
        """A checkpoint carries the current step. This is for saving one that carries another."""
        earlier = self.clock.time, self.clock.is_driven
        try:
            self.clock.set_time(step)
            yield
        finally:
            self.clock.time, self.clock.is_driven = earlier

    @property
    def latest_loop(self) -> Loop | None:
        return self.loops.get(len(self.loop_totals) - 1)

    @property
    def loop_stop(self) -> int | None:
        """The step at which the latest loop ends, if it counts upwards."""
        loop = self.latest_loop
        return loop.step_at(self.loop_totals[-1]) if loop and loop.stride > 0 else None

    @property
    def repeats_a_step(self) -> bool:
        """Whether an earlier loop had the current step too."""
        earlier = list(self.loops.items())[:-1] if self.is_in_loop else []
        return any(self.loop_step in loop.steps_before(self.loop_totals[index]) for index, loop in earlier)

    @property
    def checkpoint_step(self) -> int:
        # Inside the loop, the program may set the clock to another axis, such as environment steps.
        return self.loop_step if self.is_in_loop else self.clock.time

    @property
    def next_step(self) -> int:
        if (loop := self.latest_loop) and loop.is_range:
            return loop.step_at(self.loop_next)
        if self.loop_totals:
            return max(self.loop_step + 1, 0)
        return self.clock.time + (self.clock.is_driven or self.has_numbered_a_row)

    @property
    def loop_resumes_at(self) -> int:
        """Before any loop, a checkpoint at step 0 is of the untrained state: step 0 is still to come."""
        is_counted_by_hand = not self.loop_totals and self.clock.is_driven and self.clock.time > 0
        return self.next_step if is_counted_by_hand else self.loop_next

    @property
    def is_within_step(self) -> bool:
        return self.clock.is_driven and not self.is_between_steps

    # Planning changes nothing. It refuses a range that does not fit the checkpoint.

    def plan(self, wanted: int | range, is_replaying: bool, is_fork_point: bool) -> Plan:
        """For the run's next loop."""
        index = len(self.loop_totals)
        last_saved = len(self.saved_totals) - 1
        loops = [*self.saved_loops.values(), *self.loops.values()]
        if isinstance(wanted, int) and not any(loop.is_range for loop in loops):
            return self._plan_among_totals(wanted, is_replaying)
        if index < last_saved:
            return self._plan_earlier_loop(wanted, is_fork_point)
        if index == last_saved and index in self.saved_loops:
            return self._plan_saved_loop(wanted, is_fork_point)
        return self._plan_new_loop(wanted)

    def _plan_among_totals(self, total: int, is_replaying: bool) -> Plan:
        """Loops over totals share one count, so a script may split or join them between two starts."""
        totals = [*self.loop_totals, total]
        loop = self.saved_loops.get(len(totals) - 1, Loop(self.loop_next, self.loop_next))
        was_over = is_replaying and self.saved_totals[:-1][: len(totals)] == totals
        return Plan(loop, total, is_over=was_over or total < self.loop_next)

    def _plan_new_loop(self, wanted: int | range) -> Plan:
        if isinstance(wanted, int):
            return self._plan(Loop(self.loop_next, max(self.loop_step + 1, 0)), wanted)
        was_counted_by_hand = not self.loop_totals and self.loop_next > 0
        if was_counted_by_hand and (wanted.step > 0 or self.loop_step in wanted):
            return self._plan_after_last_step(wanted)
        return self._plan(Loop(self.loop_next, wanted.start, wanted.step), wanted)

    def _plan_earlier_loop(self, wanted: int | range, is_fork_point: bool) -> Plan:
        index = len(self.loop_totals)
        saved = self.saved_loops.get(index)
        if saved and _fits(saved, wanted, index):
            plan = self._plan(saved, wanted)
            if plan.total == self.saved_totals[index] or is_fork_point:
                return plan._replace(is_over=True)
        last = self.saved_loops.get(len(self.saved_totals) - 1)
        if is_fork_point and last and _fits(last, wanted, index):
            return self._plan(last, wanted)  # the fork's script leaves out its parent's first loops
        raise CheckpointError(
            f"Loop {index + 1} of the run was {self._as_saved(index)}, and was over at the checkpoint. "
            f"It is now run.steps({wanted!r}). Put it back as it was, or start a new run."
        )

    def _plan_saved_loop(self, wanted: int | range, is_fork_point: bool) -> Plan:
        index = len(self.loop_totals)
        saved = self.saved_loops[index]
        values = range(wanted) if isinstance(wanted, int) else wanted
        is_remainder = (values.start, values.step) == (saved.step_at(self.loop_next), saved.stride)
        if is_remainder or _fits(saved, wanted, index):
            return self._plan(saved, wanted)
        change = f"The checkpoint was saved in {self._as_saved(index)}, and the loop is now run.steps({wanted!r})."
        if not is_fork_point:
            raise CheckpointError(f"{change} Only its stop may change. Put the start and stride back, or fork the run.")
        if self.loop_next == saved.first_turn:
            return self._plan(Loop(self.loop_next, values.start, values.step), values)
        warning = f"{change} The fork goes on with the values after {self.loop_step:,}."
        return self._plan_after_last_step(values)._replace(warning=warning)

    def _plan_after_last_step(self, values: range) -> Plan:
        just_past = self.loop_step + (1 if values.step > 0 else -1)
        done = min(_length(values.start, just_past, values.step), _length(values.start, values.stop, values.step))
        return self._plan(Loop(self.loop_next - done, values.start, values.step), values)

    def _plan(self, loop: Loop, wanted: int | range) -> Plan:
        stop = wanted if isinstance(wanted, int) else wanted.stop
        total = loop.first_turn + _length(loop.start, stop, loop.stride)
        return Plan(loop._replace(is_range=isinstance(wanted, range)), total, is_over=total < self.loop_next)

    def _as_saved(self, index: int) -> str:
        loop = self.saved_loops.get(index)
        if loop is None:
            return "a call of learn or fit"
        values = loop.steps_before(self.saved_totals[index])
        return f"run.steps({values if loop.is_range else values.stop!r})"


def _fits(saved: Loop, wanted: int | range, index: int) -> bool:
    if isinstance(wanted, range):
        return (wanted.start, wanted.step) == (saved.start, saved.stride)
    # A total goes on from wherever the loops before it ended.
    return not saved.is_range or (saved.stride == 1 and (saved.start == 0 or index > 0))


def _length(start: int, stop: int, stride: int) -> int:
    """That of the range. `len` fails above `sys.maxsize`."""
    return max(-((start - stop) // stride), 0)
