"""Names for imported runs. Many tools give every run's folder the same name, and tell runs apart further up."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable
from pathlib import Path

from rla.importing.folders import Source
from rla.stored.reading.notes import MAX_NAME_LENGTH
from rla.text.notices import printable
from rla.text.redaction import redact


class Names:
    def __init__(self, sources: Iterable[Source]) -> None:
        #: Those of the task's imported runs.
        self.taken: set[str | None] = set()
        self._counts = collections.Counter(end for levels in set(map(_levels, sources)) for end in _ends(levels))

    def choose(self, source: Source) -> str:
        """The shortest end of its path that no other source and no run has, as in `seed1/dqn`."""
        ends = _ends(_levels(source))
        names = (_as_name(end) for end in ends if self._counts[end] == 1)
        return next((name for name in names if name and name not in self.taken), _as_name(ends[0]))


def _levels(source: Source) -> tuple[str, ...]:
    levels = Path(os.path.abspath(source.folder)).parts[1:]
    return levels if levels[-1:] == (source.name,) else (*levels, source.name)


def _ends(levels: tuple[str, ...]) -> list[str]:
    return ["/".join(levels[-count:]) for count in range(1, len(levels) + 1)]


def _as_name(path: str) -> str:
    return printable(" ".join(redact(path).split()))[:MAX_NAME_LENGTH].strip()
