"""Hands a checkpoint's contents to objects as they are tracked."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints.by_position import parts, stateful
from rla.checkpoints.by_position.parts import Place, label
from rla.checkpoints.by_position.stateful import Kind
from rla.errors import CheckpointError
from rla.state import kinds
from rla.state.matching import first_unknown, restoring
from rla.state.problems import Problem
from rla.state.tracker import Tracker

#: "parts": by tracked name and role, the places within a plain object. The roles are "in_place", "links" to
#: other tracked objects, "generators" and "stable". "scalars": by module, the attributes that have changed.
Layout = dict[str, dict[str, Any]]
#: The key of the layout of a rank's own objects.
PER_RANK = "per_rank"


class Restorer:
    def __init__(self, tracker: Tracker, stem: str, payload: Any, layout: Layout, root: Path | None) -> None:
        if not isinstance(payload, Mapping):
            raise CheckpointError(
                f"{stem} is not a dict by name, so run.track cannot restore from it. Use load_checkpoint."
            )
        self._stem = stem
        self.payload: Any = payload
        self._layout = layout
        self._root = root
        self._tracker = tracker
        self._problems: list[Problem] = []
        self._memo: parts.Memo = {}
        self._claimed: set[str] = set()
        self._restored: dict[Place, Any] = {}
        #: Keras optimizers whose variables are not tracked yet.
        self._waiting: dict[Place, tuple[Any, Any]] = {}

    def unknown(self, names: Iterable[str]) -> str | None:
        return first_unknown(names, self.payload, self._stem)

    def unclaimed(self) -> str | None:
        if names := [name for name in self.payload if name not in self._claimed]:
            return f"{self._stem} holds {', '.join(map(repr, names))}, which the run does not track."
        return None

    def restore(self, objects: Mapping[str, Any]) -> None:
        saved = {name: self.payload[name] for name in objects if name in self.payload}
        self._claimed |= saved.keys()
        self._problems += self._find_simulators()
        self._memo |= {id(state): objects[name] for name, state in saved.items()}
        to_refill: list[tuple[Place, Any, Any]] = []
        for name, state in saved.items():
            if kind := parts.kind_of(objects[name]):
                self._restore_part((name,), objects[name], kind, state)
        for name, state in saved.items():
            if not parts.kind_of(objects[name]):
                self._keep_own_paths(objects[name], state)
                to_refill += [((name,), objects[name], state), *self._restore_parts_of(name, objects[name], state)]
        for place, obj, state in to_refill:
            with restoring(label(place), self._stem), stateful.copying_tensors():
                parts.refill(obj, state, self._memo)
        for place, (optimizer, state) in list(self._waiting.items()):
            with restoring(label(place), self._stem):
                if stateful.build_optimizer(optimizer, state, self._restored):
                    stateful.KERAS_OPTIMIZER.restore(*self._waiting.pop(place))

    def restore_variables(self) -> bool:
        return False

    def finish(self) -> list[Problem]:
        for place in self._waiting:
            raise CheckpointError(
                f"The optimizer {label(place)!r} cannot be restored before it is built. Track the model it "
                "trains too, or call optimizer.build(variables) before tracking it."
            )
        return self._problems

    def _find_simulators(self) -> list[Problem]:
        """Their pickle holds only the arguments that they were made with."""
        graph = self._tracker.graph
        found = [index for index, obj in graph.objects().items() if "_ezpickle_args" in kinds.own_dict(obj)]
        what = f"is a simulator, whose state {self._stem} does not hold"
        remedy = "Reset it after this resume. The checkpoints of run.track hold it from now on."
        return [Problem(graph.path(index), what, remedy) for index in found if index not in graph.private]

    def _keep_own_paths(self, obj: Any, state: Any) -> None:
        """A saved path into the data root may lead to the parent of a fork, or to where the root used to be."""
        if self._root is None:
            return
        for place, value in parts.settings(obj).items():
            is_ours = isinstance(value, str | Path) and os.fspath(value).startswith(os.path.join(self._root, ""))
            saved = parts.part_at(state, place) if is_ours else None
            if isinstance(saved, str | Path) and os.path.isabs(saved):
                self._memo[id(saved)] = value if Path(saved).name == Path(value).name or os.path.isdir(value) else saved

    def _restore_parts_of(self, name: str, obj: Any, state: Any) -> list[tuple[Place, Any, Any]]:
        """Returns the inner containers that remain to be refilled."""
        containers = []
        for role, places in self._layout.get("parts", {}).get(name, {}).items():
            for place in places:
                live, saved = parts.part_at(obj, place), parts.part_at(state, place)
                if id(saved) in self._memo or (role in ("generators", "stable") and type(live) is not type(saved)):
                    continue
                with restoring(label((name, *place)), self._stem):
                    if live is None:
                        raise ValueError("it does not exist yet")
                    if role == "generators" and stateful.rng_kind(live):
                        stateful.copy_generator(live, saved)
                    elif role == "stable":
                        if kind := parts.kind_of(live):
                            kind.restore(live, saved)
                        else:
                            containers.append(((name, *place), live, saved))
                    elif role == "in_place":
                        if not (kind := parts.kind_of_part(live)):
                            raise ValueError(f"it is a {type(live).__name__} now")
                        self._restore_part((name, *place), live, kind, saved)
                self._memo[id(saved)] = live
        return containers

    def _restore_part(self, place: Place, obj: Any, kind: Kind, state: Any) -> None:
        if kind is stateful.KERAS_OPTIMIZER:
            self._waiting[place] = obj, state
            return
        with restoring(label(place), self._stem):
            kind.restore(obj, state)
            if parts.is_module(obj):
                parts.set_scalars(obj, self._layout.get("scalars", {}).get(label(place), {}))
        self._restored[place] = obj
        for key, held, held_kind in parts.attached(obj) if parts.is_module(obj) else ():
            if (name := label((*place, key))) in self.payload:
                self._claimed.add(name)
                self._memo[id(self.payload[name])] = held
                self._restore_part((*place, key), held, held_kind, self.payload[name])
