"""Keeps secrets out of everything rla writes.

A secret is recognised by its name (`names`) or its form (`finding`). The remote's password, and each distinctive
secret that this process has recognised in its parameters, command line or environment, is also masked by its text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from rla.text.redaction.encoded import rewritten, texts_in
from rla.text.redaction.finding import Rule, Syntax, find, masked
from rla.text.redaction.known import DISTINCTIVE_LENGTH as DISTINCTIVE_LENGTH
from rla.text.redaction.known import KnownSecrets, known_secrets
from rla.text.redaction.names import MASK as MASK
from rla.text.redaction.names import Kind, is_distinctive, is_logged_secret, is_secret, kind_of

#: Each costs a search of every logged line.
MAX_LEARNED = 200

_SETTINGS_FILE = re.compile(r"(?i).*\.(ya?ml|toml|ini|cfg|conf|properties|env|sh|bash|slurm|sbatch)|(Make|Docker)file")
_CODE_FILE = re.compile(r"(?i).*\.(py|pyi|pyx|pxd|c|cc|cpp|cu|cuh|h|hpp|js|ts|rs|go|java|jl|lua)")

#: The remote's passwords are of type `Secret`. The others were learned.
_known: set[str] = set()
_pattern: KnownSecrets | None = None
#: Learned, but too ordinary to be masked under any name but a secret's.
_indistinct: set[str] = set()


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
    """Registers the remote's password, so that it is masked from now on."""
    global _known, _pattern
    _known = {Secret(text), *_known}
    _pattern = known_secrets(frozenset(_known))
    return Secret(text)


def learn(secrets: Iterable[str]) -> None:
    """From now on `redact` masks those that are distinctive."""
    global _known, _pattern
    unknown = [secret for secret in dict.fromkeys(secrets) if secret not in _known]
    _indistinct.update(secret for secret in unknown if not is_distinctive(secret))
    new = list(filter(is_distinctive, unknown))
    if new := new[: max(MAX_LEARNED - len(_known), 0)]:
        _known = {*_known, *new}
        _pattern = known_secrets(frozenset(_known))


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
