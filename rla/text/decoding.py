"""Turns the bytes of a file that people save into text, and changes that text without touching any other byte."""

from __future__ import annotations

import codecs
import math
from collections.abc import Callable, Iterator
from json import detect_encoding

#: By the byte-order mark, or else by where the zero bytes are.
unicode_encoding = detect_encoding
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


def texts_in(data: bytes) -> Iterator[str]:
    """Also as UTF-8 if it looks like UTF-16, as many binary files do."""
    yield data.decode("utf-8", "surrogateescape")
    if wide := as_wide_text(data):
        yield wide[0]


def rewritten(data: bytes, change: Callable[[str], str]) -> bytes:
    text = data.decode("utf-8", "surrogateescape")
    if (changed := change(text)) != text:
        data = changed.encode("utf-8", "surrogateescape")
    if wide := as_wide_text(data):
        text, encoding, rest = wide
        return change(text).encode(encoding, "surrogatepass") + rest
    return data


def as_wide_text(data: bytes) -> tuple[str, str, bytes] | None:
    """For UTF-16 and UTF-32: the text with its byte-order mark, the encoding, and the bytes of a cut-off character."""
    encoding: str = unicode_encoding(data)
    if encoding.startswith("utf-8"):
        return None
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if data.startswith(codecs.BOM_LE) else "-be"
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    try:
        return decoder.decode(data), encoding, decoder.getstate()[0]
    except UnicodeDecodeError:
        return None
