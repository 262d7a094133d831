"""A search's choices, without any process."""

import math
import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rla.sweep.search.interval import mean_interval, t_quantile
from rla.sweep.search.plan import Plan
from rla.sweep.search.ranking import BAD
from rla.sweep.search.result import winner_of
from rla.sweep.search.strategy import EXPLORE, RACE, TEST, next_step, tuning_picks
from rla.sweep.settings import Settings
from rla.sweep.values import describe

UNIT = {"x": "uniform(0, 1)"}


def plan_of(**given):
    return Plan.of(Settings(maximize="score", **given))


def search(plan, score, steps=(), at_a_time=1):
    """Trials end in a random order."""
    steps, order = list(steps), random.Random(0)
    while True:
        while step := next_step(plan, steps, at_a_time):
            steps.append(step)
        pending = [(step.picks, at) for step in steps for at, pick in enumerate(step.picks) if pick.score is None]
        if not pending:
            return steps
        picks, at = order.choice(pending)
        picks[at] = picks[at]._replace(score=score(picks[at].setting, int(picks[at].seed)))


def noise(setting, seed):
    return random.Random(f"{setting} {seed}").gauss(0, 1)


def count(steps, kind):
    return sum(len(step.picks) for step in steps if step.kind == kind)


DISTRIBUTIONS = ["uniform(-1,1)", "uniform(2,2)", "uniform(1,1.00002)", "loguniform(1.2345678e-5,1)", "int(1,3)"]
DISTRIBUTIONS += ["int(0,999999999999)", "choice(a,b)", "choice(3,1,2,1)", [None, ["1", "2"], "nan"]]


@settings(max_examples=30)
@given(
    space=st.dictionaries(st.sampled_from("ab"), st.sampled_from(DISTRIBUTIONS), min_size=1),
    listed=st.sampled_from([[], [{"c": "1"}, {"c": "1", "d": "2"}, {}]]),
    budget=st.integers(2, 16),
    seeds=st.sampled_from([[], ["1", "10000"]]),
    at_a_time=st.sampled_from([1, 3, 50]),
    scale=st.sampled_from([0, 1, 1e300]),
)
def test_any_search_spends_its_budget_repeats_nothing_and_tests_on_fresh_seeds(
    space, listed, budget, seeds, at_a_time, scale
):
    plan = plan_of(random=space, trials=listed, budget=budget, seeds=seeds, test_seeds=3)
    ended = []

    def score(setting, seed):
        ended.append(seed)
        return BAD if len(ended) % 4 == 0 else scale * noise(setting, seed)

    steps = search(plan, score, at_a_time=at_a_time)
    tuning, winner = tuning_picks(steps), winner_of(plan, steps)
    assert len({(repr(pick.setting), pick.seed) for pick in tuning}) == len(tuning) == budget
    assert all(plan.space.locate(pick.setting) is not None for pick in tuning)
    assert len(set(winner.test_seeds) - {int(pick.seed) for pick in tuning}) == 3
    assert any(pick.setting == winner.setting and pick.score != BAD for pick in tuning)
    assert winner.low <= winner.score <= winner.high


def test_the_choice_is_repeatable_and_owes_nothing_to_the_test_seeds():
    plan = plan_of(random=UNIT, budget=15)
    first = search(plan, noise)
    other = search(plan, lambda setting, seed: -100 if seed >= 10_000 else noise(setting, seed))
    assert first[:-1] == other[:-1] and first[-1].winner == other[-1].winner
    assert winner_of(plan, other).score == -100
    assert search(plan._replace(sample_seed=1), noise)[0] != first[0]


def test_a_setting_that_was_lucky_once_loses_the_race():
    def score(setting, seed):
        if setting["x"] == "lucky":
            return 10 if seed == 0 else -5
        return (setting["x"] == "good") * 3 + noise(setting, seed) / 3

    steps = search(plan_of(grid={"x": ["lucky", "good", "poor"]}, budget=15), score)
    assert steps[-1].winner == {"x": "good"}


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_a_search_climbs_and_keeps_away_from_where_trials_fail(sampler):
    plan = plan_of(random=UNIT, budget=30 if sampler == "tpe" else 12, sampler=sampler)
    steps = search(plan, lambda setting, _: BAD if float(setting["x"]) > 0.5 else -abs(float(setting["x"]) - 0.3))
    later = [pick for step in steps[len(steps) // 2 :] if step.kind == EXPLORE for pick in step.picks]
    assert statistics.fmean(pick.score == BAD for pick in later) < 0.4
    assert float(steps[-1].winner["x"]) == pytest.approx(0.3, abs=0.06)


def test_repeats_stop_where_the_seed_does_not_matter():
    plan = plan_of(random=UNIT, budget=45, sampler="random")
    exact = search(plan, lambda setting, _: float(setting["x"]))
    assert (count(exact, RACE), count(search(plan, noise), RACE)) == (3, 9)
    assert exact[-1].winner == max(tuning_picks(exact), key=lambda pick: pick.score).setting


def test_a_larger_budget_tries_a_new_value_and_races_again():
    def score(setting, seed):
        return 20 * (setting["act"] == "new") + noise(setting, seed)

    first = search(plan_of(random=UNIT, grid={"act": ["a", "b"]}, budget=12), score)
    larger = plan_of(random=UNIT, grid={"act": ["a", "b", "new"]}, budget=24)
    assert not winner_of(larger, first).is_chosen
    steps = search(larger, score, first)
    assert steps[len(first)].picks[0].setting["act"] == steps[-1].winner["act"] == "new"
    assert count(steps[len(first) :], RACE) >= 2 and len(tuning_picks(steps)) == 24
    more = search(larger._replace(test_seeds=12), score, steps)
    assert [step.kind for step in more[len(steps) :]] == [TEST] and more[-1].picks[:10] == steps[-1].picks


def test_a_test_seed_that_fails_counts_as_the_worst_score_and_is_named():
    plan = Plan.of(Settings(minimize="loss", grid={"x": ["1", "7"]}, budget=2, test_seeds=3))
    winner = winner_of(plan, search(plan, lambda setting, seed: BAD if seed == 10_001 else -int(setting["x"])))
    assert (describe(winner.setting), winner.test_scores, winner.score) == ("x=1", [1, None, 1], 3)
    assert "1 of the 3 test seeds" in winner.notes[0]
    winner = winner_of(plan, search(plan, lambda setting, seed: BAD if seed else 1))
    assert winner.score is None and "none of its test seeds" in winner.notes[0]


def test_the_interval_is_students_and_holds_for_skewed_scores():
    for freedom in (1, 2, 3, 4, 9, 100, 9999):
        assert t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom))
    assert mean_interval([1, 2, 3]) == pytest.approx(stats.t.interval(0.95, 2, 2, 1 / math.sqrt(3)))
    generator = random.Random(0)
    intervals = [mean_interval([generator.expovariate(1) for _ in range(10)]) for _ in range(1000)]
    assert statistics.fmean(low <= 1 <= high for low, high in intervals) > 0.92
