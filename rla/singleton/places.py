"""Which run a tester stands for, and where its files are."""

from __future__ import annotations

import os
from datetime import datetime
from pathlib import Path

from rla.errors import ConfigError, UsageError
from rla.metrics.recorder import Recorder
from rla.metrics.text_log import INFO
from rla.run import current
from rla.run.core import RunCore
from rla.store import finder
from rla.store.paths import PathLike, RunPaths, absolute, parse_record_date, task_folder


class _NotYetError(UsageError, AttributeError):
    """Programs ask `hasattr(tester, "log_dir")` to learn whether a run has started."""


class _Directory:
    """A run's directory as text that ends in a separator. RLAssistant's users may also assign it."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __get__(self, tester: Places | None, owner: type | None = None) -> str:
        if tester is None:
            return self  # type: ignore[return-value]
        assigned = tester._assigned.get(self._kind)
        return os.path.join(assigned or tester._located(f"{self._kind}_dir").directory(self._kind), "")

    def __set__(self, tester: Places, path: PathLike) -> None:
        tester._assigned[self._kind] = absolute(path)
        if tester._core and tester._core.is_open and absolute(path) != tester._core.paths.directory(self._kind):
            tester._recorder.text.warn_once(
                ("assigned", self._kind),
                f"tester.{self._kind}_dir was assigned, but rla goes on writing to the run's own directory. "
                "To store runs elsewhere, pass data_root to configure.",
            )


class Places:
    def __init__(self) -> None:
        self.task_name: str | None = None
        self._root: Path | None = None
        self._paths: RunPaths | None = None
        self._assigned: dict[str, Path] = {}
        #: None until the start, and in a loaded tester.
        self._core: RunCore | None = None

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
        if new_root != paths.root and self._core and self._core.is_open:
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
        return self._core.folder.recorder if self._core and not self._core.has_ended else current.recorder

    def _located(self, what: str) -> RunPaths:
        if self._paths is None:
            missing = "tester.log_files_gen()" if self.task_name else "tester.configure(...) and tester.log_files_gen()"
            raise _NotYetError(f"tester.{what} needs a started run. Call {missing} first.")
        return self._paths

    def _open_run(self, what: str, may_have_ended: bool = False) -> RunCore:
        self._located(what)
        if self._core is None:
            raise UsageError(
                f"tester.{what} needs a run of its own, and a loaded tester only reads. "
                "Call log_files_gen(resume=...) first."
            )
        if not may_have_ended:
            self._core.check_not_ended(f"tester.{what}")
        return self._core
