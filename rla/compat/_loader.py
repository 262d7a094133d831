"""Going on from a stored run, whether rla or RLAssistant wrote it. Loading runs its pickles."""

from __future__ import annotations

import copy
from argparse import Namespace
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from rla import logger
from rla.checkpoints import formats, loading
from rla.checkpoints.listing import DEFAULT_NAME, STATE_SUFFIX
from rla.checkpoints.tf import SessionSaver
from rla.compat._selection import as_list
from rla.errors import ConfigError, UsageError, did_you_mean
from rla.metrics.rows import STEP
from rla.run import current
from rla.run.continuation import continue_history
from rla.run.resume import read_state
from rla.store import archive, batches, params
from rla.store.paths import PathLike, RunPaths, absolute
from rla.stored import legacy, naming
from rla.stored.run import StoredRun
from rla.tester import Tester, tester

_POINTERS = ("loaded_task_name", "loaded_date")


class ExperimentLoader:
    """What `config` leaves open is looked up at each use: two parameters, and the singleton's data root."""

    def __init__(self) -> None:
        self.task_name: str | None = None
        self.load_date: str | datetime | None = None
        self.data_root: PathLike | None = None

    def config(
        self, task_name: str | None = None, record_date: str | datetime | None = None, root: PathLike | None = None
    ) -> None:
        self.task_name, self.load_date, self.data_root = task_name, record_date, root

    @property
    def is_valid_config(self) -> bool:
        """Whether there is a run to load."""
        return all(self._target())

    def import_hyper_parameters(
        self, hp_to_overwrite: Iterable[str] | None = None, sync_timestep: bool = False
    ) -> Namespace:
        """The run's parameters over the current ones, but for the dotted keys listed. Changes none of them."""
        own = params.as_dict(tester.hyper_param)
        if (paths := self._find()) is None:
            return _namespace(own)
        loaded = Tester.load_tester(paths.record_date, paths.task_folder, paths.root)
        values = own | loaded.hyper_param
        # The pointers stay too: programs store the result as their parameters, and then load the checkpoint.
        for key in [*as_list(hp_to_overwrite), *(key for key in _POINTERS if own.get(key))]:
            values = _with_own_value(values, own, key, key)
        if sync_timestep:
            steps = StoredRun(paths).checkpoints() or [loaded.time_step_holder.get_time()]
            tester.time_step_holder.set_time(loaded.custom_data.get(STEP, steps[-1]))
        return _namespace(values)

    def load_from_record_date(
        self,
        var_prefix: str | None = None,
        variable_list: Iterable[str] | None = None,
        ckp_index: int | str | None = None,
        *,
        checkpoint_name: str = DEFAULT_NAME,
        verbose: bool = True,
    ) -> tuple[int, Any, dict[str, Any]]:
        """`(step, checkpoint, variables)`. TF1 variables under `var_prefix` are restored into the default session."""
        if (paths := self._find()) is None:
            return 0, {}, {}
        shared = batches.shared_paths(paths)
        checkpoint, payload = loading.load(
            shared.checkpoint,
            checkpoint_name,
            ckp_index,
            lambda found: formats.read(found, None, SessionSaver(var_prefix)),
            legacy.checkpoint_scanner(shared),
        )
        names, known = as_list(variable_list), {}
        if names and checkpoint.stem + STATE_SUFFIX in checkpoint.files:
            known = archive.unpack(read_state(checkpoint).custom_data)
        if not known.keys() >= set(names):
            known = Tester.load_tester(paths.record_date, paths.task_folder, paths.root).custom_data | known
        for name in [name for name in names if name not in known]:
            current.recorder.text.warn(f"the loaded run has no variable {name!r}.{did_you_mean(name, map(str, known))}")
        if verbose:
            logger.info(f"rla: loaded {checkpoint.stem} of {paths.task_folder} {paths.record_date}")
        return checkpoint.step, payload, {name: known.get(name) for name in names}

    def fork_log_files(self) -> None:
        """The current run takes over that run's history, results, newest checkpoints and missing parameters."""
        if (paths := self._find()) is None:
            return
        if current.run is None:
            raise UsageError("fork_log_files() needs a run to continue in. Call exp_manager.log_files_gen() first.")
        parent = StoredRun(paths)
        if parent.batch:
            raise UsageError(
                f"{parent.record_date} has one checkpoint with the other runs of its batch, so it cannot be continued "
                "alone. Fork them all with rla.start_many(fork=...), or load their state with load_from_record_date()."
            )
        tester.set_hyper_param(**{key: value for key, value in parent.params.items() if key not in tester.hyper_param})
        continue_history(current.run, parent)

    def _target(self) -> list[Any]:
        pairs = zip((self.task_name, self.load_date), _POINTERS, strict=True)
        chosen = [tester.hyper_param.get(key) if given is None else given for given, key in pairs]
        # Stored runs have `loaded_date: True` where nothing was loaded.
        return [value if isinstance(value, str | datetime) else None for value in chosen]

    def _find(self) -> RunPaths | None:
        task, date = self._target()
        if date and not task:
            current.recorder.text.warn_once("loader", f"{date} is not loaded, because loaded_task_name is empty.")
        return naming.find_run(absolute(self.data_root or tester.data_root), task, date) if task and date else None


