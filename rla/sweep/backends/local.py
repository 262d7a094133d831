"""Trials on this machine, N at a time.

They are children of a supervisor process, which outlives a killed launcher for long enough to record how they end.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rla.config import Config
from rla.errors import ConfigError, StorageError
from rla.runtime.process import handle
from rla.sweep.attempts import Attempt, read_state
from rla.sweep.cores import usable_cores
from rla.sweep.driver import Driver, Job, note_process, order_of
from rla.sweep.execution import ExecutionContext, execute, own_environment, source_folder
from rla.sweep.folder import Launch
from rla.sweep.outcome import Outcome
from rla.sweep.process import Order
from rla.sweep.settings import Settings
from rla.sweep.space import Trial
from rla.sweep.workspace import WorkspaceTemplate

# The project's folder must not come first on the path: it may have a module named like one of Python's.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from rla.sweep.backends.local import main; main()"


class LocalBackend:
    def __init__(self, settings: Settings, config: Config) -> None:
        if settings.options:
            raise ConfigError("--option is for Slurm and Ray. Remove it, or choose one with --backend.")
        share = 1 if settings.gpus_per_trial is None else settings.gpus_per_trial
        self._gpus = list(_visible_gpus() if settings.gpus is None else settings.gpus)
        self._per_trial = math.ceil(share) if self._gpus or settings.gpus_per_trial is not None else None
        if (self._per_trial or 0) > len(self._gpus):
            raise ConfigError(f"A trial needs {share:g} GPUs, and there are {len(self._gpus)}. Name them with --gpus.")
        self._cpus = settings.cpus_per_trial
        by_cpus = usable_cores() // self._cpus if self._cpus else 1
        self.at_a_time: int = settings.jobs or max(int(len(self._gpus) / share) if self._per_trial else by_cpus, 1)

    def start(self, launch: Launch, jobs: Sequence[Job]) -> None:
        self._log = launch.file("log")
        with self._log.open("wb") as log:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(os.path.abspath, sys.path)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._send((launch, self.at_a_time, self._gpus, self._per_trial, self._cpus))
        self.add(jobs)

    def add(self, jobs: Sequence[Job]) -> None:
        self._send(jobs)

    def close(self) -> None:
        self._send(None)

    def _send(self, message: object) -> None:
        assert self._supervisor.stdin
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(message, self._supervisor.stdin)
            self._supervisor.stdin.flush()

    def wait(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if status := self._supervisor.wait(seconds):
                cause = self._log.read_text("utf-8", "replace").strip().rpartition("\n")[2] or f"status {status}"
                raise StorageError(f"The process that runs the trials ended ({cause}). Launch again to go on.")
            return True
        return False


def main() -> None:
    """The supervisor's main function."""
    # Not sys.stdin, whose lock Python needs at its exit while a thread may still be reading.
    messages = os.fdopen(os.dup(0), "rb")
    launch, at_a_time, *resources = pickle.load(messages)
    driver = _LocalDriver(launch, *resources)

    def await_launcher() -> None:
        os.read(0, 1)
        driver.has_launcher = False

    def batches() -> Iterator[Sequence[Job]]:
        with contextlib.suppress(EOFError, pickle.UnpicklingError):  # the launcher was killed
            yield from iter(lambda: pickle.load(messages), None)
            threading.Thread(target=await_launcher, daemon=True).start()
            return
        driver.has_launcher = False

    def on_signal(*_: object) -> None:
        # Whoever signals this process is signalling all of them, as at a shutdown or the end of a batch job.
        driver.is_signalled = True

    handle([signal.SIGTERM], on_signal)
    driver.drive_all(batches(), at_a_time)


class _LocalDriver(Driver):
    def __init__(self, launch: Launch, gpus: list[str], per_trial: int | None, cpus: int | None) -> None:
        super().__init__(launch)
        self.has_launcher, self.is_signalled = True, False
        self._gpus, self._per_trial = gpus, per_trial
        self._template = WorkspaceTemplate(source_folder(launch))
        self._environment = own_environment() | ({"OMP_NUM_THREADS": str(cpus)} if cpus else {})

    def may_begin(self) -> bool:
        return self.has_launcher and not self.is_signalled and super().may_begin()

    def claim_entries(self) -> dict[str, Any]:
        """The GPUs with the fewest trials. Read from disk, so that those of an earlier launcher count."""
        if self._per_trial is None:
            return {}
        states = [read_state(self.launch.sweep.trial_folder(key)) for key in self.in_hand]
        load = Counter(gpu for state in states if state.is_held for gpu in state.record.get("gpus", ()))
        return {"gpus": sorted(self._gpus, key=lambda gpu: load[gpu])[: self._per_trial]}

    def run(self, trial: Trial, attempt: Attempt) -> Outcome:
        def ask() -> Order:
            attempt.beat()
            order = order_of(self.launch)
            return Order.AWAIT if self.is_signalled and order != Order.KILL else order

        gpus = {"CUDA_VISIBLE_DEVICES": ",".join(attempt.record["gpus"])} if "gpus" in attempt.record else {}
        context = ExecutionContext(
            ask, lambda pid: note_process(attempt, pid), self._environment | gpus, {"start_new_session": True}
        )
        return execute(self.launch, self._template, trial, attempt.number, context)


def _visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu.strip() for gpu in listed.split(",") if gpu.strip() not in ("", "-1")]
    import pynvml

    try:
        pynvml.nvmlInit()
        return list(map(str, range(pynvml.nvmlDeviceGetCount())))
    except pynvml.NVMLError:
        return []
