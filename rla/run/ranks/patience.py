"""How long a rank waits for another. Nothing is waited for without a limit."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from rla.errors import ConfigError

VARIABLE = "RLA_RANKS_WAIT"


class Patience(NamedTuple):
    #: After which a waiting rank says what it is waiting for.
    silent: float
    #: For ranks that the program may never send, as when only rank 0 starts a run.
    maybe: float
    #: For the rest of the ranks, once there is a sign that all take part.
    likely: float
    #: For a rank without which this one cannot go on.
    needed: float
    #: For a rank that is known to be alive and to take part. As long as torch's collectives wait.
    known: float


def read_patience() -> Patience:
    text = os.environ.get(VARIABLE) or "15"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ConfigError(f"{VARIABLE} must be a number of seconds above 0, not {text!r:.80}.")
    return Patience(2 * seconds / 3, seconds, 4 * seconds, 20 * seconds, 120 * seconds)


def polls(longest_pause: float = 0.05) -> Iterator[float]:
    """The seconds waited so far, endlessly. The pauses grow, so that a long wait is cheap."""
    began = time.monotonic()
    while True:
        yield (waited := time.monotonic() - began)
        time.sleep(min(0.001 + waited / 10, longest_pause))


class Standstill:
    """How long a value has stayed the same, by this machine's clock."""

    def __init__(self) -> None:
        self._value: object = self
        self._since = 0.0

    def seconds(self, value: object) -> float:
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since
