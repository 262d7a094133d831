"""What a tester holds for the program and stores with the run: parameters and custom data."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping, MutableMapping
from typing import Any

from rla.errors import ConfigError
from rla.run.origins.contents import undeclared_attributes
from rla.run.reporting.frames import calling_line
from rla.run.request import as_keys
from rla.run.saving import custom_data
from rla.singleton.jobs import Jobs
from rla.singleton.places import Places
from rla.store import params


class Values(Places):
    def __init__(self) -> None:
        super().__init__()
        self.custom_data: dict[Any, Any] = {}
        self._hyper_param: dict[str, Any] = {}
        self._shared_params: dict[str, Any] = {}
        self._record_params: list[str] = []
        self._jobs = Jobs()
        self._unstored: dict[str, Any] = {}
        self._is_programs_dict = False
        #: The open run's activity when the tester was configured for the next.
        self._left_at: tuple[int, int] | None = None

    @property
    def hyper_param(self) -> dict[str, Any]:
        """May be changed in place, or assigned. An assigned dict or namespace stays shared with the program."""
        return self._hyper_param

    @hyper_param.setter
    def hyper_param(self, values: Any) -> None:
        fields = params.as_dict(values)
        shared: Any = values if isinstance(values, Mapping) else getattr(values, "__dict__", None)
        self._hyper_param = shared if isinstance(shared, MutableMapping) and len(shared) == len(fields) else fields  # type: ignore[assignment]
        self._is_programs_dict = True
        self._jobs.note_call(calling_line(), fields)
        self._share_state()

    def set_hyper_param(self, source: Any = None, /, **values: Any) -> None:
        """Adds keywords, or what `rla.start` takes as parameters. In a started run, its files follow."""
        values, line = params.as_dict(source) | values, calling_line()
        if source is not None:
            self._unstored = undeclared_attributes(source)
        self._jobs.note_call(line, values)
        self._jobs.note_replaced(line, values, self.hyper_param)
        core = self._core
        if core and core.is_open and core.resumption and not (core.is_at_fork_point or self._jobs.has_next_begun):
            core.description.warn_of_late_differences(values)
        self.hyper_param.update(values)
        self._share_state()

    def update_hyper_param(self, k: str, v: Any) -> None:
        self._jobs.note_call(calling_line(), [str(k)])
        self.hyper_param[str(k)] = v
        self._share_state()

    def add_record_param(self, keys: str | Iterable[str]) -> None:
        """Parameters for the directory name. A dotted key reaches into a nested one."""
        self._record_params = as_keys([*self._record_params, *as_keys(keys)])

    def clear_record_param(self) -> None:
        self._record_params = []

    @property
    def hyper_param_record(self) -> list[str]:
        """`key=value` for each parameter in the directory name."""
        return [f"{key}={value}" for key, value in self._labels().items()]

    @hyper_param_record.setter
    def hyper_param_record(self, labels: Iterable[str]) -> None:
        self._record_params = as_keys(label.partition("=")[0] for label in labels)

    def feed_hyper_params_to_tb(self, metric_dict: Any = None) -> None:
        """Stores direct changes to `hyper_param` now. TensorBoard's HParams lists every metric by itself."""
        self._share_state()

    def print_args(self) -> None:
        for key, value in sorted(params.flatten(params.from_json(params.to_json(self.hyper_param))).items()):
            self._recorder.text.backup(f"{key}: {value}")

    def add_custom_data(self, key: Any, data: Any, dtype: type = list, max_len: int = -1, mode: str = "append") -> None:
        """With `dtype` list or deque, appends and keeps the last `max_len`. Otherwise, or with "replace", sets."""
        custom_data.add(self.custom_data, key, data, dtype, max_len, mode)

    def get_custom_data(self, key: Any) -> Any:
        return self.custom_data.get(key)

    def print_custom_data(self, key: Any, prefix: str = "") -> None:
        """Adds the values' mean to the pending row."""
        self._recorder.record(f"{prefix}{key}", custom_data.mean(self.custom_data, key))

    def clear_custom_data(self, key: Any) -> None:
        self.custom_data.pop(key, None)

    def serialize_object_and_save(self) -> None:
        core = self._open_run("serialize_object_and_save()")
        self._share_state()
        core.description.write_archive()

    def _labels(self) -> dict[str, Any]:
        """The recorded parameters that exist."""
        known, labels = params.from_json(params.to_json(self.hyper_param)), dict[str, Any]()
        for key in self._record_params:
            with contextlib.suppress(ConfigError):
                labels.update(params.select(known, [key]))
        return labels

    def _keys_for_name(self) -> list[str]:
        """RLAssistant passes over a dotted key that leads nowhere, so its projects have such keys."""
        labels = self._labels()
        astray = [key for key in self._record_params if "." in key and key not in labels]
        for key in astray:
            self._recorder.text.warn(f"there is no parameter {key!r}, so the run's name goes without it.")
        return [key for key in self._record_params if key not in astray]

    def _leave_params(self) -> None:
        """From here on, parameters are the next run's, unless the open one does something more."""
        if self._core and self._core.is_open:
            with self._core.folder.recorder.lock:
                self._core.description.undo_unused_params(but=self._jobs.added_by_last)
                self._left_at = self._core.description.activity()

    def _take_back_params(self, last_job: Collection[str]) -> None:
        if self._is_programs_dict:
            return
        had = set(self.hyper_param)
        self._jobs.take_back(self.hyper_param, last_job)
        gone = had - self.hyper_param.keys()
        self._record_params = [key for key in self._record_params if key.partition(".")[0] not in gone]

    def _share_state(self) -> None:
        """Programs also assign and change `hyper_param` and `custom_data` directly."""
        if self._core and self._core.is_open:
            with self._core.folder.recorder.lock:
                self._core.description.custom_data = self.custom_data
                self._shared_params = params.as_dict(self.hyper_param)
                if self._left_at != self._core.description.activity():
                    self._core.description.set_params(self._shared_params)

    def _share_changed_params(self) -> None:
        """At each heartbeat, so that a kill loses no assignment. It compares identities, which costs nothing."""
        now, before = dict(self.hyper_param), self._shared_params
        if type(self.hyper_param) is dict and (
            len(now) != len(before) or any(now[k] is not before.get(k) for k in now)
        ):
            self._share_state()
