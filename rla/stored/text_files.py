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


def read_bounded(path: Path, limit: int) -> bytes:
    """Raises FileNotFoundError when the file is absent, StorageError when it is unusable."""
    found = reader.status(path)
    if found and found.st_size > limit:
        raise DamagedError(f"{path} is larger than {limit >> 20} MB. Is it the right file?")
    return reader.read_bytes(path, limit)


def read_text(path: Path, limit: int) -> str:
    data = read_bounded(path, limit)
    return data.decode(guess_encoding(data), "replace").rstrip("\x1a\0")


def whole_lines(path: Path, end: int = sys.maxsize) -> Iterator[bytes]:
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
