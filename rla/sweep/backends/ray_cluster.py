"""Trials as Ray tasks. The launcher keeps their records, and submits one again when its node dies."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Sequence
from typing import Any

from rla.config import Config
from rla.errors import ConfigError, SyncError, UnreadableError, UsageError
from rla.runtime.extras import check_installed
from rla.store.assignment import RunLink, read_links
from rla.store.departures import departures
from rla.store.manifest import FAILED, INTERRUPTED, RUNNING
from rla.sweep.attempts import OUTPUT_FILE, QUEUED, Attempt
from rla.sweep.backends.ray_task import Board, Carrier, Parcel, Report, run_task
from rla.sweep.driver import Driver, Job, order_of
from rla.sweep.folder import Launch
from rla.sweep.outcome import Outcome
from rla.sweep.process import POLL_SECONDS
from rla.sweep.settings import CLUSTER_JOBS, Settings
from rla.sweep.space import Trial
from rla.text import notices


class RayBackend:
    def __init__(self, settings: Settings, config: Config) -> None:
        check_installed("ray", "The Ray back end")
        if settings.gpus is not None:
            raise ConfigError("Ray chooses the GPUs. Give only --gpus-per-trial.")
        options = dict(settings.options)
        self._address = options.pop("address", "") or os.environ.get("RAY_ADDRESS") or "auto"
        if self._address == "local":  # Ray would start one, with its dashboard and its probes for cloud services
            raise ConfigError("rla starts no Ray cluster. Name a running one, or use --backend local.")
        amounts = {key: _amount(key, value) for key, value in options.items()}
        self._needs = {
            "num_cpus": settings.cpus_per_trial or 1,
            "num_gpus": settings.gpus_per_trial or 0,
            "memory": amounts.pop("memory", None),
            "resources": amounts,
        }
        self._carrier = Carrier.of(config)
        self.at_a_time: int = settings.jobs or CLUSTER_JOBS
        self._batches = queue.SimpleQueue[Sequence[Job] | None]()
        self._error: Exception | None = None

    def start(self, launch: Launch, jobs: Sequence[Job]) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import ray

        try:
            ray.init(self._address, logging_level="ERROR")
        except (ConnectionError, ValueError) as error:
            raise UsageError(
                f"Cannot reach a Ray cluster at {self._address!r} ({error}). "
                "Name a running one with --option address=HOST:PORT."
            ) from None
        driver = _RayDriver(launch, self._needs, self._carrier)

        def drive() -> None:
            try:
                driver.drive_all(iter(self._batches.get, None), self.at_a_time)
            except Exception as error:
                self._error = error

        self._thread = threading.Thread(target=drive, daemon=True)
        self._thread.start()
        self.add(jobs)

    def add(self, jobs: Sequence[Job]) -> None:
        self._batches.put(jobs)

    def close(self) -> None:
        self._batches.put(None)

    def wait(self, seconds: float) -> bool:
        import ray

        self._thread.join(seconds)
        if isinstance(self._error, ray.exceptions.RayError):
            raise UsageError(f"The Ray cluster was lost ({self._error}). Launch again to go on.")
        if self._error:
            raise self._error
        return not self._thread.is_alive()


class _RayDriver(Driver):
    def __init__(self, launch: Launch, needs: dict[str, Any], carrier: Carrier | None) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        super().__init__(launch)
        self._carrier = carrier
        self._warn_once = notices.WarnOnce(notices.warn)
        # Ray's own retry would hide the new attempt from the records.
        self._task = ray.remote(run_task).options(max_retries=0, **needs)
        self._parcel = ray.put(Parcel.pack(launch, carrier))
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        self._board = (
            ray.remote(Board)
            .options(num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here)
            .remote()
        )

    def claim_entries(self) -> dict[str, Any]:
        return {"status": QUEUED}

    def run(self, trial: Trial, attempt: Attempt) -> Outcome:
        import ray

        key = f"{trial.id}/{attempt.number}"
        self._carry(attempt, is_push=True)  # an earlier launch may have run the trial here
        task = self._task.remote(self._parcel, self._board, trial, attempt.number, self._links(attempt))
        report, fetched = None, time.monotonic()
        while True:
            is_done = bool(ray.wait([task], timeout=POLL_SECONDS)[0])
            attempt.beat()
            order = order_of(self.launch)
            latest = ray.get(self._board.read.remote(key, order))
            if latest and latest != report:
                report = latest
                _note(attempt, report)
            if is_done:
                break
            if order and not report:
                ray.cancel(task)
            if report and report.is_apart and self._carrier and time.monotonic() - fetched > self._carrier.interval:
                self._carry(attempt, is_push=False)
                fetched = time.monotonic()
        outcome = self._result(task, attempt)
        if report and report.is_apart and not self._carry(attempt, is_push=False):
            outcome = Outcome(INTERRUPTED, None, "its runs could not be fetched from the remote")
        return outcome

    def _result(self, task: Any, attempt: Attempt) -> Outcome:
        import ray

        try:
            outcome, report, output = ray.get(task)
        except ray.exceptions.TaskCancelledError:
            return Outcome(INTERRUPTED, None, "stopped")
        except ray.exceptions.RayTaskError as error:
            (attempt.folder / OUTPUT_FILE).write_text(notices.printable_lines(str(error)), encoding="utf-8")
            return Outcome(FAILED, None, "could not be started on its node")
        except ray.exceptions.RayError:
            return Outcome(INTERRUPTED, None, "its node or worker died")
        _note(attempt, report)
        if report.is_apart:
            (attempt.folder / OUTPUT_FILE).write_bytes(output)
        return Outcome._make(outcome)

    def _links(self, attempt: Attempt) -> list[RunLink]:
        """Without runs that were removed, moved or archived: the remote's copies must not bring them back."""
        root = self.launch.sweep.root
        links = read_links(attempt.trial_folder)
        gone = departures(root) if links else {}
        return [link for link in links if (link.task_folder, link.paths(root).record_date) not in gone]

    def _carry(self, attempt: Attempt, is_push: bool) -> bool:
        try:
            if self._carrier and (not is_push or attempt.number > 1):
                self._carrier.carry(self.launch.sweep.root, self._links(attempt), is_push)
        except (SyncError, ConfigError, UnreadableError) as error:
            self._warn_once(str(error), str(error))
            return False
        return True


def _note(attempt: Attempt, report: Report) -> None:
    if attempt.record["status"] == QUEUED:
        attempt.update(status=RUNNING, host=report.host)
    for link in report.links:
        link.write(attempt.trial_folder)


def _amount(key: str, value: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(value) < math.inf:
            return float(value)
    raise ConfigError(f"For Ray, an option is address, or an amount of memory or a resource. {key} is {value!r}.")
