"""Puts the secrets back into a masked source file, from the project's own copy."""

from __future__ import annotations

import re
from collections import Counter

from rla.redaction import MASK

_MASK = re.compile(rf"(?<!\*){re.escape(MASK)}(?!\*)".encode())


def refilled(stored: bytes, live: bytes) -> bytes | None:
    """Only what was masked is taken from `live`. None if that no longer has each masked line, as many times."""
    lines, live_lines = stored.splitlines(keepends=True), live.splitlines(keepends=True)
    sources = {}
    for line, count in Counter(filter(_MASK.search, lines)).items():
        matches = [other for other in live_lines if _fits(line.rstrip(b"\r\n"), other.rstrip(b"\r\n"))]
        if len(matches) != count:
            # A private key's mask stands for many lines.
            return live if b"PRIVATE KEY-----" in line and _fits(stored, live) else None
        sources[line] = iter(matches)
    return b"".join(_ended_as(next(sources[line]), line) if line in sources else line for line in lines)


def _fits(masked: bytes, text: bytes) -> bool:
    first, *middle, last = _MASK.split(masked)
    if not text.startswith(first) or not text.endswith(last):
        return False
    position = len(first)
    for part in middle:
        position = text.find(part, position + 1)
        if position < 0:
            return False
        position += len(part)
    return position < len(text) - len(last)


def _ended_as(line: bytes, model: bytes) -> bytes:
    return line.rstrip(b"\r\n") + model[len(model.rstrip(b"\r\n")) :]
