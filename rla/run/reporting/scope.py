"""Gives a run that was started outside a `with` block its own ending, when a script runs one job after another.

The script, Hydra or Optuna catches a job's exception and goes on, so no hook of the process hears of it. But a frame
that has ended still shows whether it returned or raised. So the function that starts a run serves as its `with` block.
A function that ends before the run's next row was only setting it up, and its caller takes its place.
In a loop that starts each run itself, the function that it calls to do the logging is watched too.
"""

from __future__ import annotations

import dis
import gc
import inspect
import itertools
import os
import sys
import threading
import traceback
import weakref
from types import CodeType, FrameType
from typing import TYPE_CHECKING, NamedTuple

from rla.errors import CheckpointError
from rla.run.reporting import exit_request
from rla.run.reporting.ending import Ending
from rla.state.code import is_installed
from rla.store.manifest import FAILED, FINISHED

if TYPE_CHECKING:
    from rla.run.core import RunCore

#: Where a call stands: its file, line and column.
Line = tuple[str, int, int]

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Call(NamedTuple):
    """One that has ended."""

    code: CodeType
    ending: Ending


class _Series:
    """The runs that one line of the script starts."""

    def __init__(self) -> None:
        #: The function that stands for one job: the outermost that ends between two starts.
        self.job: CodeType | None = None
        self.has_failure = False
        self.has_repeated = False


_open: list[Scope] = []
_series: dict[Line, _Series] = {}


class Scope:
    def __init__(self, core: RunCore) -> None:
        self._core = core
        self._lock = threading.RLock()
        self._thread = threading.get_ident()
        #: Innermost first. Each is let go once it has ended, since it keeps its variables alive.
        self._frames: list[FrameType] = []
        self._series = _Series()
        #: Since the last row.
        self._ended: list[_Call] = []
        #: The call in which the rows are logged, and what it raised.
        self._callee: FrameType | None = None
        self._callee_failure: Ending | None = None
        self._rows = 0
        #: Set when the script has gone on to another run. A row takes it back.
        self._verdict: Ending | None = None
        self._is_replaced = False
        self._error_at_start: int | None = None

    def enter(self) -> None:
        self._frames = _callers()
        self._series = _series_at(self._frames)
        self._error_at_start = id(sys.exc_info()[1])
        _open.append(self)

    def leave(self) -> None:
        """At the run's end, and where a real `with` block takes over."""
        with self._lock:
            self._frames, self._ended, self._verdict = [], [], None
            self._callee = self._callee_failure = None
            if self in _open:
                _open.remove(self)

    def note_row(self) -> None:
        self._rows += 1
        if self._rows == 1:
            # By now `run = rla.start(...)` has let go of the run before.
            _end_abandoned_runs()
        watched = self._callee or (self._frames[0] if self._frames else None)
        if self._ended or self._verdict or self._callee_failure or (watched and _has_ended(watched)):
            with self._lock:
                self.settle()
                # A handler may log that the job has failed.
                if sys.exc_info()[1] is None or not (_first_failure(self._ended) or self._callee_failure):
                    self._ended, self._verdict, self._callee_failure = [], None, None
        # Ever more rarely, since it may be a helper that returns after each row.
        if self._frames and self._callee is None and self._rows.bit_count() == 1:
            self._callee = next((frame for frame in _callers() if frame.f_back in self._frames[:1]), None)

    def settle(self) -> None:
        with self._lock:
            if (callee := self._callee) and _has_ended(callee):
                ending = _ending_of([callee, *self._frames])
                self._callee, self._callee_failure = None, None if ending.status == FINISHED else ending
            while self._frames and _has_ended(self._frames[0]):
                ending = _ending_of(self._frames)
                self._ended.append(_Call(self._frames.pop(0).f_code, ending))

    def own_ending(self) -> Ending | None:
        """None if it is that of the process."""
        self.settle()
        if verdict := self.verdict:
            return verdict
        calls = [call.code for call in self._ended]
        if self._series.job in calls and self._has_done_something:
            return _first_failure(self._ended[: calls.index(self._series.job) + 1]) or Ending()
        return self._failure()

    @property
    def verdict(self) -> Ending | None:
        """How the run ended, if the script has gone on to another. No later signal or error concerns it."""
        is_failure = self._verdict is not None and self._verdict.status != FINISHED
        return self._verdict if is_failure or self._has_done_something else None

    def error_in_flight(self) -> BaseException | None:
        """The exception that will go on after the present handler, as it does after `finally`."""
        error = sys.exc_info()[1]
        if error is None or error.__traceback__ is None or id(error) == self._error_at_start:
            return None
        handler = error.__traceback__.tb_frame
        for instruction in dis.get_instructions(handler.f_code):
            if instruction.offset > handler.f_lasti and instruction.opname in (
                "RERAISE",
                "RAISE_VARARGS",
                "POP_EXCEPT",
            ):
                return None if instruction.opname == "POP_EXCEPT" else error
        return None

    @property
    def _has_done_something(self) -> bool:
        """A run without rows may still be waiting for them, unless the script is known to skip failed jobs."""
        return self._rows > 0 or self._series.has_failure

    def _failure(self) -> Ending | None:
        # A function that catches what its callee raises has dealt with it. Only a loop over jobs has not.
        is_in_loop = self._series.has_repeated and self._series.job is None
        return _first_failure(self._ended) or (self._callee_failure if is_in_loop else None)

    def _make_way(self, callers: list[FrameType]) -> None:
        with self._lock:
            self.settle()
            is_same_line = _series_at(callers) is self._series
            is_next_turn = is_same_line and any(frame is callers[0] for frame in self._frames)
            if self._verdict or not (self._ended or is_next_turn):
                return
            if is_same_line:
                self._series.has_repeated = True
                self._series.job = self._ended[-1].code if self._ended else None
            failure = self._failure()
            self._verdict = self._core.with_signal(failure or Ending())
            self._series.has_failure |= failure is not None
            # After a notebook's cell has raised, a later one may still use the run.
            self._is_replaced = is_same_line or (failure is not None and not _is_cell(self._ended))

    def _end_if_abandoned(self) -> None:
        core = self._core
        if not (self._verdict and self._is_replaced) or core.team or not core.is_open:
            return
        try:
            if self._verdict.status != FINISHED or not _script_has_handle(core):
                core.end()
        except CheckpointError as error:
            core.folder.text.warn(f"the run {core.paths.record_date} has failed. {error}")


