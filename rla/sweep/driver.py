"""Takes one trial as far as one launch should. Every back end runs this, wherever the attempts themselves run."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rla.store import liveness
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED, RUNNING, now
from rla.sweep.attempts import Attempt, State, count_failures, read_attempt, read_state
from rla.sweep.folder import Launch
from rla.sweep.outcome import Outcome, newest_checkpoints, runs_of
from rla.sweep.process import POLL_SECONDS, Order
from rla.sweep.space import Trial

#: A trial that is interrupted this often in a row, and saves nothing new, is left for the next launch.
MAX_FRUITLESS_ATTEMPTS = 5


class Job(NamedTuple):
    trial: Trial
    #: How many attempts had ended when the launch began.
    earlier_attempts: int


def is_due(launch: Launch, job: Job, state: State) -> bool:
    """A failed trial gets one more attempt per launch: straight away, it would most likely fail again."""
    folder = launch.sweep.trial_folder(job.trial.id)
    if state.status == FAILED:
        return state.attempt <= job.earlier_attempts and count_failures(folder, launch.source) <= launch.retries
    if state.status == INTERRUPTED and state.attempt - job.earlier_attempts >= MAX_FRUITLESS_ATTEMPTS:
        began_with = read_attempt(folder, state.attempt - MAX_FRUITLESS_ATTEMPTS + 1).get("checkpoints")
        return began_with != newest_checkpoints(launch.sweep.root, folder)
    return state.status != FINISHED


def order_of(launch: Launch) -> Order:
    if launch.is_killed:
        return Order.KILL
    return Order.STOP if launch.is_cancelled else Order.GO_ON


class Driver:
    """A back end overrides `run`, and what else it needs."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        #: The trials that `drive_all` is at.
        self.in_hand: set[str] = set()
        self._lock = threading.Lock()

    def run(self, trial: Trial, attempt: Attempt) -> Outcome:
        raise NotImplementedError

    def may_begin(self) -> bool:
        return not self.launch.is_cancelled

    def claim_entries(self) -> dict[str, Any]:
        """For the record of the attempt that is about to be claimed."""
        return {}

    def is_over(self, state: State) -> bool:
        """Whether an attempt that still looks held is known to be dead."""
        return False

    def drive(self, job: Job) -> None:
        launch = self.launch
        folder = launch.sweep.trial_folder(job.trial.id)
        while self.may_begin():
            state = read_state(folder)
            if not is_due(launch, job, state):
                return
            if (state.is_held and not self.is_over(state)) or (state.attempt and self._has_live_run(folder)):
                time.sleep(POLL_SECONDS)
                continue
            checkpoints = newest_checkpoints(launch.sweep.root, folder)
            entries = {"launch": launch.id, "source": launch.source, "checkpoints": checkpoints}
            with self._lock:
                attempt = Attempt.claim(folder, state.attempt + 1, **entries, **self.claim_entries())
            if attempt:
                outcome = Outcome(INTERRUPTED, None, "its launcher failed")
                try:
                    outcome = self.run(job.trial, attempt)
                finally:
                    attempt.update(durable=True, end=now(), **outcome._asdict())

    def drive_all(self, batches: Iterable[Sequence[Job]], at_a_time: int) -> None:
        """`batches` may block until there are more jobs. Raises the first error, once all is quiet.

        A trial that another launcher holds takes up a place too.
        """
        queue, errors = deque[Job](), list[Exception]()
        changed = threading.Condition(self._lock)
        working, is_fed = 0, False

        def work() -> None:
            nonlocal working
            while True:
                with changed:
                    if errors or not queue:
                        working -= 1
                        changed.notify()
                        return
                    job = queue.popleft()
                    self.in_hand.add(job.trial.id)
                try:
                    self.drive(job)
                except Exception as error:
                    errors.append(error)
                with changed:
                    self.in_hand.discard(job.trial.id)

        def feed() -> None:
            nonlocal working, is_fed
            try:
                for jobs in batches:
                    with changed:
                        queue.extend(jobs)
                        for _ in range(min(at_a_time - working, len(jobs))):
                            threading.Thread(target=work, daemon=True).start()
                            working += 1
            except Exception as error:
                errors.append(error)
            with changed:
                is_fed = True
                changed.notify()

        threading.Thread(target=feed, daemon=True).start()
        with changed:
            while working or (not is_fed and not errors and self.may_begin()):
                changed.wait(POLL_SECONDS)
        if errors:
            raise errors[0]

    def _has_live_run(self, folder: Path) -> bool:
        """A script can outlive the wrapper that started it."""
        manifests = runs_of(self.launch.sweep.root, folder).values()
        return any(manifest["status"] == RUNNING and liveness.process_is_alive(manifest) for manifest in manifests)


def note_process(attempt: Attempt, pid: int) -> None:
    with contextlib.suppress(OSError):
        attempt.update(process=liveness.describe_process(pid))
