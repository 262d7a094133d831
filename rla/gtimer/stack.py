"""Which timer a call means. Each thread has its own root, and each asyncio task its own open subdivisions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from rla.gtimer.errors import ArgumentError, PausedError, StoppedError
from rla.gtimer.timer import CLOSED, PAUSED, STOPPED, Timer
from rla.gtimer.times import Times, add_to_totals
from rla.runtime.locks import fork_safe_lock
from rla.timing import totals
from rla.timing.settings import reading_from_outside, settings

_NO_TIMER = Timer("", 0.0)
_NO_TIMER.state = CLOSED

innermost = ContextVar("rla timer", default=_NO_TIMER)
_roots: dict[threading.Thread, Timer] = {}
#: What roots held when they were reset or their threads ended.
_retired: totals.Totals = {}
_lock = fork_safe_lock()


def current() -> Timer:
    timer: Timer | None = innermost.get()
    while timer and timer.state == CLOSED:
        timer = timer.outer
    innermost.set(timer := timer or root())
    return timer


def not_stopped(timer: Timer, call: str) -> Timer:
    if timer.state == STOPPED:
        raise StoppedError(f"{call} came after the timer {timer.times.name!r} was stopped. Call reset() first.")
    return timer


def running(timer: Timer, call: str) -> Timer:
    if not_stopped(timer, call).state == PAUSED:
        raise PausedError(f"{call} came while the timer {timer.times.name!r} is paused. Call resume() first.")
    return timer


def open_inner(outer: Timer, name: str, now: float, registered: list[str], save_itrs: bool) -> Timer:
    timer = Timer(name, now, outer, registered, save_itrs)
    outer.inner.append(timer)
    innermost.set(timer)
    return timer


def close(timer: Timer, now: float) -> None:
    """Also whatever an exception left open inside it."""
    for inner in timer.inner[:]:
        close(inner, now)
    if timer.state != CLOSED and timer.outer:
        timer.outer.inner.remove(timer)
        if timer.state != STOPPED:
            timer.stop(now)
    timer.state = CLOSED


def root() -> Timer:
    if (timer := _roots.get(threading.current_thread())) is None:
        with _lock:
            for thread in [thread for thread in _roots if not thread.is_alive()]:
                _discard(thread, None)
            timer = _roots[threading.current_thread()] = Timer("root", settings.clock())
    return timer


def restart(timer: Timer, now: float) -> None:
    with _lock:
        if timer.outer is None:
            add_to_totals(_retired, timer.stopped_copy(now, with_values=False))
        timer.restart(now)


def get_times() -> Times:
    """A copy of this thread's times, as if every timer and loop ended now."""
    timer = root()
    if timer.state == STOPPED or not settings.is_on:
        return timer.stopped_copy(None)
    now = settings.now()
    times = timer.stopped_copy(now)
    timer.times.self_agg += settings.clock() - now
    return times


def reset_root() -> None:
    """Discards this thread's timers, whatever their state, and starts anew."""
    with _lock:
        _discard(threading.current_thread(), reading_from_outside(settings.clock))
        current()


def rename_root(name: Any) -> str:
    root().times.name = str(name)
    return str(name)


def set_save_itrs_root(setting: Any) -> bool:
    """Whether runs are listed one by one when this root is attached to another timer several times."""
    root().times.save_itrs = bool(setting)
    return bool(setting)


def rgstr_stamps_root(rgstr_stamps: Iterable[Any] | None) -> list[str]:
    """Stamps that the root reports as 0 if they never come."""
    root().registered = names = stamp_names(rgstr_stamps)
    return list(names)


def stamp_names(names: Iterable[Any] | None) -> list[str]:
    if names is not None and (isinstance(names, str) or not isinstance(names, Iterable)):
        raise ArgumentError(f"rgstr_stamps takes a list of names, such as [{names!r:.80}].")
    return [] if names is None else list(dict.fromkeys(map(str, names)))


def _discard(thread: threading.Thread, now: float | None) -> None:
    if timer := _roots.pop(thread, None):
        add_to_totals(_retired, timer.stopped_copy(now, with_values=False))
        close(timer, timer.last if now is None else now)


def _totals() -> totals.Totals:
    with _lock:
        result, now = dict(_retired), reading_from_outside(settings.clock)
        for thread, timer in list(_roots.items()):
            with contextlib.suppress(RecursionError):
                add_to_totals(result, timer.stopped_copy(now if thread.is_alive() else None, with_values=False))
        return result


def _follow_settings(is_new_clock: bool) -> None:
    if is_new_clock:
        with _lock:
            for thread in list(_roots):
                _discard(thread, None)
            current()


totals.sources["gtimer"] = _totals
settings.on_change.append(_follow_settings)
# As with gtimer, the first stamp counts from the import.
current()
