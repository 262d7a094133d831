"""Runs a search in the launcher: scores the trials that end, and gives the back end the next ones."""

from __future__ import annotations

import contextlib
import itertools
import time

from rla.errors import did_you_mean
from rla.store.manifest import FINISHED, INTERRUPTED
from rla.stored.reading.summary import read_summary
from rla.sweep.attempts import State, read_state
from rla.sweep.driver import MAX_FRUITLESS_ATTEMPTS, Job, is_due
from rla.sweep.folder import Launch
from rla.sweep.passwords import as_stored
from rla.sweep.process import POLL_SECONDS
from rla.sweep.recorded import recorded_settings
from rla.sweep.search.journal import Journal, StoredStep, setting_of
from rla.sweep.search.plan import Plan
from rla.sweep.search.scores import NOT_A_NUMBER, NOT_LOGGED, Score, finished_runs, keep_score, read_score
from rla.sweep.search.strategy import next_step
from rla.sweep.settings import Settings
from rla.sweep.space import Trial, trials_for
from rla.text import notices

#: A launch gives up once this many trials in a row, from the first on, are bad, or have not logged the metric.
MAX_BAD_AT_FIRST, MAX_UNLOGGED_AT_FIRST = 10, 3

_SHORTEST_PAUSE = 0.02
_MAX_NAMES_SHOWN = 40


