"""What the simulators have in common whose episode a resume plays again."""

from __future__ import annotations

import functools
from typing import Any

from rla.runtime.extras import loaded
from rla.state.problems import report

#: Steps and frames of one episode. gymnasium's own time limits end one of Box2D after at most 2,000 steps.
MAX_CALLS = 50_000


@functools.cache
def scalar_types() -> frozenset[type]:
    np = loaded("numpy")
    return frozenset((bool, int, float, str, type(None), np.float32, np.float64, np.int64, np.bool_))


def is_plain(value: Any) -> bool:
    """Data that refers to nothing in the simulator."""
    np = loaded("numpy")
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    if type(value) is dict:
        return all(map(is_plain, value.items()))
    return type(value) in scalar_types() or type(value) in (np.ndarray, np.random.Generator, np.random.RandomState)


def report_too_long(remedy: str) -> None:
    report(f"is in an episode of more than {MAX_CALLS:,} steps, which is too long for a resume to play again", remedy)


def report_mismatch(was_found: bool, generator: str) -> None:
    """`was_found`: the episode began before the environment was tracked."""
    if was_found:
        remedy = "Track it before its first reset, or seed what the set-up does to it."
    else:
        remedy = f"Change it only inside its own `step` or before a `reset`, and have it draw from `{generator}`."
    report("is a simulator whose episode came out differently when it was played again", remedy)
