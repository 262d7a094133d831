"""Decides which turns of a `run.steps` loop remain, and refuses a range that does not fit the checkpoint."""

from __future__ import annotations

from typing import NamedTuple

from rla.errors import CheckpointError
from rla.run.core import RunCore
from rla.run.position import Loop, Position


class Plan(NamedTuple):
    loop: Loop
    #: The loop ends when the run has had so many turns.
    total: int
    #: It was over before the checkpoint, so training goes on in a later loop.
    is_over: bool
    warning: str | None = None


def plan_loop(core: RunCore, wanted: int | range) -> Plan:
    """For the run's next loop. Changes nothing."""
    position = core.position
    index, last_saved = len(position.loop_totals), len(position.saved_totals) - 1
    loops = [*position.saved_loops.values(), *position.loops.values()]
    if isinstance(wanted, int) and not any(loop.is_range for loop in loops):
        return _plan_among_totals(core, wanted)
    if index < last_saved:
        return _plan_earlier_loop(core, wanted)
    if index == last_saved and index in position.saved_loops:
        return _plan_saved_loop(core, position.saved_loops[index], wanted)
    return _plan_new_loop(position, wanted)


def _plan_among_totals(core: RunCore, total: int) -> Plan:
    """Loops over totals share one count, so a script may split or join them between two starts."""
    position = core.position
    totals = [*position.loop_totals, total]
    loop = position.saved_loops.get(len(totals) - 1, Loop(position.loop_next, position.loop_next))
    was_over = core.resumption is not None and position.saved_totals[:-1][: len(totals)] == totals
    return Plan(loop, total, is_over=was_over or total < position.loop_next)


def _plan_new_loop(position: Position, wanted: int | range) -> Plan:
    if isinstance(wanted, int):
        return _plan(position, Loop(position.loop_next, max(position.loop_step + 1, 0)), wanted)
    was_counted_by_hand = not position.loop_totals and position.loop_next > 0
    if was_counted_by_hand and (wanted.step > 0 or position.loop_step in wanted):
        return _plan_after_last_step(position, wanted)
    return _plan(position, Loop(position.loop_next, wanted.start, wanted.step), wanted)


def _plan_earlier_loop(core: RunCore, wanted: int | range) -> Plan:
    position = core.position
    index = len(position.loop_totals)
    saved, last = (position.saved_loops.get(at) for at in (index, len(position.saved_totals) - 1))
    if saved and _fits(saved, wanted, index):
        plan = _plan(position, saved, wanted)
        if plan.total == position.saved_totals[index] or core.is_at_fork_point:
            return plan._replace(is_over=True)
    if core.is_at_fork_point and last and _fits(last, wanted, index):
        return _plan(position, last, wanted)  # the fork's script leaves out its parent's first loops
    raise CheckpointError(
        f"Loop {index + 1} of the run was {_as_saved(position, index)}, and was over at the checkpoint. "
        f"It is now run.steps({wanted!r}). Put it back as it was, or start a new run."
    )


def _plan_saved_loop(core: RunCore, saved: Loop, wanted: int | range) -> Plan:
    position = core.position
    index = len(position.loop_totals)
    values = range(wanted) if isinstance(wanted, int) else wanted
    is_remainder = (values.start, values.step) == (saved.step_at(position.loop_next), saved.stride)
    if is_remainder or _fits(saved, wanted, index):
        return _plan(position, saved, wanted)
    change = f"The checkpoint was saved in {_as_saved(position, index)}, and the loop is now run.steps({wanted!r})."
    if not core.is_at_fork_point:
        raise CheckpointError(f"{change} Only its stop may change. Put the start and stride back, or fork the run.")
    if position.loop_next == saved.first_turn:
        return _plan(position, Loop(position.loop_next, values.start, values.step), values)
    warning = f"{change} The fork goes on with the values after {position.loop_step:,}."
    return _plan_after_last_step(position, values)._replace(warning=warning)


def _plan_after_last_step(position: Position, values: range) -> Plan:
    just_past = position.loop_step + (1 if values.step > 0 else -1)
    done = min(_length(values.start, just_past, values.step), _length(values.start, values.stop, values.step))
    return _plan(position, Loop(position.loop_next - done, values.start, values.step), values)


def _plan(position: Position, loop: Loop, wanted: int | range) -> Plan:
    stop = wanted if isinstance(wanted, int) else wanted.stop
    total = loop.first_turn + _length(loop.start, stop, loop.stride)
    return Plan(loop._replace(is_range=isinstance(wanted, range)), total, is_over=total < position.loop_next)


def _fits(saved: Loop, wanted: int | range, index: int) -> bool:
    if isinstance(wanted, range):
        return (wanted.start, wanted.step) == (saved.start, saved.stride)
    # A total goes on from wherever the loops before it ended.
    return not saved.is_range or (saved.stride == 1 and (saved.start == 0 or index > 0))


def _as_saved(position: Position, index: int) -> str:
    loop = position.saved_loops.get(index)
    if loop is None:
        return "a call of learn or fit"
    values = loop.steps_before(position.saved_totals[index])
    return f"run.steps({values if loop.is_range else values.stop!r})"


def _length(start: int, stop: int, stride: int) -> int:
    """That of the range. `len` fails above `sys.maxsize`."""
    return max(-((start - stop) // stride), 0)
