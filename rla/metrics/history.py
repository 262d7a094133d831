"""Reads `metrics.jsonl`, which another process may be appending to, in bounded memory whatever the file holds.

Lines are numbered from 1 and blank ones do not count, so the numbers in resume markers survive a
change of line endings.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from rla.metrics.rows import MAX_LINE_BYTES, RESUME_AFTER, Row, decode
from rla.store import reader
from rla.text.notices import warn

RECORD_FILE = "metrics.jsonl"
#: Small enough for the allocator to reuse, which a larger piece would not be.
BLOCK_BYTES = 1 << 18
#: Takes the place of a line that is too long. It is no row, but it counts, so later lines keep their numbers.
SKIPPED_LINE = b"null\n"

_MARKER = f'"{RESUME_AFTER}"'.encode()
#: By file, its inode and a long line's start: how far that line is known to go. A resume reads the record many times.
_long_lines: dict[tuple[Path, int, int], int] = {}


def lines(record: Path, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
    """The non-blank lines between two byte offsets. One that is too long comes as a short line that is no row."""
    for chunk in read_chunks(record, start, end):
        yield from itertools.filterfalse(bytes.isspace, io.BytesIO(chunk))


def rows_between(record: Path, start: int, end: int) -> Iterator[Row]:
    return filter(None, map(decode, lines(record, start, end)))


def current_rows(record: Path, end: int = sys.maxsize) -> Iterator[Row]:
    """The rows, in order, that no resume has superseded."""
    return filter(None, map(decode, current_lines(record, end)))


def current_lines(record: Path, end: int = sys.maxsize) -> Iterator[bytes]:
    spans = _kept_spans(record, end)
    after, last = spans.pop()
    for number, line in enumerate(lines(record, 0, end), 1):
        while number > last:
            if not spans:
                return
            after, last = spans.pop()
        if number > after:
            yield line


def _kept_spans(record: Path, end: int) -> list[tuple[int, int]]:
    """Ranges `(after, last]` of line numbers, latest first. A marker means: history is as it was at line n."""
    markers = []
    last = 0
    for last, line in enumerate(lines(record, 0, end), 1):
        target = _resume_target(decode(line)) if _MARKER in line else None
        if target is not None and target < last:
            markers.append((last, target))
    spans = []
    for number, target in reversed(markers):
        if number <= last:
            spans.append((number, last))
            last = target
    return [*spans, (0, last)]


def _resume_target(row: Row | None) -> int | None:
    target = row.meta.get(RESUME_AFTER) if row and row.meta else None
    return target if isinstance(target, int) else None


def rows_following(record: Path, after_line: int, belongs: Callable[[Row], bool]) -> tuple[int, set[str]]:
    """The last line number, and the keys, of the unbroken run of such rows after `after_line`."""
    last, keys = after_line, set[str]()
    for number, line in enumerate(lines(record), 1):
        if number > after_line and (row := decode(line)):
            if not belongs(row) or _resume_target(row) is not None:
                break
            last = number
            keys.update(row.cells)
    return last, keys


def read_chunks(record: Path, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
    """The whole lines between two byte offsets, many at a time. A last line without its newline comes by itself."""
    with contextlib.closing(_RetryingFile(record)) as source:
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
    with contextlib.closing(_RetryingFile(record)) as source:
        end, size = source.status().st_size, 4096
        while end > start:
            begin = max(end - size, start)
            if cut := source.read(begin, end - begin).rfind(b"\n") + 1:
                return begin + cut
            end, size = begin, BLOCK_BYTES
    return start


class _RetryingFile:
    """An open file whose failed reads are tried again on a new handle, which cures a stale one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: io.BufferedReader | None = None

    def read(self, offset: int, size: int) -> bytes:
        def read() -> bytes:
            try:
                if self._file is None:
                    self._file = self._path.open("rb")
                self._file.seek(offset)
                return self._file.read(size)
            except OSError:
                self.close()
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

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()
