"""A checkpoint carries the current step. This is for saving one that carries another."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from rla.run.core import RunCore


@contextlib.contextmanager
def at_step(core: RunCore, step: Any) -> Iterator[None]:
    clock = core.position.clock
    earlier = clock.time, clock.is_driven
    try:
        clock.set_time(step)
        yield
    finally:
        clock.time, clock.is_driven = earlier
