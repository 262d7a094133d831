"""How much a run's parameters may hold. A value that is given twice counts twice, since JSON spells it twice."""

from __future__ import annotations

from typing import Any

from rla.errors import ConfigError

MAX_DEPTH = 32
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 10_000_000

_PLAIN = {dict, list, tuple}


class Budget:
    """What is left for one set of parameters."""

    def __init__(self) -> None:
        self._values = MAX_VALUES
        self._characters = MAX_CHARACTERS

    def spend_values(self, count: int) -> None:
        """For all members of a collection, before any is converted."""
        self._values -= count
        if self._values < 0:
            raise ConfigError(f"The parameters hold over {MAX_VALUES:,} values. Keep data out of them.")

    def spend_text(self, text: str) -> str:
        self.spend_characters(len(text))
        return text

    def spend_characters(self, count: int) -> None:
        self._characters -= count
        if self._characters < 0:
            raise ConfigError(f"The parameters hold over {MAX_CHARACTERS:,} characters. Keep data out of them.")


def refuse_early(params: Any) -> None:
    """Counts the values of plain lists, tuples and dicts, entering each only once however often it is repeated."""
    budget = Budget()
    sizes: dict[int, int] = {}

    def count(collection: Any, depth: int) -> int:
        if id(collection) in sizes:
            budget.spend_values(sizes[id(collection)])
            return sizes[id(collection)]
        sizes[id(collection)] = 0
        size = len(collection)
        budget.spend_values(size)
        for item in collection.values() if type(collection) is dict else collection:
            if type(item) in _PLAIN and depth < MAX_DEPTH:
                size += count(item, depth + 1)
        sizes[id(collection)] = size
        return size

    if type(params) in _PLAIN:
        count(params, 0)
