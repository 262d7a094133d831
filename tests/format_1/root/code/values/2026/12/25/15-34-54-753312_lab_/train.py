"""The program that made the root beside it."""

import argparse
import math
import os
import random
import signal

import numpy

import rla
from rla import logger, tester, time_tracker

CONFIG = {"LOG_USED": ["log", "csv", "json", "tensorboard"]}


def walk(seed, kill_at, **options):
    random.seed(seed)
    state = {"position": 0.0, "visits": numpy.zeros(3)}
    params = {"seed": seed, "limit": math.inf, "net": {"sizes": [8, 8]}}
    with rla.start("walk", params, root="root", config=CONFIG, name_by=["seed"], keep=1, **options) as run:
        run.track(state=state)
        for step in run.steps(12, checkpoint_every=4):
            state["position"] += random.random()
            state["visits"][step % 3] += 1
            run.log({"position": state["position"]})
            if step == kill_at:
                run.checkpoint(wait=True)
            elif kill_at is not None and step == kill_at + 1:
                os.kill(os.getpid(), signal.SIGKILL)
    return state


def kinds_of_values():
    tester.set_hyper_param(lr=0.1)
    tester.configure("values", CONFIG, data_root="root")
    tester.log_files_gen()
    tester.new_saver(max_to_keep=1)
    tester.time_step_holder.set_time(7)
    with time_tracker("rollout"):
        logger.logkvs({"loss": math.nan, "bound": -math.inf, "word": "NaN", "flag": True, "array": numpy.arange(5)})
    logger.record_tabular("hidden", 2, exclude="csv")
    logger.dump_tabular()
    logger.log_image("frame", numpy.eye(4))
    tester.save_checkpoint({"weights": [1.5, 2.5]}, related_variable={"epsilon": 0.25})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int)
    parser.add_argument("--kill-at", type=int)
    args = parser.parse_args()
    if args.seed is None:
        kinds_of_values()
    else:
        walk(args.seed, args.kill_at, resume="auto")
