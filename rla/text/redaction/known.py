"""Masks secrets whose text is known, in the spellings that programs give them."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Collection
from urllib.parse import quote, quote_plus

from rla.text.redaction.names import MASK
from rla.text.redaction.wording import is_plain_word

# Masking every "root" or "1234" would wreck source files and logs, so a secret shorter than this is
# masked only where it follows a word such as "password" on its line.
DISTINCTIVE_LENGTH = 6

_QUOTINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: repr(text)[1:-1],
    lambda text: repr(text + "'\"")[1:-4],  # among both kinds of quote, repr escapes the single ones
    lambda text: json.dumps(text)[1:-1],
)
_ESCAPES: tuple[Callable[[str], str], ...] = (
    *_QUOTINGS,
    lambda text: ascii(text)[1:-1],
    lambda text: repr(_encoded(text))[2:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: quote(_encoded(text)),
    lambda text: quote(_encoded(text), safe=""),
    lambda text: quote_plus(_encoded(text)),
    lambda text: re.sub("%..", lambda match: match[0].lower(), quote(_encoded(text), safe="")),
    lambda text: text.replace("'", "''"),  # YAML
    lambda text: text.replace("'", "'\"'\"'"),  # shlex
)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def spellings(secret: str) -> set[str]:
    """Escaped once, and once more as inside a repr or JSON."""
    once = {escape(str(secret)) for escape in _ESCAPES}
    return {escape(text) for text in once for escape in _QUOTINGS}


class KnownSecrets:
    def __init__(self, secrets: Collection[str]) -> None:
        long = {text for secret in secrets if len(secret) >= DISTINCTIVE_LENGTH for text in spellings(secret)}
        short = {text for secret in secrets if 0 < len(secret) < DISTINCTIVE_LENGTH for text in spellings(secret)}
        self._long = _longest_first(long)
        self._not_words = [text for text in self._long if not is_plain_word(text)]
        self._short = None
        if any_short := "|".join(map(re.escape, _longest_first(short))):
            self._short = re.compile(rf"((?i:passw(?:or)?d|pwd)\W{{1,8}})(?:{any_short})(?!\w)")

    def mask(self, text: str) -> str:
        return self._without(self._long, text)

    def mask_key(self, key: str) -> str:
        """The password `minigrid` must not rename `minigrid/return`."""
        return MASK if key in self._long else self._without(self._not_words, key)

    def _without(self, long: list[str], text: str) -> str:
        for spelling in long:
            if spelling in text:
                text = text.replace(spelling, MASK)
        return self._short.sub(rf"\1{MASK}", text) if self._short else text


@functools.lru_cache(maxsize=64)
def known_secrets(secrets: frozenset[str]) -> KnownSecrets:
    return KnownSecrets(secrets)


def _longest_first(texts: Collection[str]) -> list[str]:
    return sorted((text for text in texts if text not in MASK), key=lambda text: (-len(text), text))
