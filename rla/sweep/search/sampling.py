"""Asks an Optuna sampler for the next setting. The study is built anew from the trials, so it needs no storage."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from rla.sweep.distributions import uniform
from rla.sweep.search.plan import Plan
from rla.sweep.search.ranking import Pick, contenders
from rla.sweep.search.space import Numbers, Options, Point, key_of
from rla.sweep.values import Cell

#: Before another way to an untried setting is taken.
_ASKS, _DRAWS = 5, 200


def propose(plan: Plan, picks: Sequence[Pick]) -> Cell | None:
    """A setting that has not been tried, or None if there is none. The same scores give the same one."""
    tried = {key_of(pick.setting): pick.setting for pick in picks}
    points = {key: point for key, setting in tried.items() if (point := plan.space.locate(setting)) is not None}
    if len(points) >= plan.space.size:
        return None
    seed = int(uniform(plan.sample_seed, "", len(picks)) * 2**31)
    with _quiet():
        candidates = itertools.chain(_asked(plan, picks, points, seed), _drawn(plan, seed))
        return next((setting for setting in candidates if key_of(setting) not in tried), None)


def _asked(plan: Plan, picks: Sequence[Pick], points: dict[str, Point], seed: int) -> Iterator[Cell]:
    distributions = {str(number): _distribution(axis) for number, axis in enumerate(plan.space.axes)}
    at_random = min(max(plan.budget // len(plan.seeds) // 4, 3), 10)
    study = optuna.create_study(direction="maximize", sampler=_sampler(plan.sampler, seed, at_random))
    means = {key_of(contender.setting): contender.mean for contender in contenders(picks)}
    for key, point in points.items():
        study.add_trial(
            optuna.trial.create_trial(
                # The samplers keep away from a trial that is running.
                state=TrialState.COMPLETE if key in means else TrialState.RUNNING,
                value=means.get(key),
                params=dict(zip(distributions, point, strict=True)),
                distributions=distributions,
            )
        )
    if len(points) >= at_random and (overlooked := _overlooked(plan, list(points.values()))):
        study.enqueue_trial(overlooked)
    for _ in range(_ASKS):
        params = study.ask(distributions).params
        yield plan.space.setting_at([params[name] for name in distributions])


def _drawn(plan: Plan, seed: int) -> Iterator[Cell]:
    for index in range(_DRAWS):
        yield plan.space.draw(seed, index)
    if plan.space.size <= 2 * plan.budget:
        yield from plan.space.every_setting()


def _overlooked(plan: Plan, points: list[Point]) -> dict[str, int]:
    """By axis, a listed value that no trial has had, such as one that was just added."""
    found = {}
    for number, axis in enumerate(plan.space.axes):
        if isinstance(axis, Options) and axis.size <= plan.budget / len(plan.seeds) / 2:
            untried = set(range(axis.size)).difference(point[number] for point in points)
            if untried:
                found[str(number)] = min(untried)
    return found


def _distribution(axis: Numbers | Options) -> BaseDistribution:
    if isinstance(axis, Options):
        return IntDistribution(0, axis.size - 1) if axis.is_ordered else CategoricalDistribution(range(axis.size))
    kind, low, high = axis.range
    if kind == "int":
        return IntDistribution(int(low), int(high))
    return FloatDistribution(low, high, log=kind == "loguniform")


def _sampler(name: str, seed: int, at_random: int) -> optuna.samplers.BaseSampler:
    if name == "tpe":
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random, multivariate=True, constant_liar=True)
    if name == "gp":
        return optuna.samplers.GPSampler(seed=seed, n_startup_trials=at_random)
    return optuna.samplers.RandomSampler(seed=seed)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Optuna announces each study, and each option that it calls experimental."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
