"""`run.params`: a plain dict, so that any library can take it, whose assignments reach the run's files."""

from __future__ import annotations

import operator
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
            if not self._lent.keys() == self._lent_keys == self._core.params.keys():
                self._complete()
            hooks = self._core.folder.recorder.after_row
            if self._store_if_asked_for not in hooks:
                hooks.append(self._store_if_asked_for)
            self._was_asked_for = True
            return self._lent

    def store(self) -> None:
        with self._lock:
            if not _assignments(self._seen, self._lent):
                return
            # Again on a copy, as another thread may be assigning.
            now = _copy(self._lent)
            changes = _assignments(self._seen, now)
            stored = overlay(self._seen, changes)
            self._seen = now
            self._core.params.update({key: self._lent.get(key, now[key]) for key in changes})
            if self._core.is_open:
                self._core.description.add_params({key: stored[key] for key in changes})

    def _complete(self) -> None:
        if self._lent_keys - self._lent.keys():
            self._lent, self._seen = {}, {}
        new = {key: value for key, value in self._core.params.items() if key not in self._lent}
        self._lent |= new
        self._seen |= _copy(new)
        self._lent_keys = set(self._lent)

    def _store_if_asked_for(self) -> None:
        if self._was_asked_for:
            self._was_asked_for = False
            self.store()


def _copy(value: Any, depth: int = 0) -> Any:
    """Of the dicts and lists only."""
    if type(value) is list:
        return value.copy()
    if type(value) is not dict or depth > MAX_DEPTH:
        return value
    return {key: item if item is value else _copy(item, depth + 1) for key, item in list(value.items())}


def _assignments(before: dict[Any, Any], now: dict[Any, Any]) -> dict[Any, Any]:
    changes = {}
    for key, value in list(now.items()):
        if key not in before:
            changes[key] = value
        elif value is before[key]:
            continue
        elif type(value) is dict and type(before[key]) is dict:
            if inner := _assignments(before[key], value):
                changes[key] = inner
        elif not _is_same(before[key], value):
            changes[key] = value
    return changes


def _is_same(old: Any, new: Any) -> bool:
    """Without `==` on what may be an array."""
    if type(old) is not type(new):
        return False
    if type(old) is list:
        return len(old) == len(new) and all(map(operator.is_, old, new))
    return type(old) in (int, float, str) and old == new
