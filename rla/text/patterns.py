"""Regular expressions that are compiled on first use. Compiling them all would slow down `import rla`."""

from __future__ import annotations

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, source: str | bytes) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(re.compile(self._source), name)
        setattr(self, name, found)  # so later calls go straight to the compiled pattern
        return found


def lazy_regex(source: AnyStr) -> re.Pattern[AnyStr]:
    """Use it through its methods: the functions of `re` do not take it for a pattern."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(source))
