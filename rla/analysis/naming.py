"""The names and colours that a user gives to the groups, environments and metrics of a figure or table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rla.analysis.selecting.groups import Group, labels_of, spell
from rla.errors import ConfigError
from rla.text.notices import first_of, warn


class Formula(str):
    """A label that a program wrote for matplotlib, and that may hold mathematics. Any other text is drawn as it is."""


class Naming:
    """A group goes by its label, such as `algo=ppo`, by its bare value, `ppo`, and by the name that it was given."""

    def __init__(
        self,
        names: Mapping[str, str] | None = None,
        colors: Mapping[str, Any] | None = None,
        mathtext: bool = False,
        label: Callable[[dict[str, Any]], str] | None = None,
    ) -> None:
        self._names = _by_text("names", names, "{'algo=ppo': 'PPO'}")
        self._colors = _by_text("colors", colors, "{'algo=ppo': 'tab:red'}")
        self._kind = Formula if mathtext else str
        self._label = label
        self._texts: dict[str, None] = {}

    def own(self, text: str) -> str:
        """As mathematics, if that was asked for."""
        return self._kind(text)

    def text(self, text: str) -> str:
        self._texts[text] = None
        return self.own(str(self._names.get(text, text)))

    def caption(self, wanted: bool | str, usual: str) -> str:
        if isinstance(wanted, str):
            return self.own(wanted)
        return usual if wanted else ""

    def groups(self, groups: Sequence[Group]) -> list[str]:
        return [self.own(known[0]) for known in self._known_as(groups)]

    def colours(self, groups: Sequence[Group]) -> list[Any]:
        """None for a group that was given none."""
        # A legend's text may have been copied with its count.
        given = {text.rpartition(" (n=")[0] or text: colour for text, colour in self._colors.items()} | self._colors
        known_as = self._known_as(groups)
        colours = [next((given[text] for text in known if text in given), None) for known in known_as]
        if given and all(colour is None for colour in colours):
            warn(f"no key of colors names a line. The lines are {first_of([repr(known[0]) for known in known_as])}.")
        return colours

    def check_used(self, others: Iterable[str] = ()) -> None:
        """One mapping may serve a whole paper, so only one that fits nothing is taken for a slip."""
        texts = self._texts | dict.fromkeys(others)
        if self._names and self._names.keys().isdisjoint(texts):
            warn(f"no key of names is a text here, such as {first_of(list(map(repr, texts)))}.")

    def _known_as(self, groups: Sequence[Group]) -> list[list[str]]:
        """For each group, the text to show comes first."""
        found = []
        for group, label in zip(groups, labels_of(groups), strict=True):
            known = [str(self._label(dict(group.values)))] if self._label else []
            known += [label, ", ".join(map(spell, group.values.values()))]
            self._texts |= dict.fromkeys(known)
            found.append([*(str(self._names[text]) for text in known if text in self._names), *known])
        return found


def _by_text(argument: str, given: Mapping[Any, Any] | None, example: str) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise ConfigError(f"{argument} is a dict such as {example}. It cannot be a {type(given).__name__}.")
    return {spell(key): value for key, value in (given or {}).items()}
