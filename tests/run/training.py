"""A small training run whose every number depends on all of its state."""

import random

import numpy as np

import rla
from rla import logger
from tests.support import QUIET, history


class Stop(BaseException):
    pass


def train(root="runs", total=20, stop_at=None, every=5, params=None, **options):
    """Returns the run, ended or stopped."""
    random.seed(0), np.random.seed(0)
    weights, rng = np.zeros(3), np.random.default_rng(0)
    try:
        with rla.start("task", params or {"lr": 1}, root=root, **{"config": QUIET, "resume": "auto"} | options) as run:
            run.track(weights=weights, rng=rng)
            offset = random.random()  # set-up draws and logs again on every resume
            run.log({"setup": offset})
            for step in run.steps(total, checkpoint_every=every):
                if step == stop_at:
                    raise Stop
                weights += offset + run.params["lr"] * (rng.random(3) + np.random.normal() + random.gauss(0, 1))
                run.log({"loss": weights.sum()})
                logger.ma_record_tabular("average", weights[0], 3, freq=2)
                logger.logkv_mean("mean", weights[1])
                if step % 4 == 3:
                    logger.dump()
    except Stop:
        pass
    return run


def assert_same_outcome(root, reference_root):
    (run,), (reference,) = rla.runs(root), rla.runs(reference_root)
    assert run.status == "finished"
    assert history(run).to_csv() == history(reference).to_csv()
    (step, state), (expected_step, expected) = run.load_checkpoint(), reference.load_checkpoint()
    assert (step, list(state["weights"]), state["rng"]) == (expected_step, list(expected["weights"]), expected["rng"])
    assert not [path for path in run.checkpoint_dir.iterdir() if path.name.startswith(".")]
