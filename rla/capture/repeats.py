"""Keeps together what a script sends to several libraries."""

from __future__ import annotations

import struct
from collections import OrderedDict

#: A value counts as a repeat if its twin is among about this many that came before it.
MAX_REMEMBERED = 50_000

_LARGEST_FLOAT32 = 3.4028234e38

_Point = tuple[str, int | None, bytes]


class Repeats:
    """Finds a value that another library was given too. One library's own repeats all count."""

    def __init__(self) -> None:
        #: By key: the first library that logged it, and its latest step, unless wandb only counted that.
        self._curves: dict[str, tuple[str, int | None]] = {}
        #: By key, step and value, how often each library was given it. With None for the step, at any step.
        self._counts: OrderedDict[_Point, dict[str, int]] = OrderedDict()

    def key_for(self, library: str, key: str, step: int, number: float, is_counted: bool = False) -> str | None:
        """None for a repeat. wandb's steps often count something else than a writer's, and must not share its curve."""
        first, latest_step = self._curves.get(key, (library, None))
        # Events hold 32 bits.
        value = struct.pack("f", min(max(number, -_LARGEST_FLOAT32), _LARGEST_FLOAT32))
        at_step, at_any_step = (key, step, value), (key, None, value)
        if library == first:
            self._curves[key] = (library, None if is_counted else step)
        elif "wandb" in (library, first):
            # Both are asked, so that each counts this call.
            if any([self._repeats(library, at_step), self._repeats(library, at_any_step)]):
                return None
            if is_counted or step != latest_step:
                return f"{library}/{key}"
        self._count(library, at_any_step)
        if self._repeats(library, at_step):
            return None
        self._count(library, at_step)
        return key

    def _repeats(self, library: str, point: _Point) -> bool:
        """Whether another library has had it more often. If so, this call is counted."""
        counts = self._counts.get(point)
        if not counts or counts.get(library, 0) >= max(counts.values()):
            return False
        self._count(library, point)
        return True

    def _count(self, library: str, point: _Point) -> None:
        counts = self._counts.setdefault(point, {})
        counts[library] = counts.get(library, 0) + 1
        if len(self._counts) > 2 * MAX_REMEMBERED:
            self._counts.popitem(last=False)
