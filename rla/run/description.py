"""The files that describe a run and change with it: its parameters and its archive."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rla.metrics.log_folder import LogFolder
from rla.run.observers import Observers
from rla.run.request import Opening, RunRequest
from rla.run.status import Status
from rla.runtime.locks import fork_safe_lock
from rla.store import archive, params
from rla.store.manifest import PARAMETER_FILE, params_at_start, write_json
from rla.text.notices import first_of


class FrozenParams(NamedTuple):
    as_json: dict[str, Any]
    pickled: archive.Packed

    def with_values(self, values: Mapping[str, Any]) -> FrozenParams:
        return FrozenParams(self.as_json | params.to_json(values), self.pickled | archive.pack_params(values))


class Description:
    """Only the run's owner writes them. A failure costs a warning, and `retry` makes up for it."""

    def __init__(
        self,
        request: RunRequest,
        opening: Opening,
        folder: LogFolder,
        custom_data: dict[Any, Any] | None,
        pickled: archive.Packed | None = None,
    ) -> None:
        """`pickled` are the parameters, if the caller has packed them already."""
        #: The parameters as the script has them. `params` is how they are stored.
        self.values = opening.params
        self.custom_data = {} if custom_data is None else custom_data
        self._paths = opening.paths
        self._lease = opening.lease
        self._request = request
        self._folder = folder
        self._warn_once = folder.text.warn_once
        self._unwritten_archive: dict[str, Any] | None = None
        self._archives_written = 0
        self._params_are_written = False
        self._added_params: dict[str, Any] = {}
        if pickled is None:
            pickled = archive.pack_params(self.values) if self._lease.is_owner else {}
        self.params = FrozenParams(self._lease.manifest["params"], pickled)
        #: The parameters under which the run last did something, and how much it had done by their change.
        self._in_use = (self.params, self.activity())

    def add_params(self, values: Mapping[str, Any]) -> None:
        """Those that a framework reports. They outlast a `set_params` that does not know of them."""
        self._added_params |= values
        self._change_params(self.params.with_values(values))

    def set_params(self, values: Mapping[str, Any]) -> None:
        values = {**values, **{key: value for key, value in self._added_params.items() if key not in values}}
        self._change_params(FrozenParams({}, {}).with_values(values))

    def _change_params(self, frozen: FrozenParams) -> None:
        if not self._lease.is_owner:
            return
        if self._in_use[1] != self.activity():
            self._in_use = (self.params, self.activity())
        self._replace_params(frozen)

    def warn_of_late_differences(self, values: Mapping[str, Any]) -> None:
        """In a resume's set-up. Parameters that come after the start had no say in which run was continued."""
        at_start = params_at_start(self._lease.manifest)
        stored = {key: value for key, value in self.params.as_json.items() if key in values and key not in at_start}
        changed = params.differences(stored, params.to_json({key: values[key] for key in stored}))
        if changed := [key for key in changed if not self._request.is_free_to_change(key)]:
            self._warn_once(
                "late parameters",
                f"the run continues with other values for: {first_of(changed)}. Set them before the run starts, "
                "so that a change starts a new one, or name them in may_change.",
            )

    def undo_unused_params(self, but: Collection[str] = ()) -> None:
        """In a loop over seeds, the next run's parameters are set while this one is still open."""
        if self._in_use[1] != self.activity():
            return
        used = self._in_use[0]
        if kept := {key: value for key, value in self.params.as_json.items() if key in but}:
            pickled = {key: value for key, value in self.params.pickled.items() if key in kept}
            used = FrozenParams(used.as_json | kept, used.pickled | pickled)
            self._in_use = (used, self.activity())
        self._replace_params(used)

    def activity(self) -> tuple[int, int]:
        """Changes whenever the run does something."""
        return self._folder.recorder.rows_written, self._archives_written

    def _replace_params(self, frozen: FrozenParams) -> None:
        earlier, self.params = self.params, frozen
        if params.differences(earlier.as_json, frozen.as_json):
            # resume="auto" must find the run by what the script passes, not by what it changes later.
            at_start = self._lease.manifest.get("params_at_start", earlier.as_json)
            self._lease.update({"params": frozen.as_json, "params_at_start": at_start})
            self._folder.set_params(params.from_json(frozen.as_json))
            self._params_are_written = False
            self.retry()

    def pack_custom_data(self) -> archive.Packed:
        return archive.pack(self.custom_data, self._warn_once)

    def write_archive(self, custom_data: archive.Packed | None = None) -> None:
        if not self._lease.is_owner:
            return
        request = self._request
        self._archives_written += 1
        self._unwritten_archive = archive.tester_state(
            self._paths,
            request.task,
            self._folder.recorder.clock.time,
            self.params.pickled,
            request.name_by,
            self.pack_custom_data() if custom_data is None else custom_data,
            request.config.framework,
        )
        self.retry()

    def retry(self) -> None:
        is_current = self._params_are_written and not self._unwritten_archive
        if is_current or not self._lease.is_owner or self._lease.is_lost:
            return
        with self._folder.recorder.lock:
            try:
                if not self._params_are_written:
                    for directory in (self._paths.log, self._paths.directory("hyperparameter")):
                        write_json(directory / PARAMETER_FILE, self.params.as_json)
                    self._params_are_written = True
                if state := self._unwritten_archive:
                    archive.write_archive(self._paths.archive, state)
                    self._unwritten_archive = None
            except OSError as error:
                self._warn_once.cannot_write("the archive or parameter.json", error)


class LiveParams:
    """`run.params`: a plain dict, so that any library can take it, whose assignments reach the run's files."""

    def __init__(self, description: Description, observers: Observers, status: Status) -> None:
        self._description = description
        self._observers = observers
        self._status = status
        self._lock = fork_safe_lock()
        #: What the script was last given, and how that looked when it was last stored.
        self._lent: dict[str, Any] = {}
        self._seen: dict[str, Any] = {}
        self._lent_keys: set[str] = set()
        self._was_asked_for = False
        observers.on_heartbeat.add(self.store)
        observers.before_end.add(self.store)

    def lend(self) -> dict[str, Any]:
        """What the script takes out of the dict, as with `pop`, stays in the run, and is in the next dict."""
        with self._lock:
            self.store()
            if not self._lent.keys() == self._lent_keys == self._description.values.keys():
                self._complete()
            self._observers.on_row.add(self._store_if_asked_for)
            self._was_asked_for = True
            return self._lent

    def store(self, *_: object) -> None:
        with self._lock:
            if not _assignments(self._seen, self._lent):
                return
            # Again on a copy, as another thread may be assigning.
            now = copy_containers(self._lent)
            changes = _assignments(self._seen, now)
            stored = params.overlay(self._seen, changes)
            self._seen = now
            self._description.values.update({key: self._lent.get(key, now[key]) for key in changes})
            if self._status.is_open:
                self._description.add_params({key: stored[key] for key in changes})

    def _complete(self) -> None:
        if self._lent_keys - self._lent.keys():
            self._lent, self._seen = {}, {}
        new = {key: value for key, value in self._description.values.items() if key not in self._lent}
        self._lent |= new
        self._seen |= copy_containers(new)
        self._lent_keys = set(self._lent)

    def _store_if_asked_for(self, row: object) -> None:
        if self._was_asked_for:
            self._was_asked_for = False
            self.store()


def copy_containers(value: Any, depth: int = 0) -> Any:
    """Of the dicts and lists only."""
    if type(value) is list:
        return value.copy()
    if type(value) is not dict or depth > params.MAX_DEPTH:
        return value
    return {key: item if item is value else copy_containers(item, depth + 1) for key, item in list(value.items())}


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
