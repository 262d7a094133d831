"""Keeps the passwords this process has been given out of everything rla writes."""

from __future__ import annotations

import re
from typing import Any

MASK = "********"

# Masking every "root" or "1234" would wreck source files and logs, so a secret shorter than this is
# masked only where it follows a word such as "password" on its line.
DISTINCTIVE_LENGTH = 6

_known: set[str] = set()
_pattern: re.Pattern[str] | None = None


class Secret(str):
    """A password that works as a string but shows and pickles as a mask."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(MASK)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return str, (MASK,)

    def __copy__(self) -> Secret:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Secret:
        return self


def keep_secret(text: str) -> Secret:
    """Registers `text`, so that `redact` masks it from now on."""
    global _pattern
    _known.add(str(text))
    _pattern = re.compile("|".join(_expression(secret) for secret in sorted(_known, key=len, reverse=True)))
    return Secret(text)


def _expression(secret: str) -> str:
    # Inside a repr or a string literal, quotes and backslashes appear escaped.
    spellings = {secret, repr(secret)[1:-1], secret.replace("\\", "\\\\").replace('"', '\\"')}
    any_spelling = "|".join(re.escape(text) for text in sorted(spellings, key=len, reverse=True))
    if len(secret) >= DISTINCTIVE_LENGTH:
        return any_spelling
    return rf"((?i:passw(?:or)?d|pwd)\W{{1,8}})(?:{any_spelling})(?!\w)"


def redact(text: str) -> str:
    if _pattern is None:
        return text
    return _pattern.sub(lambda match: (match[match.lastindex] if match.lastindex else "") + MASK, text)


def redact_value(label: object, text: str) -> str:
    """Like `redact`, for a value stored under a key or flag that may say it is a password."""
    if type(text) is Secret or (text in _known and re.search(r"(?i)passw(or)?d|pwd", str(label))):
        return MASK
    return redact(text)


def is_secret_number(label: object, value: object) -> bool:
    """A program that reads the YAML itself gets `password: 0123` as a number, perhaps not even the same one."""
    if not _known or type(value) not in (int, float):
        return False
    return bool(re.search(r"(?i)passw(or)?d$", str(label)))


def redact_bytes(data: bytes) -> bytes:
    if _pattern is None:
        return data
    return redact(data.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")
