"""How much a run's parameters may hold. A value that is given twice counts twice, since JSON spells it twice."""

from __future__ import annotations

from rla.errors import ConfigError

MAX_VALUES = 1_000_000
MAX_CHARACTERS = 10_000_000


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
