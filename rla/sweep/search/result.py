"""Where a search stands, and what it has found, read from its files."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rla.sweep.attempts import read_state
from rla.sweep.distributions import Choice, Range
from rla.sweep.folder import Launch, Sweep
from rla.sweep.recorded import recorded_settings
from rla.sweep.search.interval import mean_interval
from rla.sweep.search.journal import Journal, setting_of
from rla.sweep.search.plan import Objective, Plan
from rla.sweep.search.ranking import BAD, Pick, rank
from rla.sweep.search.scores import Score, read_score
from rla.sweep.search.strategy import RACE, TEST, Step, final_test, tuning_picks
from rla.sweep.space import identifying, trials_for
from rla.sweep.values import Cell, describe_setting
from rla.text import notices

EXPLORING, RACING, TESTING, FINISHED = "exploring", "racing", "testing", "finished"


class ScoredTrial(NamedTuple):
    trial: str
    setting: Cell
    seed: str
    #: Of its step.
    kind: str
    #: None while it has not ended, and if it counts as bad.
    score: float | None
    problem: str


class Winner(NamedTuple):
    setting: Cell
    #: Without a seed, and with secrets masked.
    command: list[str]
    #: False for the leader so far.
    is_chosen: bool
    #: It had a part in the choice, and so tends to be too good.
    tuning_score: float
    tuning_runs: int
    #: The mean over the test seeds and its 95% interval, once all have ended.
    score: float | None = None
    low: float | None = None
    high: float | None = None
    test_seeds: Sequence[int] = ()
    test_scores: Sequence[float | None] = ()
    #: What the reader of the score should know.
    notes: Sequence[str] = ()


class Result(NamedTuple):
    metric: str
    direction: str
    budget: int
    #: How many of the budget's trials have ended.
    spent: int
    test_seeds: int
    phase: str
    dimensions: dict[str, Choice | Range]
    trials: list[ScoredTrial]
    #: None until a trial has a score.
    winner: Winner | None

    @property
    def is_complete(self) -> bool:
        """The winner has a score on its test seeds, or was to have none."""
        if self.phase != FINISHED or not self.winner:
            return False
        return self.winner.score is not None or not self.winner.test_seeds


def latest_search(sweep: Sweep) -> Launch | None:
    """The last launch of a search, among those with the sweep's present command."""
    launches = sweep.launches()
    alike = [launch for launch in launches if identifying(launch.command) == identifying(launches[-1].command)]
    return next((launch for launch in reversed(alike) if launch.search), None)


def objective_of(sweep: Sweep) -> Objective | None:
    launch = latest_search(sweep)
    return Objective.of(recorded_settings(launch)) if launch else None


def read_result(sweep: Sweep) -> Result | None:
    """None for a sweep that has no search."""
    launch = latest_search(sweep)
    if launch is None:
        return None
    settings, journal = recorded_settings(launch), Journal(launch)
    plan = Plan.of(settings)
    trials = {trial.id: (step.kind, trial) for step in journal.read_new() for trial in step.trials}
    scores: dict[str, Score] = {}
    was_retried = False
    for key in trials:
        state = read_state(sweep.trial_folder(key))
        was_retried = was_retried or state.attempt > 1
        if score := read_score(sweep, key, state, plan.objective):
            scores[key] = score
    steps = journal.scored(scores, plan.objective.sign)
    winner = winner_of(plan, steps)
    if winner:
        winner = winner._replace(command=trials_for(settings, [winner.setting])[0].command)
    if winner and winner.is_chosen:
        tuning = tuning_picks(steps)
        notes = [*winner.notes, *_untried(plan, tuning)]
        if was_retried:
            notes += _overtaken(plan, tuning, winner)
        winner = winner._replace(notes=notes)
    return Result(
        plan.objective.metric,
        plan.objective.direction,
        plan.budget,
        sum(pick.score is not None for pick in tuning_picks(steps)),
        plan.test_seeds,
        _phase(plan, steps),
        plan.space.dimensions,
        [
            ScoredTrial(key, setting_of(trial), str(trial.params["seed"]), kind, *scores.get(key, Score(None)))
            for key, (kind, trial) in trials.items()
        ],
        winner,
    )


