"""Turns the bytes of a file that people save into text."""

from __future__ import annotations

import math
from json import detect_encoding as unicode_encoding

__all__ = ["decode_text", "guess_encoding", "unicode_encoding"]

_NOT_ASCII = bytes(range(128, 256))


def decode_text(data: bytes, errors: str = "replace") -> str:
    """UTF-8, UTF-16 or UTF-32, without its byte-order mark.

    No code page is guessed, since one stray byte in a comment would then change the accents of a password.
    """
    return data.decode(unicode_encoding(data), errors)


def guess_encoding(start: bytes) -> str:
    """For a file that Excel or an old Windows may have saved in Windows-1252. `start` may end within a character."""
    encoding = unicode_encoding(start)
    if encoding != "utf-8":
        return encoding
    from charset_normalizer import from_bytes

    # The measure of "mess" is switched off: it takes valid UTF-8 with Greek letters and dashes for Windows-1252.
    match = from_bytes(
        start.rstrip(_NOT_ASCII),
        cp_isolation=["utf_8", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    return match.encoding if match else "cp1252"
