"""One shape for a key and its value, whether it came from a file or a dict."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Entry(NamedTuple):
    key: Any
    where: str
    #: A scalar as it was typed, a list of those, or None.
    value: Any
    #: The entries of a mapping; None for anything else.
    children: Callable[[], list[Entry]] | None
    #: The value with YAML's usual types, for keys that rla does not know.
    plain: Callable[[], Any]


def entries_of(mapping: Mapping[Any, Any]) -> list[Entry]:
    def entry(key: Any, value: Any) -> Entry:
        children = (lambda: entries_of(value)) if isinstance(value, Mapping) else None
        return Entry(key, "the config dict", value, children, lambda: value)

    return [entry(key, value) for key, value in mapping.items()]
