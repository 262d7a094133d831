"""Wall time as metrics, under `time_used/`, in seconds."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, TypeVar

from rla.errors import UsageError
from rla.metrics.recorder import Exclude
from rla.run import current
from rla.text.redaction import redact
from rla.timing import totals
from rla.timing.profile import Profile
from rla.timing.settings import settings
from rla.timing.totals import Stats
from rla.timing.tree import Tree

Params = ParamSpec("Params")
Result = TypeVar("Result")

#: Per thread or task. Beyond this many starts without an end, the oldest is forgotten.
MAX_OPEN_RECORDS = 1000


class _Start(NamedTuple):
    name: str
    #: None while timing is off.
    moment: float | None
    #: Seconds that records of the same name, inside this one, have already put in the tree.
    counted: float = 0.0


_timers = Tree("time_used")
_starts: ContextVar[tuple[_Start, ...]] = ContextVar("rla time_record", default=())


def time_record(name: str) -> None:
    _starts.set((*_starts.get()[1 - MAX_OPEN_RECORDS :], _Start(name, _timers.now() if settings.is_on else None)))


def time_record_end(name: str) -> None:
    """Adds the time since this thread's or task's `time_record(name)` to the pending row."""
    starts = list(_starts.get())
    if not (matches := [index for index, start in enumerate(starts) if start.name == name]):
        raise UsageError(
            f"time_record_end({name!r}) has no start. Call time_record({name!r}) first, in the same thread."
        )
    start = starts.pop(matches.pop())
    if start.moment is not None:
        seconds = _timers.now() - start.moment
        # Starts and ends need not pair up like brackets, so these hang on the root and enclose nothing.
        _timers.root.child(name).add(seconds - start.counted)
        if matches:
            outer = starts[matches[-1]]
            starts[matches[-1]] = outer._replace(counted=outer.counted + seconds)
        current.recorder.record(f"time_used/{name}", seconds)
    _starts.set(tuple(starts))


def time_used_wrap(name: str, func: Callable[Params, Result], /, *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Calls `func`, records how long it took, dumps the row, and returns the result."""
    if settings.is_on:
        span = _timers.span(name)
        with span:
            result = func(*args, **kwargs)
        current.recorder.record(f"time_used/{name}", span.seconds)
    else:
        result = func(*args, **kwargs)
    current.recorder.dump()
    return result


class TimeTracker:
    """Use the instance `rla.time_tracker`: `with time_tracker(name)`, and now and then `time_tracker.log()`."""

    def __init__(self) -> None:
        self._tree = Tree("time_tracker")
        self._began: float | None = None
        self._root = self._tree.root

    def __call__(self, name: str = "untitled") -> AbstractContextManager[object]:
        if not settings.is_on:
            return contextlib.nullcontext()
        if self._began is None or self._root is not self._tree.root:
            self._began, self._root = self._tree.now(), self._tree.root
        return self._tree.span(name)

    add = __call__

    def log(self, exclude: Exclude = None, *, exclude_lst: Exclude = None) -> None:
        """Adds each name's calls, seconds, seconds per call and percentage of the time to the pending row."""
        exclude = exclude_lst if exclude is None else exclude  # RLAssistant's spelling
        by_name: dict[str, Stats] = {}
        for place, node in self._tree.walk():
            if node.count and node.name not in place[:-1]:
                by_name.setdefault(redact(node.name), Stats()).add_all(node)
        elapsed = self._tree.now() - self._began if by_name and self._began is not None else 0.0
        for name, stats in by_name.items():
            for label, value in (
                ("total calls", stats.count),
                ("total time cost", stats.total),
                ("time cost per call", stats.avg),
                ("time cost percentage", 100 * stats.total / elapsed if elapsed > 0 else 0.0),
            ):
                current.recorder.record(f"time_used/{label}/{name}", value, exclude)

    def clear(self) -> None:
        self._tree.reset()


time_tracker = TimeTracker()


def log_timing(exclude: Exclude = None) -> None:
    """Adds the seconds so far of every timed block to the pending row, as `time_used/<api>/<path>`."""
    profile = current.run.timing.keeper.profile() if current.run else Profile(0.0, totals.of_every_api())
    for line in profile.lines():
        current.recorder.record(redact("/".join(("time_used", line.api, *line.place))), line.total, exclude)
