"""Checksums of parts of files. Reading for one is far faster than writing the same rows as a view."""

from __future__ import annotations

from pathlib import Path

from xxhash import xxh3_64 as Checksum

from rla.store import reader

__all__ = ["Checksum", "checksum_of"]

_BLOCK_BYTES = 1 << 19


def checksum_of(path: Path, start: int, end: int, before: Checksum | None = None) -> Checksum:
    """Of the bytes between two offsets, or as many as there are. It continues `before`, which stays as it is."""

    def read() -> Checksum:
        checksum = Checksum() if before is None else before.copy()
        block = memoryview(bytearray(min(_BLOCK_BYTES, max(end - start, 0))))
        with path.open("rb", buffering=0) as file:
            left = end - file.seek(start)
            while left > 0 and (size := file.readinto(block[:left])):
                checksum.update(block[:size])
                left -= size
        return checksum

    return reader.retried(path, read)
