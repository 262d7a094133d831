"""Simulated searches on noisy objectives whose true values are known: rla beside random search and Optuna.

python benchmarks/search_quality.py [--searches 200] [--budget 60] [--shares 0 0.1 0.2 0.3 0.4]
"""

import argparse
import math
import os
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import optuna
from report import Report

from rla.sweep.search.plan import RACE_SHARE, Plan
from rla.sweep.search.ranking import BAD
from rla.sweep.search.result import winner_of
from rla.sweep.search.strategy import next_step
from rla.sweep.settings import Settings


class Kind(NamedTuple):
    name: str
    dimensions: int
    noise: float
    #: The standard deviation of what a seed adds to every setting.
    seed_effect: float = 0.0
    #: Runs end near 0 or near 1, and the hill's height is the chance of the latter.
    is_all_or_nothing: bool = False
    #: A little past the peak, every run crashes.
    has_cliff: bool = False
    #: Poor settings are worse by orders of magnitude, and noise is a factor, as with a loss.
    is_skewed: bool = False
    roughness: float = 0.0


KINDS = [
    Kind("no noise", 3, 0.0),
    Kind("little noise", 3, 0.03),
    Kind("noisy, 1 parameter", 1, 0.15),
    Kind("noisy, 3 parameters", 3, 0.15),
    Kind("very noisy, 5 parameters", 5, 0.3),
    Kind("lucky seeds", 3, 0.1, seed_effect=0.15),
    Kind("solved or not", 2, 0.03, is_all_or_nothing=True),
    Kind("crashes past the peak", 3, 0.15, has_cliff=True),
    Kind("skewed", 3, 0.3, is_skewed=True),
    Kind("rough", 3, 0.1, roughness=0.1),
]


class Problem:
    """A hill of height 1 at a random place in the unit cube, steeper along some axes than along others."""

    def __init__(self, number: int) -> None:
        self.number, self.kind = number, KINDS[number % len(KINDS)]
        generator = random.Random(f"problem {number}")
        self.names = [f"x{axis}" for axis in range(self.kind.dimensions)]
        self._peak = [generator.uniform(0.15, 0.85) for _ in self.names]
        self._widths = [generator.uniform(0.15, 0.3) * (1 + axis / 2) for axis in range(len(self.names))]

    def truth(self, point: list[float]) -> float:
        """The mean score over all seeds. A crash is worth 0."""
        kind = self.kind
        if self._crashes(point):
            return 0.0
        distance = sum(
            ((x - peak) / width) ** 2 for x, peak, width in zip(point, self._peak, self._widths, strict=True)
        )
        if kind.is_skewed:
            return 1.5 - 0.5 * math.exp(min(distance, 10) / 2)
        height = math.exp(-distance / 2)
        if kind.is_all_or_nothing:
            return 0.8 * height
        return height - kind.roughness * (1 - math.cos(25 * sum(point) - 25 * sum(self._peak)))

    def regret(self, point: list[float]) -> float:
        return self.truth(self._peak) - self.truth(point)

    def run(self, point: list[float], seed: int) -> float:
        kind, truth = self.kind, self.truth(point)
        generator = random.Random(f"{self.number} {point} {seed}")
        if self._crashes(point):
            return BAD
        if kind.is_skewed:
            return 1.5 - (1.5 - truth) * generator.lognormvariate(-(kind.noise**2) / 2, kind.noise)
        if kind.is_all_or_nothing:
            truth = float(generator.random() < truth)
        luck = random.Random(f"{self.number} {seed}").gauss(0, kind.seed_effect)
        return truth + luck + generator.gauss(0, kind.noise)

    def _crashes(self, point: list[float]) -> bool:
        return self.kind.has_cliff and point[0] > self._peak[0] + 0.05


class Outcome(NamedTuple):
    regret: float
    #: The score that is reported, less the true one.
    error: float
    is_covered: bool = False


