"""Tells by its name that a metric or a variable measures the machine, and not the training."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence

#: These are never compared: two starts may agree on a rounded time by chance.
_CLOCK = re.compile(
    r"\b(sps|fps|fph|elapsed|throughput|timestamp|wall ?(time|clock)|time used|start time"
    r"|per (s|sec|second|min|minute|hour))\b"
)
#: These may also count steps, as an episode's duration does. They are left out if two straight starts differ in them.
_PERHAPS_A_CLOCK = re.compile(
    r"\b(time[sr]?|timings?|clock|durations?|speed|latency|runtime|wall|eta|took|now|start(ed)?|began|tic|toc|d?t|t[01]"
    r"|[mun]?s|secs?|seconds?|minutes|hours|hz|[it]ps|mem(ory)?|rss|v?ram|[cg]pu|[mg]b|pid)\b"
)


class Clocks:
    def __init__(self, ignore: Sequence[str]) -> None:
        self._patterns = [pattern.lower() for pattern in ignore]

    def is_sure(self, name: str) -> bool:
        """Also true for what the user wants ignored."""
        if any(name.lower() == pattern or fnmatch.fnmatchcase(name.lower(), pattern) for pattern in self._patterns):
            return True
        return bool(_CLOCK.search(_words(name)))

    def is_likely(self, name: str) -> bool:
        return self.is_sure(name) or bool(_PERHAPS_A_CLOCK.search(_words(name)))


def _words(name: str) -> str:
    spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()
    spaced = re.sub(r"elapsed_?steps", "steps", spaced)  # as in Gymnasium's TimeLimit
    spaced = re.sub(r"/(s|sec|second)$", " per s", spaced)
    return " ".join(re.findall(r"[a-z0-9]+", spaced))
