"""A progress bar for loops over runs. It appears only on a terminal, and only once the loop proves slow."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

DELAY_SECONDS = 0.5
_SECONDS_BETWEEN_REDRAWS = 0.1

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
    from rich.console import Console, RenderableType
    from rich.progress import MofNCompleteColumn, Progress

    class Bar(Progress):
        def get_renderables(self) -> Iterator[RenderableType]:
            yield from super().get_renderables()
            # The cursor rests on this line, which is where `rla.text.activity` draws during a slow item.
            yield ""

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Redrawn only between items, because a redraw wipes that line.
    bar = Bar(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False)
    task = bar.add_task(description, total=len(items), completed=done)
    _is_showing = True
    try:
        with bar:
            drawn = time.monotonic()
            for item in items[done:]:
                yield item
                bar.advance(task)
                if time.monotonic() - drawn >= _SECONDS_BETWEEN_REDRAWS:
                    bar.refresh()
                    drawn = time.monotonic()
    finally:
        _is_showing = False
