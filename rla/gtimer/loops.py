"""Loops whose stamps are kept per iteration. A named loop is a stamp of the timer around it, and a subdivision."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from rla.gtimer import stack
from rla.gtimer.errors import LoopError
from rla.gtimer.stamping import defaults, or_default, print_interval, stamp
from rla.gtimer.timer import CLOSED, RUNNING, STOPPED, Timer
from rla.gtimer.times import UNASSIGNED
from rla.timing.settings import settings

Item = TypeVar("Item")
Self = TypeVar("Self", bound="_Loop")


class _Options(NamedTuple):
    name: Any
    rgstr_stamps: Iterable[Any] | None
    save_itrs: bool | None
    loop_end_stamp: Any
    end_stamp_unique: bool | None
    keep_prev_subdivisions: bool | None
    keep_end_subdivisions: bool | None
    quick_print: bool | None


class _Loop:
    def __init__(self, options: _Options) -> None:
        self._options = options
        self._registered = stack.stamp_names(options.rgstr_stamps)
        self._timer: Timer | None = None
        self._has_entered = self._has_exited = False

    def __enter__(self: Self) -> Self:
        self._check_not_exited()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._leave(is_orderly=kind is None)

    def exit(self) -> None:
        """Ends the current iteration and the loop. A second call does nothing."""
        self._leave(is_orderly=True)

    def _enter(self) -> None:
        self._has_entered = True
        if not settings.is_on:
            return
        options = self._options
        timer = stack.running(stack.current(), "A timed loop")
        now = settings.now()
        saves = or_default(options.save_itrs, defaults.save_itrs)
        if options.name is None and timer.in_loop:
            raise LoopError("A timed loop inside another needs a name. Pass name=.")
        timer.last = now
        timer.assign(UNASSIGNED, or_default(options.keep_prev_subdivisions, defaults.keep_subdivisions))
        if options.name is not None:
            timer.claim(str(options.name), defaults.unique).is_listed |= saves
            timer = stack.open_inner(timer, str(options.name), now, self._registered, saves)
            timer.is_named_loop = True
        timer.enter_loop(self._registered, saves)
        self._timer = timer

    def _live_timer(self) -> Timer | None:
        """None if timing was off when the loop began, or `reset_root` has come since."""
        return self._timer if self._timer and self._timer.state != CLOSED else None

    def _begin_iteration(self) -> None:
        if timer := self._live_timer():
            stack.running(timer, "The loop's next iteration").is_iterating = True

    def _end_iteration(self) -> None:
        if not (timer := self._live_timer()):
            return
        if stack.current() is not timer:
            raise LoopError("An iteration ended inside a subdivision or loop that began in it. End that one first.")
        stack.running(timer, "The end of an iteration")
        if not timer.is_iterating:
            return
        options = self._options
        keep = or_default(options.keep_end_subdivisions, defaults.keep_subdivisions)
        if options.loop_end_stamp is not None:
            stamp(options.loop_end_stamp, None, options.end_stamp_unique, keep, options.quick_print)
        seconds = timer.end_iteration(settings.now(), keep)
        if timer.is_named_loop and timer.outer and or_default(options.quick_print, defaults.quick_print):
            print_interval(timer.outer, options.name, seconds)

    def _leave(self, is_orderly: bool) -> None:
        """After an exception it tidies up without objecting, which would only hide that exception."""
        timer = None if self._has_exited else self._live_timer()
        self._has_exited = True
        if timer is None:
            return
        try:
            if is_orderly:
                self._end_iteration()
        finally:
            now = settings.now()
            for inner in timer.inner[:] if timer.is_iterating else ():
                stack.close(inner, now)
            if timer.is_iterating and timer.state != STOPPED:
                timer.end_iteration(now, keep_subdivisions=True)
            timer.leave_loop()
            if timer.is_named_loop:
                stack.close(timer, now)

    def _check_not_exited(self) -> None:
        if self._has_exited:
            raise LoopError("This timed loop has exited. Make a new one for each use.")


class TimedLoop(_Loop):
    def __next__(self) -> None:
        """Begins an iteration, and ends the one before."""
        self._check_not_exited()
        if self._has_entered:
            self._end_iteration()
        else:
            self._enter()
        self._begin_iteration()

    next = __next__


class TimedFor(_Loop, Generic[Item]):
    def __init__(self, iterable: Iterable[Item], options: _Options) -> None:
        super().__init__(options)
        self._iterable = iterable

    def __iter__(self) -> Iterator[Item]:
        self._check_not_exited()
        self._enter()
        try:
            for item in self._iterable:
                self._begin_iteration()
                yield item
                self._check_not_exited()
                self._end_iteration()
        except GeneratorExit:
            # A `break`, or an exception in the body. Nothing may be raised from here.
            timer = self._live_timer()
            is_sound = timer and timer.state == RUNNING and stack.current() is timer
            self._leave(is_orderly=bool(timer and is_sound and str(self._options.loop_end_stamp) not in timer.pending))
        finally:
            self._leave(is_orderly=False)


def timed_loop(
    name: Any = None,
    rgstr_stamps: Iterable[Any] | None = None,
    save_itrs: bool | None = None,
    loop_end_stamp: Any = None,
    end_stamp_unique: bool | None = None,
    keep_prev_subdivisions: bool | None = None,
    keep_end_subdivisions: bool | None = None,
    quick_print: bool | None = None,
) -> TimedLoop:
    """For any loop: call `next(loop)` at the top of each iteration and `loop.exit()` afterwards, or use `with`."""
    keeps = (keep_prev_subdivisions, keep_end_subdivisions)
    return TimedLoop(_Options(name, rgstr_stamps, save_itrs, loop_end_stamp, end_stamp_unique, *keeps, quick_print))


def timed_for(iterable: Iterable[Item], *args: Any, **options: Any) -> TimedFor[Item]:
    """Yields the items, one iteration each. The other arguments are those of `timed_loop`."""
    return TimedFor(iterable, timed_loop(*args, **options)._options)
