"""`python -m faults.trainer SEED CONFIG`: even seeds use `rla.start`, odd ones the singleton."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import rla
from faults import control, workload
from rla import logger, tester
from rla.checkpoints import chunk_writer
from rla.errors import CheckpointNotFoundError
from rla.store import liveness

SEED, CONFIG, ROOT = int(sys.argv[1]), sys.argv[2], os.environ["FAULT_ROOT"]
SHARED = control.attach(Path(os.environ["FAULT_CONTROL"]))
# More often than in life, so that more faults meet a heartbeat.
liveness.HEARTBEAT_SECONDS = 0.5
# As with gigabytes, where new chunks go to their pack while training waits.
if SEED % 4:
    chunk_writer.WAITING_BYTES = 0


def train_step(weights, step: int, log: Callable[[dict], object]) -> None:
    row, outages = workload.advance(weights, step), SHARED.outages
    log(row)
    if outages % 2 == 0 and SHARED.outages == outages:
        SHARED.rows = step + 1
    time.sleep(0.01)


def with_run() -> None:
    weights = workload.begin(SEED)
    ring = np.zeros((workload.RING_ROWS, len(weights)))
    with rla.start("faults", {"seed": SEED}, root=ROOT, config=CONFIG, resume="auto", keep=2, incremental=True) as run:
        run.track(weights=weights, ring=ring)
        for step in run.steps(workload.STEPS, workload.CHECKPOINT_EVERY):
            train_step(weights, step, run.log)
            ring[step % len(ring)] = weights


def with_singleton() -> None:
    step, weights = -1, workload.begin(SEED)
    tester.set_hyper_param(seed=SEED)
    tester.configure("faults", CONFIG, ROOT)
    tester.log_files_gen(resume="auto")
    tester.new_saver(2)
    try:
        step, state = tester.load_checkpoint()
        weights = state["weights"]
    except CheckpointNotFoundError:
        pass
    while (step := step + 1) < workload.STEPS:
        tester.time_step_holder.set_time(step)
        train_step(weights, step, lambda row: (logger.logkvs(row), logger.dump_tabular()))
        if (step + 1) % workload.CHECKPOINT_EVERY == 0:
            tester.save_checkpoint({"weights": weights})


if __name__ == "__main__":
    (with_singleton if SEED % 2 else with_run)()
