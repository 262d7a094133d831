"""Notices when the script binds a variable, whose object it tracks, to another object."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from rla.state import kinds
from rla.state.problems import Problem

_PROGRESS_BARS = ("tqdm", "rich")
_UNBOUND = object()


def script_frame() -> FrameType:
    """The innermost that is neither rla's nor that of a progress bar around `run.steps`."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in ("rla", *_PROGRESS_BARS):
        frame = frame.f_back
    return frame


class _Binding(NamedTuple):
    frame: FrameType
    #: A variable's name, or "self." and an attribute's.
    name: str
    obj: Any

    def value(self) -> Any:
        return dict(_variables(self.frame)).get(self.name, _UNBOUND)


class Bindings:
    def __init__(self) -> None:
        self._bindings: dict[str, _Binding] = {}

    def add(self, objects: Mapping[str, Any], frame: FrameType) -> None:
        variables = list(_variables(frame))
        for tracked, obj in objects.items():
            names = [name for name, value in variables if value is obj]
            # Of several names for one object, any but the one it is tracked under may be a passing one.
            names = [name for name in names if name.removeprefix("self.") == tracked] or names
            if len(names) == 1 or (names and names[0] == tracked):
                self._bindings[tracked] = _Binding(frame, names[0], obj)

    def forget_changed(self) -> None:
        """What the set-up does with its variables, it does again at every start."""
        self._bindings = {name: one for name, one in self._bindings.items() if one.value() is one.obj}

    def problems(self, is_restored: Callable[[FrameType, str], bool]) -> list[Problem]:
        """`is_restored(frame, name)` tells whether a resume binds that variable again."""
        problems = []
        for binding in self._bindings.values():
            value = binding.value()
            if value is not binding.obj and value is not _UNBOUND and not is_restored(binding.frame, binding.name):
                what = "has been bound to another object since it was tracked, so checkpoints hold only its first one"
                remedy = "Track self." if "." in binding.name else "Use run.track_variables(), or change it in place."
                problems.append(Problem(binding.name, what, remedy))
        return problems


def _variables(frame: FrameType) -> Iterator[tuple[str, Any]]:
    own = dict(frame.f_locals)
    yield from ((name, value) for name, value in frame.f_globals.items() if name not in own)
    yield from own.items()
    if "self" in own:
        yield from ((f"self.{name}", value) for name, value in kinds.attributes(own["self"]).items())
