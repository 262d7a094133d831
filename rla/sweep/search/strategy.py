"""What a search does next, given the scores so far. It reads and writes nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from rla.sweep.search.plan import Plan
from rla.sweep.search.ranking import Pick, contenders, is_noisy, rank
from rla.sweep.search.space import key_of
from rla.sweep.values import Cell

EXPLORE, RACE, TEST = "explore", "race", "test"
#: Tuning counts its seeds from 0, and no budget takes it this far.
FIRST_TEST_SEED = 10_000

_ROUNDS = 3


class Step(NamedTuple):
    """Trials that are chosen together: a new setting, a round of the race, or the winner's test."""

    kind: str
    #: As it stood then. A larger one opens a new race.
    budget: int
    picks: list[Pick]
    winner: Cell | None = None


def tuning_picks(steps: Sequence[Step]) -> list[Pick]:
    """All that the choice rests on."""
    return [pick for step in steps if step.kind != TEST for pick in step.picks]


def final_test(plan: Plan, steps: Sequence[Step]) -> Step | None:
    """The last step, if the plan asks for no more."""
    is_spent = len(tuning_picks(steps)) >= plan.budget
    if is_spent and steps[-1].kind == TEST and len(steps[-1].picks) >= plan.test_seeds:
        return steps[-1]
    return None


def next_step(plan: Plan, steps: Sequence[Step], at_a_time: int = 1) -> Step | None:
    """None while scores must be awaited, and at the end. New settings fill up to `at_a_time` places."""
    tuning = tuning_picks(steps)
    pending = sum(pick.score is None for pick in tuning)
    if pending < at_a_time and _may_explore(plan, steps, tuning):
        from rla.sweep.search.sampling import propose

        setting = propose(plan, tuning)
        if setting is not None:
            return Step(EXPLORE, plan.budget, [Pick(setting, seed) for seed in plan.seeds])
    if pending or not contenders(tuning) or final_test(plan, steps):
        return None
    if len(tuning) < plan.budget:
        return _race(plan, steps, tuning)
    return _test(plan, steps, tuning)


def _may_explore(plan: Plan, steps: Sequence[Step], tuning: list[Pick]) -> bool:
    left_after = plan.budget - len(tuning) - len(plan.seeds)
    rounds = _rounds(plan, steps)
    if left_after < 0 or any(pick.score is None for step in rounds for pick in step.picks):
        return False
    if not tuning or (not rounds and left_after >= _kept_for_race(plan, steps)):
        return True
    field = contenders(tuning)
    if not field:
        return all(pick.score is not None for pick in tuning)
    return not is_noisy(field)


def _rounds(plan: Plan, steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.kind == RACE and step.budget == plan.budget]


def _kept_for_race(plan: Plan, steps: Sequence[Step]) -> int:
    """Once the budget was raised after a race, the next gets a third of what was added, up to its full share."""
    share = round(plan.race_share * plan.budget)
    raced = sum(len(step.picks) for step in steps if step.kind == RACE)
    added = plan.budget - len(tuning_picks([step for step in steps if step.budget != plan.budget]))
    return max(share - raced, min(share, added // 3))


def _race(plan: Plan, steps: Sequence[Step], tuning: list[Pick]) -> Step:
    """Each round has a third of the race's trials, and half the settings of the one before."""
    done = len(_rounds(plan, steps))
    left = plan.budget - len(tuning)
    size = max(math.ceil(left / max(_ROUNDS - done, 1)), min(left, 2))
    field = rank(plan.space, tuning)
    leaders = [contender.setting for contender in field[: max(min(size, len(field)) >> done, 2)]]
    entries = [(setting, _further_seeds(plan, setting, steps)) for setting in leaders]
    picks = [Pick(setting, next(seeds)) for setting, seeds in itertools.islice(itertools.cycle(entries), size)]
    return Step(RACE, plan.budget, picks)


def _further_seeds(plan: Plan, setting: Cell, steps: Sequence[Step]) -> Iterator[str]:
    """All settings take them in the same order, so that they meet on equal terms."""
    used = {pick.seed for pick in tuning_picks(steps) if key_of(pick.setting) == key_of(setting)}
    used |= {pick.seed for step in steps if step.kind == TEST for pick in step.picks}
    yield from (seed for seed in plan.seeds if seed not in used)
    yield from _numbers_from(0, {*used, *plan.seeds})


def _test(plan: Plan, steps: Sequence[Step], tuning: list[Pick]) -> Step:
    winner = steps[-1].winner
    if winner is None:
        winner = rank(plan.space, tuning)[0].setting
    seeds = itertools.islice(_numbers_from(FIRST_TEST_SEED, {pick.seed for pick in tuning}), plan.test_seeds)
    return Step(TEST, plan.budget, [Pick(winner, seed) for seed in seeds], winner)


def _numbers_from(first: int, taken: Collection[str]) -> Iterator[str]:
    numbers = {seed.lstrip("0") or "0" for seed in taken}
    return (seed for seed in map(str, itertools.count(first)) if seed not in numbers)