def _namespace(values: Mapping[Any, Any]) -> Namespace:
    return Namespace(**{str(key): value for key, value in values.items()})


def _with_own_value(values: Any, own: Any, key: str, whole_key: str) -> Any:
    """A copy of `values`, a mapping or a namespace, that has at the dotted `key` what `own` has there."""
    fields = params.fields_of(own) or {}
    head, _, rest = (key, "", "") if key in fields else key.partition(".")
    if head not in fields:
        hint = did_you_mean(head, map(str, fields)) or " Call set_hyper_param first."
        raise ConfigError(f"hp_to_overwrite names {whole_key!r}, but the current parameters lack it.{hint}")
    if (theirs := params.fields_of(values)) is None:
        values, theirs = {}, {}
    value = _with_own_value(theirs.get(head), fields[head], rest, whole_key) if rest else fields[head]
    if isinstance(values, Mapping) or not hasattr(values, "__dict__"):
        return theirs | {head: value}
    vars(changed := copy.copy(values))[head] = value
    return changed


exp_loader = ExperimentLoader()


def _loader_for(task_name: str | None, record_date: str | datetime | None, root: PathLike | None) -> ExperimentLoader:
    (loader := ExperimentLoader()).config(task_name, record_date, root)
    return loader


def fork_log_file_fn(
    task_name: str | None = None, record_date: str | datetime | None = None, root: PathLike | None = None
) -> None:
    """`ExperimentLoader.fork_log_files` in one call."""
    _loader_for(task_name, record_date, root).fork_log_files()


def update_hyper_parameters_fn(
    task_name: str | None = None,
    record_date: str | datetime | None = None,
    root: PathLike | None = None,
    hp_to_overwrite: Iterable[str] | None = None,
    sync_timestep: bool = False,
) -> Namespace:
    """`ExperimentLoader.import_hyper_parameters` in one call. The result also becomes the current parameters."""
    values = _loader_for(task_name, record_date, root).import_hyper_parameters(hp_to_overwrite, sync_timestep)
    tester.set_hyper_param(**vars(values))
    return values


def import_hyper_parameters(task_name: str, record_date: str | datetime) -> Namespace:
    return _loader_for(task_name, record_date, None).import_hyper_parameters()


def load_from_record_date(task_name: str, record_date: str | datetime) -> tuple[int, Any]:
    """`(step, checkpoint)`. The step becomes the current one."""
    loader = _loader_for(task_name, record_date, None)
    step, payload, _ = loader.load_from_record_date()
    if loader.is_valid_config:
        tester.time_step_holder.set_time(step)
    return step, payload


def fork_tester_log_files(task_name: str, record_date: str | datetime) -> None:
    fork_log_file_fn(task_name, record_date)
