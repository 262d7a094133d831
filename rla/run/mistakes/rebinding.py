"""Notices what `run.track` misses among the script's variables: one that is bound again, an optimizer left out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from rla.state import kinds
from rla.state.problems import Problem

_UNBOUND = object()


class _Binding(NamedTuple):
    frame: FrameType
    #: A variable's name, and perhaps a dot and an attribute's.
    name: str
    obj: Any
    #: The tracked dict that was built from it.
    holder: dict[str, Any] | None = None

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
                    self._bindings[f"{tracked}.{name}"] = _Binding(frame, name, obj[name], holder=obj)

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
        for binding in self._bindings.values():
            value = binding.value()
            if binding.holder is not None and binding.holder.get(binding.name) is not binding.obj:
                continue  # the script keeps the dict up to date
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


def _variables(frame: FrameType) -> Iterator[tuple[str, Any]]:
    own = dict(frame.f_locals)
    yield from ((name, value) for name, value in frame.f_globals.items() if name not in own)
    yield from own.items()
    if "self" in own:
        yield from ((f"self.{name}", value) for name, value in kinds.attributes(own["self"]).items())
