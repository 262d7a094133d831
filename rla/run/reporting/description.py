"""The files that describe a run and change with it: its parameters and its archive."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rla.metrics.log_folder import LogFolder
from rla.run.reporting.heartbeat import ManifestKeeper
from rla.run.request import RunRequest
from rla.store import archive, params
from rla.store.manifest import PARAMETER_FILE, params_at_start, write_json
from rla.store.paths import RunPaths
from rla.text.notices import first_of


class FrozenParams(NamedTuple):
    as_json: dict[str, Any]
    pickled: archive.Packed

    def with_values(self, values: Mapping[str, Any]) -> FrozenParams:
        return FrozenParams(self.as_json | params.to_json(values), self.pickled | archive.pack_params(values))


class Description:
    """Failures to write cost a warning, and `retry` makes up for them."""

    def __init__(
        self,
        paths: RunPaths,
        request: RunRequest,
        values: Mapping[str, Any],
        keeper: ManifestKeeper,
        folder: LogFolder,
    ) -> None:
        self.custom_data: dict[Any, Any] = {}
        self._paths = paths
        self._request = request
        self._keeper = keeper
        self._folder = folder
        self._warn_once = folder.text.warn_once
        self._unwritten_archive: dict[str, Any] | None = None
        self._archives_written = 0
        self._params_are_written = False
        self._added_params: dict[str, Any] = {}
        self.params = FrozenParams(keeper.manifest["params"], archive.pack_params(values))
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
        if self._in_use[1] != self.activity():
            self._in_use = (self.params, self.activity())
        self._replace_params(frozen)

    def warn_of_late_differences(self, values: Mapping[str, Any]) -> None:
        """In a resume's set-up. Parameters that come after the start had no say in which run was continued."""
        at_start = params_at_start(self._keeper.manifest)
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
            at_start = self._keeper.manifest.get("params_at_start", earlier.as_json)
            self._keeper.update(params=frozen.as_json, params_at_start=at_start)
            self._folder.set_params(params.from_json(frozen.as_json))
            self._params_are_written = False
            self.retry()

    def pack_custom_data(self) -> archive.Packed:
        return archive.pack(self.custom_data, self._warn_once)

    def write_archive(self, custom_data: archive.Packed | None = None) -> None:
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
        if (self._params_are_written and not self._unwritten_archive) or self._keeper.is_displaced:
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
