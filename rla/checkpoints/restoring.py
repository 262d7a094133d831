"""Restores objects from a checkpoint, whichever way it was saved."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints.by_position import parts
from rla.checkpoints.by_position.restorer import Layout
from rla.checkpoints.by_position.restorer import Restorer as RestorerByPosition
from rla.errors import CheckpointError, ConfigError
from rla.state import kinds
from rla.state.graph import Node
from rla.state.problems import Problem
from rla.state.snapshot import Snapshot
from rla.state.tracker import Restorer, Tracker
from rla.text import notices

AnyRestorer = Restorer | RestorerByPosition

_WITH_OWN_STATE = (kinds.MODULE, kinds.OPTIMIZER, kinds.STATE_DICT, kinds.HANDLED)


class _SnapshotRestorer(Restorer):
    """One start may track an object, and the next the dict of its state, or the other way round."""

    def __init__(self, tracker: Tracker, snapshot: Snapshot, source: str, root: Path | None) -> None:
        super().__init__(tracker, snapshot, source, root)
        record = snapshot.record
        self._saved_kinds = {
            name: Node(*record.nodes[node]).kind for name, (node, _) in record.roots.items() if node is not None
        }
        self._by_position = RestorerByPosition(Tracker(), source, snapshot.payload, {}, root)

    def restore(self, objects: Mapping[str, Any]) -> None:
        for name, obj in objects.items():
            both = {kinds.kind_of(obj), self._saved_kinds.get(name)}
            if kinds.DICT in both and both.intersection(_WITH_OWN_STATE) and self._fits(name, obj):
                self._by_position.restore({name: obj})
                self.left_out.add(name)
        super().restore(objects)

    def _fits(self, name: str, obj: Any) -> bool:
        if isinstance(obj, dict):
            saved = self._by_position.payload[name]
            return isinstance(saved, dict) and saved.keys() == obj.keys()
        return parts.kind_of(obj) is not None


def restorer_for(tracker: Tracker, saved: Any, source: str, layout: Layout, root: Path | None) -> AnyRestorer:
    """`saved` is a snapshot, or the plain dict that format 1 and `save_checkpoint` store."""
    if isinstance(saved, Snapshot):
        return _SnapshotRestorer(tracker, saved, source, root)
    return RestorerByPosition(tracker, source, saved, layout, root)


def restore_into(objects: Mapping[str, Any], saved: Any, source: str, layout: Layout) -> None:
    """Outside a resume, so the checkpoint may hold more than these."""
    if not isinstance(objects, Mapping):
        raise ConfigError(f'into takes objects by name, such as into={{"net": net}}, not a {type(objects).__name__}.')
    whole = {}
    if isinstance(saved, Snapshot):
        saved = saved.with_variables_as_roots()
        maker = Restorer(Tracker(), saved, source)
        unnamed = [name for name, (node, _) in saved.record.roots.items() if node is None and name in objects]
        whole = {name: maker.make_anew(name) for name in unnamed}
        _warn(maker.finish())
    elif isinstance(saved, Mapping) and not layout:
        # `save_checkpoint` may have been given the objects themselves, rather than their state.
        whole = {name: saved[name] for name, obj in objects.items() if _is_whole(saved.get(name), obj)}
    if whole:
        _restore({name: objects[name] for name in whole}, _capture(whole), source, layout)
    _restore({name: obj for name, obj in objects.items() if name not in whole}, saved, source, layout)


def _restore(objects: Mapping[str, Any], saved: Any, source: str, layout: Layout) -> None:
    tracker = Tracker()
    tracker.add(objects)
    restorer = restorer_for(tracker, saved, source, layout, root=None)
    if mismatch := restorer.unknown(objects):
        raise CheckpointError(f"{mismatch} Use the names under which it was saved.")
    restorer.restore(objects)
    _warn(restorer.finish())


def _warn(problems: list[Problem]) -> None:
    for problem in problems:
        notices.warn(str(problem))


def _is_whole(saved: Any, obj: Any) -> bool:
    return saved is not None and kinds.kind_of(saved) is kinds.kind_of(obj)


def _capture(objects: Mapping[str, Any]) -> Snapshot:
    tracker = Tracker(stores_secrets=True)
    tracker.add(objects)
    tracker.graph.constants.clear()  # these objects are not as a set-up makes them
    return tracker.capture()
