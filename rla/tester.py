"""The singleton: collects a run's settings call by call, then forwards to the run."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping
from datetime import datetime
from pathlib import Path
from typing import Any

from rla.checkpoints import formats, loading
from rla.checkpoints.listing import DEFAULT_NAME
from rla.checkpoints.retention import Retention, as_score, given_rules
from rla.checkpoints.tf import SessionSaver
from rla.config import ConfigSource, load_config
from rla.errors import ConfigError, StorageError, UsageError, did_you_mean
from rla.metrics.board_writer import BoardWriter, record_summary_scalars
from rla.metrics.clock import Pace, TimeStepHolder
from rla.metrics.recorder import Recorder
from rla.metrics.text_log import INFO
from rla.metrics.values import as_array
from rla.monitor import memory, timers
from rla.run import current, scope
from rla.run.jobs import Jobs
from rla.run.lifecycle import OpenRun
from rla.run.observers import Observer, RowCallback, as_observers
from rla.run.opening.contents import undeclared_attributes
from rla.run.request import RunReference, RunRequest, as_keys
from rla.run.starting import open_run
from rla.runtime import extras, frames
from rla.snapshot.selection import SourceOptions
from rla.store import archive, batches, finder, params
from rla.store.manifest import check_version
from rla.store.paths import DEFAULT_ROOT, PathLike, RunPaths, absolute, parse_record_date, task_folder
from rla.stored import legacy, naming
from rla.stored.reading.notes import as_name, as_tags
from rla.text.tables import format_bytes

__all__ = ["Tester", "exp_manager", "tester"]


class _NotYetError(UsageError, AttributeError):
    """Programs ask `hasattr(tester, "log_dir")` to learn whether a run has started."""


class _Directory:
    """A run's directory as text that ends in a separator. RLAssistant's users may also assign it."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __get__(self, tester: Tester | None, owner: type | None = None) -> str:
        if tester is None:
            return self  # type: ignore[return-value]
        if assigned := tester._assigned.get(self._kind):
            return os.path.join(assigned, "")
        paths = tester._located(f"{self._kind}_dir")
        if tester._run is None and self._kind in ("code", "checkpoint"):
            paths = batches.shared_paths(paths)
        return os.path.join(paths.directory(self._kind), "")

    def __set__(self, tester: Tester, path: PathLike) -> None:
        tester._assigned[self._kind] = absolute(path)
        if tester._run and tester._run.status.is_open and absolute(path) != tester._run.paths.directory(self._kind):
            tester._recorder.text.warn_once(
                ("assigned", self._kind),
                f"tester.{self._kind}_dir was assigned, but rla goes on writing to the run's own directory. "
                "To store runs elsewhere, pass data_root to configure.",
            )


