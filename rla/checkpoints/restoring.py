"""Restores objects from a checkpoint, whichever way it was saved."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rla import notices
from rla.checkpoints.by_position.restorer import Layout
from rla.checkpoints.by_position.restorer import Restorer as RestorerByPosition
from rla.errors import CheckpointError
from rla.state import kinds
from rla.state.snapshot import Snapshot
from rla.state.tracker import Restorer, Tracker

AnyRestorer = Restorer | RestorerByPosition


def restorer_for(tracker: Tracker, saved: Any, source: str, layout: Layout, root: Path | None) -> AnyRestorer:
    """`saved` is a snapshot, or the plain dict that format 1 and `save_checkpoint` store."""
    if isinstance(saved, Snapshot):
        return Restorer(tracker, saved, source, root)
    return RestorerByPosition(tracker, source, saved, layout, root)


def restore_into(objects: Mapping[str, Any], saved: Any, source: str, layout: Layout, root: Path | None = None) -> None:
    """Outside a resume, so the checkpoint may hold more than these."""
    if isinstance(saved, Snapshot):
        saved = saved.with_variables_as_roots()
    elif isinstance(saved, Mapping) and not layout:
        # `save_checkpoint` may have been given the objects themselves, rather than their state.
        whole = {name: saved[name] for name, obj in objects.items() if _is_whole(saved.get(name), obj)}
        _restore({name: objects[name] for name in whole}, _capture(whole), source, layout, root)
        objects = {name: obj for name, obj in objects.items() if name not in whole}
    _restore(objects, saved, source, layout, root)


def _restore(objects: Mapping[str, Any], saved: Any, source: str, layout: Layout, root: Path | None) -> None:
    tracker = Tracker()
    tracker.add(objects)
    restorer = restorer_for(tracker, saved, source, layout, root)
    if mismatch := restorer.unknown(objects):
        raise CheckpointError(f"{mismatch} Use the names under which it was saved.")
    restorer.restore(objects)
    for problem in restorer.finish():
        notices.warn(str(problem))


def _is_whole(saved: Any, obj: Any) -> bool:
    return saved is not None and kinds.kind_of(saved) is kinds.kind_of(obj)


def _capture(objects: Mapping[str, Any]) -> Snapshot:
    tracker = Tracker()
    tracker.add(objects)
    return tracker.capture()
