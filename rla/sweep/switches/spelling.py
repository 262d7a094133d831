"""Spells `--name True` and `--name False` as a parser with the given options wants them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rla.sweep.switches import TRUTHS, grouped


class Option(NamedTuple):
    flag: str
    #: The variable that it sets.
    dest: str
    #: What a switch puts there. None for an option that takes a value.
    stores: bool | None = None
    #: False and True as its value, if it would misread or refuse other spellings.
    texts: tuple[str, str] | None = None


class Respelt(NamedTuple):
    words: list[str]
    #: By variable, the values that no switch sets. Usually those are the defaults, but nothing says so.
    unsaid: dict[str, bool]


def respell(words: Sequence[str], names: Collection[str], options: Sequence[Option]) -> Respelt:
    """Other words stay, and so do names that the parser does not know."""
    respelt = Respelt([], {})
    for typed, name, text in grouped(words):
        option = _option_for(name, options) if name in names else None
        if option is None:
            respelt.words.extend(typed)
        elif option.stores is None:
            if option.texts:
                text = option.texts[TRUTHS[text.lower()]]
            respelt.words.extend([option.flag, text] if len(typed) == 2 else [f"{option.flag}={text}"])
        else:
            wanted = TRUTHS[text.lower()]
            # `no-cuda=True` asks for the switch, which may well store False in `cuda`.
            if _plain(option.dest) != _plain(name):
                wanted = wanted == option.stores
            flags = [other.flag for other in options if other.dest == option.dest and other.stores is wanted]
            respelt.words.extend(flags[:1])
            if not flags:
                respelt.unsaid[option.dest] = wanted
    return respelt


def is_negation(flag: str, other: str) -> bool:
    """As `--no-cuda`, `--nocuda` and `--env.no-render` are of `--cuda` and `--env.render`."""
    return flag != other and re.sub(r"(^|\.)no_?([^.]+)$", r"\1\2", _plain(flag)) == _plain(other)


def _option_for(name: str, options: Sequence[Option]) -> Option | None:
    by_flag = [option for option in options if _plain(option.flag) == _plain(name)]
    exact = [option for option in by_flag if option.flag == f"--{name}"]
    by_variable = [option for option in options if option.stores is not None and _plain(option.dest) == _plain(name)]
    return next(iter(exact + by_flag + by_variable), None)


def _plain(name: str) -> str:
    return name.lstrip("-").replace("-", "_")
