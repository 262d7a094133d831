"""Reads `metrics.jsonl`, which another process may be appending to.

Lines are numbered from 1 and blank ones do not count, so the numbers in resume markers survive a
change of line endings.
"""

from __future__ import annotations

import io
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from rla.metrics.chunks import read_chunks
from rla.metrics.rows import RESUME_AFTER, Row, decode

RECORD_FILE = "metrics.jsonl"

_MARKER = f'"{RESUME_AFTER}"'.encode()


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
        if _MARKER in line and (target := _resume_target(decode(line))) is not None and target < last:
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
