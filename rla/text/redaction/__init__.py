"""Keeps secrets out of everything rla writes.

A secret is recognised by its name (`names`) or its form (`finding`). The remote's password, and each distinctive
secret that this process has recognised in its parameters, command line or environment, is also masked by its text,
in the spellings that programs give it.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from rla.text.decoding import rewritten, texts_in
from rla.text.patterns import lazy_regex
from rla.text.redaction.finding import Rule, Syntax, find, masked
from rla.text.redaction.names import MASK as MASK
from rla.text.redaction.names import (
    Kind,
    has_letter_and_digit,
    is_distinctive,
    is_logged_secret,
    is_plain_word,
    is_secret,
    kind_of,
)

#: Each costs a search of every logged line.
MAX_LEARNED = 200
# Masking every "root" or "1234" would wreck source files and logs, so a secret shorter than this is
# masked only where it follows a word such as "password" on its line.
DISTINCTIVE_LENGTH = 6
#: Of each end of a pickle. What lies between is weights and buffers.
SEARCHED_BYTES = 1 << 20
IN_THE_CLEAR = (
    "It is stored in the clear, also on a remote, and comes back as it was saved. Leave it out of what you save."
)

_SETTINGS_FILE = lazy_regex(r"(?i).*\.(ya?ml|toml|ini|cfg|conf|properties|env|sh|bash|slurm|sbatch)|(Make|Docker)file")
_CODE_FILE = lazy_regex(r"(?i).*\.(py|pyi|pyx|pxd|c|cc|cpp|cu|cuh|h|hpp|js|ts|rs|go|java|jl|lua)")
_WORD_AND_NUMBER = lazy_regex(r"[A-Za-z_-]+[0-9]{0,4}\W?")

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

#: The remote's passwords are of type `Secret`. The others were learned.
_known: set[str] = set()
_pattern: KnownSecrets | None = None
#: Learned, but too ordinary to be masked under any name but a secret's.
_indistinct: set[str] = set()
#: Called when a secret has become known, to tell another process that masks for this one.
on_learning: list[Callable[[], object]] = []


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


def keep_secret(text: str) -> Secret:
    """Registers the remote's password, so that it is masked from now on."""
    _know({Secret(text), *_known})
    return Secret(text)


def learn(secrets: Iterable[str]) -> None:
    """From now on `redact` masks those that are distinctive."""
    unknown = [secret for secret in dict.fromkeys(secrets) if secret not in _known]
    _indistinct.update(secret for secret in unknown if not is_distinctive(secret))
    room = max(MAX_LEARNED - len(_known), 0)
    if new := list(filter(is_distinctive, unknown))[:room]:
        _know({*_known, *new})


def adopt(secrets: Iterable[str]) -> None:
    """Takes over another process's `known_texts`."""
    _know({*_known, *secrets})


def _know(secrets: set[str]) -> None:
    global _known, _pattern
    has_new = secrets != _known
    _known, _pattern = secrets, known_secrets(frozenset(secrets))
    for callback in on_learning if has_new else ():
        callback()


def secrets_in(label: str, text: str, rule: Rule = is_secret) -> list[str]:
    """Those that the name or their form gives away."""
    if rule(label, text):
        return [str(text)]
    found = [text[start:end] for start, end in find(text, Syntax.VALUE, rule)]
    return [*found, *(unquote(secret) for secret in found if "%" in secret)]


class Masker:
    """Masks by name and form, and the texts of the remote's password and of `secrets`.

    It ignores what the process has learned, so its results are the same in every process.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        distinctive = sorted(set(filter(is_distinctive, secrets)))[:MAX_LEARNED]
        self._known = known_secrets(frozenset([*_remote_passwords(), *distinctive]))

    def text(self, text: str, syntax: Syntax = Syntax.PROSE) -> str:
        return _masked(text, self._known, syntax)

    def value(self, label: str, text: str) -> str:
        return MASK if _is_whole_secret(label, text) else self.text(text, Syntax.VALUE)

    def key(self, key: str) -> str:
        return _masked(self._known.mask_key(key), None, Syntax.VALUE)


def known_texts() -> frozenset[str]:
    """The remote's passwords, and the secrets that were learned."""
    return frozenset(_known)


def knows_remote_password() -> bool:
    return bool(_known and _remote_passwords())


def _remote_passwords() -> list[str]:
    return [secret for secret in _known if type(secret) is Secret]


def _masked(text: str, known: KnownSecrets | None, syntax: Syntax, rule: Rule = is_secret) -> str:
    if known:
        text = known.mask(text)
    spans = find(text, syntax, rule)
    return masked(text, spans) if spans else text


