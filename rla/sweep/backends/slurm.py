"""Trials as Slurm job arrays, through submitit. Slurm keeps them going, with or without the launcher."""

from __future__ import annotations

import contextlib
import itertools
import math
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from rla.config import Config
from rla.errors import ConfigError, UsageError
from rla.runtime.extras import check_installed
from rla.store import reader
from rla.store.lock import locked
from rla.sweep.backends.slurm_commands import (
    ARRAY_SIZE,
    call,
    environment_for_sbatch,
    is_barred,
    largest_array,
    passing_refusal,
    read_queue,
    room_for,
)
from rla.sweep.backends.slurm_job import CANCEL_SIGNAL, TIME_SIGNAL, run_job
from rla.sweep.driver import Job
from rla.sweep.folder import Launch, Sweep, read_record, write_record
from rla.sweep.passwords import in_environment
from rla.sweep.settings import CLUSTER_JOBS, Settings
from rla.text import notices

MAX_POLL_SECONDS = 30.0

_OWN_OPTIONS = ("array", "job-name", "signal", "output", "error", "no-requeue")


class _RefusedForNow(Exception):
    pass


class _Submitted(NamedTuple):
    """What one launch has handed to Slurm."""

    #: By trial, the job's id.
    jobs: dict[str, str]
    #: By array, how many of its jobs may run at once.
    places: dict[str, int]

    @staticmethod
    def read(launch: Launch) -> _Submitted:
        file = launch.file("slurm")
        record = read_record(file, "jobs") if reader.exists(file) else {"jobs": {}}
        return _Submitted(dict(record["jobs"]), dict(record.get("places", {})))

    def write(self, launch: Launch) -> None:
        write_record(launch.file("slurm"), self._asdict())

    def jobs_left(self, in_queue: Collection[str]) -> Counter[str]:
        """By array."""
        return Counter(_array_of(job) for job in self.jobs.values() if job in in_queue)

    def places_taken(self, in_queue: Collection[str]) -> int:
        return sum(min(left, self.places.get(array, left)) for array, left in self.jobs_left(in_queue).items())


