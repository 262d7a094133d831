"""Gives a run that was started outside a `with` block its own ending, when a script runs one job after another.

The script, Hydra or Optuna catches a job's exception and goes on, so no hook of the process hears of it. But a frame
that has ended still shows whether it returned or raised. So the function that starts a run serves as its `with` block.
A function that ends before the run's next row was only setting it up, and its caller takes its place.
In a loop that starts each run itself, the function that it calls to do the logging is watched too.
"""

from __future__ import annotations

import gc
import itertools
import sys
import threading
from traceback import walk_tb
from types import CodeType, FrameType
from typing import NamedTuple, Protocol

from rla.run.status import Ending, Status
from rla.runtime import frames, process
from rla.runtime.frames import Line
from rla.runtime.locks import fork_safe_lock
from rla.state.code import is_installed
from rla.store.manifest import FAILED, FINISHED


class Job(Protocol):
    """The run that a scope looks after."""

    status: Status

    def end_if_abandoned(self, has_failed: bool) -> None: ...


class _Call(NamedTuple):
    """One that has ended."""

    code: CodeType
    ending: Ending


class _Caller(NamedTuple):
    """One that is under way, and where it stood when the run started."""

    frame: FrameType
    line: int
    offset: int


class _Callee(NamedTuple):
    """A call in which rows are logged."""

    frame: FrameType
    rows_before: int


class _CalleeFailure(NamedTuple):
    ending: Ending
    #: The call was a turn of a loop over jobs, or a notebook's cell.
    is_job: bool


class _Series:
    """The runs that one line of the script starts."""

    def __init__(self) -> None:
        #: The function that stands for one job: the outermost that ends between two starts.
        self.job: CodeType | None = None
        self.has_failure = False
        #: A loop starts each run and calls its training, with no such function around the two.
        self.is_inline = False


_open: list[Scope] = []
_series: dict[Line, _Series] = {}


class Scope:
    def __init__(self, job: Job, task: str) -> None:
        self._job = job
        self._task = task
        self._lock = fork_safe_lock()
        self._thread = threading.get_ident()
        #: Innermost first. Each is let go once it has ended, since it keeps its variables alive.
        self._callers: list[_Caller] = []
        self._callee: _Callee | None = None
        self._series = _Series()
        self._rows = 0
        #: These three hold until the next row.
        self._ended: list[_Call] = []
        self._callee_failure: _CalleeFailure | None = None
        self._verdict: Ending | None = None
        self._is_replaced = False
        self._has_lost_a_caller = False
        self._error_at_start: int | None = None

    def enter(self) -> None:
        stack = frames.of_script()
        self._callers = [_Caller(frame, frame.f_lineno, frame.f_lasti) for frame in stack]
        self._series = _series_at(stack)
        self._error_at_start = id(sys.exc_info()[1])
        _open.append(self)

    def leave(self) -> None:
        """At the run's end, and where a real `with` block takes over."""
        with self._lock:
            self._callers, self._ended = [], []
            self._callee = self._callee_failure = self._verdict = None
            if self in _open:
                _open.remove(self)

    def note_row(self) -> None:
        self._rows += 1
        if self._rows == 1:
            # By now `run = rla.start(...)` has let go of the run before.
            _end_abandoned_runs()
        watched = self._callee or (self._callers[0] if self._callers else None)
        if self._ended or self._verdict or self._callee_failure or (watched and frames.has_ended(watched.frame)):
            with self._lock:
                self.settle()
                # A handler may log that the job has failed.
                if sys.exc_info()[1] is None or not self._failure():
                    self._ended, self._verdict, self._callee_failure = [], None, None
        # Ever more rarely, since it may be a helper that returns after each row.
        if self._callers and self._callee is None and self._rows.bit_count() == 1:
            self._find_callee()

    def settle(self) -> None:
        with self._lock:
            if self._callee and frames.has_ended(self._callee.frame):
                self._settle_callee(self._callee)
            while self._callers and frames.has_ended(self._callers[0].frame):
                ending = _ending_of([caller.frame for caller in self._callers])
                self._ended.append(_Call(self._callers.pop(0).frame.f_code, ending))
                self._has_lost_a_caller = True

    def settle_in_own_thread(self) -> None:
        """While the exception that ended the thread can still be seen."""
        if self._thread == threading.get_ident():
            self.settle()

    def own_ending(self) -> Ending | None:
        """None if it is that of the process."""
        self.settle()
        if verdict := self.verdict:
            return verdict
        calls = [call.code for call in self._ended]
        if self._series.job in calls and self._has_done_something:
            return _first_failure(self._ended[: calls.index(self._series.job) + 1]) or Ending()
        if self._ended and self._rows and self._thread != threading.main_thread().ident:
            return self._failure() or Ending()  # what ends the main thread is another job's affair
        return self._failure()

    @property
    def verdict(self) -> Ending | None:
        """How the run ended, if the script has gone on to another. No later signal or error concerns it."""
        is_failure = self._verdict is not None and self._verdict.status != FINISHED
        return self._verdict if is_failure or self._has_done_something else None

    def error_in_flight(self) -> BaseException | None:
        """One that was raised during the run, and that the present handler will not swallow."""
        error = sys.exc_info()[1]
        is_new = error is not None and id(error) != self._error_at_start
        return error if error is not None and is_new and frames.will_go_on(error) else None

    @property
    def _has_done_something(self) -> bool:
        """A run without rows may still be waiting for them, unless the script is known to skip failed jobs."""
        return self._rows > 0 or self._series.has_failure

    def _find_callee(self) -> None:
        with self._lock:
            for inner, outer in itertools.pairwise(frames.of_script()):
                if self._callers and outer is self._callers[0].frame:
                    self._callee = _Callee(inner, self._rows - 1)

    def _settle_callee(self, callee: _Callee) -> None:
        self._callee = None
        # With only a few of the rows it was not the training, but an evaluation or the like.
        if frames.has_returned(callee.frame) or 2 * callee.rows_before >= self._rows or not self._callers:
            return
        ending = _ending_of([callee.frame, *(caller.frame for caller in self._callers)])
        if ending.status != FINISHED:
            caller = self._callers[0]
            is_job = frames.is_in_for_loop(caller.frame.f_code, caller.offset) or frames.is_cell(callee.frame.f_code)
            self._callee_failure = _CalleeFailure(ending, is_job)

    def _failure(self) -> Ending | None:
        # A function that catches what its callee raises has dealt with it. A loop over jobs has only skipped one.
        callee = self._callee_failure
        is_job = callee is not None and (callee.is_job or self._series.is_inline)
        return _first_failure(self._ended) or (callee.ending if callee and is_job else None)

    def _is_next_turn(self, stack: list[FrameType]) -> bool:
        """Whether the loop that started this run is starting another in the same way."""
        if not self._callers or self._callers[0].frame not in stack:
            return False
        caller = self._callers[0]
        return caller.frame is stack[0] or (self._has_lost_a_caller and caller.frame.f_lineno == caller.line)

    def _make_way(self, stack: list[FrameType], task: str | None) -> None:
        with self._lock:
            self.settle()
            is_same_line = _series_at(stack) is self._series
            if self._verdict or not (self._ended or (is_same_line and self._is_next_turn(stack))):
                return
            if is_same_line:
                self._series.job = self._ended[-1].code if self._ended else None
                self._series.is_inline = not self._ended
            failure = self._failure()
            self._verdict = self._job.status.with_signal(failure or Ending())
            self._series.has_failure |= failure is not None
            # After a notebook's cell has raised, a later one may still use the run, beside one of another task.
            is_in_cell = hasattr(sys, "ps1") or any(frames.is_cell(call.code) for call in self._ended)
            is_given_up = failure is not None and (not is_in_cell or task == self._task)
            self._is_replaced = is_same_line or is_given_up

    def _end_if_abandoned(self) -> None:
        if self._verdict and self._is_replaced:
            self._job.end_if_abandoned(has_failed=self._verdict.status != FINISHED)