def _is_whole_secret(label: str, text: str) -> bool:
    return is_secret(label, text) or _is_remote_password(label, text)


def _is_remote_password(label: str, text: str) -> bool:
    if type(text) is Secret:
        return True
    return text in _known and text in _remote_passwords() and bool(re.search(r"(?i)passw(or)?d|pwd", label))


def redact(text: str) -> str:
    return _masked(text, _pattern, Syntax.PROSE)


def redact_known(text: str) -> str:
    """Quick enough for the keys of every row: it masks only the secrets whose text is known."""
    return _pattern.mask(text) if _pattern else text


def redact_key(key: str) -> str:
    """Like `redact_known`, but a secret that is a plain word is masked only if it is the whole key."""
    return _pattern.mask_key(key) if _pattern else key


def redact_parameter_key(key: str) -> str:
    """Also by its form, as for a URL with a password."""
    return _masked(redact_key(key), None, Syntax.VALUE)


def redact_logged(key: str, text: str) -> str:
    """A logged text is kept, unless it is a known secret or looks like a key."""
    if _is_remote_password(key, text) or _is_logged_secret(key, text):
        return MASK
    return _masked(text, _pattern, Syntax.VALUE, _is_logged_secret)


def _is_logged_secret(label: str, text: str) -> bool:
    return is_secret(label, text) if text in _indistinct else is_logged_secret(label, text)


def redact_value(label: object, text: str) -> str:
    """Like `redact`, for a value stored under a key or flag that may say it is a secret."""
    return MASK if _is_whole_secret(str(label), text) else _masked(text, _pattern, Syntax.VALUE)


def redact_remote_password(label: object, text: str) -> str:
    """For state that a resume restores, where nothing else may change."""
    if _is_remote_password(str(label), text):
        return MASK
    return known_secrets(frozenset(_remote_passwords())).mask(text) if _known else text


def is_secret_number(label: object, value: object) -> bool:
    """For parameters: YAML and Hydra read `password: 1234` as a number."""
    if type(value) not in (int, float) or not kind_of(str(label)):
        return False
    return not (type(value) is int and value.bit_length() >= 4096) and is_secret(str(label), str(value))


def is_remote_password_number(label: object, value: object) -> bool:
    """For metrics and state. A program that reads the YAML itself gets `password: 0123` as some other number."""
    if not _known or type(value) not in (int, float) or kind_of(str(label)) is not Kind.PASSWORD:
        return False
    return any(re.fullmatch(r"[-+]?[0-9.][0-9a-fA-FxXoO_.:+-]*", password) for password in _remote_passwords())


def syntax_of(file_name: str) -> Syntax:
    if _SETTINGS_FILE.fullmatch(file_name):
        return Syntax.SETTINGS
    return Syntax.CODE if _CODE_FILE.fullmatch(file_name) else Syntax.PROSE


def secrets_in_file(data: bytes, file_name: str) -> list[str]:
    return [text[start:end] for text in texts_in(data) for start, end in find(text, syntax_of(file_name))]


def holds_remote_password(data: bytes) -> bool:
    return knows_remote_password() and any(redact_remote_password("", text) != text for text in texts_in(data))


def redact_bytes(data: bytes, file_name: str = "") -> bytes:
    syntax = syntax_of(file_name)
    return rewritten(data, lambda text: _masked(text, _pattern, syntax))


def is_unmistakable(secret: str) -> bool:
    """Whether no vocabulary or data set holds it by chance, as one may hold "hunter2" or "reinforcement"."""
    if len(secret) >= 24:
        return " " not in secret or has_letter_and_digit(secret)
    if not has_letter_and_digit(secret) or _WORD_AND_NUMBER.fullmatch(secret):
        return False
    return len(secret) >= 16 or (len(secret) >= 12 and not secret.islower())


def secrets_in_state(saved: bytes | str) -> list[str]:
    """In a pickle or a text. A false alarm would point at the user's data, so a weak password counts only in a URL."""
    if not _known:
        return []
    ends = (saved[:SEARCHED_BYTES], saved[max(SEARCHED_BYTES, len(saved) - SEARCHED_BYTES) :])
    parts = [end.encode("utf-8", "surrogatepass") if isinstance(end, str) else end for end in ends]
    marks = {text: text if is_unmistakable(text) else f":{text}@" for text in _known}
    return [text for text, mark in marks.items() if any(mark.encode("utf-8", "surrogatepass") in p for p in parts)]
