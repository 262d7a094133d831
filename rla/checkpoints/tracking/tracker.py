"""The objects a run tracks, by name, and how their state is captured.

A capture is one deep copy in which each module or RNG is replaced by its state. The pickle keeps which
saved objects are one and the same, so a restore can map each back to its live counterpart and rebuild
the references between them.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

from rla.checkpoints import pickles
from rla.checkpoints.tracking import modules, parts, plain, stateful, tensorflow_state
from rla.checkpoints.tracking.parts import Place, label, naming
from rla.checkpoints.tracking.stateful import Kind
from rla.errors import ConfigError
from rla.notices import Trouble

#: "parts": by tracked name and role, the places within a plain object. The roles are "in_place", "links" to
#: other tracked objects, "generators" and "stable". "scalars": by module, the attributes that have changed.
Layout = dict[str, dict[str, Any]]


class Tracker:
    def __init__(self, trouble: Trouble) -> None:
        self.objects: dict[str, Any] = {}
        self._trouble = trouble
        # How things were when first tracked, before any restore. An array that is still the same object has
        # only been written into, and others may refer to it; one that is not has been replaced.
        self._first_data: dict[Place, Callable[[], Any]] = {}
        self._first_scalars: dict[Place, dict[str, Any]] = {}

    def add(self, objects: Mapping[str, Any]) -> None:
        for name, obj in objects.items():
            kind = parts.kind_of(obj)
            if kind is parts.KEPT or not (kind or plain.can_be_refilled(obj)):
                raise ConfigError(
                    f"{name!r} is of type {type(obj).__name__}, which cannot be restored in place. "
                    f"Keep it in a dict or list and track that: run.track(state={{{name!r}: ...}})."
                )
        for name, obj in objects.items():
            with naming(name, "saved"):
                found = parts.Parts({(): obj}, {}, {}, []) if parts.kind_of(obj) else parts.find_parts(obj, ())
            self._first_data |= {(name, *place): _reference(data) for place, data in found.data.items()}
            self._first_scalars |= {
                (name, *place): modules.scalars(part)
                for place, part in found.in_place.items()
                if modules.is_module(part)
            }
            for simulator in found.stateless:
                self._trouble.once(
                    ("simulator", name),
                    f"{name!r} holds a {type(simulator).__name__}, whose pickle leaves out the simulation's state. "
                    "Reset it after a resume, or track a wrapper with state_dict and load_state_dict.",
                )
        self.objects |= objects

    def rehearse(self) -> None:
        """Raises now what the first checkpoint would raise hours later about an object that does not pickle."""
        if names := [name for name, obj in self.objects.items() if not parts.kind_of(obj)]:
            payload, _ = self.capture()
            for name in names:
                with naming(name, "saved"):
                    pickles.rehearse(payload[name])

    def capture(self) -> tuple[dict[str, Any], Layout]:
        tracked = {id(obj) for obj in self.objects.values()}
        layout: Layout = {"parts": {}, "scalars": {}}
        with_kind: dict[Place, tuple[Any, Kind]] = {}
        memo: plain.Memo = {}
        plain_objects = {}
        for name, obj in self.objects.items():
            if kind := parts.kind_of(obj):
                with_kind[name,] = obj, kind
                continue
            with naming(name, "saved"):
                found = parts.find_parts(obj, tracked)
                if id(obj) not in memo:
                    memo[id(obj)], plain_objects[name] = plain.empty_copy(obj), obj
            own = {place: part for place, part in found.in_place.items() if id(part) not in tracked}
            with_kind |= {(name, *place): (part, parts.kind_of_part(part) or parts.KEPT) for place, part in own.items()}
            layout["parts"][name] = {
                "in_place": list(own),
                "links": [place for place in found.in_place if place not in own],
                "generators": list(found.generators),
                "stable": [
                    at for at, data in found.data.items() if self._first_data.get((name, *at), lambda: None)() is data
                ],
            }
        payload = self._capture_parts(with_kind, memo, layout)
        for name, obj in plain_objects.items():
            with naming(name, "saved"), stateful.copying_tensors():
                plain.fill_copy(memo[id(obj)], obj, memo)
        return {name: memo[id(obj)] for name, obj in self.objects.items()} | payload, layout

    def _capture_parts(
        self, with_kind: dict[Place, tuple[Any, Kind]], memo: plain.Memo, layout: Layout
    ) -> dict[str, Any]:
        """Fills `memo`. Returns the state of what modules hold and nothing else has covered, by dotted name."""
        for place, (obj, kind) in with_kind.items():
            with naming(label(place), "saved"):
                if id(obj) not in memo:
                    memo[id(obj)] = kind.capture(obj)
                if kind is tensorflow_state.KERAS_OPTIMIZER:
                    others = {at: other for at, (other, _) in with_kind.items()}
                    tensorflow_state.note_trained_variables(obj, memo[id(obj)], others)
        extra = {}
        for place, module in ((place, obj) for place, (obj, _) in with_kind.items() if modules.is_module(obj)):
            first = self._first_scalars.get(place, {})
            if changed := {
                key: value for key, value in modules.scalars(module).items() if first.get(key, ...) != value
            }:
                layout["scalars"][label(place)] = changed
            for key, obj, kind in modules.attached(module):
                if id(obj) not in memo:
                    with naming(label((*place, key)), "saved"):
                        extra[label((*place, key))] = memo[id(obj)] = kind.capture(obj)
        return extra


def _reference(obj: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(obj)
    except TypeError:
        return lambda: obj
