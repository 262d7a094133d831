"""Reads a record in pieces that end with a line, in bounded memory whatever the file holds."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from rla.metrics.rows import MAX_LINE_BYTES
from rla.store import reader
from rla.text.notices import warn

#: Small enough for the allocator to reuse, which a larger piece would not be.
BLOCK_BYTES = 1 << 18
#: Takes the place of a line that is too long. It is no row, but it counts, so later lines keep their numbers.
SKIPPED_LINE = b"null\n"

#: By file, its inode and a long line's start: how far that line is known to go. A resume reads the record many times.
_long_lines: dict[tuple[Path, int, int], int] = {}


def read_chunks(record: Path, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
    """The lines that lie wholly between two byte offsets. A last line without its newline comes by itself."""
    with _Source(record) as source:
        while start < end and (block := source.read(start, min(BLOCK_BYTES, end - start))):
            if cut := block.rfind(b"\n") + 1:
                yield block[:cut]
                start += cut
                continue
            line_end, is_whole = source.end_of_line(start)
            if line_end > end:
                return
            if line_end - start > MAX_LINE_BYTES:
                yield SKIPPED_LINE
            else:
                yield source.read(start, line_end - start)
            if not is_whole:
                return
            start = line_end


def has_long_line(record: Path) -> bool:
    """Whether this process has come upon one."""
    return any(path == record for path, _, _ in list(_long_lines))


def end_of_whole_lines(record: Path, start: int = 0) -> int:
    """The offset after the last newline, or `start` if there is none beyond. A writer may be within the next line."""
    with _Source(record) as source:
        end, size = source.status().st_size, 4096
        while end > start:
            begin = max(end - size, start)
            if cut := source.read(begin, end - begin).rfind(b"\n") + 1:
                return begin + cut
            end, size = begin, BLOCK_BYTES
    return start


class _Source:
    """An open file whose failed reads are tried again on a new handle, which cures a stale one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: io.BufferedReader | None = None

    def __enter__(self) -> _Source:
        return self

    def __exit__(self, *error: object) -> None:
        self._close()

    def read(self, offset: int, size: int) -> bytes:
        def read() -> bytes:
            try:
                file = self._open()
                file.seek(offset)
                return file.read(size)
            except OSError:
                self._close()
                raise

        return reader.retried(self._path, read)

    def status(self) -> os.stat_result:
        return reader.retried(self._path, lambda: os.stat(self._path))

    def end_of_line(self, start: int) -> tuple[int, bool]:
        """Where the line ends, and whether with a newline. Warns once if it is too long."""
        end, is_whole = self._find_newline(start, start + MAX_LINE_BYTES + 1)
        if end - start <= MAX_LINE_BYTES:
            return end, is_whole
        line = (self._path, self.status().st_ino, start)
        if line not in _long_lines:
            warn(
                f"{self._path} has a line of over {MAX_LINE_BYTES >> 20} MB at byte {start:,}, which is skipped. "
                "The other rows are read. If rows are missing, restore the file from a copy."
            )
        if not is_whole:
            end, is_whole = self._find_newline(_long_lines.get(line, end), sys.maxsize)
        _long_lines[line] = end - 1
        return end, is_whole

    def _find_newline(self, offset: int, limit: int) -> tuple[int, bool]:
        while offset < limit and (block := self.read(offset, BLOCK_BYTES)):
            if cut := block.find(b"\n") + 1:
                return offset + cut, True
            offset += len(block)
        return offset, False

    def _open(self) -> io.BufferedReader:
        if self._file is None:
            self._file = self._path.open("rb")
        return self._file

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()
