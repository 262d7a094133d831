"""Simulators among the objects given to `save_checkpoint`. Their pickle holds only the arguments they were made with.

So the pickle is followed by a snapshot of the same objects, from which a reader restores them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rla.state import graph, kinds, problems
from rla.state.problems import Problem
from rla.state.snapshot import Snapshot
from rla.state.tracker import Tracker
from rla.text import notices

_WITHOUT_STATE = ("gymnasium.utils.ezpickle.EzPickle", "gym.utils.ezpickle.EzPickle")


def loses_its_state(cls: Any) -> bool:
    return isinstance(cls, type) and any(name in _WITHOUT_STATE for name in kinds.lineage(cls))


def capture(saved: Any) -> Snapshot:
    snapshot = _tracker_of(saved).capture()
    _warn(snapshot.problems)
    return snapshot


def restore(loaded: Any, snapshot: Snapshot | None) -> None:
    if snapshot:
        _warn(_tracker_of(loaded).restore(snapshot, "the checkpoint"))
    else:
        notices.warn("the checkpoint holds a simulator without its state, so that comes back as a new one. Reset it.")


def _tracker_of(saved: Any) -> Tracker:
    by_name = saved if isinstance(saved, Mapping) else {"model_dict": saved}
    tracker = Tracker(stores_secrets=True)
    tracker.add({str(name): obj for name, obj in by_name.items() if not graph.is_atom(obj)}, is_incidental=True)
    tracker.graph.constants.clear()  # these objects are not as a set-up makes them
    return tracker


def _warn(found: list[Problem]) -> None:
    for text in problems.describe(found):
        notices.warn(text)