def with_rla(problem: Problem, budget: int, share: float) -> Outcome:
    space = dict.fromkeys(problem.names, "uniform(0, 1)")
    settings = Settings(random=space, maximize="score", budget=budget, sample_seed=problem.number)
    plan, steps = Plan.of(settings)._replace(race_share=share), []

    def point(setting):
        return [float(setting[name]) for name in problem.names]

    while step := next_step(plan, steps):
        scored = [pick._replace(score=problem.run(point(pick.setting), int(pick.seed))) for pick in step.picks]
        steps.append(step._replace(picks=scored))
    assert sum(len(step.picks) for step in steps) == budget + plan.test_seeds
    winner = winner_of(plan, steps)
    truth = problem.truth(point(winner.setting))
    is_covered = winner.low - 1e-12 <= truth <= winner.high + 1e-12
    return Outcome(problem.regret(point(winner.setting)), winner.score - truth, is_covered)


def with_optuna(problem: Problem, budget: int, sampler: type) -> Outcome:
    """As it comes: one seed, and the best trial. A crash is told as the worst score, which serves it best."""

    def objective(trial):
        return problem.run([trial.suggest_float(name, 0, 1) for name in problem.names], seed=0)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=sampler(seed=problem.number))
    study.optimize(objective, n_trials=budget)
    point = [study.best_params[name] for name in problem.names]
    return Outcome(problem.regret(point), study.best_value - problem.truth(point))


def simulate(number: int, budget: int, shares: list[float]) -> dict[object, Outcome]:
    problem = Problem(number)
    return {
        "random search": with_optuna(problem, budget, optuna.samplers.RandomSampler),
        "Optuna's best trial": with_optuna(problem, budget, optuna.samplers.TPESampler),
    } | {share: with_rla(problem, budget, share) for share in shares}


def mean_and_error(values: list[float]) -> tuple[float, float]:
    return statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--searches", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the number of the first problem")
    parser.add_argument("--budget", type=int, default=60)
    parser.add_argument("--shares", type=float, nargs="*", default=[], help="other shares of the budget for the race")
    parser.add_argument("--jobs", type=int, default=None)
    options = parser.parse_args()
    shares, numbers = sorted({RACE_SHARE, *options.shares}), range(options.first, options.first + options.searches)
    with ProcessPoolExecutor(options.jobs) as pool:
        results = list(pool.map(simulate, numbers, [options.budget] * len(numbers), [shares] * len(numbers)))

    report = Report(f"{len(results)} searches of {options.budget} trials, with Optuna {optuna.__version__}")
    peers, own = ["random search", "Optuna's best trial"], [result[RACE_SHARE] for result in results]
    for method in (*peers, *shares):
        regret, error = mean_and_error([result[method].regret for result in results])
        excess = statistics.fmean(result[method].error for result in results)
        name = method if method in peers else f"rla, racing {method:.0%} of the budget"
        report.figure(name, f"regret {regret:.3f} ± {error:.3f}, score overstated by {excess:+.3f}")
    for kind in KINDS:
        rows = [result for number, result in zip(numbers, results, strict=True) if Problem(number).kind == kind]
        regrets = [statistics.fmean(row[method].regret for row in rows) for method in (*peers, *shares)]
        covered = statistics.fmean(row[RACE_SHARE].is_covered for row in rows)
        report.figure(f"  {kind.name}", f"{'  '.join(f'{regret:.3f}' for regret in regrets)}  covered {covered:.0%}")
    for peer in peers:
        theirs = statistics.fmean(result[peer].regret for result in results)
        lead, error = mean_and_error([result[peer].regret - result[RACE_SHARE].regret for result in results])
        report.figure(f"rla's lead on {peer}", f"{lead:.3f} ± {error:.3f}")
        # The lead has to be more than chance.
        report.target("  ratio of regrets, plus two standard errors", (theirs - lead + 2 * error) / theirs, at_most=1)
    bias, error = mean_and_error([outcome.error for outcome in own])
    report.target(f"bias of the score, {bias:+.4f}", abs(bias) / error, at_most=2, unit="standard errors")
    missed = 100 * statistics.fmean(not outcome.is_covered for outcome in own)
    report.target("intervals that miss the truth", missed, at_most=10, unit="%")
    report.exit()


if __name__ == "__main__":
    main()