class Tester:
    """Use the instance `rla.tester`. Other instances come from `load_tester` and only read."""

    __test__ = False  # not one of pytest's test classes

    def __init__(self) -> None:
        self.task_name: str | None = None
        self.time_step_holder = TimeStepHolder()
        self.is_master_node = False
        self.custom_data: dict[Any, Any] = {}
        self._config = load_config()
        self._source = SourceOptions()
        self._observers: tuple[Observer, ...] = ()
        self._name: str | None = None
        self._tags: tuple[str, ...] = ()
        self._retention: dict[str, Any] = {}
        self._sessions = SessionSaver(None)
        self._pace = Pace(starts_from_zero=True)

        self._root: Path | None = None
        self._paths: RunPaths | None = None
        self._assigned: dict[str, Path] = {}
        #: None until the start, and in a loaded tester.
        self._run: OpenRun | None = None

        self._hyper_param: dict[str, Any] = {}
        self._shared_params: dict[str, Any] = {}
        self._record_params: list[str] = []
        self._unstored: dict[str, Any] = {}
        self._is_programs_dict = False
        self._jobs = Jobs()
        self._is_configured_anew = False
        #: The open run's activity when the tester was configured for the next.
        self._left_at: tuple[int, int] | None = None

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
        log_callback_fn: Callable[[dict[str, Any]], object] | None = None,
        task_table_name: str | None = None,
        rla_config: ConfigSource = None,
        name: str | None = None,
        tags: str | Iterable[str] = (),
    ) -> None:
        """Settings for the next `log_files_gen()`. Creates nothing.

        Source paths are relative to `code_root`, by default the config's folder. The data root is relative
        to the working directory. `name` and `tags` label the run, as in `rla.start`.
        """
        task = _one_of(task_name=task_name, task_table_name=task_table_name)
        if task is None:
            raise ConfigError("configure needs a task name, such as tester.configure('cartpole').")
        task_folder(task)
        self._name, self._tags = as_name(name), as_tags(tags)
        roots = {"log_root": log_root, "data_root": data_root}
        root = _one_of(**{name: absolute(path) for name, path in roots.items() if path is not None})
        self._config = load_config(_one_of(private_config_path=private_config_path, rla_config=rla_config))
        self.task_name = task
        self._root = root or absolute(DEFAULT_ROOT)
        self._observers = (RowCallback(log_callback_fn),) if log_callback_fn else ()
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
        observers: Iterable[Observer] = (),
    ) -> None:
        """Starts the run. A second call finishes it and starts another. The arguments are those of `rla.start`."""
        if self.task_name is None or self._root is None:
            raise UsageError("log_files_gen() needs a task. Call tester.configure(task_name, ...) first.")
        clock = self.time_step_holder
        observers = as_observers(observers)
        if self._run is not None:
            self._end_last_run(self._run)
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
            ranks,
            observers=(*self._observers, *observers),
            is_master_node=self.is_master_node,
            may_change=tuple(as_keys(may_change)),
            is_singleton=True,
            unstored=self._unstored,
            name=self._name,
            tags=self._tags,
        )
        run = open_run(request, clock, self.custom_data)
        self._run = run
        self._paths, self._root = run.paths, run.paths.root
        self._assigned = {}
        for key, value in run.description.values.items():
            if key not in values or values[key] is not value:
                self.hyper_param[key] = value
        self._shared_params = dict(self.hyper_param)
        self._set_up_saver(run)
        run.observers.before_end.add(self._share_state)
        run.observers.on_heartbeat.add(self._share_changed_params)
        self._pace = Pace(starts_from_zero=run.resume.resumed_from is None)

    def _end_last_run(self, run: OpenRun) -> None:
        if run.status.is_open:
            run.observers.before_end.remove(self._share_state)
            self._leave_params()
            scope.make_way()
            run.end()
        # A later phase of one job may still need what the earlier one found out.
        is_next_job = self._is_configured_anew and self._jobs.has_next_begun
        self._take_back_params(run.description.params.as_json if is_next_job else ())

    def finish(self) -> None:
        """Ends the run now. Exit does this too."""
        run = self._own_run("finish()", may_have_ended=True)
        run.end(run.scope.error_in_flight())

    @property
    def resumed_from(self) -> int | None:
        """The step of the checkpoint that `log_files_gen` went back to, if any. `load_checkpoint()` returns it."""
        return self._own_run("resumed_from", may_have_ended=True).resume.resumed_from

    def sync_log_file(self, skip_error: bool = False) -> None:
        """Brings the remote up to date, unless `SEND_LOG_FILE` is off or this is the master node.

        Raises SyncError, or with `skip_error` warns.
        """
        self._located("sync_log_file()")
        if self._run:
            self._run.send_now(skip_error)

    # Parameters and custom data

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
        self._jobs.note_call(frames.calling_line(), fields)
        self._share_state()

    def set_hyper_param(self, source: Any = None, /, **values: Any) -> None:
        """Adds keywords, or what `rla.start` takes as parameters. In a started run, its files follow."""
        values, line = params.as_dict(source) | values, frames.calling_line()
        if source is not None:
            self._unstored = undeclared_attributes(source)
        self._jobs.note_call(line, values)
        self._jobs.note_replaced(line, values, self.hyper_param)
        run = self._run
        is_replaying = run and run.status.is_open and run.resume.is_replaying and not run.resume.is_at_fork_point
        if run and is_replaying and not self._jobs.has_next_begun:
            run.description.warn_of_late_differences(values)
        self.hyper_param.update(values)
        self._share_state()

    def update_hyper_param(self, k: str, v: Any) -> None:
        self._jobs.note_call(frames.calling_line(), [str(k)])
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
        if mode not in ("append", "replace"):
            raise ConfigError(f"mode must be 'append' or 'replace', not {mode!r}.")
        if mode == "replace" or not (isinstance(dtype, type) and issubclass(dtype, list | deque)):
            self.custom_data[key] = data
            return
        limit = max_len if max_len and max_len > 0 else None
        values = self.custom_data.setdefault(key, deque(maxlen=limit) if issubclass(dtype, deque) else [])
        if not isinstance(values, list | deque):
            raise UsageError(f"The custom data {key!r} is one value, so nothing can be appended. Pass mode='replace'.")
        values.append(data)
        while limit and len(values) > limit:
            del values[0]

    def get_custom_data(self, key: Any) -> Any:
        return self.custom_data.get(key)

    def print_custom_data(self, key: Any, prefix: str = "") -> None:
        """Adds the values' mean to the pending row."""
        self._recorder.record(f"{prefix}{key}", _mean(self.custom_data, key))

    def clear_custom_data(self, key: Any) -> None:
        self.custom_data.pop(key, None)

    def serialize_object_and_save(self) -> None:
        run = self._own_run("serialize_object_and_save()")
        self._share_state()
        run.description.write_archive()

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
        if self._run and self._run.status.is_open:
            with self._run.folder.recorder.lock:
                self._run.description.undo_unused_params(but=self._jobs.added_by_last)
                self._left_at = self._run.description.activity()

    def _take_back_params(self, last_job: Collection[str]) -> None:
        if self._is_programs_dict:
            return
        had = set(self.hyper_param)
        self._jobs.take_back(self.hyper_param, last_job)
        gone = had - self.hyper_param.keys()
        self._record_params = [key for key in self._record_params if key.partition(".")[0] not in gone]

    def _share_state(self, *_: object) -> None:
        """Programs also assign and change `hyper_param` and `custom_data` directly."""
        if self._run and self._run.status.is_open:
            with self._run.folder.recorder.lock:
                self._run.description.custom_data = self.custom_data
                self._shared_params = params.as_dict(self.hyper_param)
                if self._left_at != self._run.description.activity():
                    self._run.description.set_params(self._shared_params)

    def _share_changed_params(self) -> None:
        """At each heartbeat, so that a kill loses no assignment. It compares identities, which costs nothing."""
        now, before = dict(self.hyper_param), self._shared_params
        if type(self.hyper_param) is dict and (
            len(now) != len(before) or any(now[k] is not before.get(k) for k in now)
        ):
            self._share_state()

    # Checkpoints

    def new_saver(
        self,
        max_to_keep: int | None,
        var_prefix: str | None = None,
        verbose: bool = False,
        *,
        best: str | None = None,
        keep_every: int | None = None,
    ) -> None:
        """None or 0 keeps all. `var_prefix` picks TF1 variables. `best` and `keep_every` are those of `rla.start`.

        `verbose` logs which TF1 variables are picked.
        """
        self._retention = given_rules("max_to_keep", max_to_keep, best, keep_every)
        self._sessions = SessionSaver(var_prefix)
        self._sessions.prepare()
        if verbose:
            pick_variables(var_prefix, self._recorder)
        if self._run:
            self._set_up_saver(self._run)

    def save_checkpoint(
        self,
        model_dict: Any = None,
        related_variable: Mapping[Any, Any] | None = None,
        checkpoint_name: str = DEFAULT_NAME,
        *,
        score: Any = None,
    ) -> None:
        """Saves at the current step; on disk when it returns. Without `model_dict`, saves the default TF1 session."""
        run = self._own_run("save_checkpoint()")
        self._share_state()
        if run.probe:
            run.probe.note_saving(checkpoint_name, model_dict)
        run.checkpointer.save_object(model_dict, checkpoint_name, params.as_dict(related_variable), as_score(score))

    def load_checkpoint(
        self,
        ckp_index: int | str | None = None,
        checkpoint_name: str = DEFAULT_NAME,
        *,
        into: Mapping[str, Any] | None = None,
        map_location: Any = None,
    ) -> tuple[int, Any]:
        """`(step, object)` for a step, "best", or by default the newest. Runs a pickle: load only what you trust.

        The objects of `into` are restored in place, by name, and TF1 variables into the default session.
        `map_location` says where the returned tensors go, as in `torch.load`.
        """
        paths, folder = self._located("load_checkpoint()"), Path(self.checkpoint_dir)
        if self._run and self._run.paths.checkpoint == folder:
            may_resume = self._run.status.is_open
            return self._run.checkpointer.load_object(checkpoint_name, ckp_index, into, map_location, may_resume)
        checkpoint, payload = loading.load(
            folder,
            checkpoint_name,
            ckp_index,
            lambda found: formats.read(found, into, self._sessions, map_location=map_location),
            legacy.checkpoint_scanner(paths) if folder == paths.checkpoint else legacy.scan_either_kind,
        )
        return checkpoint.step, payload

    def _set_up_saver(self, run: OpenRun) -> None:
        run.checkpointer.set_retention(self._retention, Retention())
        run.checkpointer.sessions = self._sessions

    # Timers, rates and summaries

    def time_record(self, name: str) -> None:
        timers.time_record(name)

    def time_record_end(self, name: str) -> None:
        timers.time_record_end(name)

    def update_fph(self, cum_epochs: float) -> None:
        """Records `fph`, epochs per hour, and dumps the row."""
        if (rate := self._pace.per_hour(float(cum_epochs))) is not None:
            self._recorder.record("fph", rate)
            self._recorder.dump()

    @property
    def writer(self) -> BoardWriter:
        return BoardWriter(self._own_run("writer").folder.recorder)

    def add_summary_to_logger(self, summary: Any, name: str = "", simple_val: bool = False, freq: int = 20) -> None:
        """A serialised TensorFlow summary goes to TensorBoard once per `freq` steps.

        With `simple_val`, its scalars are logged as a row instead, as `<name>/<tag>`.
        """
        if simple_val:
            record_summary_scalars(self._recorder, summary, name)
            self._recorder.dump()
        elif self._recorder.is_due(f"$rla summary {name}", freq):
            self.writer.add_summary(summary)

    def add_graph(self, sess: Any) -> None:
        self.writer.add_graph(sess)

    def print_large_memory_variable(self) -> None:
        """The caller's ten largest variables, to the log and TensorBoard."""
        caller = sys._getframe(1)
        largest = memory.largest({**caller.f_globals, **caller.f_locals})
        lines = [f"{name}: {format_bytes(size)}" for name, size in largest]
        self._recorder.text.message(INFO, "\n  ".join(["Largest variables:", *lines]))
        BoardWriter(self._recorder).add_text("large_memory", "  \n".join(lines))

    # Where the run's files are

    @property
    def data_root(self) -> str:
        if self._root is None:
            raise _NotYetError("There is no data root yet. Call tester.configure(task_name, ...) first.")
        return str(self._root)

    @data_root.setter
    def data_root(self, root: PathLike) -> None:
        self._root = absolute(root)

    @property
    def record_date(self) -> datetime:
        moment = parse_record_date(self._located("record_date").record_date)
        assert moment is not None
        return moment

    log_dir = _Directory("log")
    code_dir = _Directory("code")
    checkpoint_dir = _Directory("checkpoint")
    results_dir = _Directory("results")
    tmp_data_dir = _Directory("tmp_data")
    hyperparameter_dir = _Directory("hyperparameter")

    @property
    def pkl_dir(self) -> str:
        return os.path.join(self._located("pkl_dir").archive.parent, "")

    @property
    def pkl_file(self) -> str:
        return str(self._located("pkl_file").archive)

    def print_log_dir(self) -> None:
        for name in (
            "log_dir",
            "code_dir",
            "checkpoint_dir",
            "results_dir",
            "tmp_data_dir",
            "hyperparameter_dir",
            "pkl_file",
        ):
            self._recorder.text.message(INFO, f"{name}: {getattr(self, name)}")

    @staticmethod
    def log_file_finder(
        record_date: str | datetime, task_name: str, file_root: PathLike, log_type: str = "dir"
    ) -> tuple[str, str]:
        """`(day directory, entry name)` of a run under one kind's root, such as `runs/checkpoint`."""
        if log_type not in ("dir", "files"):
            raise ConfigError(f"log_type must be 'dir' or 'files', not {log_type!r}.")
        kind_root = absolute(file_root)
        day, name = finder.find_entry(kind_root, task_name, record_date, directories=log_type == "dir")
        return str(kind_root / task_folder(task_name) / day), name

    def update_log_files_location(self, root: PathLike) -> None:
        """Points the tester at a data root to which its run was moved or copied."""
        paths, new_root = self._located("update_log_files_location()"), absolute(root)
        if new_root != paths.root and self._run and self._run.status.is_open:
            raise UsageError("A run cannot move while it is being written. Call tester.finish() first.")
        self._paths, self._root = finder.find_run(new_root, paths.task_folder, paths.record_date), new_root
        self._assigned = {}

    # RLAssistant's spellings

    root = data_root
    hyparameter_dir = hyperparameter_dir

    @property
    def task_table_name(self) -> str | None:
        return self.task_name

    @task_table_name.setter
    def task_table_name(self, name: str) -> None:
        self.task_name = name

    @property
    def _recorder(self) -> Recorder:
        return self._run.folder.recorder if self._run and not self._run.status.has_ended else current.recorder

    def _located(self, what: str) -> RunPaths:
        if self._paths is None:
            missing = "tester.log_files_gen()" if self.task_name else "tester.configure(...) and tester.log_files_gen()"
            raise _NotYetError(f"tester.{what} needs a started run. Call {missing} first.")
        return self._paths

    def _own_run(self, what: str, may_have_ended: bool = False) -> OpenRun:
        self._located(what)
        if self._run is None:
            raise UsageError(
                f"tester.{what} needs a run of its own, and a loaded tester only reads. "
                "Call log_files_gen(resume=...) first."
            )
        if not may_have_ended:
            self._run.status.check_not_ended(f"tester.{what}")
        return self._run

    # The archive

    @classmethod
    def load_tester(cls, record_date: str | datetime, task_name: str, log_root: PathLike) -> Tester:
        """The archived tester, pointing at `log_root`. Runs a pickle: load only what you trust."""
        paths = naming.find_run(absolute(log_root), task_name, record_date, finder.find_archived)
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
        self.hyper_param = archive.unpack(state["hyper_param"])
        self.custom_data = archive.unpack(state["custom_data"])
        self.time_step_holder.set_time(state["step"])
        self._config = load_config({"DL_FRAMEWORK": state["framework"]})
        if state["location"]:
            root, *rest = state["location"]
            self._root = Path(root)
            self._paths = RunPaths(self._root, *rest)


