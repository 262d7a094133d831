"""Every signal handler and exit hook of rla. They belong to the process, so their state is global.

Importing rla only registers hooks that do nothing without an open run: see the end of this file.
The rest is installed by `watch`, when a run starts.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from traceback import walk_stack
from types import FrameType, TracebackType
from typing import Any, NoReturn, Protocol

from rla.errors import CheckpointError
from rla.runtime.submitit_job import SubmititJob, is_requeue_handler, job_of
from rla.text import notices

#: Set by a parent that passes its signals on. One that is sent to both processes then arrives twice.
FORWARDED = "RLA_SIGNALS_FORWARDED"

Handler = Callable[[int, FrameType | None], object] | int | None


def signals(*names: str) -> list[int]:
    """Those of them that this platform has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


#: A training loop answers these with a checkpoint: SIGUSR2 only where submitit would requeue the job on it.
STOP_SIGNALS = signals("SIGTERM", "SIGUSR1", "SIGINT", "SIGUSR2")
#: These end a run outside its loop too.
FATAL_SIGNALS = signals("SIGTERM", "SIGHUP")
#: With these a person, a scheduler or a closed terminal ends a job that has not failed.
END_SIGNALS = sorted({*STOP_SIGNALS, *FATAL_SIGNALS})

at_exit = atexit.register
cancel_at_exit = atexit.unregister


def after_fork(callback: Callable[[], object]) -> None:
    """Calls it in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


def hold_during_fork(lock: threading.RLock) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def is_interactive() -> bool:
    """At a prompt or in a notebook, the program goes on after an exception."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def is_worker() -> bool:
    """Whether multiprocessing started this process."""
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.parent_process())


@contextlib.contextmanager
def locked_within(lock: threading.RLock, seconds: float) -> Iterator[bool]:
    """False if it stayed taken: a signal may end the run while the interrupted code holds the lock."""
    is_locked = lock.acquire(timeout=seconds)
    try:
        yield is_locked
    finally:
        if is_locked:
            lock.release()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


# Handlers for commands and helper processes


def handlers_of(numbers: Iterable[int]) -> dict[int, Handler]:
    return {number: signal.getsignal(number) for number in numbers}


