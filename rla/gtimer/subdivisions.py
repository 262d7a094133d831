"""Timers inside timers. A subdivision that has ended belongs to the next stamp of the timer around it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

from rla.gtimer import stack
from rla.gtimer.errors import GTimerError, LoopError
from rla.gtimer.stamping import defaults, or_default
from rla.gtimer.timer import Timer
from rla.gtimer.times import Times, checked, checked_list, copy_of, merge_lists
from rla.timing.settings import settings
from rla.timing.tree import Function, name_of, wrapped_in


def subdivide(name: Any, rgstr_stamps: Iterable[Any] | None = None, save_itrs: bool | None = None) -> None:
    """Stamps go to a new timer until `end_subdivision()`. Those in `rgstr_stamps` are 0 if they never come."""
    if settings.is_on:
        _open(str(name), stack.stamp_names(rgstr_stamps), save_itrs).is_manual = True


def end_subdivision() -> None:
    if not settings.is_on:
        return
    timer = stack.current()
    if not timer.is_manual:
        raise GTimerError(f"end_subdivision() cannot end the timer {timer.times.name!r}. Call subdivide() first.")
    if timer.in_loop:
        raise LoopError("end_subdivision() came inside a timed loop. Call the loop's exit() first.")
    stack.close(timer, settings.now())


@overload
def wrap(
    func: Function,
    subdivide: bool = True,
    name: Any = None,
    rgstr_stamps: Iterable[Any] | None = None,
    save_itrs: bool | None = None,
) -> Function: ...
@overload
def wrap(
    *,
    subdivide: bool = True,
    name: Any = None,
    rgstr_stamps: Iterable[Any] | None = None,
    save_itrs: bool | None = None,
) -> Callable[[Function], Function]: ...
def wrap(*args: Any, **options: Any) -> Any:
    """A decorator, with or without options: each call of the function is a subdivision."""
    if args and callable(args[0]):
        return _wrap(*args, **options)
    return lambda function: _wrap(function, *args, **options)


def _wrap(
    func: Function,
    subdivide: bool = True,
    name: Any = None,
    rgstr_stamps: Iterable[Any] | None = None,
    save_itrs: bool | None = None,
) -> Function:
    label = name_of(func) if name is None else str(name)
    registered = stack.stamp_names(rgstr_stamps)

    @contextlib.contextmanager
    def subdivision() -> Iterator[None]:
        timer = _open(label, registered, save_itrs) if settings.is_on else None
        try:
            yield
        finally:
            if timer:
                stack.close(timer, settings.now())

    return wrapped_in(subdivision, func) if subdivide else func


def attach_subdivision(times: Times) -> None:
    """Takes times that were measured elsewhere as a subdivision."""
    _attach(None, [checked(times, "attach_subdivision()")])


def attach_par_subdivision(par_name: Any, par_times: Sequence[Times]) -> None:
    """Takes the times of workers that ran side by side as one group."""
    _attach(str(par_name), checked_list(par_times, "attach_par_subdivision()"))


def _attach(group: str | None, members: list[Times]) -> None:
    if settings.is_on:
        merge_lists(stack.current().awaiting.setdefault(group, []), [copy_of(times) for times in members])


def _open(name: str, registered: list[str], save_itrs: bool | None) -> Timer:
    saves = or_default(save_itrs, defaults.save_itrs)
    return stack.open_inner(stack.current(), name, settings.now(), registered, saves)
