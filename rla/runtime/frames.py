"""What the stack shows: where the script stands, and whether a call has ended."""

from __future__ import annotations

import dis
import enum
import gc
import inspect
import itertools
import sys
from collections.abc import Iterator
from traceback import walk_stack
from types import CodeType, FrameType

#: Where a call stands: its file, line and column.
Line = tuple[str, int, int]

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PROGRESS_BARS = ("tqdm", "rich")

#: CPython hands a frame to the garbage collector when it stops running.
has_ended = gc.is_tracked


def stack(top: FrameType | None = None) -> Iterator[FrameType]:
    """Innermost first."""
    return (frame for frame, _ in walk_stack(top or sys._getframe(1)))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def of_script() -> list[FrameType]:
    """Innermost first. Without rla's frames, or generators, which may outlast their callers."""
    return [frame for frame in stack() if package_of(frame) != "rla" and not frame.f_code.co_flags & _SUSPENDS]


def script_frame() -> FrameType:
    """The innermost that is neither rla's nor that of a progress bar around `run.steps`."""
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame) in ("rla", *_PROGRESS_BARS):
        frame = frame.f_back
    return frame


def caller(name: str, having: str) -> FrameType | None:
    """The innermost function of that name that has such a variable. Frameworks hide much from their callbacks."""
    return next((frame for frame in stack() if frame.f_code.co_name == name and having in frame.f_locals), None)


def is_running(call: FrameType) -> bool:
    """False once the call has returned or raised."""
    return any(frame is call for top in sys._current_frames().values() for frame in stack(top))


def calling_line() -> Line:
    return line_of(of_script())


def line_of(callers: list[FrameType]) -> Line:
    if not callers:
        return "", 0, 0
    frame = callers[0]
    column: int | None = frame.f_lasti
    # Python 3.10 has no columns. Later ones may move `f_lasti` when they optimise a call.
    if positions := getattr(frame.f_code, "co_positions", None):
        column = next(itertools.islice(positions(), frame.f_lasti // 2, None))[2]
    return frame.f_code.co_filename, frame.f_lineno, column or 0


def has_returned(frame: FrameType) -> bool:
    return _instruction(frame).startswith("RETURN")


class Exit(enum.Enum):
    """How a loop was left."""

    #: Or in any other way that the script meant.
    BREAK = enum.auto()
    EXCEPTION = enum.auto()
    UNKNOWN = enum.auto()


def loop_consumer() -> int | None:
    """From within a generator: the id of the script's frame, if that takes the values with a `for`."""
    frame = script_frame()
    return id(frame) if _instruction(frame).endswith("FOR_ITER") else None


def loop_exit(consumer: int | None) -> Exit:
    """From within a generator that is being closed. A `for` drops its iterator at the instruction that ends it."""
    frame = script_frame()
    if consumer is None:
        return Exit.BREAK
    # Something else has held the iterator, or it is only passed on to another loop.
    if id(frame) != consumer or frame.f_code.co_flags & inspect.CO_GENERATOR:
        return Exit.UNKNOWN
    name = _instruction(frame)
    if name.startswith(("POP_TOP", "POP_ITER", "FOR_ITER", "END_FOR")):
        return Exit.BREAK
    return Exit.UNKNOWN if name.startswith(("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "DELETE_")) else Exit.EXCEPTION


def _instruction(frame: FrameType) -> str:
    code, offset = frame.f_code.co_code, frame.f_lasti
    while code[offset] == dis.EXTENDED_ARG:  # Python 3.10 stays at the prefix of a long jump
        offset += 2
    return dis.opname[code[offset]]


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
