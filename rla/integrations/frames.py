"""Looks up the call stack for what a framework does not hand to its callbacks."""

from __future__ import annotations

import sys
from traceback import walk_stack
from types import FrameType


def caller(name: str, having: str = "self") -> FrameType | None:
    """The innermost function of that name that has such a variable."""
    callers = (frame for frame, _ in walk_stack(sys._getframe(1)))
    return next((frame for frame in callers if frame.f_code.co_name == name and having in frame.f_locals), None)


def is_running(call: FrameType) -> bool:
    """False once the call has returned or raised."""
    return any(frame is call for top in sys._current_frames().values() for frame, _ in walk_stack(top))
