"""Files as editors and spreadsheets save them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from rla.errors import DamagedError, StorageError
from rla.metrics.history import BLOCK_BYTES
from rla.metrics.rows import MAX_LINE_BYTES
from rla.store import reader
from rla.text.decoding import guess_encoding


def read_bounded(path: Path | str, limit: int) -> bytes:
    """Raises FileNotFoundError when the file is absent, StorageError when it is unusable."""
    try:
        return reader.read_small(path, limit)
    except reader.TooLargeError:
        raise DamagedError(f"{path} is larger than {limit >> 20} MB. Is it the right file?") from None


def read_text(path: Path | str, limit: int) -> str:
    data = read_bounded(path, limit)
    is_plain = data.isascii() and b"\0" not in data
    return data.decode("ascii" if is_plain else guess_encoding(data), "replace").rstrip("\x1a\0")


def whole_lines(path: Path | str, end: int = sys.maxsize) -> Iterator[bytes]:
    """The file in pieces that end with a line. A last line without its newline comes by itself."""
    rest = bytearray()
    with open(path, "rb", buffering=0) as file:
        left = end
        while chunk := file.read(min(BLOCK_BYTES, left)):
            left -= len(chunk)
            if cut := chunk.rfind(b"\n") + 1:
                yield bytes(rest) + chunk[:cut]
                rest.clear()
            rest += chunk[cut:]
            if len(rest) > MAX_LINE_BYTES:
                raise StorageError(f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB. Is it the right file?")
    if rest:
        yield bytes(rest)
