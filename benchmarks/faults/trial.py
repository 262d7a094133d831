"""One seed, started again with the same command until it has finished."""

import collections
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import rla
from faults import control, invariants

BENCHMARKS = Path(__file__).parent.parent
# The only errors that may end a trainer: a checkpoint was not saved, or the run could not start.
EXCUSED = re.compile(
    r"^rla\.errors\.(CheckpointError: .+ was not saved|StorageError: Cannot start|UnreadableError)", re.MULTILINE
)


class Trial:
    def __init__(self, seed: int, folder: Path, config: Path, counts: collections.Counter[str]) -> None:
        self.seed, self.root, self.counts = seed, folder / "runs", counts
        self.output = folder / "output" / f"{seed}.txt"
        self.shared = control.attach(folder / f"control-{seed}")
        self.command = [sys.executable, "-m", "faults.trainer", str(seed), str(config)]
        self.environment = os.environ | {
            "PYTHONPATH": str(BENCHMARKS),
            "LD_PRELOAD": str(folder / "shim.so"),
            "FAULT_ROOT": str(self.root),
            "FAULT_CONTROL": str(folder / f"control-{seed}"),
        }
        self.process: subprocess.Popen[bytes] | None = None
        self.is_finished = self.ended_disturbed = False
        self._newest_checkpoint = -1

    def start(self) -> None:
        self.shared.rows = 0
        self.counts["starts"] += 1
        self._at_start = self._refusals()
        with self.output.open("ab") as output:
            self._output_start = output.tell()
            environment = self.environment | {"FAULT_SEED": str(self.counts["starts"])}
            self.process = subprocess.Popen(self.command, env=environment, stdout=output, stderr=output)

    def set_outage(self, is_on: bool) -> None:
        self.shared.outages += is_on != self.shared.outages % 2

    def check_if_ended(self) -> None:
        if self.process is None or (status := self.process.poll()) is None:
            return
        self.process = None
        is_disturbed = self._refusals() != self._at_start or self.shared.outages % 2 == 1
        said = self.output.read_bytes()[self._output_start :].decode(errors="replace")
        if status not in (0, -signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM):
            assert is_disturbed and EXCUSED.search(said), f"seed {self.seed} ended with status {status}:\n{said}"
            self.counts["refused saves and starts"] += 1
        runs = [run for run in rla.runs(self.root) if run.params["seed"] == self.seed]
        assert len(runs) == 1 or not (runs or self.shared.rows), f"seed {self.seed} has {len(runs)} runs"
        for run in runs:
            assert run.status != "running", f"{run} seems to outlive its process"
            invariants.check_history(run, self.shared.rows)
            self._newest_checkpoint = invariants.check_checkpoint(run, self._newest_checkpoint)
            self.is_finished, self.ended_disturbed = run.status == "finished", is_disturbed

    def _refusals(self) -> tuple[int, int, int]:
        return self.shared.outages, self.shared.stale, self.shared.read_failed
