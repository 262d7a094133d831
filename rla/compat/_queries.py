"""Finds one kind of directory for each stored run that matches."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from rla.analysis.housekeeping.parts import PartFinder
from rla.compat._selection import matching, nothing_found
from rla.compat.const import ARCHIVE_TESTER, HYPARAMETER, LOG
from rla.config import KINDS
from rla.errors import ConfigError, did_you_mean
from rla.store.paths import PathLike, absolute, task_folder
from rla.stored import legacy
from rla.stored.run import StoredRun, paths_of
from rla.tester import Tester


class QueryResult:
    """All but `dirname` is read on first use. Only `exp_manager` runs a pickle."""

    def __init__(self, run: StoredRun, directory: Path) -> None:
        self.dirname = str(directory)
        self._run, self._paths = run, paths_of(run)

    def __repr__(self) -> str:
        return f"<QueryResult {self.dirname}>"

    @functools.cached_property
    def exp_manager(self) -> Tester:
        return Tester.load_tester(self._run.record_date, self._run.task, self._paths.root)

    @functools.cached_property
    def hyper_param(self) -> dict[str, Any]:
        return self._run.params

    @functools.cached_property
    def all_ckps(self) -> list[str]:
        """By step: the names of the files, or for TensorFlow's their prefixes."""
        found = legacy.checkpoint_scanner(self._paths)(self._paths.checkpoint)
        return [
            checkpoint.stem + {"torch": ".pt", "pickle": ".pkl"}.get(checkpoint.format, "")
            for checkpoint in sorted(found, key=lambda checkpoint: checkpoint.step)
            if not checkpoint.problem
        ]


def experiment_data_query(
    data_root: PathLike, task_table_name: str, reg: str, data_type: str
) -> dict[str, QueryResult]:
    """By record date, oldest first: the runs that have files of that kind."""
    if data_type not in KINDS:
        raise ConfigError(f"data_type cannot be {data_type!r}.{did_you_mean(str(data_type), KINDS)}")
    finder, results = PartFinder(), {}
    for run in matching(data_root, task_folder(task_table_name), reg, with_remains=data_type != LOG):
        parts = dict(finder.parts(paths_of(run)))
        # Older runs keep their parameters elsewhere.
        if part := parts.get(data_type) or (parts.get(LOG) if data_type == HYPARAMETER else None):
            results[run.record_date] = QueryResult(run, part.parent if data_type == ARCHIVE_TESTER else part)
    return results


def single_experiment_query(data_root: PathLike, task_table_name: str, reg: str, data_type: str) -> QueryResult:
    results = experiment_data_query(data_root, task_table_name, reg, data_type)
    if len(results) == 1:
        return next(iter(results.values()))
    if results:
        raise ConfigError(f"{reg!r} matches {len(results)} runs. Name one of them, such as {max(results)!r}.")
    if matching(data_root, task_table_name, reg):
        raise ConfigError(f"No run that matches {reg!r} has files under {data_type}/. Ask for another data_type.")
    raise nothing_found(absolute(data_root), task_table_name, [reg])
