"""What runs inside a Slurm job."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from rla.runtime.process import handle, signals
from rla.runtime.slurm import is_preempted, own_job
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED
from rla.sweep.attempts import Attempt, State, read_state
from rla.sweep.driver import Driver, Job, is_due, note_process
from rla.sweep.execution import ExecutionContext, execute, own_environment, source_folder
from rla.sweep.folder import Launch
from rla.sweep.outcome import Outcome
from rla.sweep.passwords import from_environment
from rla.sweep.process import POLL_SECONDS, Order
from rla.sweep.space import Trial
from rla.sweep.workspace import WorkspaceTemplate

#: Only the job's main process gets these two.
TIME_SIGNAL, CANCEL_SIGNAL = "USR2", "USR1"

# Slurm kills what is left of a task once its first process has gone. With a trap, bash waits for its command.
_PATIENT_BASH = """if [ "$$" = "${SLURM_TASK_PID-}" ]; then trap 'exit 143' TERM; fi\n"""


def run_job(launch: Launch, job: Job) -> None:
    job = job._replace(trial=from_environment(job.trial))
    driver = _SlurmDriver(launch)
    handle(signals("SIGTERM", f"SIG{TIME_SIGNAL}", f"SIG{CANCEL_SIGNAL}"), driver.on_signal)
    driver.drive(job)
    state = read_state(launch.sweep.trial_folder(job.trial.id))
    # After SIGTERM, Slurm itself requeues a job that it preempted, and must not get back one that was cancelled.
    if driver.signals == {f"SIG{TIME_SIGNAL}"} and not launch.is_cancelled and is_due(launch, job, state):
        subprocess.run(["scontrol", "requeue", driver.job_id], check=True)
        # Slurm now ends the job. An exit before that could be taken for the end of the requeued one.
        deadline = time.monotonic() + launch.grace
        while "SIGTERM" not in driver.signals and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
    elif state.status == FAILED:
        raise SystemExit(1)


class _SlurmDriver(Driver):
    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self.signals: set[str] = set()
        self.job_id = str(own_job())

    def on_signal(self, number: int, frame: object) -> None:
        self.signals.add(signal.Signals(number).name)

    def may_begin(self) -> bool:
        return not self.signals and super().may_begin()

    def claim_entries(self) -> dict[str, Any]:
        return {"job": self.job_id}

    def is_over(self, state: State) -> bool:
        """Slurm never runs a job twice at once."""
        return bool(state.record.get("job") == self.job_id)

    def run(self, trial: Trial, attempt: Attempt) -> Outcome:
        def ask() -> Order:
            attempt.beat()
            # Slurm sends SIGTERM to every process of the job.
            if "SIGTERM" in self.signals:
                return Order.AWAIT
            return Order.STOP if self.signals else Order.GO_ON

        environment = own_environment(in_own_slurm_job=True) | _make_bash_patient(attempt.folder / "bash-env")
        context = ExecutionContext(ask, lambda pid: note_process(attempt, pid), environment, {})
        outcome = execute(self.launch, WorkspaceTemplate(source_folder(self.launch)), trial, attempt.number, context)
        # A preemption's GraceTime begins with a SIGTERM that only srun's tasks get. torchrun then exits with 1.
        if outcome.status != FINISHED and not self.signals and is_preempted():
            self.signals.add(f"SIG{TIME_SIGNAL}")
            return Outcome(INTERRUPTED, outcome.exit_status, "preempted")
        return outcome


def _make_bash_patient(file: Path) -> dict[str, str]:
    """The variable with which `srun bash x.sh` outlives the SIGTERM of a preemption. bash expands its value."""
    text = _PATIENT_BASH
    if earlier := os.environ.get("BASH_ENV"):  # a site's `module` command comes from there
        text += f'if [ -r "{earlier}" ]; then . "{earlier}"; fi\n'
    try:
        file.write_bytes(os.fsencode(text))
    except OSError:
        return {}
    return {"BASH_ENV": re.sub(r"[$`\\]", r"\\\g<0>", str(file))}
