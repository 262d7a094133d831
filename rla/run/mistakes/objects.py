"""Notices what a script does to its objects that `run.track` misses.

It may bind a variable again, leave out an optimizer, or reset an environment that has already been restored.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

from rla.runtime.extras import loaded
from rla.state import graph, kinds, pytrees
from rla.state.problems import Problem
from rla.state.tracker import Tracker

_UNBOUND = object()


class _Binding(NamedTuple):
    frame: FrameType
    #: A variable's name, and perhaps a dot and an attribute's.
    name: str
    obj: Any
    #: The tracked dict or list that was built from it, and its key there.
    holder: Any = None
    key: Any = None

    def is_kept_up_to_date(self) -> bool:
        """The script has put something else in its place in the holder."""
        if self.holder is None:
            return False
        items = self.holder if isinstance(self.holder, dict) else dict(_places(self.holder))
        return items.get(self.key) is not self.obj

    def value(self) -> Any:
        name, _, attribute = self.name.partition(".")
        held = dict(_variables(self.frame)).get(name, _UNBOUND)
        return kinds.attributes(held).get(attribute, _UNBOUND) if attribute else held


class Bindings:
    def __init__(self) -> None:
        self._bindings: dict[str, _Binding] = {}
        self._optimizers: list[_Binding] = []

    def add(self, objects: Mapping[str, Any], frame: FrameType) -> None:
        variables = list(_variables(frame))
        for tracked, obj in objects.items():
            names = [name for name, value in variables if value is obj]
            # Of several names for one object, any but the one it is tracked under may be a passing one.
            names = [name for name in names if name.removeprefix("self.") == tracked] or names
            if len(names) == 1 or (names and names[0] == tracked):
                self._bindings[tracked] = _Binding(frame, names[0], obj)
            elif not names:
                self._add_sources(tracked, obj, frame, dict(variables))

    def _add_sources(self, tracked: str, obj: Any, frame: FrameType, variables: dict[str, Any]) -> None:
        """As in `run.track(obs=agent.obs)` and `run.track(counts={"episodes": episodes})`."""
        for name, value in variables.items():
            if "." not in name and kinds.kind_of(value) is kinds.OBJECT and kinds.attributes(value).get(tracked) is obj:
                self._bindings[tracked] = _Binding(frame, f"{name}.{tracked}", obj)
                return
        if type(obj) is dict:
            for name in obj.keys() & variables.keys():
                if variables[name] is obj[name]:
                    self._bindings[f"{tracked}.{name}"] = _Binding(frame, name, obj[name], obj, name)
        # Training replaces a JAX value, under whichever key it was put.
        for key, item in _places(obj) if type(obj) in (dict, list) and loaded("jax") else ():
            names = [name for name, value in variables.items() if value is item] if pytrees.is_immutable(item) else []
            if len(names) == 1:
                self._bindings[f"{tracked}.{key}"] = _Binding(frame, names[0], item, obj, key)

    def copies_of_state(self, objects: Mapping[str, Any], frame: FrameType) -> list[Problem]:
        """As in `run.track(optimizer=optimizer.state_dict())`."""
        held = {id(value) for _, value in _variables(frame)}
        dicts = {name: obj for name, obj in objects.items() if type(obj) is dict and id(obj) not in held}
        what = "is an optimizer's state dict, which training does not keep up to date"
        names = [name for name, obj in dicts.items() if obj.keys() == {"state", "param_groups"}]
        return [Problem(name, what, "Track the optimizer itself.") for name in names]

    def forget_changed(self) -> None:
        """What the set-up does with its variables, it does again at every start."""
        self._bindings = {name: one for name, one in self._bindings.items() if one.value() is one.obj}

    def find_optimizers(self, is_tracked: Callable[[Any], bool]) -> None:
        """Those that train tracked parameters, and are not tracked themselves."""
        self._optimizers = []
        for frame in {binding.frame for binding in self._bindings.values()}:
            for name, obj in _variables(frame):
                if kinds.kind_of(obj) is kinds.OPTIMIZER and not is_tracked(obj):
                    parameters = [parameter for group in obj.param_groups for parameter in group["params"]]
                    if parameters and is_tracked(parameters[0]):
                        self._optimizers.append(_Binding(frame, name, obj))

    def problems(self, is_restored: Callable[[FrameType, str], bool]) -> list[Problem]:
        """`is_restored(frame, name)` tells whether a resume binds that variable again."""
        problems = []
        current = [binding for binding in self._bindings.values() if binding.is_kept_up_to_date()]
        # A second dict may hold the best state so far.
        followed = {(binding.frame, binding.name) for binding in current if pytrees.is_immutable(binding.obj)}
        for binding in self._bindings.values():
            value = binding.value()
            if binding.is_kept_up_to_date() or (binding.frame, binding.name) in followed:
                continue
            if value is not binding.obj and value is not _UNBOUND and not is_restored(binding.frame, binding.name):
                what = "has been bound to another object since it was tracked, so checkpoints hold only its first one"
                owner = binding.name.rpartition(".")[0]
                remedy = f"Track {owner}." if owner else "Use run.track_variables(), or change it in place."
                problems.append(Problem(binding.name, what, remedy))
        for binding in self._optimizers:
            if binding.obj.state and binding.value() is binding.obj:
                what = "trains tracked weights but is not tracked, so a resume loses its state"
                problems.append(Problem(binding.name, what, "Pass it to run.track too."))
        return problems


def _places(holder: Any) -> Iterable[tuple[Any, Any]]:
    """The first few, of a list."""
    return holder.items() if isinstance(holder, dict) else enumerate(holder[:100])


def _variables(frame: FrameType) -> Iterator[tuple[str, Any]]:
    own = dict(frame.f_locals)
    yield from ((name, value) for name, value in frame.f_globals.items() if name not in own)
    yield from own.items()
    if "self" in own:
        yield from ((f"self.{name}", value) for name, value in kinds.attributes(own["self"]).items())


#: Of gymnasium's TimeLimit, dm_control and Minigrid.
_COUNTERS = ("_elapsed_steps", "_step_count", "step_count")


class LateResets:
    def __init__(self, *trackers: Tracker) -> None:
        self._trackers = trackers
        #: By id: the object, its path, and its mark when the last restore was done.
        self._restored: dict[int, tuple[Any, str, Any]] = {}
        self._changed: dict[str, None] = {}
        self._counters: dict[str, int] = {}
        self._changed_counters: dict[str, None] = {}

    @contextmanager
    def restoring(self) -> Iterator[None]:
        self._compare()
        yield
        self._counters = self._read_counters()
        for tracker in self._trackers:
            for index, obj in tracker.graph.objects().items():
                if kinds.is_environment(obj) or kinds.is_instance(obj, "gymnasium.spaces.space.Space"):
                    self._restored[id(obj)] = obj, tracker.graph.path(index), _mark(obj)

    def take_problems(self, with_counters: bool) -> list[Problem]:
        """Without counters for a script that knows that it is resumed, and may mean to change them."""
        self._compare()
        what = "was reset, stepped or seeded after it had been restored, so this resume is not exact"
        remedy = "Do that before it is tracked, or use run.track_variables()."
        problems = [Problem(name, what, remedy) for name in self._changed]
        if with_counters and not problems:
            what = "was changed after it had been restored, so this resume is not exact"
            problems = [Problem(path, what, remedy) for path in self._changed_counters]
        self._restored, self._changed, self._counters, self._changed_counters = {}, {}, {}, {}
        return problems

    def _read_counters(self) -> dict[str, int]:
        found = graph.find_constants({name: obj for tracker in self._trackers for name, obj in tracker.objects.items()})
        return {path: value for path, value in found.items() if type(value) is int and "._" not in path}

    def _compare(self) -> None:
        now = self._read_counters() if self._counters else {}
        self._changed_counters |= {
            path: None for path, value in self._counters.items() if now.get(path, value) != value
        }
        for obj, path, mark in self._restored.values():
            if _mark(obj) != mark:
                self._changed[re.split(r"[.\[]", path)[0]] = None


def _mark(obj: Any) -> list[Any]:
    own = kinds.own_dict(obj)
    mark: list[Any] = [own[name] for name in _COUNTERS if type(own.get(name)) is int]
    if bits := getattr(own.get("_np_random"), "bit_generator", None):
        mark.append(repr(bits.state))
    # All that AsyncVectorEnv and SubprocVecEnv show of their workers.
    if kinds.kind_of(own.get("observations")) is kinds.ARRAY:
        mark.append(hash(own["observations"].tobytes()))
    return [*mark, id(own.get("reset_infos"))]
