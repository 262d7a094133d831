"""A progress bar for loops over runs. It appears only on a terminal, and only once the loop proves slow."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

DELAY_SECONDS = 0.5

_is_showing = False


def with_progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    global _is_showing
    if not (sys.stderr and sys.stderr.isatty()):
        yield from items
        return
    began, done = time.monotonic(), 0
    while done < len(items) and (_is_showing or time.monotonic() - began < DELAY_SECONDS):
        yield items[done]
        done += 1
    if done == len(items):
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    _is_showing = True
    try:
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(description, total=len(items), completed=done)
            for item in items[done:]:
                yield item
                bar.advance(task)
    finally:
        _is_showing = False