def winner_of(plan: Plan, steps: Sequence[Step]) -> Winner | None:
    """Without its command."""
    tuning, test, sign = tuning_picks(steps), final_test(plan, steps), plan.objective.sign
    numbers = [pick.score for step in steps for pick in step.picks if pick.score is not None and pick.score != BAD]
    if test and test.winner is not None and numbers:
        setting = test.winner
    elif leaders := rank(plan.space, tuning):
        setting = leaders[0].setting
    else:
        return None
    worst = min(numbers)
    own = _counted([pick for pick in tuning if pick.setting == setting], worst)
    winner = Winner(setting, [], bool(test), sign * statistics.fmean(own or [worst]), len(own))
    if not test:
        return winner
    winner = winner._replace(
        test_seeds=[int(pick.seed) for pick in test.picks],
        test_scores=[None if pick.score is None or pick.score == BAD else sign * pick.score for pick in test.picks],
    )
    # Those that end first are no fair sample.
    if any(pick.score is None for pick in test.picks):
        return winner
    return _with_test_score(winner, [sign * score for score in _counted(test.picks, worst)], sign * worst)


def _untried(plan: Plan, tuning: Sequence[Pick]) -> list[str]:
    """Not of a list that is longer than the budget, which was meant to be sampled from."""
    untried = []
    for name, dimension in plan.space.dimensions.items():
        if isinstance(dimension, Choice) and len(dimension.values) <= plan.budget:
            tried = {repr(pick.setting.get(name)) for pick in tuning}
            untried += [describe_setting({name: value}) for value in dimension.values if repr(value) not in tried]
    if not untried:
        return []
    return [f"No trial had {notices.first_of(untried)}. A larger --budget goes on exploring."]


def _overtaken(plan: Plan, tuning: Sequence[Pick], winner: Winner) -> list[str]:
    """A trial that had failed may have been mended since the choice."""
    leaders = rank(plan.space, tuning)
    if not leaders or leaders[0].setting == winner.setting:
        return []
    return [
        f"Trials were run again after it was chosen, and {describe_setting(leaders[0].setting)} now leads. "
        "A larger --budget chooses anew."
    ]


def _counted(picks: Sequence[Pick], worst: float) -> list[float]:
    """Leaving a failure out would flatter a setting that is unstable."""
    return [max(pick.score, worst) for pick in picks if pick.score is not None]


def _with_test_score(winner: Winner, scores: list[float], worst: float) -> Winner:
    bad = winner.test_scores.count(None)
    if not scores:
        return winner._replace(notes=["It was not tested. `rla sweep extend --test-seeds 10` gives an honest score."])
    if bad == len(scores):
        return winner._replace(notes=["It has no score, since none of its test seeds gave one."])
    notes = []
    if bad:
        notes.append(
            f"{bad} of the {len(scores)} test seeds gave no score. Each counts as {worst:.6g}, the worst of the search."
        )
    if len(scores) == 1:
        return winner._replace(score=scores[0], notes=["One test seed gives no interval."])
    if len(set(scores)) == 1:
        notes.append(
            "All test seeds gave the same score, so the interval has no width. "
            "Unless that is the highest or lowest there is, check that the script uses its seed."
        )
    low, high = mean_interval(scores)
    return winner._replace(score=statistics.mean(scores), low=low, high=high, notes=notes)


def _phase(plan: Plan, steps: Sequence[Step]) -> str:
    if test := final_test(plan, steps):
        return TESTING if any(pick.score is None for pick in test.picks) else FINISHED
    if steps and steps[-1].budget == plan.budget:
        return _PHASES.get(steps[-1].kind, EXPLORING)
    return EXPLORING


_PHASES: Mapping[str, str] = {RACE: RACING, TEST: TESTING}