class Searcher:
    def __init__(self, launch: Launch, settings: Settings, at_a_time: int) -> None:
        self.plan = Plan.of(settings)
        #: Grows as they are chosen.
        self.trials: list[Trial] = []
        #: No trial is left to choose or to wait for.
        self.is_over = False
        #: Why it gave up, if it did.
        self.obstacle = ""
        self._launch, self._settings = launch, settings
        self._at_a_time = at_a_time
        if settings.backend != "local" and not settings.jobs:
            # A setting that is chosen before any score is in is a blind guess.
            self._at_a_time = min(at_a_time, max(self.plan.budget // 5, 2))
        self._journal = Journal(launch)
        self._scores: dict[str, Score] = {}
        self._pending: dict[str, Job] = {}
        #: What had ended before this launch. It is given as much patience again.
        self._inherited: list[Score] = []
        self._newest_launch = launch.id
        self._changed: float | None = None

    @property
    def pause(self) -> float:
        """Until the next look. Short while trials are, so that no place stands empty for long."""
        return min(max((time.monotonic() - (self._changed or 0)) / 50, _SHORTEST_PAUSE), POLL_SECONDS)

    def advance(self) -> list[Job]:
        """The jobs that have become due since the last call."""
        has_news = self._collect_scores()
        if self.is_over or (self._changed and not has_news):
            return []
        self._follow_newest_plan()
        jobs = self._adopt_new_steps()
        while not self._gives_up() and self._take_step():
            jobs += self._adopt_new_steps()
        self.is_over = bool(self.obstacle) or not self._pending
        self._changed = time.monotonic()
        return [] if self.obstacle else jobs

    def _take_step(self) -> bool:
        step = next_step(self.plan, self._journal.scored(self._scores, self.plan.objective.sign), self._at_a_time)
        if step is None:
            return False
        trials = trials_for(self._settings, [pick.setting | {"seed": pick.seed} for pick in step.picks])
        stored = [as_stored(self._launch.command, trial) for trial in trials]
        self._journal.append(StoredStep(step.kind, step.budget, stored, step.winner))
        return True

    def _adopt_new_steps(self) -> list[Job]:
        """Whichever launcher took them. Trials that are running come first, since they already take up the machine."""
        held, waiting = [], []
        for stored in (trial for step in self._journal.read_new() for trial in step.trials):
            if stored.id in self._scores or stored.id in self._pending:
                continue
            trial = trials_for(self._settings, [stored.params])[0]._replace(id=stored.id)
            self.trials.append(trial)
            state = read_state(self._launch.sweep.trial_folder(trial.id))
            job = Job(trial, state.attempt - state.is_held)
            score = self._score(trial, state)
            if score and self._changed is None:
                self._inherited.append(score)
            was_given_up = state.status == INTERRUPTED and state.record.get("source") == self._launch.source
            if score and (was_given_up or self._is_dropped(trial) or not is_due(self._launch, job, state)):
                self._scores[trial.id] = score
                continue
            self._pending[trial.id] = job
            if state.is_held:
                held.append(job)
            else:
                waiting.append(job)
        return held + waiting

    def _is_dropped(self, trial: Trial) -> bool:
        """One of its values has been taken out of the search, such as a misspelt one."""
        return self.plan.space.locate(setting_of(trial)) is None

    def _collect_scores(self) -> bool:
        """True if a trial has ended."""
        before = len(self._pending)
        for trial, earlier_attempts in list(self._pending.values()):
            state = read_state(self._launch.sweep.trial_folder(trial.id))
            if state.is_held or is_due(self._launch, Job(trial, earlier_attempts), state):
                continue
            self._scores[trial.id] = self._score(trial, state) or self._give_up_on(trial, state)
            del self._pending[trial.id]
        return len(self._pending) < before

    def _score(self, trial: Trial, state: State) -> Score | None:
        score = read_score(self._launch.sweep, trial.id, state, self.plan.objective)
        # A shared file system may show a run late, so an absence is looked into again by the next launch.
        if score and state.status == FINISHED and score.problem != NOT_LOGGED:
            self._keep(trial, state, score)
        return score

    def _give_up_on(self, trial: Trial, state: State) -> Score:
        """Such as a setting that runs out of memory each time."""
        reason = state.record.get("reason", "its machine vanished")
        score = Score(None, f"was interrupted {MAX_FRUITLESS_ATTEMPTS} times without saving ({reason})")
        notices.warn(f"the trial {trial.id} {score.problem}, and counts as bad.")
        self._keep(trial, state, score)
        return score

    def _keep(self, trial: Trial, state: State, score: Score) -> None:
        with contextlib.suppress(OSError):  # it can be worked out again
            keep_score(self._launch.sweep, trial.id, state, self.plan.objective, score)

    def _follow_newest_plan(self) -> None:
        """The search may have been extended from another terminal."""
        sweep = self._launch.sweep
        file = sweep.launch_files()[-1]
        if file.stem == self._newest_launch:
            return
        self._newest_launch = file.stem
        newest = Launch.read(sweep, file)
        if newest.search == self._launch.search:
            plan = Plan.of(recorded_settings(newest))
            if plan.objective == self.plan.objective:
                self.plan = plan

    def _gives_up(self) -> bool:
        """By the first trials, not the first to end: a crash ends sooner than a sound run beside it."""
        if any(score.value is not None for score in self._scores.values()):
            return False
        first = [self._scores[trial.id] for trial in itertools.takewhile(lambda t: t.id in self._scores, self.trials)]
        most = self.plan.most_explored(dropped=sum(map(self._is_dropped, self.trials)))
        has_too_many = len(first) >= min(len(self._inherited) + MAX_BAD_AT_FIRST, most)
        unlogged = _count(first, NOT_LOGGED)
        is_unknown = unlogged and not _count(list(self._scores.values()), NOT_A_NUMBER)
        if is_unknown and (has_too_many or unlogged >= _count(self._inherited, NOT_LOGGED) + MAX_UNLOGGED_AT_FIRST):
            self.obstacle = self._describe_unknown_metric()
        elif has_too_many:
            self.obstacle = (
                f"None of the first {len(first):,} trials has a score. The last {first[-1].problem}. "
                "Launch again to try the failed ones once more. After mending the script, add --new-source."
            )
        return bool(self.obstacle)

    def _describe_unknown_metric(self) -> str:
        sweep, metric = self._launch.sweep, self.plan.objective.metric
        runs = [run for trial in self._scores for run in finished_runs(sweep.root, sweep.trial_folder(trial))]
        summaries = [read_summary(run).get("summary") or {} for run in runs]
        names = sorted({name for summary in summaries for name, facts in summary.items() if "max" in facts})
        if not names:
            remedy = "Log it" if runs else "If the script does not use rla, add --capture"
            return f"No trial logs {metric!r}, or any other number. {remedy}, and launch under another --name."
        guess = did_you_mean(metric, names)
        return (
            f"No trial logs {metric!r}.{guess if guess.endswith('?') else ''} "
            f"They log: {notices.first_of(names, _MAX_NAMES_SHOWN)}. "
            "Launch again with one of these: the trials so far are kept. "
            "If the script has to change, use another --name."
        )


def _count(scores: list[Score], problem: str) -> int:
    return sum(score.problem == problem for score in scores)
