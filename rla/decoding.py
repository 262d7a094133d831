"""Text files that are meant to be UTF-8, as editors and shells really save them."""

from __future__ import annotations

import codecs


def is_utf16(data: bytes) -> bool:
    """PowerShell's `>` writes it, and so does Notepad's "Unicode"."""
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def decode_text(data: bytes) -> str:
    """Without its byte-order mark. What cannot be decoded becomes U+FFFD."""
    return data.decode("utf-16" if is_utf16(data) else "utf-8-sig", "replace")
