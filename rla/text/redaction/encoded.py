"""Reads and changes the text in a file's bytes, and leaves all other bytes as they are."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator

from rla.text.decoding import unicode_encoding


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
