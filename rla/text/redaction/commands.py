"""Command lines: masks their secrets, and fills them in again from what the user types."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rla.errors import ConfigError
from rla.text.patterns import lazy_regex
from rla.text.redaction import MASK, Masker, learn, redact_value, secrets_in
from rla.text.redaction.finding import Rule
from rla.text.redaction.names import is_secret

_FLAG = lazy_regex(r"--[A-Za-z][\w.-]*|-[A-Za-z][a-z_.-]*")
#: `--name=`, Hydra's `+group.name=`, or a variable for `env`.
_ASSIGNMENT = lazy_regex(r"(?:--?|[+~]{1,2})?[A-Za-z_][\w./@-]*=")


class _Word(NamedTuple):
    #: The flag or key that the value is given for. Empty for a flag itself, and for a positional argument.
    label: str
    #: What stands before the value in the same word.
    prefix: str
    value: str


def _parse(command: Sequence[str]) -> Iterator[_Word]:
    flag = ""
    for word in command:
        assignment = _ASSIGNMENT.match(word)
        is_flag = _FLAG.fullmatch(word)
        # After a flag, `abc==` is its value, which may be a key in base64.
        is_value = flag and not word.startswith("--") and secrets_in(flag, word) == [word]
        if assignment and not is_value:
            yield _Word(assignment[0][:-1], assignment[0], word[assignment.end() :])
        else:
            yield _Word("" if is_flag else flag, "", word)
        flag = word if is_flag else ""


def secrets_of(command: Sequence[str], rule: Rule = is_secret) -> list[str]:
    found = [secret for word in _parse(command) for secret in secrets_in(word.label, word.value, rule)]
    return [*found, *(secret[1:-1] for secret in found if secret[0] == secret[-1] and secret[0] in "'\"")]


def mask_command(command: Sequence[str]) -> list[str]:
    """The same in every process."""
    return _mask(command, Masker(secrets_of(command)).value)


def redact_command(command: Sequence[str]) -> list[str]:
    """Also learns its secrets, and masks those learned before, such as the value of `-k` that became `api_key`."""
    learn(secrets_of(command))
    return _mask(command, redact_value)


def _mask(command: Sequence[str], mask: Callable[[str, str], str]) -> list[str]:
    return [mask("", word.prefix) + mask(word.label, word.value) for word in _parse(command)]


def fill_command(stored: Sequence[str], typed: Sequence[str]) -> list[str]:
    """The stored command with its masked values taken from `typed`, and the rest of `typed` appended.

    A value is found by its flag or key. A positional one is found by what the mask left of it, or else by its order.
    """
    command, missing = list(stored), {}
    unused = dict(enumerate(_parse(typed)))
    masked = [(place, word) for place, word in enumerate(_parse(stored)) if MASK in word.prefix + word.value]
    for place, word in sorted(masked, key=lambda entry: (not entry[1].label, entry[1].value == MASK)):
        index = next((index for index, given in unused.items() if _supplies(given, word)), None)
        if index is None:
            missing[place] = _wanted(word)
            continue
        given = unused.pop(index)
        if given.label and not given.prefix:
            unused.pop(index - 1, None)
        command[place] = typed[index] if MASK in word.prefix else word.prefix + given.value
    if missing:
        wanted = " ".join(missing[place] for place in sorted(missing))
        raise ConfigError(
            "The command held secrets, which were not stored. "
            f"Give them again at the end, after two dashes: -- {wanted}"
        )
    return command + [typed[index] for index in unused]


def _supplies(given: _Word, word: _Word) -> bool:
    if word.label and MASK not in word.prefix:
        return _plain(given.label) == _plain(word.label)
    if word.value == MASK and not word.prefix:
        return not given.label and not _FLAG.fullmatch(given.value)
    shape = ".+".join(map(re.escape, (word.prefix + word.value).split(MASK, 3)))
    return bool(re.fullmatch(shape, given.prefix + given.value, re.DOTALL))


def _plain(label: str) -> str:
    return label.lstrip("-+").replace("-", "_")


def _wanted(word: _Word) -> str:
    shown = (word.prefix + word.value).replace(MASK, "<secret>")
    return f"{word.label} {shown}" if word.label and not word.prefix else shown
