"""Notices a JAX script that tracks its weights and forgets the state of their optimizer."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from rla.run.probing.scopes import may_be_read
from rla.runtime.extras import loaded
from rla.state import code, graph, jax_arrays, kinds, pytrees
from rla.state.problems import Problem

#: An optimizer's state is near the top of its variable. Beyond so many objects lie data.
_MOST_OBJECTS, _LONGEST_LIST = 20_000, 200


class ForgottenOptaxStates:
    def __init__(self) -> None:
        self._frame: FrameType | None = None
        #: By variable, one of the arrays that it had. Weakly, so that its memory is freed.
        self._first: dict[str, weakref.ref[Any]] = {}

    def begin(self, frame: FrameType, is_restored: Callable[[FrameType, str], bool]) -> None:
        """`frame` has the loop. `is_restored(frame, name)` tells whether a resume binds that variable again."""
        self._first = {}
        for name, value in dict(frame.f_locals).items() if loaded("optax") else ():
            array = next(_optax_arrays([value]), None)
            if array is not None and not is_restored(frame, name) and may_be_read(frame, name):
                self._first[name] = weakref.ref(array)
        self._frame = frame if self._first else None

    def problems(self, read_tracked: Callable[[], Iterable[Any]]) -> list[Problem]:
        """Each variable is judged once, when training has changed it."""
        variables = dict(self._frame.f_locals) if self._frame and self._first else {}
        now = {name: next(_optax_arrays([variables.get(name)]), None) for name in self._first}
        changed = {name: array for name, array in now.items() if array is not None and array is not self._first[name]()}
        if not changed:
            return []
        self._first = {name: first for name, first in self._first.items() if name not in changed}
        tracked = list(read_tracked())
        reached = list(_reached(tracked))
        if len(reached) >= _MOST_OBJECTS or any(map(_may_hide_a_state, reached)):
            return []
        arrays = {id(obj) for obj in reached if jax_arrays.is_array(obj)}
        # With another optimizer's state tracked, these may be mere copies of it.
        if not arrays or next(_optax_arrays(tracked), None) is not None:
            return []
        what = "holds the state of an optimizer but is not tracked, so a resume loses that"
        remedy = "Have run.track_variables cover it."
        return [Problem(name, what, remedy) for name, array in changed.items() if id(array) not in arrays]


def _may_hide_a_state(obj: Any) -> bool:
    kind = kinds.kind_of(obj)
    return kind in (kinds.STATE_DICT, kinds.HANDLED) and code.is_users(type(obj))


def _optax_arrays(roots: list[Any]) -> Iterator[Any]:
    for obj in _reached(roots):
        if isinstance(obj, tuple) and type(obj).__module__.startswith("optax."):
            yield from filter(jax_arrays.is_array, pytrees.leaves(obj))


def _reached(roots: list[Any]) -> Iterator[Any]:
    seen, queue = set(map(id, roots)), list(roots)
    for obj in queue:
        yield obj
        kind = kinds.kind_of(obj)
        is_long = kind in kinds.CONTAINERS and len(obj) > (_MOST_OBJECTS if kind is kinds.DICT else _LONGEST_LIST)
        if kind in (kinds.OBJECT, kinds.STATE_DICT, *kinds.CONTAINERS) and not is_long and len(queue) < _MOST_OBJECTS:
            new = {id(member): member for _, member in graph.members(obj) if id(member) not in seen}
            seen |= new.keys()
            queue += [member for member in new.values() if not graph.is_atom(member)]
