"""The singleton: collects a run's settings call by call, then forwards to the run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from rla.config import ConfigSource, load_config
from rla.errors import ConfigError, StorageError, UsageError
from rla.metrics.clock import Pace, TimeStepHolder
from rla.metrics.recorder import RowCallback
from rla.run import current
from rla.run.core import RunCore
from rla.run.entry import enter_run
from rla.run.reporting import frames, scope
from rla.run.request import RunReference, RunRequest, as_keys
from rla.singleton.measurements import Measurements
from rla.singleton.savers import Savers
from rla.snapshot.selection import SourceOptions
from rla.store import archive, finder, params
from rla.store.manifest import check_version
from rla.store.paths import DEFAULT_ROOT, PathLike, RunPaths, absolute, task_folder
from rla.stored import legacy

__all__ = ["Tester", "exp_manager", "tester"]


class Tester(Savers, Measurements):
    """Use the instance `rla.tester`. Other instances come from `load_tester` and only read."""

    __test__ = False  # not one of pytest's test classes

    def __init__(self) -> None:
        super().__init__()
        self.time_step_holder = TimeStepHolder()
        self.is_master_node = False
        self._config = load_config()
        self._source = SourceOptions()
        self._callback: RowCallback | None = None
        self._is_configured_anew = False

    def __repr__(self) -> str:
        return f"<Tester {self.task_name or 'not configured'}{f' {self._paths.record_date}' if self._paths else ''}>"

    # Before the run

    def configure(
        self,
        task_name: str | None = None,
        private_config_path: ConfigSource = None,
        log_root: PathLike | None = None,
        data_root: PathLike | None = None,
        ignore_file_path: PathLike | None = None,
        run_file: PathLike | Iterable[PathLike] | None = None,
        *,
        code_root: PathLike | None = None,
        is_master_node: bool = False,
        log_callback_fn: RowCallback | None = None,
        task_table_name: str | None = None,
        rla_config: ConfigSource = None,
    ) -> None:
        """Settings for the next `log_files_gen()`. Creates nothing.

        Source paths are relative to `code_root`, by default the config's folder. The data root is relative
        to the working directory.
        """
        task = _one_of(task_name=task_name, task_table_name=task_table_name)
        if task is None:
            raise ConfigError("configure needs a task name, such as tester.configure('cartpole').")
        task_folder(task)
        roots = {"log_root": log_root, "data_root": data_root}
        root = _one_of(**{name: absolute(path) for name, path in roots.items() if path is not None})
        self._config = load_config(_one_of(private_config_path=private_config_path, rla_config=rla_config))
        self.task_name, self._root, self._callback = task, root or absolute(DEFAULT_ROOT), log_callback_fn
        self.is_master_node = is_master_node
        self._jobs.note_call(frames.calling_line())
        self._is_configured_anew = True
        self._leave_params()
        run_files = [run_file] if isinstance(run_file, str | os.PathLike) else list(run_file or ())
        self._source = SourceOptions(None if code_root is None else absolute(code_root), run_files, ignore_file_path)

    @property
    def private_config(self) -> dict[str, Any]:
        return self._config.values

    @private_config.setter
    def private_config(self, config: ConfigSource) -> None:
        self._config = load_config(config)

    # Starting and ending

    def log_files_gen(
        self,
        resume: RunReference | None = None,
        *,
        fork: RunReference | None = None,
        fork_at: str | int = "latest",
        ranks: str | None = None,
        may_change: str | Iterable[str] = (),
    ) -> None:
        """Starts the run. A second call finishes it and starts another. The arguments are those of `rla.start`."""
        if self.task_name is None or self._root is None:
            raise UsageError("log_files_gen() needs a task. Call tester.configure(task_name, ...) first.")
        clock = self.time_step_holder
        if self._core is not None:
            self._end_last_run(self._core)
            clock.time, clock.is_driven, self.custom_data = 0, False, {}
        values = params.as_dict(self.hyper_param)
        self._jobs.note_start(values)
        self._left_at, self._is_configured_anew = None, False
        request = RunRequest(
            self.task_name,
            values,
            self._root,
            self._config,
            self._keys_for_name() if fork is None else self._record_params,
            self._source,
            resume,
            fork,
            fork_at,
            self.is_master_node,
            tuple(as_keys(may_change)),
            is_singleton=True,
            unstored=self._unstored,
        )
        core = enter_run(request, clock, self._callback, self.custom_data, ranks)
        self._core, self._paths, self._root, self._assigned = core, core.paths, core.paths.root, {}
        for key, value in core.params.items():
            if key not in values or values[key] is not value:
                self.hyper_param[key] = value
        self._shared_params = dict(self.hyper_param)
        self._set_up_saver(core)
        core.before_end.append(self._share_state)
        core.on_beat.append(self._share_changed_params)
        current.follow(core)
        self._pace = Pace(starts_from_zero=core.resumed_from is None)

    def _end_last_run(self, core: RunCore) -> None:
        if core.is_open:
            core.before_end.remove(self._share_state)
            self._leave_params()
            scope.make_way()
            core.end()
        # A later phase of one job may still need what the earlier one found out.
        is_next_job = self._is_configured_anew and self._jobs.has_next_begun
        self._take_back_params(core.description.params.as_json if is_next_job else ())

    def finish(self) -> None:
        """Ends the run now. Exit does this too."""
        core = self._open_run("finish()", may_have_ended=True)
        core.end(core.scope.error_in_flight())

    @property
    def resumed_from(self) -> int | None:
        """The step of the checkpoint that `log_files_gen` went back to, if any. `load_checkpoint()` returns it."""
        return self._open_run("resumed_from", may_have_ended=True).resumed_from

    def sync_log_file(self, skip_error: bool = False) -> None:
        """Brings the remote up to date, unless `SEND_LOG_FILE` is off or this is the master node.

        Raises SyncError, or with `skip_error` warns.
        """
        self._located("sync_log_file()")
        if self._core:
            self._core.send_now(skip_error)

    # The archive

    @classmethod
    def load_tester(cls, record_date: str | datetime, task_name: str, log_root: PathLike) -> Tester:
        """The archived tester, pointing at `log_root`. Runs a pickle: load only what you trust."""
        paths = finder.find_archived(absolute(log_root), task_name, record_date)
        if legacy.has_legacy_archive(paths):
            loaded = cls()
            loaded.__setstate__(legacy.tester_state(paths))
        else:
            loaded = archive.read_archive(paths.archive)
        if not isinstance(loaded, Tester):
            raise StorageError(f"{paths.archive} is not an archive that rla wrote.")
        loaded._paths, loaded._root, loaded.task_name = paths, paths.root, task_name
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        return archive.tester_state(
            self._paths,
            self.task_name,
            self.time_step_holder.time,
            archive.pack(self.hyper_param),
            self._record_params,
            archive.pack(self.custom_data),
            self._config.framework,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "time_step_holder" in state:
            # A bare `dill.load` of RLAssistant's pickle, which finds this class under the name that it stored.
            from rla.stored.legacy.loading import converted

            state = converted(state)
        check_version(state.get("format_version"), Path("The archive"))
        Tester.__init__(self)
        self.task_name, self._record_params = state["task"], state["record_params"]
        self.hyper_param, self.custom_data = (
            archive.unpack(state["hyper_param"]),
            archive.unpack(state["custom_data"]),
        )
        self.time_step_holder.set_time(state["step"])
        self._config = load_config({"DL_FRAMEWORK": state["framework"]})
        if state["location"]:
            root, *rest = state["location"]
            self._root = Path(root)
            self._paths = RunPaths(self._root, *rest)


def _one_of(**spellings: Any) -> Any:
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1 and given[0] != given[1]:
        raise ConfigError(f"{' and '.join(spellings)} are the same setting, but they differ. Pass one.")
    return given[0] if given else None


tester = exp_manager = Tester()
tester.time_step_holder = current.clock
# `rla.tester` is the instance, which hides this module from `import rla.tester as module`.
vars(tester).update(Tester=Tester, tester=tester, exp_manager=tester)
