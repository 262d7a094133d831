"""Notices tracked JAX arrays that training has left behind, while it goes on in a variable that is not tracked.

That tracked arrays stay the same shows nothing: they may be constants, or wait for the end of a warm-up. So this
watches the other places in which the script holds them, for one to get new values that no tracked object gets.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from types import FrameType
from typing import Any, NamedTuple

from rla.run.mistakes import search
from rla.run.probing.scopes import may_be_read
from rla.runtime.extras import loaded
from rla.state import jax_arrays
from rla.state.problems import Problem

_REMEDY = "Call run.track_variables in the function that has the loop, and have it cover the variable that is trained."


class _Shared(NamedTuple):
    """An array that is both tracked and in a variable. Weakly, so that its memory is freed."""

    array: weakref.ref[Any]
    tracked_at: list[str]


class LeftBehind:
    def __init__(self) -> None:
        self._frame: FrameType | None = None
        #: By variable, and by path from it.
        self._watched: dict[str, dict[str, _Shared]] = {}
        self._first: list[weakref.ref[Any]] = []

    def begin(
        self, frame: FrameType, tracked: Mapping[str, Any], is_restored: Callable[[FrameType, str], bool]
    ) -> None:
        """`is_restored(frame, name)` tells whether a resume binds that variable again."""
        arrays = _arrays_in(tracked) if loaded("jax") else {}
        self._first = [weakref.ref(array) for array in arrays.values()]
        places = defaultdict(list)
        for path, array in arrays.items():
            places[id(array)].append(path)
        self._watched = {}
        for name, value in _variables(frame).items() if arrays else ():
            if name.startswith("__") or not may_be_read(frame, name) or is_restored(frame, name):
                continue
            own = {path: array for path, array in _arrays_in({name: value}).items() if id(array) in places}
            if own:
                self._watched[name] = {path: _Shared(weakref.ref(one), places[id(one)]) for path, one in own.items()}
        self._frame = frame if self._watched else None

    def problems(self, tracked: Mapping[str, Any], reported: Collection[str]) -> list[Problem]:
        """`reported` has the paths that another warning is about."""
        if not (self._frame and self._watched):
            return []
        variables, arrays = _variables(self._frame), _arrays_in(tracked)
        problems = []
        for name in list(self._watched):
            path = self._find_left_behind(name, variables.get(name), arrays)
            if path and name not in {other.partition(".")[0] for other in reported}:
                what = f"has moved on in training, but checkpoints hold {path}, which stays as it was before"
                problems.append(Problem(name, what, _REMEDY))
            if path or not self._watched[name]:
                del self._watched[name]
        return problems

    def donated(self, tracked: Mapping[str, Any]) -> list[Problem]:
        """If all tracked arrays are gone, wherever training went on."""
        first = (reference() for reference in self._first)
        if not self._first or not all(array is not None and array.is_deleted() for array in first):
            return []
        self._first = []
        arrays = _arrays_in(tracked)
        if not arrays or not all(array.is_deleted() for array in arrays.values()):
            return []
        what = "has been donated, like all JAX arrays that are tracked, so checkpoints hold none of them"
        return [Problem(next(iter(arrays)), what, _REMEDY)]

    def _find_left_behind(self, name: str, value: Any, tracked: dict[str, Any]) -> str | None:
        """The path of a tracked array. Stops watching those that the script keeps up to date."""
        watched, own = self._watched[name], _arrays_in({name: value})
        tracked_ids = set(map(id, tracked.values()))
        for path, shared in list(watched.items()):
            first, now = shared.array(), own.get(path)
            if first is None or any(tracked.get(place) is not first for place in shared.tracked_at):
                del watched[path]
            elif now is not None and id(now) not in tracked_ids and _differ(first, now):
                return shared.tracked_at[0]
        return None


def _differ(first: Any, now: Any) -> bool:
    """A constant that passes through `jit` comes out as another array."""
    if first.is_deleted():
        return True
    if now.is_deleted() or not (first.is_fully_addressable and now.is_fully_addressable):
        return False
    return bool(jax_arrays.view_on_host(first).tobytes() != jax_arrays.view_on_host(now).tobytes())


def _arrays_in(objects: Mapping[str, Any]) -> dict[str, Any]:
    return search.find(objects, jax_arrays.is_array)


def _variables(frame: FrameType) -> dict[str, Any]:
    return frame.f_globals | dict(frame.f_locals)
