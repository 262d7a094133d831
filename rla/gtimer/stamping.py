"""Calls on the current timer. Each returns the current time."""

from __future__ import annotations

import numbers
from typing import Any

from rla.gtimer import stack
from rla.gtimer.errors import ArgumentError, BackdateError, LoopError, PausedError, StartError
from rla.gtimer.stack import innermost
from rla.gtimer.timer import PAUSED, RUNNING, Timer
from rla.gtimer.times import UNASSIGNED
from rla.metrics.text_log import INFO
from rla.run import current as current_run
from rla.text.tables import shown
from rla.timing.settings import settings


class _Defaults:
    def __init__(self) -> None:
        self.unique = self.save_itrs = self.keep_subdivisions = True
        self.quick_print = False


defaults = _Defaults()


def stamp(
    name: Any,
    backdate: float | None = None,
    unique: bool | None = None,
    keep_subdivisions: bool | None = None,
    quick_print: bool | None = None,
    un: bool | None = None,
    ks: bool | None = None,
    qp: bool | None = None,
) -> float:
    """Ends an interval, now or at `backdate`. `un`, `ks` and `qp` are short for the three options before them."""
    if not settings.is_on:
        return settings.clock()
    timer = innermost.get()
    if timer.state:
        timer = stack.running(stack.current(), "stamp()")
    now = settings.now()
    seconds = timer.stamp(
        name if type(name) is str else str(name),
        now if backdate is None else _backdated(backdate, timer.last, now),
        defaults.unique if unique is None and un is None else bool(unique or un),
        defaults.keep_subdivisions if keep_subdivisions is None and ks is None else bool(keep_subdivisions or ks),
    )
    if defaults.quick_print if quick_print is None and qp is None else quick_print or qp:
        print_interval(timer, name, seconds)
    return now


def stop(
    name: Any = None,
    backdate: float | None = None,
    unique: bool | None = None,
    keep_subdivisions: bool | None = None,
    quick_print: bool | None = None,
    un: bool | None = None,
    ks: bool | None = None,
    qp: bool | None = None,
) -> float:
    """Stops the timer, after a last stamp if there is a `name`."""
    if not settings.is_on:
        return settings.clock()
    timer = stack.not_stopped(stack.current(), "stop()")
    end = now = settings.now()
    if backdate is not None:
        _outer_of(timer)
        end = _backdated(backdate, timer.last, now)
    if name is not None:
        stamp(name, end, unique, keep_subdivisions, quick_print, un, ks, qp)
    timer.stop(end, _chosen(defaults.keep_subdivisions, keep_subdivisions, ks))
    if _chosen(defaults.quick_print, quick_print, qp):
        print_interval(timer, "Total", timer.times.total)
    return now


def start(backdate: float | None = None) -> float:
    """Moves the start of a timer that holds nothing yet to now, or in a subdivision to `backdate`."""
    if not settings.is_on:
        return settings.clock()
    timer = stack.current()
    if timer.times._intervals or timer.awaiting:
        raise StartError(f"start() came after the timer {timer.times.name!r} got its first times. Call reset().")
    stack.not_stopped(timer, "start()")
    now = settings.now()
    timer.began = timer.last = now if backdate is None else _backdated(backdate, _outer_of(timer).last, now)
    timer.state, timer.times.total = RUNNING, 0.0
    return now


def pause() -> float:
    """Until `resume()`, time counts for nothing. The time since the last stamp counts only in the total."""
    if not settings.is_on:
        return settings.clock()
    timer, now = stack.running(stack.current(), "pause()"), settings.now()
    timer.times.total += now - timer.began
    timer.state = PAUSED
    return now


def resume() -> float:
    if not settings.is_on:
        return settings.clock()
    timer, now = stack.not_stopped(stack.current(), "resume()"), settings.now()
    if timer.state != PAUSED:
        raise PausedError(f"resume() came while the timer {timer.times.name!r} is running. Call pause() first.")
    timer.state, timer.began, timer.last = RUNNING, now, now
    return now


def blank_stamp(
    name: Any = None,
    backdate: float | None = None,
    unique: bool | None = None,
    keep_subdivisions: bool | None = False,
    quick_print: bool | None = None,
    un: bool | None = None,
    ks: bool | None = False,
    qp: bool | None = None,
) -> float:
    """Discards the time since the last stamp. It takes `stamp`'s arguments, and heeds only `keep_subdivisions`."""
    if not settings.is_on:
        return settings.clock()
    timer = stack.not_stopped(stack.current(), "blank_stamp()")
    timer.assign(UNASSIGNED, bool(keep_subdivisions or ks))
    timer.last = now = settings.now()
    return now


def reset() -> float:
    """Empties and restarts the current timer, which keeps its name and place."""
    if not settings.is_on:
        return settings.clock()
    timer, now = stack.current(), settings.now()
    if timer.in_loop:
        raise LoopError("reset() came inside a timed loop. Leave the loop first, or call reset_root().")
    stack.restart(timer, now)
    return now


def current_time() -> float:
    """A reading of the clock that `backdate` refers to."""
    return settings.now() if settings.is_on else settings.clock()


def set_def_unique(setting: Any) -> bool:
    defaults.unique = bool(setting)
    return defaults.unique


def set_def_save_itrs(setting: Any) -> bool:
    defaults.save_itrs = bool(setting)
    return defaults.save_itrs


def set_def_keep_subdivisions(setting: Any) -> bool:
    defaults.keep_subdivisions = bool(setting)
    return defaults.keep_subdivisions


def set_def_quick_print(setting: Any) -> bool:
    defaults.quick_print = bool(setting)
    return defaults.quick_print


def or_default(value: Any, default: bool) -> bool:
    return default if value is None else bool(value)


def print_interval(timer: Timer, name: Any, seconds: float) -> None:
    current_run.recorder.text.message(INFO, shown(f"({timer.times.name}) {name}: {seconds:.4f}"))


def _chosen(default: bool, long: bool | None, short: bool | None) -> bool:
    return or_default(short, default) if long is None else bool(long or short)


def _outer_of(timer: Timer) -> Timer:
    if timer.outer is None:
        raise BackdateError("The root timer's start and stop cannot be backdated. Use a subdivision.")
    return timer.outer


def _backdated(moment: Any, earliest: float, now: float) -> float:
    if not isinstance(moment, numbers.Real):
        raise ArgumentError(f"backdate must be a time from current_time(), not {moment!r:.80}.")
    if not earliest <= float(moment) <= now:
        raise BackdateError(
            f"backdate is {moment}, but must lie between the last stamp, {earliest}, and now, {now}. "
            "Take it from current_time()."
        )
    return float(moment)
