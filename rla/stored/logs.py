"""The end of a run's text log or output, what is added to it, and the lines that hold a text."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rla.metrics.history import BLOCK_BYTES
from rla.metrics.rows import MAX_LINE_BYTES
from rla.store.manifest import read_sound_manifest
from rla.stored.legacy import passwords
from rla.stored.run import StoredRun, is_legacy, paths_of
from rla.stored.text_files import whole_lines
from rla.text.redaction.names import is_distinctive
from rla.text.redaction.values import secrets_in_manifest

POLL_SECONDS = 0.25

_BACKWARD_BYTES = 1 << 16
#: Of a line that was found, on each side of the text.
_CONTEXT = 500
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def known_passwords(run: StoredRun) -> set[str]:
    """Those that RLAssistant or an earlier rla stored in the clear. Its pickle or `run.json` tells what to mask."""
    if is_legacy(run):
        return passwords.passwords_in(paths_of(run).archive)
    return set(filter(is_distinctive, secrets_in_manifest(read_sound_manifest(run.log_dir))))


def tail(run: StoredRun, file: Path, count: int, goes_on: Callable[[], bool] = lambda: False) -> Iterator[str]:
    """The last `count` lines, then new ones for as long as `goes_on` says."""
    secrets = known_passwords(run)
    with file.open("rb") as log:
        log.seek(_start_of_last(file, count))
        for line in _lines(_blocks(log, goes_on)):
            if len(line) > MAX_LINE_BYTES:
                yield f"[A line of over {MAX_LINE_BYTES >> 20} MB is left out. Read it in {file}.]"
            else:
                yield passwords.masked_text(line.decode("utf-8", "replace").rstrip("\r"), secrets)


def _blocks(log: BinaryIO, goes_on: Callable[[], bool]) -> Iterator[bytes]:
    while True:
        is_last_round = not goes_on()
        # Only as far as it goes now, or a log that grows fast would never end.
        end = os.fstat(log.fileno()).st_size
        while log.tell() < end and (block := log.read(BLOCK_BYTES)):
            yield block
        if is_last_round:
            return
        time.sleep(POLL_SECONDS)


def _lines(blocks: Iterator[bytes]) -> Iterator[bytes | bytearray]:
    """A line stops growing once it is over MAX_LINE_BYTES."""
    pending = bytearray()
    for block in blocks:
        first, newline, rest = block.partition(b"\n")
        if len(pending) <= MAX_LINE_BYTES:
            pending += first
        if newline:
            *whole, last = rest.split(b"\n")
            yield pending
            yield from whole
            pending = bytearray(last)
    if pending:
        yield pending


class End(NamedTuple):
    lines: list[str]
    #: Whether the file has more before them.
    is_cut: bool


def last_lines(run: StoredRun, file: Path, count: int, max_bytes: int) -> End:
    """As a terminal would leave them: without colours, and of a line that was drawn over only the last state."""
    with file.open("rb") as log:
        start = log.seek(max(log.seek(0, os.SEEK_END) - max_bytes, 0))
        text = log.read(max_bytes).decode("utf-8", "replace")
    # A line that was cut could begin in the middle of a password.
    text = _COLOUR.sub("", re.sub(r"\A[^\r\n]*\n?", "", text) if start else text)
    lines = passwords.masked_text(text, known_passwords(run)).removesuffix("\n").split("\n") if text else []
    return End([line.rstrip("\r").rpartition("\r")[2] for line in lines[-count:]], start > 0 or len(lines) > count)


class Matches(NamedTuple):
    total: int
    #: The last of them, each with its line's number.
    lines: list[tuple[int, str]]


def search(run: StoredRun, file: Path, text: str, count: int) -> Matches:
    """The lines of the whole file that hold `text`, in any letter case. What is masked cannot be found."""
    secrets, wanted = known_passwords(run), text.lower()
    found: deque[tuple[int, str]] = deque(maxlen=count)
    total, first = 0, 1
    for data in whole_lines(file, file.stat().st_size):
        block = _COLOUR.sub("", data.decode("utf-8", "replace"))
        if wanted in block.lower():
            lines = enumerate(passwords.masked_text(block, secrets).split("\n"), first)
            matches = [(number, line) for number, line in lines if wanted in line.lower()]
            total += len(matches)
            found.extend(matches)
        first += data.count(b"\n")
    return Matches(total, [(number, _around(line.rstrip("\r"), wanted)) for number, line in found])


def _around(line: str, wanted: str) -> str:
    place = line.lower().find(wanted)
    start, end = max(place - _CONTEXT, 0), place + len(wanted) + _CONTEXT
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _start_of_last(file: Path, count: int) -> int:
    """Reads backwards, so that a log of any size takes no time."""
    with file.open("rb") as log:
        size = log.seek(0, os.SEEK_END)
        if not count:
            return size
        # The newline that ends the file starts no line.
        end = size - 1
        while end > 0:
            start = log.seek(max(end - _BACKWARD_BYTES, 0))
            block = log.read(end - start)
            # `in` passes over a giant line far sooner than `count`.
            found = block.count(b"\n") if b"\n" in block else 0
            if found >= count:
                return start + len(block.rsplit(b"\n", count)[0]) + 1
            count, end = count - found, start
    return 0
