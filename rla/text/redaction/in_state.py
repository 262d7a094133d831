"""Finds known secrets in saved state, where a false alarm would point at the user's data."""

from __future__ import annotations

import re

from rla.text.redaction import known_texts
from rla.text.redaction.names import has_letter_and_digit

#: Of each end of a pickle. What lies between is weights and buffers.
SEARCHED_BYTES = 1 << 20
IN_THE_CLEAR = (
    "It is stored in the clear, also on a remote, and comes back as it was saved. Leave it out of what you save."
)

_WORD_AND_NUMBER = re.compile(r"[A-Za-z_-]+[0-9]{0,4}\W?")


def is_unmistakable(secret: str) -> bool:
    """Whether no vocabulary or data set holds it by chance, as one may hold "hunter2" or "reinforcement"."""
    if len(secret) >= 24:
        return " " not in secret or has_letter_and_digit(secret)
    if not has_letter_and_digit(secret) or _WORD_AND_NUMBER.fullmatch(secret):
        return False
    return len(secret) >= 16 or (len(secret) >= 12 and not secret.islower())


def secrets_in_state(saved: bytes | str) -> list[str]:
    """In a pickle or a text. A weak password counts only as that of a URL."""
    ends = (saved[:SEARCHED_BYTES], saved[max(SEARCHED_BYTES, len(saved) - SEARCHED_BYTES) :]) if known_texts() else ()
    parts = [_encoded(end) if isinstance(end, str) else end for end in ends]
    marks = {text: _encoded(text if is_unmistakable(text) else f":{text}@") for text in known_texts()}
    return [text for text, mark in marks.items() if any(mark in part for part in parts)]


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
