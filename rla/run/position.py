"""Where a run stands. Its step may be counted by `run.steps`, by the program, or by `run.log`."""

from __future__ import annotations

from typing import NamedTuple

from rla.metrics.clock import TimeStepHolder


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
        #: How many turns the latest checkpoint holds.
        self.saved_turns = 0
        #: `loop_next` as of the latest turn over a range. Unlike the step, it orders what the ranks log.
        self.range_turn = 0
        #: Where the loop was left by a run that finished, and is now only being replayed.
        self.loop_limit: int | None = None
        self.is_in_loop = False
        #: The loop's last step is complete, and the program has not had control since.
        self.is_between_steps = False
        self._has_numbered_a_row = False

    def number_next_row(self) -> None:
        """Rows count 0, 1, 2, ... for as long as nothing else sets the step."""
        if not self.clock.is_driven:
            self.clock.time += self._has_numbered_a_row
            self._has_numbered_a_row = True

    def go_to(self, step: int, loop_next: int, loop_step: int, totals: list[int], loops: dict[int, Loop]) -> None:
        self.clock.time, self.loop_step = step, loop_step
        self.loop_next = self.saved_turns = loop_next
        self.saved_totals, self.saved_loops = totals, loops
        self._has_numbered_a_row = False

    def begin_turn(self, loop: Loop) -> int:
        """Returns its step."""
        self.loop_step = loop.step_at(self.loop_next)
        # The clock first: another thread tells the ranks of both.
        self.clock.set_time(self.loop_step)
        self.loop_next += 1
        if loop.is_range:
            self.range_turn = self.loop_next
        return self.loop_step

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
        return self.clock.time + (self.clock.is_driven or self._has_numbered_a_row)

    @property
    def loop_resumes_at(self) -> int:
        """Before any loop, a checkpoint at step 0 is of the untrained state: step 0 is still to come."""
        is_counted_by_hand = not self.loop_totals and self.clock.is_driven and self.clock.time > 0
        return self.next_step if is_counted_by_hand else self.loop_next

    @property
    def is_within_step(self) -> bool:
        return self.clock.is_driven and not self.is_between_steps
