"""The program that made the root beside it. Its arithmetic is exact, so every processor gives the same values."""

import os
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np

import rla

with rla.start_many("agent", {"size": 2}, over={"seed": [3, 4]}, root=sys.argv[1], resume="auto") as runs:
    seeds = np.array([run.params["seed"] for run in runs], np.int32)
    state = {"key": jax.random.key(0), "total": jnp.asarray(seeds), "half": jnp.ones(2, jnp.bfloat16)}
    runs.track_variables("state")
    for step in runs.steps(6, checkpoint_every=2):
        key = jax.random.fold_in(state["key"], step)
        total = state["total"] + (jax.random.key_data(key) % 100).astype(jnp.int32)
        state = {"key": key, "total": total, "half": state["half"] / 2}
        runs.log({"total": state["total"], "half": state["half"]})
        if sys.argv[2:] == [str(step)]:
            while not list(runs.checkpoint_dir.glob("checkpoint-3.rla.json")):
                pass
            os.kill(os.getpid(), signal.SIGKILL)
