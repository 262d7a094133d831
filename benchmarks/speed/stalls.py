"""The slowest dumps while a run is being synced and a checkpoint is being written."""

import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch
from report import Report

import rla
from rla import logger
from speed import loggers

sys.path.append(str(Path(__file__).parents[2]))
from tests.sync.servers import Sshd

SECONDS, WORK_SECONDS = 12, 0.0005
SCHEDULER = os.open("/proc/thread-self/schedstat", os.O_RDONLY)


def is_saving() -> bool:
    return any(thread.name == "rla-checkpoint" for thread in threading.enumerate())


def seconds_without_a_core() -> float:
    """How long Linux has kept this thread waiting for a free core."""
    return int(os.pread(SCHEDULER, 100, 0).split()[1]) / 1e9


def dump_times(root: Path, config: dict[str, object], state: dict[str, object]) -> np.ndarray:
    """Microseconds per dump, with and without waits for a core. Saves of `state` follow each other without a gap."""
    rows, times = loggers.float_rows(1000), []
    with rla.start("benchmark", root=root, config=config | {"LOG_USED": loggers.VIEWS}, keep=1) as run:
        run.track(**state)
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            run.step = len(times)
            if state and not is_saving():
                run.checkpoint()
            busy_until = time.perf_counter() + WORK_SECONDS
            while time.perf_counter() < busy_until:
                pass
            logger.logkvs(rows[len(times) % len(rows)])
            waited, start = seconds_without_a_core(), time.perf_counter()
            logger.dump_tabular()
            seconds = time.perf_counter() - start
            times.append((seconds, seconds - (seconds_without_a_core() - waited)))
    return np.array(times) * 1e6


def measure(report: Report) -> None:
    tensors = {"weights": {str(index): torch.rand(250_000) for index in range(100)}}
    objects = {"buffer": [(np.zeros(4), index, 0.5, False) for index in range(50_000)]}
    with tempfile.TemporaryDirectory() as name, Sshd(Path(name, "server")) as server:
        remote = server.settings | {"remote_data_root": f"{name}/remote", "interval_seconds": 1}
        sending = {"SEND_LOG_FILE": True, "REMOTE_SETTING": remote}
        for label, config, state in [
            ("a dump, with nothing else going on", {}, {}),
            ("during sync and saves of 100 MB of tensors", sending, tensors),
            ("during sync and saves of 50,000 small arrays", sending, objects),
        ]:
            times = dump_times(Path(name, "runs"), config, state)
            median, (tail, own) = np.median(times[:, 0]), np.percentile(times, 99.9, axis=0)
            report.figure(label, f"median {median:,.0f} us of {len(times):,}")
            report.figure("  99.9th percentile", f"{tail:,.0f} us; {own:,.0f} us without waits for a core")
