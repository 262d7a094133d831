"""Notices how the process ends, so that each open run can record it.

These hooks belong to the process, so their state is global.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from traceback import walk_stack
from types import FrameType, TracebackType
from typing import Any, NoReturn, Protocol

from rla.errors import CheckpointError
from rla.run.reporting import exit_request, scope
from rla.text import notices

#: Set by a parent that passes its signals on. One that is sent to both processes then arrives twice.
FORWARDED = "RLA_SIGNALS_FORWARDED"

_FATAL_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Watched(Protocol):
    #: Set once the run has been asked to stop.
    stop_signal: int | None

    def end(self, error: BaseException | None = None) -> None: ...

    def mark_cut_short(self) -> None: ...

    def log_traceback(self, error: BaseException, heading: str = "") -> None: ...


_runs: list[Watched] = []
_displaced_handlers: dict[int, Any] = {}
_hooks: dict[str, Any] = {}
_uncaught: BaseException | None = None
#: While a run is ending, the signals that have to wait for it.
_held_signals: list[int] | None = None


def watch(run: Watched) -> None:
    _runs.append(run)
    exit_request.watch()
    if "excepthook" not in _hooks:
        _hooks.update(excepthook=sys.excepthook, thread_hook=threading.excepthook)
        sys.excepthook, threading.excepthook = _on_uncaught, _on_uncaught_in_thread
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and _hooks.get("finalized_in") != os.getpid():
        # Its workers skip atexit and excepthook.
        from multiprocessing.util import Finalize

        _hooks["finalized_in"] = os.getpid()
        callers = [frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code.co_name == "_bootstrap"]
        Finalize(None, _end_in_worker, (callers,), exitpriority=-100)
    if threading.current_thread() is threading.main_thread():
        for number in _FATAL_SIGNALS:
            if (handler := signal.getsignal(number)) not in (
                _on_signal,
                signal.SIG_IGN,
                None,
            ) and number not in _displaced_handlers:
                _displaced_handlers[number] = handler
                signal.signal(number, _on_signal)


def unwatch(run: Watched) -> None:
    with contextlib.suppress(ValueError):
        _runs.remove(run)
    if not _runs:
        _restore_handlers()


@contextlib.contextmanager
def ending() -> Iterator[None]:
    """A first fatal signal waits for the block, which may be writing the last checkpoint."""
    global _held_signals
    if _held_signals is not None:
        yield
        return
    held = _held_signals = []
    try:
        yield
    finally:
        _held_signals = None
        if held:
            _end_by_signal(held[0])


def users_handler(number: int, handler: Any) -> Any:
    """The handler that `handler` stands in front of, if it is this module's."""
    return _displaced_handlers.get(number, signal.SIG_DFL) if handler is _on_signal else handler


def die(number: int) -> NoReturn:
    """Ends the process now, as the signal would have. Runs still open only get their status written."""
    try:
        signal.signal(number, signal.SIG_DFL)
        for run in _runs:
            run.mark_cut_short()
        signal.raise_signal(number)
    finally:
        os._exit(128 + number)  # process 1 of a container ignores signals it has no handler for


def _restore_handlers() -> None:
    if threading.current_thread() is threading.main_thread():
        for number in list(_displaced_handlers):
            # Otherwise a later handler may still call this module's, which needs the one before.
            if signal.getsignal(number) is _on_signal:
                signal.signal(number, _displaced_handlers.pop(number))


def _on_signal(number: int, frame: FrameType | None) -> None:
    handler = _displaced_handlers.get(number)
    # A program that handles SIGHUP may mean "reload" by it.
    for run in _runs if number == signal.SIGTERM or not callable(handler) else ():
        run.stop_signal = number
    if callable(handler):
        handler(number, frame)
    elif signal.getsignal(number) is not _on_signal:
        return  # called by a later handler, which decides whether the process ends
    elif _held_signals is None:
        _end_by_signal(number)
    elif _held_signals and FORWARDED not in os.environ:
        die(number)
    else:
        _held_signals.append(number)


def _end_by_signal(number: int) -> NoReturn:
    with contextlib.suppress(ValueError):
        signal.signal(number, signal.SIG_IGN if FORWARDED in os.environ else signal.SIG_DFL)
    for run in _runs:
        run.stop_signal = number
    try:
        _end_all(None)
    finally:
        die(number)


def _end_all(error: BaseException | None) -> bool:
    """False if a last checkpoint was lost."""
    is_well = True
    for run in _runs[::-1]:
        try:
            run.end(error)
        except CheckpointError as failure:
            notices.show(sys.stderr, f"rla: error: {failure}\n")
            is_well = False
    return is_well


def _end_in_worker(bootstrap: list[FrameType]) -> None:
    """Newer Pythons have handled a worker's exception by now, and only its exit code is left."""
    status = bootstrap[0].f_locals.get("exitcode") if bootstrap else None
    _end_all(sys.exc_info()[1] or (SystemExit(status) if status else None))


def _is_interactive() -> bool:
    """At a prompt, the program goes on after an exception."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def _on_uncaught(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    global _uncaught
    if _is_interactive():
        for run in _runs:
            run.log_traceback(error)
    else:
        _uncaught = error
    _hooks["excepthook"](kind, error, traceback)


def _on_uncaught_in_thread(arguments: threading.ExceptHookArgs) -> None:
    if arguments.exc_value is not None and not isinstance(arguments.exc_value, SystemExit):
        scope.settle_all()
        for run in list(_runs):
            run.log_traceback(arguments.exc_value, f"Exception in thread {getattr(arguments.thread, 'name', '')}:\n")
    _hooks["thread_hook"](arguments)


def _at_exit() -> None:
    if not _runs:
        return
    error = _uncaught
    if error is None and not _is_interactive() and "pytest" not in sys.modules:
        # Another library may have replaced the excepthook, but Python notes the exception anyway.
        error = getattr(sys, "last_value", None)
    if error is None and not _is_interactive():
        error = exit_request.final
    if not _end_all(error):
        notices.show(sys.stdout, "")
        os._exit(1)  # the only way left to fail the job


def _after_fork() -> None:
    """The parent's runs are not the child's to end."""
    global _held_signals
    _runs.clear()
    _held_signals = None
    _restore_handlers()


# At import, so that it runs after the program's own exit handlers, which may still log.
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
