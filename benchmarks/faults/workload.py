"""A training whose every number depends on all of its state, and what it yields when nothing disturbs it."""

import functools
from typing import Any

import numpy as np

STEPS, CHECKPOINT_EVERY = 400, 20
#: Enough rows of weights for the ring to be stored in chunks.
RING_ROWS = 80


def begin(seed: int) -> np.ndarray:
    np.random.seed(seed)
    return np.zeros(2000)


def advance(weights: np.ndarray, step: int) -> dict[str, Any]:
    weights += np.random.normal(size=weights.shape) - 0.01 * weights
    row = {"loss": float(weights.sum())}
    if step % 30 == 29:
        row |= {f"late/{step}": 1.5, "note": f'step {step}, "quoted"\nand split'}
    return row


@functools.cache
def undisturbed(seed: int) -> list[float]:
    """The loss by step, which is also the sum of that step's weights."""
    weights = begin(seed)
    return [advance(weights, step)["loss"] for step in range(STEPS)]
