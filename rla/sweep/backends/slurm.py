"""Trials as Slurm job arrays, through submitit. Slurm keeps them going, with or without the launcher."""

from __future__ import annotations

import contextlib
import math
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rla.config import Config
from rla.errors import ConfigError, UsageError
from rla.runtime.extras import check_installed
from rla.store import reader
from rla.store.lock import locked
from rla.sweep.backends.slurm_job import CANCEL_SIGNAL, TIME_SIGNAL, run_job
from rla.sweep.driver import Job
from rla.sweep.folder import Launch, Sweep, read_record, write_record
from rla.sweep.passwords import in_environment
from rla.sweep.settings import CLUSTER_JOBS, Settings
from rla.text import notices

#: Slurm's MaxArraySize is 1,001 unless it was changed.
ARRAY_SIZE = 1000
MAX_POLL_SECONDS = 30.0

_OWN_OPTIONS = ("array", "job-name", "signal", "output", "error", "no-requeue")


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
        self._at_a_time = settings.jobs or CLUSTER_JOBS
        self._awaited: set[str] = set()
        self._began = self._asked = time.monotonic()

    def start(self, launch: Launch, jobs: Sequence[Job]) -> None:
        self._launch = launch
        with _locking(launch.sweep):
            in_queue = _queue(launch.sweep)
            earlier = {
                trial: job
                for other in launch.sweep.launches()
                for trial, job in _submitted(other).items()
                if job in in_queue and not other.is_cancelled
            }
            new = [job for job in jobs if job.trial.id not in earlier]
            submitted: dict[str, str] = {}
            for start in range(0, len(new), ARRAY_SIZE):
                if not launch.is_cancelled:
                    submitted |= self._submit(new[start : start + ARRAY_SIZE], math.ceil(len(new) / ARRAY_SIZE))
                    write_record(launch.file("slurm"), {"jobs": submitted})
        self._awaited = {*submitted.values(), *(earlier[job.trial.id] for job in jobs if job.trial.id in earlier)}

    def wait(self, seconds: float) -> bool:
        time.sleep(seconds)
        # The controller serves everyone, so it is asked ever less often.
        pause = 0 if self._launch.is_cancelled else min((time.monotonic() - self._began) / 20, MAX_POLL_SECONDS)
        if time.monotonic() - self._asked >= pause:
            self._asked = time.monotonic()
            try:
                self._awaited &= _queue(self._launch.sweep).keys()
            except UsageError as error:
                if self._launch.is_cancelled:
                    raise
                notices.warn(f"{error} The jobs go on.")
        return not self._awaited

    def _submit(self, jobs: Sequence[Job], arrays: int) -> dict[str, str]:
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
            array_parallelism=max(self._at_a_time // arrays, 1),
            additional_parameters=self._options,
        )
        try:
            # submitit pickles each job into the sweep's folder.
            with in_environment(self._launch.command, [job.trial for job in jobs]) as trials:
                stored = [job._replace(trial=trial) for job, trial in zip(jobs, trials, strict=True)]
                handles = executor.map_array(run_job, [self._launch] * len(jobs), stored)
        except submitit.core.utils.FailedJobError as error:
            raise ConfigError(f"Slurm refused the jobs. Correct the options, and launch again.\n{error}") from None
        return {job.trial.id: handle.job_id for job, handle in zip(jobs, handles, strict=True)}


def cancel_jobs(sweep: Sweep, at_once: bool) -> None:
    if not (ours := {job for launch in sweep.launches() for job in _submitted(launch).values()}):
        return
    states = {job: state for job, state in _queue(sweep).items() if job in ours}
    running = [job for job, state in states.items() if state == "RUNNING" and not at_once]
    waiting = sorted(states.keys() - set(running))
    # A plain scancel would leave a running trial only the cluster's KillWait for its checkpoint.
    for options, chosen in (([], waiting), (["--batch", f"--signal={CANCEL_SIGNAL}"], running)):
        for start in range(0, len(chosen), ARRAY_SIZE):
            subprocess.run(["scancel", *options, *chosen[start : start + ARRAY_SIZE]], capture_output=True)


def _job_name(sweep: Sweep) -> str:
    return "rla-" + "".join(char if char.isalnum() else "-" for char in sweep.name)


def _submitted(launch: Launch) -> dict[str, str]:
    """By trial, the job's id."""
    file = launch.file("slurm")
    return dict(read_record(file, "jobs")["jobs"]) if reader.exists(file) else {}


def _queue(sweep: Sweep) -> dict[str, str]:
    """By id, the state of each job that is not over. Unlike submitit's sacct, this needs no accounting database."""
    command = ["squeue", "--all", "--array", "--noheader", "--format=%i %T", f"--name={_job_name(sweep)}"]
    try:
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        raise UsageError(f"Cannot run squeue ({error.strerror}). Do this on the cluster's login node.") from None
    if result.returncode:
        raise UsageError(f"Slurm does not answer ({result.stderr.strip()}).")
    return dict(line.split() for line in result.stdout.splitlines() if len(line.split()) == 2)


@contextlib.contextmanager
def _locking(sweep: Sweep) -> Iterator[None]:
    """Where locks do not work, a trial may get two jobs. The second finds it taken."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(TimeoutError):
            stack.enter_context(locked(sweep.folder / "slurm.lock", 600))
        yield