def pick_variables(prefix: str | None, listed_to: Recorder | None) -> list[Any]:
    """Those of TensorFlow's default graph whose names start so. Empty in eager mode, or without TensorFlow."""
    if not (tf := extras.loaded("tensorflow")) or tf.executing_eagerly():
        return []
    variables = [variable for variable in tf.compat.v1.global_variables() if variable.name.startswith(prefix or "")]
    if listed_to and variables:
        listed_to.text.message(INFO, "\n  ".join(["Checkpoints hold the variables:", *(v.name for v in variables)]))
    return variables


def _mean(store: dict[Any, Any], key: Any) -> float:
    if key not in store:
        hint = did_you_mean(str(key), map(str, store)) or " Call add_custom_data first."
        raise UsageError(f"There is no custom data {key!r}.{hint}")
    values = store[key]
    try:
        array = as_array(values if hasattr(values, "__len__") else [values])
        return float(array.mean()) if array.size else float("nan")
    except (TypeError, ValueError, LookupError):
        raise UsageError(f"The custom data {key!r} is not numbers, so it has no mean. Use get_custom_data.") from None


def _one_of(**spellings: Any) -> Any:
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1 and given[0] != given[1]:
        raise ConfigError(f"{' and '.join(spellings)} are the same setting, but they differ. Pass one.")
    return given[0] if given else None


tester = exp_manager = Tester()
tester.time_step_holder = current.clock
# `rla.tester` is the instance, which hides this module from `import rla.tester as module`.
vars(tester).update(Tester=Tester, tester=tester, exp_manager=tester)
