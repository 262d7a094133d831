"""Puts the settings that were tried in order, from noisy scores."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from rla.sweep.search.space import Space, key_of
from rla.sweep.values import Cell

#: The score of a trial that failed, or gave no number.
BAD = -math.inf

#: Fitting the model costs the cube of this.
_MAX_MODELLED_RUNS = 300
_MIN_MODELLED_SETTINGS = 5
#: Noise under this share of the lead that the best setting has on the top quarter hardly changes the order.
_LITTLE_NOISE = 0.15
_MIN_REPEATS = 3


class Pick(NamedTuple):
    """One trial of a search."""

    setting: Cell
    seed: str
    #: Higher is better. None until the trial has ended.
    score: float | None = None


class Contender(NamedTuple):
    setting: Cell
    seeds: list[str]
    #: Of those seeds, with a number in place of `BAD`.
    scores: list[float]
    has_score: bool

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)


def contenders(picks: Sequence[Pick]) -> list[Contender]:
    """The settings with a trial that has ended, by their mean score, best first. None before any has a score."""
    numbers = [pick.score for pick in picks if pick.score is not None and pick.score != BAD]
    if not numbers:
        return []
    stand_in = min(numbers) - 0.1 * (max(numbers) - min(numbers) or abs(numbers[0]) or 1)
    by_setting: dict[str, list[tuple[Pick, float]]] = {}
    for pick in picks:
        if pick.score is not None:
            by_setting.setdefault(key_of(pick.setting), []).append((pick, max(pick.score, stand_in)))
    found = [
        Contender(
            runs[0][0].setting,
            seeds=[pick.seed for pick, _ in runs],
            scores=[score for _, score in runs],
            has_score=any(pick.score != BAD for pick, _ in runs),
        )
        for runs in by_setting.values()
    ]
    return sorted(found, key=lambda contender: (-contender.mean, -len(contender.scores)))


def is_noisy(field: Sequence[Contender]) -> bool:
    """True until repeats have shown that the seed hardly matters."""
    repeated = [contender.scores for contender in field if contender.has_score and len(contender.scores) > 1]
    repeats = sum(len(scores) - 1 for scores in repeated)
    if repeats < _MIN_REPEATS:
        return True
    noise = math.hypot(*(statistics.stdev(scores) * math.sqrt((len(scores) - 1) / repeats) for scores in repeated))
    return noise >= _LITTLE_NOISE * (field[0].mean - field[len(field) // 4].mean)


def rank(space: Space, picks: Sequence[Pick]) -> list[Contender]:
    """Those with a score, best first. Where scores are noisy, a setting is also judged by its neighbours."""
    field = contenders(picks)
    inside = [contender for contender in field if space.locate(contender.setting) is not None]
    if any(contender.has_score for contender in inside):
        field = inside
    modelled, runs = [], 0
    for contender in inside:
        runs += len(contender.scores)
        if runs > _MAX_MODELLED_RUNS:
            break
        modelled.append(contender)
    if len(modelled) >= _MIN_MODELLED_SETTINGS and is_noisy(field):
        field = _by_model(space, modelled) + field[len(modelled) :]
    return [contender for contender in field if contender.has_score]


def _by_model(space: Space, field: list[Contender]) -> list[Contender]:
    from rla.sweep.search.model import Observation, estimate

    observations = [
        Observation(space.locate(contender.setting) or [], seed, score)
        for contender in field
        for seed, score in zip(contender.seeds, contender.scores, strict=True)
    ]
    owners = [index for index, contender in enumerate(field) for _ in contender.scores]
    estimates = dict(zip(owners, estimate(space, observations), strict=True))
    return [field[index] for index in sorted(estimates, key=lambda index: -estimates[index])]
