"""Printing that cannot end a run, and rla's own warnings.

These bypass the `warnings` module: training scripts often silence it, and a full disk must be heard.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import TextIO

from rla.text.redaction import redact

Warn = Callable[[str], None]

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)
_said: ContextVar[set[str] | None] = ContextVar("said", default=None)


def show(stream: TextIO | None, text: str) -> None:
    """Writes whatever the stream's encoding, and gives up quietly when nobody is listening."""
    if stream is None:
        return
    # RuntimeError: a signal handler printed while the interrupted code was printing.
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        try:
            stream.write(text)
        except UnicodeEncodeError:
            encoding = stream.encoding or "ascii"
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()


def printable(text: str) -> str:
    """Newlines and terminal escapes are shown, not obeyed."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs(4)) for line in redact(text).split("\n"))


def warn(text: str) -> None:
    _say("warning: ", text)


def remark(text: str) -> None:
    """For what is worth knowing and may well be meant."""
    _say("", text)


def _say(kind: str, text: str) -> None:
    said, collected = _said.get(), _collected.get()
    if said is not None:
        if text in said:
            return
        said.add(text)
    if collected is None:
        show(sys.stderr, f"rla: {kind}{printable_lines(text)}\n")
    else:
        collected.append(printable_lines(text))


@contextlib.contextmanager
def each_once() -> Iterator[None]:
    """For work that is repeated for each metric, and would warn of the same thing each time."""
    token = _said.set(set())
    try:
        yield
    finally:
        _said.reset(token)


@contextlib.contextmanager
def collecting() -> Iterator[list[str]]:
    """This thread's warnings and remarks go into the list, for a page to show, and are not printed."""
    texts: list[str] = []
    token = _collected.set(texts)
    try:
        yield texts
    finally:
        _collected.reset(token)


class WarnOnce:
    """Warns once per cause, however many rows or files the cause affects."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn
        self._reported: set[Hashable] = set()

    def __call__(self, cause: Hashable, text: str) -> None:
        if cause not in self._reported:
            self._reported.add(cause)
            self._warn(text)

    def cannot_write(self, name: str, error: Exception) -> None:
        cause = getattr(error, "errno", None) or (name, type(error).__name__)
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        self(
            cause,
            f"cannot write {name} ({reason}). Training goes on, and the run's files catch up once they can be written.",
        )


def first_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
