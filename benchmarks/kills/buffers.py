"""Learns from every kind of large buffer, and logs a checksum of them all at each step. Argument: the steps."""

import collections
import sys

import numpy as np
import torch
import xxhash

import rla
from rla.checkpoints import chunk_writer

ROWS, WIDTH, BATCH = 256, 2048, 8


def checksum(state: dict) -> int:
    digest = xxhash.xxh3_64()
    for array in (state["ring"], state["frames"].numpy(), state["grown"], state["zeros"], state["weights"]):
        digest.update(array)
    digest.update(np.array([(*seen, reward, *following) for seen, reward, following in state["recent"]]))
    return digest.intdigest() >> 12  # exact as a float


def train(steps: int) -> None:
    # As with gigabytes: many packs, of which the sparse and the small are emptied, and chunks that do not wait.
    chunk_writer.PACK_BYTES, chunk_writer.WAITING_BYTES, chunk_writer.SPARE_BYTES = 1 << 20, 1 << 18, 0
    rng = np.random.default_rng(0)
    ring, frames = rng.random((ROWS, WIDTH)), torch.zeros(ROWS, WIDTH)
    grown, zeros, weights = rng.random((60, WIDTH)), np.zeros((2 * ROWS, WIDTH)), np.zeros(WIDTH)
    seen = np.zeros(4)
    recent = collections.deque([(seen, 0.0, seen)], maxlen=3000)
    with rla.start("buffers", resume="auto", keep=2, keep_every=25) as run:
        run.track_variables()
        for step in run.steps(steps, checkpoint_every=3):
            weights += 0.01 * (ring[rng.integers(ROWS, size=BATCH)].mean(0) - weights)
            ring[step * BATCH % ROWS :][:BATCH] = rng.random((BATCH, WIDTH)) + weights
            frames[rng.integers(ROWS)] = torch.from_numpy(weights)
            grown = np.concatenate([grown, weights[None]])
            zeros[step] = weights
            for reward in rng.random(100):
                following = seen + reward
                recent.append((seen, float(reward), following))
                seen = following
            run.log({"checksum": checksum(locals())})


if __name__ == "__main__":
    train(int(sys.argv[1]))