def make_way(task: str | None = None) -> None:
    """Another run is about to start. Those whose jobs are over get their endings."""
    stack = frames.of_script()
    for scope in _of_this_thread():
        scope._make_way(stack, task)
    _end_abandoned_runs()


def _end_abandoned_runs() -> None:
    for scope in _of_this_thread():
        scope._end_if_abandoned()


def _of_this_thread() -> list[Scope]:
    return [scope for scope in list(_open) if scope._thread == threading.get_ident()]


def _series_at(stack: list[FrameType]) -> _Series:
    return _series.setdefault(frames.line_of(stack), _Series())


def _first_failure(calls: list[_Call]) -> Ending | None:
    return next((call.ending for call in calls if call.ending.status != FINISHED), None)


def _ending_of(calls: list[FrameType]) -> Ending:
    """Of the first, which has ended. The others are its callers."""
    frame = calls[0]
    # What leaves the outermost frame ends the process, and is judged there.
    if frames.has_returned(frame) or len(calls) == 1:
        return Ending()
    if (error := _exception_that_left(frame)) is not None:
        return Ending.after(error)
    if all(frames.has_ended(caller) and not frames.has_returned(caller) for caller in calls) and _may_be_exit(calls):
        return Ending()
    code = frame.f_code
    return Ending(
        FAILED,
        f'An exception left {code.co_name} at "{code.co_filename}", line {frame.f_lineno}, and the script caught it.\n'
        "A run that is started in a `with` block keeps the whole traceback.\n",
    )


def _may_be_exit(calls: list[FrameType]) -> bool:
    """Whether what left the first of them was the exit of the process, and not an exception caught before it."""
    request = process.final_exit
    # Older Pythons make no object for it, or give it no traceback.
    passed = [frame for frame, _ in walk_tb(request.__traceback__)] if request else []
    if not passed:
        return True
    stack = [frame for frame in frames.stack(passed[-1]) if frame in calls]
    # click catches an exception of its own, and then exits.
    return not stack or stack[0] is calls[0] or is_installed(str(stack[0].f_globals.get("__name__")))


def _exception_that_left(frame: FrameType) -> BaseException | None:
    """Hydra and Optuna keep it. A script that only printed it does not."""
    for error in gc.get_objects():
        if issubclass(type(error), BaseException):
            passed = [through for through, _ in walk_tb(error.__traceback__)]
            if frame in passed[1:]:
                found: BaseException = error
                return found
    return None


process.after_fork(_open.clear)
