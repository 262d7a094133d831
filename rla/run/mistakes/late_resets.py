"""Notices when a resumed script resets an environment or a counter that has already been restored."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rla.state import graph, kinds
from rla.state.problems import Problem
from rla.state.tracker import Tracker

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
