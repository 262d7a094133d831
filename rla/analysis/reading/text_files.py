"""Files as editors and spreadsheets save them."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Iterator
from pathlib import Path

from rla.decoding import is_utf16
from rla.errors import StorageError

# Small enough for the allocator to reuse, which a larger piece would not be.
CHUNK_BYTES = 1 << 18
MAX_LINE_BYTES = 64 << 20


def read_bounded(path: Path, limit: int) -> bytes:
    """Raises FileNotFoundError when the file is absent, StorageError when it is unusable."""
    try:
        if path.stat().st_size <= limit:
            return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise
    except OSError as error:
        raise StorageError(f"Cannot read {path} ({error.strerror}). Check its permissions.") from None
    raise StorageError(f"{path} is larger than {limit >> 20} MB. Is it the right file?")


def read_text(path: Path, limit: int) -> str:
    data = read_bounded(path, limit)
    return data.decode(encoding_of(data), "replace").rstrip("\x1a\0")


def encoding_of(start: bytes) -> str:
    """Judged from the first bytes of a file. What is not Unicode is taken for Western Windows text."""
    if is_utf16(start):
        return "utf-16"
    if start[1:4:2] == b"\0\0" and b"\0" not in start[:4:2]:
        return "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def whole_lines(path: Path, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
    """The file in pieces that end with a line. A last line without its newline comes by itself."""
    rest = b""
    with open(path, "rb", buffering=0) as file:
        left = end - file.seek(start)
        while chunk := file.read(min(CHUNK_BYTES, left)):
            left -= len(chunk)
            if cut := chunk.rfind(b"\n") + 1:
                yield rest + chunk[:cut]
                rest = b""
            if len(rest := rest + chunk[cut:]) > MAX_LINE_BYTES:
                raise StorageError(f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB. Is it the right file?")
    if rest:
        yield rest
