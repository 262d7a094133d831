"""Puts the secrets back into a masked source file, from the project's own copy."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from typing import TypedDict

from rla.text.decoding import as_wide_text, rewritten
from rla.text.patterns import lazy_regex
from rla.text.redaction import MASK, holds_remote_password, syntax_of
from rla.text.redaction.finding import find, masked
from rla.text.redaction.names import is_sure_secret

_MASK = lazy_regex(rf"(?<!\*){re.escape(MASK)}(?!\*)".encode())


class Masking(TypedDict, total=False):
    """What a masked file does not show."""

    #: The numbers of the lines whose stars are the author's own.
    as_written: list[int]
    #: `checksum` of the file, if a masked value may be a setting.
    checksum: str


def describe_masking(original: bytes, stored: bytes, file_name: str) -> Masking:
    masking = Masking()
    own = set(filter(_MASK.search, _lines(original)))
    if numbers := [number for number, line in enumerate(_lines(stored), 1) if line in own]:
        masking["as_written"] = numbers
    if _without_sure_secrets(original, file_name) != stored and not holds_remote_password(original):
        masking["checksum"] = checksum(original, file_name)
    return masking


def checksum(data: bytes, file_name: str) -> str:
    """Blind to what is surely a secret. Its 16 bits show that another masked value has changed, but not what it is."""
    import hashlib

    return hashlib.sha256(_without_sure_secrets(data, file_name)).hexdigest()[:4]


def _without_sure_secrets(data: bytes, file_name: str) -> bytes:
    return rewritten(data, lambda text: masked(text, find(text, syntax_of(file_name), is_sure_secret)))


def refilled(stored: bytes, live: bytes, as_written: Collection[int] = ()) -> bytes | None:
    """Only what was masked is taken from `live`. None if that no longer has each masked line, as many times."""
    whole = _refilled(_as_utf8(stored), _as_utf8(live), as_written)
    if whole is not None and (wide := as_wide_text(stored)):
        return whole.decode("utf-8", "surrogatepass").encode(wide[1], "surrogatepass") + wide[2]
    return whole


def _refilled(stored: bytes, live: bytes, as_written: Collection[int]) -> bytes | None:
    lines = stored.splitlines(keepends=True)
    bare = stored.splitlines()
    wanted = Counter(line for number, line in enumerate(bare, 1) if _MASK.search(line) and number not in as_written)
    # A line that was stored as it is held no secret, however well it fits.
    known = set(bare)
    unused = [line for line in live.splitlines() if line not in known]
    sources = {}
    for line in sorted(wanted, key=len, reverse=True):
        matches = [other for other in unused if _fits(line, other)]
        if len(matches) != wanted[line]:
            # A private key's mask stands for many lines.
            return live if b"PRIVATE KEY-----" in line and _fits(stored, live) else None
        sources[line] = iter(matches)
        unused = [other for other in unused if other not in matches]
    for index, line in enumerate(bare):
        if line in sources and index + 1 not in as_written:
            lines[index] = next(sources[line]) + lines[index][len(line) :]
    return b"".join(lines)


def _lines(data: bytes) -> list[bytes]:
    return _as_utf8(data).splitlines()


def _as_utf8(data: bytes) -> bytes:
    wide = as_wide_text(data)
    return wide[0].encode("utf-8", "surrogatepass") if wide else data


def _fits(pattern: bytes, text: bytes) -> bool:
    first, *middle, last = _MASK.split(pattern)
    if not text.startswith(first) or not text.endswith(last):
        return False
    position = len(first)
    for part in middle:
        position = text.find(part, position + 1)
        if position < 0:
            return False
        position += len(part)
    return position < len(text) - len(last)