def make_way() -> None:
    """Another run is about to start. Those whose jobs are over get their endings."""
    callers = _callers()
    for scope in _of_this_thread():
        scope._make_way(callers)
    _end_abandoned_runs()


def settle_all() -> None:
    """While the exception that ended a thread can still be seen."""
    for scope in _of_this_thread():
        scope.settle()


def _end_abandoned_runs() -> None:
    for scope in _of_this_thread():
        scope._end_if_abandoned()


def _of_this_thread() -> list[Scope]:
    return [scope for scope in list(_open) if scope._thread == threading.get_ident()]


def _script_has_handle(core: RunCore) -> bool:
    """If so, it may come back to the run, as population-based training does."""
    if core.handle is None:
        return True  # the singleton ends its own runs
    core.saver.wait()
    handle, core.handle = weakref.ref(core.handle), None
    if handle() is not None:
        gc.collect()
    core.handle = handle()
    return core.handle is not None


def _callers() -> list[FrameType]:
    """Without rla's own, and without generators, which may end long before or after their callers."""
    return [
        frame
        for frame, _ in traceback.walk_stack(sys._getframe())
        if not frame.f_code.co_flags & _SUSPENDS and not str(frame.f_globals.get("__name__")).startswith("rla.")
    ]


def calling_line() -> Line:
    return _line_of(_callers())


def _line_of(callers: list[FrameType]) -> Line:
    if not callers:
        return "", 0, 0
    caller = callers[0]
    # Python 3.10 has no columns. Later ones may move `f_lasti` when they optimise a call.
    positions = getattr(caller.f_code, "co_positions", None)
    column = next(itertools.islice(positions(), caller.f_lasti // 2, None))[2] if positions else caller.f_lasti
    return caller.f_code.co_filename, caller.f_lineno, column or 0


def _series_at(callers: list[FrameType]) -> _Series:
    return _series.setdefault(_line_of(callers), _Series())


def _has_ended(frame: FrameType) -> bool:
    # CPython hands a frame to the garbage collector when it stops running.
    return gc.is_tracked(frame)


def _has_returned(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def _ending_of(frames: list[FrameType]) -> Ending:
    """Of the first, which has ended. The others are its callers."""
    frame = frames[0]
    # What leaves the outermost frame ends the process, and is judged there.
    if _has_returned(frame) or len(frames) == 1:
        return Ending()
    if (error := _exception_that_left(frame)) is not None:
        return Ending.after(error)
    if all(_has_ended(caller) and not _has_returned(caller) for caller in frames) and _may_be_exit(frames):
        return Ending()
    code = frame.f_code
    return Ending(
        FAILED,
        f'An exception left {code.co_name} at "{code.co_filename}", line {frame.f_lineno}, and the script caught it.\n'
        "A run that is started in a `with` block keeps the whole traceback.\n",
    )


def _may_be_exit(frames: list[FrameType]) -> bool:
    """Whether what left the first of them was the exit of the process, and not an exception caught before it."""
    request = exit_request.final
    # Older Pythons make no object for it, or give it no traceback.
    passed = [frame for frame, _ in traceback.walk_tb(request.__traceback__)] if request else []
    if not passed:
        return True
    stack = [frame for frame, _ in traceback.walk_stack(passed[-1]) if frame in frames]
    # click catches an exception of its own, and then exits.
    return not stack or stack[0] is frames[0] or is_installed(str(stack[0].f_globals.get("__name__")))


def _exception_that_left(frame: FrameType) -> BaseException | None:
    """Hydra and Optuna keep it. A script that only printed it does not."""
    for error in gc.get_objects():
        if issubclass(type(error), BaseException):
            passed = [through for through, _ in traceback.walk_tb(error.__traceback__)]
            if frame in passed[1:]:
                found: BaseException = error
                return found
    return None


def _first_failure(calls: list[_Call]) -> Ending | None:
    return next((call.ending for call in calls if call.ending.status != FINISHED), None)


def _is_cell(calls: list[_Call]) -> bool:
    return any(call.code.co_name.startswith(("<module>", "<cell")) for call in calls)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
