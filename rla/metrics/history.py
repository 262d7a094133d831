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
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from rla.metrics.rows import MAX_LINE_BYTES, RESUME_AFTER, Row, decode
from rla.store import reader
from rla.text.notices import warn

RECORD_FILE = "metrics.jsonl"
#: Small enough for the allocator to reuse, which a larger piece would not be.
BLOCK_BYTES = 1 << 18
#: Takes the place of a line that is too long. It is no row, but it counts, so later lines keep their numbers.
SKIPPED_LINE = b"null\n"

Item = TypeVar("Item")
#: Is told the size of each piece that was read.
OnRead = Callable[[int], object]

#: By file, its inode and a long line's start: how far that line is known to go. A resume reads the record many times.
_long_lines: dict[tuple[Path, int, int], int] = {}


def lines(record: Path, start: int = 0, end: int = sys.maxsize, on_read: OnRead | None = None) -> Iterator[bytes]:
    """The non-blank lines between two byte offsets. One that is too long comes as a short line that is no row."""
    for chunk in read_chunks(record, start, end):
        if on_read:
            on_read(len(chunk))
        yield from lines_in(chunk)


def lines_in(chunk: bytes) -> Iterator[bytes]:
    return itertools.filterfalse(bytes.isspace, io.BytesIO(chunk))


def count_lines(chunk: bytes) -> int:
    return len(list(lines_in(chunk)))


def rows_with(chunk: bytes, names: Collection[str], lines_before: int) -> Iterator[tuple[int, Row]]:
    """The rows whose meta entry may have one of these names, with their line numbers."""
    # The meta entry's key has a dollar sign or its escape, and one byte is found many times faster than a word.
    if b"$" not in chunk and b"\\" not in chunk:
        return
    words = [word for word in (f'"{name}"'.encode() for name in names) if word in chunk]
    if not words:
        return
    for number, line in enumerate(lines_in(chunk), lines_before + 1):
        if any(map(line.__contains__, words)) and (row := decode(line)):
            yield number, row


def rows_between(record: Path, start: int, end: int) -> Iterator[Row]:
    return filter(None, map(decode, lines(record, start, end)))


def current_rows(record: Path, end: int = sys.maxsize, on_read: OnRead | None = None) -> Iterator[Row]:
    """The rows, in order, that no resume has superseded."""
    return filter(None, map(decode, current_lines(record, end, on_read)))


def current_lines(record: Path, end: int = sys.maxsize, on_read: OnRead | None = None) -> Iterator[bytes]:
    return (line for _, line in numbered_current_lines(record, end, on_read))


def numbered_current_lines(
    record: Path, end: int = sys.maxsize, on_read: OnRead | None = None
) -> Iterator[tuple[int, bytes]]:
    markers, count = [], 0
    for chunk in read_chunks(record, 0, end):
        for number, row in rows_with(chunk, [RESUME_AFTER], count):
            target = resume_target(row)
            if target is not None:
                markers.append((number, target))
        count += count_lines(chunk)
    yield from within_spans(enumerate(lines(record, 0, end, on_read), 1), kept_spans(markers, count))


def kept_spans(markers: Sequence[tuple[int, int]], last: int) -> list[tuple[int, int]]:
    """Ranges `(after, last]` of line numbers, in order. A marker `(number, n)` takes the history back to line n."""
    spans = []
    for number, target in reversed(markers):
        if target < number <= last:
            spans.append((number, last))
            last = target
    return [(0, last), *reversed(spans)]


def within_spans(numbered: Iterable[tuple[int, Item]], spans: list[tuple[int, int]]) -> Iterator[tuple[int, Item]]:
    """Of items in the order of their line numbers."""
    waiting = spans[::-1]
    after, last = waiting.pop()
    for item in numbered:
        number = item[0]
        while number > last:
            if not waiting:
                return
            after, last = waiting.pop()
        if number > after:
            yield item


def resume_target(row: Row) -> int | None:
    target = row.meta.get(RESUME_AFTER) if row.meta else None
    return target if isinstance(target, int) else None


def rows_following(following: Iterable[bytes], belongs: Callable[[Row], bool]) -> tuple[int, set[str]]:
    """How many lines the unbroken run of such rows at the start takes up, and its keys."""
    count, keys = 0, set[str]()
    for number, line in enumerate(following, 1):
        if row := decode(line):
            if not belongs(row) or resume_target(row) is not None:
                break
            count = number
            keys.update(row.cells)
    return count, keys


def offset_after(record: Path, start: int, count: int) -> int | None:
    """Where that many lines from `start` end. None if there are fewer, or one of them is too long."""
    if not count:
        return start
    for chunk in read_chunks(record, start):
        if chunk is SKIPPED_LINE:
            return None
        for line in io.BytesIO(chunk):
            start += len(line)
            count -= not line.isspace()
            if not count:
                return start
    return None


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
