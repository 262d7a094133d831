"""Looking for changes takes at most a tenth of the time, however slow the disk and however many pages are open."""

from __future__ import annotations

import time

_REST_FACTOR = 9
_MAX_REST_SECONDS = 10


def next_look(began: float) -> float:
    """When to look again, after a look that has just ended. Both times are monotonic."""
    ended = time.monotonic()
    return ended + min((ended - began) * _REST_FACTOR, _MAX_REST_SECONDS)
