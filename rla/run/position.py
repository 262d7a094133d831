"""Where a run stands. Its step may be counted by `run.steps`, by the program, or by `run.log`."""

from __future__ import annotations

from rla.metrics.clock import TimeStepHolder


class Position:
    def __init__(self, clock: TimeStepHolder) -> None:
        self.clock = clock
        #: The first step that `run.steps` has not yet yielded.
        self.loop_next = 0
        #: The total of each call of `run.steps` so far.
        self.loop_totals: list[int] = []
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

    def go_to(self, step: int, loop_next: int) -> None:
        self.clock.time, self.loop_next = step, loop_next
        self._has_numbered_a_row = False

    @property
    def checkpoint_step(self) -> int:
        # Inside the loop, the program may set the clock to another axis, such as environment steps.
        return self.loop_next - 1 if self.is_in_loop else self.clock.time

    @property
    def next_step(self) -> int:
        if self.loop_totals:
            return self.loop_next
        return self.clock.time + (self.clock.is_driven or self._has_numbered_a_row)

    @property
    def loop_resumes_at(self) -> int:
        """Before any loop, a checkpoint at step 0 is of the untrained state: step 0 is still to come."""
        is_counted_by_hand = not self.loop_totals and self.clock.is_driven and self.clock.time > 0
        return self.next_step if is_counted_by_hand else self.loop_next

    @property
    def is_within_step(self) -> bool:
        return self.clock.is_driven and not self.is_between_steps
