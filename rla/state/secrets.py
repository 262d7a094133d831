"""Keeps the secrets that this process was given out of its snapshots.

A text that holds one is stored as a recipe, which names where the secret came from. A resume follows the recipe with
its own secrets. So a key may be replaced, and the state is still exact wherever training has put it.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from rla.text.redaction import MASK, is_unmistakable, redact, secrets_in
from rla.text.redaction.finding import Syntax, find
from rla.text.redaction.names import kind_of

#: Text as it is, or the origins of a secret and its spelling. Plain values, as it is stored.
Recipe = list[str | tuple[list[str], str]]

#: A text that is longer than any secret by this much is data, and is not searched.
_MAX_SURROUNDINGS = 500
_MAX_FILLINGS = 64
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "plain": str,
    "quoted": functools.partial(quote, safe="", errors="replace"),
    "quoted_path": functools.partial(quote, errors="replace"),
    "quoted_form": functools.partial(quote_plus, errors="replace"),
}


class Given(NamedTuple):
    """A text that may hold secrets."""

    #: The same at every start, such as "the parameter hf_token".
    origin: str
    name: str
    text: str


_parameters: list[Given] = []


def note_parameters(texts: Iterable[tuple[str, str]]) -> None:
    """Those of the run that starts, by dotted key."""
    _parameters[:] = [Given(f"the parameter {key}", key, text) for key, text in texts]


def of_this_process() -> Secrets | None:
    """None if its parameters, command line and environment hold none."""
    variables = [Given(f"${name}", name, text) for name, text in os.environ.items() if kind_of(name) or "://" in text]
    secrets = Secrets([*_parameters, *_arguments(), *variables])
    return secrets if secrets.by_origin else None


def _arguments() -> Iterator[Given]:
    for before, word in itertools.pairwise(sys.argv):
        name, _, value = word.partition("=")
        if before.startswith("-") and not word.startswith("--") and secrets_in(before, word):
            yield Given(f"the argument {before}", before, word)
        elif value and "://" not in name:
            yield Given(f"the argument {name}", name, value)
        else:
            yield Given("an argument", "", word)


class Secrets:
    def __init__(self, texts: Iterable[Given]) -> None:
        self.by_origin: dict[str, str] = {}
        #: By each spelling of a secret, its name and the secret.
        self._spelled: dict[str, tuple[str, str]] = {}
        self._names: dict[str, str] = {}
        unmistakable = set()
        for given in texts:
            found = secrets_in(given.name, given.text)
            if found and found != [given.text]:
                self._add(given.origin, given.name, given.text)
                unmistakable.add(given.text)
                given = given._replace(origin=f"the secret in {given.origin}", name="")
            for secret in found:
                is_quoted = secret != unquote(secret) and unquote(secret) in found
                if not is_quoted:
                    self._add(given.origin, given.name, given.text if secret == given.text else secret)
        unmistakable |= {text for text, (_, secret) in self._spelled.items() if is_unmistakable(secret)}
        self._any, self._unmistakable = _one_of(self._spelled), _one_of(unmistakable)
        self._longest = max(map(len, self._spelled), default=0) + _MAX_SURROUNDINGS

    def _add(self, origin: str, name: str, secret: str) -> None:
        first = origin = redact(origin)
        for number in itertools.count(2):
            if origin not in self.by_origin:
                break
            origin = f"{first} ({number})"
        self.by_origin[origin], self._names[origin] = secret, _last_word(name)
        for spelling, spell in _SPELLINGS.items():
            self._spelled.setdefault(spell(secret), (spelling, secret))

    def may_be_in(self, text: str) -> bool:
        return len(text) <= self._longest and self._any.search(text) is not None

    def recipe_for(self, text: str, name: object = None) -> Recipe | None:
        """None for ordinary text. `name` is that of the attribute, key or variable that holds it."""
        name = name if isinstance(name, str) else ""
        if text in self._spelled and (kind_of(name) or self._is_the_given_object(text)):
            spans = [(0, len(text))]
        else:
            spans = [match.span() for match in self._unmistakable.finditer(text)]
            spans += [(start, end) for start, end in find(text, Syntax.VALUE) if text[start:end] in self._spelled]
        recipe: Recipe = []
        done = 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                spelling, secret = self._spelled[text[start:end]]
                recipe += [text[done:start], (self._origins_of(secret, text, name), spelling)]
                done = end
        return [*recipe, text[done:]] if recipe else None

    def _is_the_given_object(self, text: str) -> bool:
        """Python shares literals and single characters, so their identity says nothing."""
        is_given = any(text is secret for secret in self.by_origin.values())
        return is_given and len(text) > 1 and sys.intern(_copy_of(text)) is not text

    def _origins_of(self, secret: str, text: str, name: str) -> list[str]:
        """The likeliest first: two that are equal now may differ at the next start."""
        origins = [origin for origin, given in self.by_origin.items() if given == secret]
        word = _last_word(name)
        return sorted(origins, key=lambda origin: (self._names[origin] != word, self.by_origin[origin] is not text))

    def fillings(self, recipe: Recipe) -> list[str]:
        """What the recipe may stand for in this process, the likeliest first. Empty if a secret is lacking."""
        choices = [[part] if isinstance(part, str) else self._spellings_of(*part) for part in recipe if part]
        return ["".join(parts) for parts in itertools.islice(itertools.product(*choices), _MAX_FILLINGS)]

    def _spellings_of(self, origins: list[str], spelling: str) -> list[str]:
        """The earlier secret may have had nothing to quote."""
        secrets = [self.by_origin[origin] for origin in origins if origin in self.by_origin]
        return list(dict.fromkeys(_SPELLINGS[way](secret) for way in (spelling, *_SPELLINGS) for secret in secrets))


def shown(recipe: Recipe) -> str:
    """An object of its own, since a snapshot tells its shells apart by identity."""
    return _copy_of("".join(part if isinstance(part, str) else MASK for part in recipe))


def fits(recipe: Recipe, text: object) -> bool:
    """Whether the text is what the recipe makes of some secrets."""
    shape = "".join(re.escape(part) if isinstance(part, str) else ".+" for part in recipe)
    return isinstance(text, str) and re.fullmatch(shape, text, re.DOTALL) is not None


def origins_in(recipe: Recipe) -> str:
    return " and ".join(dict.fromkeys(part[0][0] for part in recipe if not isinstance(part, str)))


def _copy_of(text: str) -> str:
    return f"{text} "[:-1]


def _last_word(name: str) -> str:
    return name.rpartition(".")[2].strip("-_").replace("-", "_").lower()


def _one_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
