"""`run.params`: a plain dict, so that any library can take it, whose assignments reach the run's files."""

from __future__ import annotations

import threading
from typing import Any

from rla.run.core import RunCore
from rla.store.params import MAX_DEPTH, overlay


class LiveParams:
    def __init__(self, core: RunCore) -> None:
        self._core = core
        self._lock = threading.RLock()
        #: What the script was last given, and how that looked when it was last stored.
        self._lent: dict[str, Any] = {}
        self._seen: dict[str, Any] = {}
        self._lent_keys: set[str] = set()
        self._was_asked_for = False
        core.on_beat.append(self.store)
        core.before_end.append(self.store)

    def lend(self) -> dict[str, Any]:
        """What the script takes out of the dict, as with `pop`, stays in the run, and is in the next dict."""
        with self._lock:
            self.store()
            values = self._core.params
            if self._lent_keys - self._lent.keys():
                self._lent, self._seen = {}, {}
            new = {key: value for key, value in values.items() if key not in self._lent}
            self._lent |= new
            self._seen |= _copy(new)
            self._lent_keys = set(self._lent)
            hooks = self._core.folder.recorder.after_row
            if self._store_if_asked_for not in hooks:
                hooks.append(self._store_if_asked_for)
            self._was_asked_for = True
            return self._lent

    def store(self) -> None:
        with self._lock:
            now = _copy(self._lent)
            changes = _assignments(self._seen, now)
            if not changes:
                return
            stored = overlay(self._seen, changes)
            self._seen = now
            self._core.params.update({key: self._lent.get(key, now[key]) for key in changes})
            if self._core.is_open:
                self._core.description.add_params({key: stored[key] for key in changes})

    def _store_if_asked_for(self) -> None:
        if self._was_asked_for:
            self._was_asked_for = False
            self.store()


def _copy(values: dict[Any, Any], depth: int = 0) -> dict[Any, Any]:
    """Of the dicts only."""
    return {
        key: _copy(value, depth + 1) if type(value) is dict and value is not values and depth < MAX_DEPTH else value
        for key, value in list(values.items())
    }


def _assignments(before: dict[Any, Any], now: dict[Any, Any]) -> dict[Any, Any]:
    changes = {}
    for key, value in now.items():
        if key in before and before[key] is value:
            continue
        old = before.get(key)
        if type(value) is dict and type(old) is dict:
            if inner := _assignments(old, value):
                changes[key] = inner
        elif type(value) not in (int, float, str) or type(old) is not type(value) or old != value:
            changes[key] = value
    return changes
