"""What the script's frames show about where a call stands, and how it ended."""

from __future__ import annotations

import dis
import gc
import inspect
import itertools
import sys
import traceback
from types import CodeType, FrameType

from rla.run.reporting import exit_request
from rla.run.reporting.ending import Ending
from rla.state.code import is_installed
from rla.store.manifest import FAILED

#: Where a call stands: its file, line and column.
Line = tuple[str, int, int]

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def of_script() -> list[FrameType]:
    """The stack, innermost first. Without rla's frames, or generators, which may outlast their callers."""
    return [
        frame
        for frame, _ in traceback.walk_stack(sys._getframe())
        if not frame.f_code.co_flags & _SUSPENDS and not str(frame.f_globals.get("__name__")).startswith("rla.")
    ]


def calling_line() -> Line:
    return line_of(of_script())


def line_of(callers: list[FrameType]) -> Line:
    if not callers:
        return "", 0, 0
    caller = callers[0]
    # Python 3.10 has no columns. Later ones may move `f_lasti` when they optimise a call.
    positions = getattr(caller.f_code, "co_positions", None)
    column = next(itertools.islice(positions(), caller.f_lasti // 2, None))[2] if positions else caller.f_lasti
    return caller.f_code.co_filename, caller.f_lineno, column or 0


def has_ended(frame: FrameType) -> bool:
    # CPython hands a frame to the garbage collector when it stops running.
    return gc.is_tracked(frame)


def has_returned(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def ending_of(frames: list[FrameType]) -> Ending:
    """Of the first, which has ended. The others are its callers."""
    frame = frames[0]
    # What leaves the outermost frame ends the process, and is judged there.
    if has_returned(frame) or len(frames) == 1:
        return Ending()
    if (error := _exception_that_left(frame)) is not None:
        return Ending.after(error)
    if all(has_ended(caller) and not has_returned(caller) for caller in frames) and _may_be_exit(frames):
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


def will_go_on(error: BaseException) -> bool:
    """Whether the handler that is running will raise it again, as `finally` does, or exit."""
    if error.__traceback__ is None:
        return False
    handler = error.__traceback__.tb_frame
    for step in dis.get_instructions(handler.f_code):
        if step.offset <= handler.f_lasti:
            continue
        is_exit = step.opcode in dis.hasname and step.argval in ("exit", "quit")
        if is_exit or step.opname in ("RERAISE", "RAISE_VARARGS"):
            return True
        if step.opname == "POP_EXCEPT":
            break
    return False


def is_in_for_loop(code: CodeType, offset: int) -> bool:
    return any(step.opname == "FOR_ITER" and step.offset < offset < step.argval for step in dis.get_instructions(code))


def is_cell(code: CodeType) -> bool:
    """Outside a notebook, code of this name runs only as the script itself, or as an import."""
    return code.co_name.startswith(("<module>", "<cell"))