class SlurmBackend:
    def __init__(self, settings: Settings, config: Config) -> None:
        check_installed("submitit", "The Slurm back end")
        if not shutil.which("sbatch"):
            raise ConfigError("There is no sbatch here. Launch the sweep on the cluster's login node.")
        if settings.gpus is not None or (settings.gpus_per_trial or 0) % 1:
            raise ConfigError("Slurm chooses the GPUs, and whole ones. Give only --gpus-per-trial 1 or more.")
        self._options: dict[str, Any] = {"signal": f"B:{TIME_SIGNAL}@{settings.grace}", "requeue": True}
        if settings.cpus_per_trial:
            self._options["cpus_per_task"] = settings.cpus_per_trial
        if settings.gpus_per_trial:
            self._options["gres"] = f"gpu:{math.ceil(settings.gpus_per_trial)}"
        for key, value in settings.options.items():
            if key.replace("_", "-") in _OWN_OPTIONS or not value.isprintable():
                raise ConfigError(f"The option {key} is one that rla sets itself, or has a line break. Remove it.")
            self._options[key.replace("-", "_")] = value or True
        self.at_a_time: int = settings.jobs or CLUSTER_JOBS
        #: By trial: those that have no job yet, and the job of each that has one.
        self._unsubmitted: dict[str, Job] = {}
        self._awaited: dict[str, str] = {}
        #: Why Slurm took no more at the last try, and the causes that the user has been told of.
        self._refusal: str | None = None
        self._told: set[str | None] = set()
        self._record = _Submitted({}, {})
        self._began = self._asked = time.monotonic()

    def start(self, launch: Launch, jobs: Sequence[Job]) -> None:
        # Slurm drops it from the name of a job's log, and then cannot start the job.
        if "\\" in str(launch.sweep.folder):
            raise ConfigError(f"Slurm cannot write to {launch.sweep.folder}. Use a --root without a backslash.")
        self._launch = launch
        self._array_size = largest_array()
        self._unsubmitted = {job.trial.id: job for job in jobs}
        self._look()
        if self._refusal and is_barred(self._refusal, self._options):
            raise ConfigError(
                f"Slurm takes no job of yours ({self._refusal}), though you have none in the queue. "
                "Name another account, qos or partition with --option, or ask the administrator."
            )
        if self._unsubmitted:
            self._tell_of_unsubmitted()

    def add(self, jobs: Sequence[Job]) -> None:
        if jobs:
            self._unsubmitted |= {job.trial.id: job for job in jobs}
            self._try_to_look()

    def in_hand(self) -> set[str]:
        """The trials that wait to be submitted, or whose job was in the queue at the last look."""
        return {*self._unsubmitted, *self._awaited}

    def wait(self, seconds: float) -> bool:
        time.sleep(seconds)
        # The controller serves everyone, so it is asked ever less often.
        pause = 0 if self._launch.is_cancelled else min((time.monotonic() - self._began) / 20, MAX_POLL_SECONDS)
        if self.in_hand() and time.monotonic() - self._asked >= pause:
            self._try_to_look()
        return not self.in_hand()

    def close(self) -> None:
        """The jobs go on."""

    def _try_to_look(self) -> None:
        try:
            self._look()
        except UsageError as error:
            if self._launch.is_cancelled:
                raise
            notices.warn(f"{error} The jobs go on.")
        if self._unsubmitted and self._refusal and self._refusal not in self._told:
            self._tell_of_unsubmitted()

    def _tell_of_unsubmitted(self) -> None:
        self._told.add(self._refusal)
        count, limit = len(self._unsubmitted), f"--jobs {self.at_a_time} and arrays of at most {self._array_size:,}"
        if self._refusal:
            limit = f"Slurm's answer ({self._refusal})"
        notices.remark(
            f"{count:,} of the trials {'is' if count == 1 else 'are'} not submitted yet, because of {limit}. "
            "A launcher that stays submits them as places come free. After --detach, launch again later."
        )

    def _look(self) -> None:
        """Forgets the jobs that are over, and fills their places."""
        sweep = self._launch.sweep
        self._asked = time.monotonic()
        with _locking(sweep):
            in_queue = read_queue(_job_name(sweep))
            self._awaited = {trial: job for trial, job in self._awaited.items() if job in in_queue}
            if self._launch.is_cancelled:
                self._unsubmitted.clear()
                return
            if not self._unsubmitted and not self._throttled(in_queue):
                return
            records = [_Submitted.read(launch) for launch in sweep.launches() if not launch.is_cancelled]
            for record in records:
                for trial, job in record.jobs.items():
                    if job in in_queue and trial in self._unsubmitted:
                        del self._unsubmitted[trial]
                        self._awaited[trial] = job
            free = self.at_a_time - sum(record.places_taken(in_queue) for record in records)
            free = self._submit_what_fits(free)
            self._widen_arrays(free, in_queue)

    def _submit_what_fits(self, free: int) -> int:
        """Slurm throttles each array by itself, so the arrays share the `free` places. Returns how many are left."""
        self._refusal = None
        while self._unsubmitted and free > 0 and not self._refusal and not self._launch.is_cancelled:
            arrays = math.ceil(len(self._unsubmitted) / self._array_size)
            size, self._refusal = room_for(math.ceil(len(self._unsubmitted) / arrays), self._options)
            if size:
                places = min(max(free // arrays, 1), size)
                try:
                    self._submit(list(itertools.islice(self._unsubmitted.values(), size)), places)
                    free -= places
                except _RefusedForNow as error:  # others were quicker
                    self._refusal = str(error)
        return free

    def _throttled(self, in_queue: Collection[str]) -> dict[str, int]:
        """By array of this launch, how many more of its jobs could run if it had the places."""
        left = self._record.jobs_left(in_queue)
        return {array: left[array] - places for array, places in self._record.places.items() if left[array] > places}

    def _widen_arrays(self, free: int, in_queue: Collection[str]) -> None:
        for array, wanted in self._throttled(in_queue).items():
            more = min(wanted, free)
            if more <= 0:
                return
            self._record.places[array] += more
            self._record.write(self._launch)
            # Its exit status says nothing: it fails for the array's jobs that are over, and still changes the rest.
            call("scontrol", "update", f"JobId={array}", f"ArrayTaskThrottle={self._record.places[array]}")
            free -= more

    def _submit(self, jobs: Sequence[Job], places: int) -> None:
        import submitit

        sweep = self._launch.sweep
        # The job's main process is the batch script itself, so that a trial may use srun for its own ranks.
        executor = submitit.SlurmExecutor(sweep.folder / "slurm", python=f"exec {shlex.quote(sys.executable)}")
        executor.update_parameters(
            job_name=_job_name(sweep),
            time=None,
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            array_parallelism=places,
            additional_parameters=self._options,
        )
        try:
            # submitit pickles each job into the sweep's folder.
            with in_environment(self._launch.command, [job.trial for job in jobs]) as trials:
                stored = [job._replace(trial=trial) for job, trial in zip(jobs, trials, strict=True)]
                with environment_for_sbatch(self._options):
                    handles = executor.map_array(run_job, [self._launch] * len(jobs), stored)
        except submitit.core.utils.FailedJobError as error:
            if refusal := passing_refusal(str(error)):
                raise _RefusedForNow(refusal) from None
            raise ConfigError(f"Slurm refused the jobs. Correct the options, and launch again.\n{error}") from None
        for job, handle in zip(jobs, handles, strict=True):
            del self._unsubmitted[job.trial.id]
            self._awaited[job.trial.id] = self._record.jobs[job.trial.id] = handle.job_id
        self._record.places[_array_of(handles[0].job_id)] = places
        self._record.write(self._launch)


def cancel_jobs(sweep: Sweep, at_once: bool) -> None:
    if not (ours := {job for launch in sweep.launches() for job in _Submitted.read(launch).jobs.values()}):
        return
    states = {job: state for job, state in read_queue(_job_name(sweep)).items() if job in ours}
    running = [job for job, state in states.items() if state == "RUNNING" and not at_once]
    waiting = sorted(states.keys() - set(running))
    # A plain scancel would leave a running trial only the cluster's KillWait for its checkpoint.
    for options, chosen in (([], waiting), (["--batch", f"--signal={CANCEL_SIGNAL}"], running)):
        for start in range(0, len(chosen), ARRAY_SIZE):
            call("scancel", *options, *chosen[start : start + ARRAY_SIZE])


def _job_name(sweep: Sweep) -> str:
    return "rla-" + "".join(char if char.isalnum() else "-" for char in sweep.name)


def _array_of(job: str) -> str:
    return job.partition("_")[0]


@contextlib.contextmanager
def _locking(sweep: Sweep) -> Iterator[None]:
    """Where locks do not work, a trial may get two jobs. The second finds it taken."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(TimeoutError):
            stack.enter_context(locked(sweep.folder / "slurm.lock", 600))
        yield