def set_handlers(handlers: Mapping[int, Handler]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


def handle(numbers: Iterable[int], handler: Handler) -> None:
    set_handlers(dict.fromkeys(numbers, handler))


@contextlib.contextmanager
def handling(numbers: Collection[int], handler: Handler) -> Iterator[None]:
    earlier = handlers_of(numbers)
    handle(numbers, handler)
    try:
        yield
    finally:
        set_handlers(earlier)


@contextlib.contextmanager
def blocking(numbers: Iterable[int]) -> Iterator[None]:
    """In this thread, and in the programs that it starts meanwhile. POSIX only."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def unless_ignored(numbers: Iterable[int]) -> list[int]:
    """nohup ignores SIGHUP, and means it."""
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def delayed_keyboard_interrupt() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends. Other threads than the main one are never interrupted anyway."""
    earlier = signal.getsignal(signal.SIGINT)
    if not _is_main_thread() or earlier in (None, signal.SIG_IGN):
        yield
        return
    pid = os.getpid()
    is_pressed = False

    def deliver() -> None:
        signal.signal(signal.SIGINT, earlier)
        signal.raise_signal(signal.SIGINT)

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal is_pressed
        if os.getpid() != pid:
            deliver()  # a worker forked inside the block would never leave it
        elif not is_pressed:
            is_pressed = True
            notices.show(sys.stderr, "\nrla: Ctrl-C takes effect when this block ends.\n")

    try:
        with handling([signal.SIGINT], hold):
            yield
    finally:
        if is_pressed:
            deliver()


# Stop signals within a training loop

_has_signalled_itself = False


def signal_self(number: int) -> None:
    """Any thread may call it."""
    global _has_signalled_itself
    _has_signalled_itself = True
    if os.name == "posix":
        os.kill(os.getpid(), number)  # this also wakes a main thread that sleeps
    else:
        signal.raise_signal(number)


def script_handles(number: int) -> bool:
    """Whether a handler of the script's own would run. Not one that a training loop has left to its framework."""
    handler = signal.getsignal(number)
    if isinstance(handler, StopSignals):
        return callable(handler._earlier[number])
    return callable(handler) and not isinstance(signal.getsignal(signal.SIGTERM), StopSignals)


def _are_signals_repeated() -> bool:
    """If so, a second one does not mean that somebody is impatient. Slurm follows its warning with SIGTERM."""
    return _has_signalled_itself or FORWARDED in os.environ or "SLURM_JOB_ID" in os.environ


class StopSignals:
    """Turns them into a request that the loop answers between two steps. Only the main thread can have handlers.

    `is_looping` is for frameworks, most of which do not tell their callbacks that an exception ended the loop.
    """

    def __init__(self, request_stop: Callable[[int], None], is_a_rank: bool, is_looping: Callable[[], bool]) -> None:
        self._request_stop = request_stop
        self._is_a_rank = is_a_rank
        self._is_looping = is_looping
        self._earlier: dict[int, Any] = {}
        self._pid = os.getpid()
        self._is_active = False
        self._has_signal = False
        self._job: SubmititJob | None = None

    def install(self, but: Collection[int] = ()) -> None:
        if not _is_main_thread():
            return
        self._is_active = True
        for number, handler in handlers_of(STOP_SIGNALS).items():
            # A shell starts background jobs with SIGINT ignored, but whoever sends it means it.
            is_ignored = handler == signal.SIG_IGN and number != signal.SIGINT
            if handler is None or is_ignored or number in but:
                continue
            users_handler = _users_handler(number, handler)
            if is_requeue_handler(users_handler):
                self._job = job_of(number, users_handler)
            elif number in signals("SIGUSR2"):
                continue
            self._earlier[number] = handler
            signal.signal(number, self)

    def hand_over(self, number: int) -> None:
        """The loop has saved, and the process is about to exit because of that signal."""
        job = self._job
        if job and number in (signal.SIGTERM, job.number):
            job.note_saved(number)
            handle([signal.SIGTERM, job.number], job.on_signal_after_save)
            _lingering[:] = [job]

    def exit_status(self, number: int) -> int:
        """After `release`, for a loop that the signal has stopped."""
        return (self._job and self._job.exit_status) or 128 + number

    def release(self) -> None:
        self._is_active = False
        if not sys.is_finalizing() and _is_main_thread():
            set_handlers({number: old for number, old in self._earlier.items() if signal.getsignal(number) is self})
            if self._job and os.getpid() == self._pid:
                self._job.answer()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._is_active and not self._is_looping():
            self.release()
        if not self._is_active or os.getpid() != self._pid:
            self._pass_on(number, frame)
            return
        if self._job:
            self._job.on_signal_within_step(number)
        if not self._has_signal:
            self._on_first(number, frame)
        elif number == signal.SIGINT and is_interactive():
            raise KeyboardInterrupt  # the session holds the only copy of the state
        elif number == signal.SIGINT or not self._gets_signals_twice:
            die(number)

    @property
    def _gets_signals_twice(self) -> bool:
        """A scheduler signals every process, and a launcher passes its own signal on as well."""
        return self._is_a_rank or self._job is not None or _are_signals_repeated()

    def _on_first(self, number: int, frame: FrameType | None) -> None:
        self._has_signal = True
        self._request_stop(number)
        when = "with the other ranks" if self._is_a_rank else "after this step"
        second = "Ctrl-C" if self._gets_signals_twice else "A second signal"
        notices.show(sys.stderr, f"\nrla: {signal.Signals(number).name}: saving {when}. {second} exits at once.\n")
        handler = _users_handler(number, self._earlier[number])
        if callable(handler) and handler is not signal.default_int_handler and not is_requeue_handler(handler):
            # Its wish to exit is granted, after the checkpoint.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                handler(number, frame)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        """A forked worker inherited this handler, or a later handler still calls it."""
        handler = self._earlier[number]
        if os.getpid() != self._pid:
            handler = _users_handler(number, handler)
            if is_requeue_handler(handler):
                return  # the trainer requeues the job, once it has saved
        if callable(handler):
            handler(number, frame)
        elif handler == signal.SIG_DFL:
            die(number)


# The end of the process


class Watched(Protocol):
    """A run that is told how the process ends."""

    def request_stop(self, number: int) -> None: ...

    def end(self, error: BaseException | None = None) -> None: ...

    def mark_cut_short(self) -> None: ...

    def note_uncaught(self, error: BaseException, heading: str = "") -> None: ...


_runs: list[Watched] = []
_displaced_handlers: dict[int, Any] = {}
_uncaught: BaseException | None = None
#: While a run is ending, the signals that have to wait for it.
_held_signals: list[int] | None = None
#: Set once the interpreter has begun to act on it.
final_exit: SystemExit | None = None
#: Kept alive so that an exit which the script catches is not mistaken for some unknown exception.
_latest_exit: SystemExit | None = None
#: Called just before the process ends, with whether a signal is ending it.
last_of_all: list[Callable[[bool], object]] = []
#: The submitit job whose loop was stopped, if there is one.
_lingering: list[SubmititJob] = []


def watch(run: Watched) -> None:
    _runs.append(run)
    _install_hooks()
    if is_worker():
        _install_finalizer(os.getpid())
    if _is_main_thread():
        for number, handler in handlers_of(END_SIGNALS).items():
            if number not in FATAL_SIGNALS and not is_requeue_handler(handler):
                continue
            if handler not in (_on_signal, signal.SIG_IGN, None) and number not in _displaced_handlers:
                _displaced_handlers[number] = handler
                signal.signal(number, _on_signal)


def unwatch(run: Watched) -> None:
    with contextlib.suppress(ValueError):
        _runs.remove(run)
    if not _runs:
        _restore_handlers()


@contextlib.contextmanager
def holding_signals() -> Iterator[None]:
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


def die(number: int) -> NoReturn:
    """Ends the process now, as the signal would have. Runs still open only get their status written."""
    try:
        signal.signal(number, signal.SIG_DFL)
        for run in _runs:
            run.mark_cut_short()
        _call_last(is_dying=True)
        signal.raise_signal(number)
    finally:
        os._exit(128 + number)  # process 1 of a container ignores signals it has no handler for


def _call_last(is_dying: bool) -> None:
    for callback in last_of_all:
        callback(is_dying)


def end_all(error: BaseException | None) -> bool:
    """False if a last checkpoint was lost."""
    is_well = True
    for run in _runs[::-1]:
        try:
            run.end(error)
        except CheckpointError as failure:
            notices.show(sys.stderr, f"rla: error: {failure}\n")
            is_well = False
    return is_well


def _users_handler(number: int, handler: Any) -> Any:
    """The handler that `handler` stands in front of, if it is this module's."""
    return _displaced_handlers.get(number, signal.SIG_DFL) if handler is _on_signal else handler


def _restore_handlers() -> None:
    if _is_main_thread():
        for number in list(_displaced_handlers):
            # Otherwise a later handler may still call this module's, which needs the one before.
            if signal.getsignal(number) is _on_signal:
                signal.signal(number, _displaced_handlers.pop(number))


def _on_signal(number: int, frame: FrameType | None) -> None:
    handler = _displaced_handlers.get(number)
    # A program that handles SIGHUP may mean "reload" by it.
    if number == signal.SIGTERM or not callable(handler) or is_requeue_handler(handler):
        for run in _runs:
            run.request_stop(number)
    if callable(handler):
        handler(number, frame)
    elif signal.getsignal(number) is not _on_signal:
        return  # called by a later handler, which decides whether the process ends
    elif _held_signals is None:
        _end_by_signal(number)
    elif _held_signals and not _are_signals_repeated():
        die(number)
    else:
        _held_signals.append(number)


def _end_by_signal(number: int) -> NoReturn:
    with contextlib.suppress(ValueError):
        signal.signal(number, signal.SIG_IGN if _are_signals_repeated() else signal.SIG_DFL)
    for run in _runs:
        run.request_stop(number)
    try:
        end_all(None)
    finally:
        die(number)


@functools.cache
def _install_hooks() -> None:
    sys.excepthook = functools.partial(_on_uncaught, sys.excepthook)
    threading.excepthook = functools.partial(_on_uncaught_in_thread, threading.excepthook)
    _watch_exit_code()


@functools.cache
def _install_finalizer(pid: int) -> None:
    """The workers of multiprocessing skip atexit and excepthook."""
    from multiprocessing.util import Finalize

    bootstrap = [frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code.co_name == "_bootstrap"]

    def end_in_worker() -> None:
        # Newer Pythons have handled a worker's exception by now, and only its exit code is left.
        status = bootstrap[0].f_locals.get("exitcode") if bootstrap else None
        end_all(sys.exc_info()[1] or (SystemExit(status) if status else None))

    Finalize(None, end_in_worker, exitpriority=-100)


def _watch_exit_code() -> None:
    """Python shows the SystemExit that ends the process to no hook, and drops it before exit handlers run.

    But the interpreter does read its `code`, with no Python frame running. So that attribute is wrapped.
    """
    slot = vars(SystemExit)["code"]

    def read(request: SystemExit) -> Any:
        global final_exit
        if sys._getframe().f_back is None:
            final_exit = request
        return slot.__get__(request)

    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        forget_cached_lookups = ctypes.pythonapi.PyType_Modified
        (attributes,) = gc.get_referents(vars(SystemExit))
        attributes["code"] = property(read, slot.__set__, slot.__delete__, slot.__doc__)
        forget_cached_lookups(ctypes.py_object(SystemExit))
    _wrap_exit()


@functools.cache
def _wrap_exit() -> None:
    real_exit = sys.exit

    @functools.wraps(real_exit)
    def exit(status: Any = None, /) -> NoReturn:
        global _latest_exit
        try:
            real_exit(status)
        except SystemExit as request:
            _latest_exit = request
            raise
        raise SystemExit(status)

    sys.exit = exit


def _on_uncaught(
    earlier: Callable[..., object], kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    global _uncaught
    if is_interactive():
        for run in _runs:
            run.note_uncaught(error)
    else:
        _uncaught = error
    earlier(kind, error, traceback)


def _on_uncaught_in_thread(earlier: Callable[..., object], arguments: threading.ExceptHookArgs) -> None:
    if arguments.exc_value is not None and not isinstance(arguments.exc_value, SystemExit):
        for run in list(_runs):
            run.note_uncaught(arguments.exc_value, f"Exception in thread {getattr(arguments.thread, 'name', '')}:\n")
    earlier(arguments)


def _at_exit() -> None:
    is_well = not _runs or end_all(_final_error())
    _call_last(is_dying=False)
    for job in _lingering:
        job.linger()
    if not is_well:
        notices.show(sys.stdout, "")
        os._exit(1)  # the only way left to fail the job


def _final_error() -> BaseException | None:
    error = _uncaught
    if error is None and not is_interactive() and "pytest" not in sys.modules:
        # Another library may have replaced the excepthook, but Python notes the exception anyway.
        error = getattr(sys, "last_value", None)
    if error is None and not is_interactive():
        error = final_exit
    return error


def _after_fork() -> None:
    """The parent's runs are not the child's to end."""
    global _held_signals
    _runs.clear()
    _lingering.clear()
    _held_signals = None
    _restore_handlers()


# At import, so that it runs after the program's own exit handlers, which may still log.
at_exit(_at_exit)
after_fork(_after_fork)
if sys.version_info < (3, 12):
    # There `sys.exit` makes no exception object unless something catches it.
    # And `sys.exit(main())` looks the function up before `main` starts a run.
    _wrap_exit()
