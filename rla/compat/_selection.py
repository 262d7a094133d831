"""Stored runs by RLAssistant's globs, which are over paths: unlike in `rla.runs`, `*` stops at a slash."""

from __future__ import annotations

import fnmatch
import functools
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rla.analysis.housekeeping.choosing import listed, open_checked, runs_and_remains
from rla.analysis.housekeeping.parts import PartFinder
from rla.compat.const import ARCHIVE_TESTER, HYPARAMETER
from rla.config import KINDS
from rla.errors import ConfigError, RlaError, RunNotFoundError, did_you_mean
from rla.store.batches import is_batch
from rla.store.finder import list_runs, list_tasks
from rla.store.params import flatten
from rla.store.paths import LOG, TIME_LENGTH, PathLike, RunPaths, absolute, task_folder
from rla.stored import legacy
from rla.stored.run import StoredRun, batch_of, paths_of, shared_paths
from rla.tester import Tester
from rla.text.notices import first_of, printable_lines, show, warn

#: The value of a parameter that a run lacks.
NOT_FOUND = "NF"


def matching(root: PathLike, task: str | None, pattern: str, with_remains: bool = False) -> list[StoredRun]:
    """`pattern` is over `YYYY/MM/DD/<name>`, or without `task` over `<task>/YYYY/MM/DD/<name>`."""
    parts = _parts_of(pattern)
    if with_remains:
        return [run for run in runs_and_remains(absolute(root), task) if _matches(parts, paths_of(run), task)]
    found = []
    for paths in list_runs(absolute(root), task):
        if _matches(parts, paths, task):
            try:
                found.append(StoredRun(paths))
            except (RlaError, OSError) as error:
                warn(f"a run is left out. {error}")
    return found


def matching_checked(root: Path, task: str, pattern: str, with_remains: bool = False) -> list[StoredRun]:
    """For the tools that change runs: what cannot be read is an error."""
    parts = _parts_of(pattern)
    chosen = [paths for paths in listed(root, task, with_remains) if _matches(parts, paths, task)]
    return open_checked(chosen, with_remains)


def _parts_of(pattern: str) -> list[str]:
    pieces = re.split(r"[/\\]", pattern) if isinstance(pattern, str) else []
    parts = [piece for piece in pieces if piece not in ("", ".")]
    if not parts:
        raise ConfigError(f"Runs are chosen by a glob such as '2026/03/01/21-*', not {pattern!r}. '*' takes all.")
    return parts


def _matches(parts: list[str], paths: RunPaths, task: str | None) -> bool:
    folders = [*([] if task else paths.task_folder.split("/")), *paths.day.split("/")]

    def fits(name: str) -> bool:
        pairs = zip([*folders, name], parts, strict=False)
        return all(have == want or fnmatch.fnmatchcase(have, want) for have, want in pairs)

    return len(parts) <= len(folders) + 1 and (fits(paths.name) or fits(paths.name[:TIME_LENGTH]))


def as_list(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(() if texts is None else texts)


def nothing_found(root: Path, task: str | None, patterns: list[str]) -> RunNotFoundError:
    if runs := list_runs(root, task):
        hint = f" A glob is over YYYY/MM/DD/<name>. The newest run is {runs[-1].record_date}."
    else:
        hint = did_you_mean(task or "", list_tasks(root / LOG)) or " The data root is the folder that holds log/."
    return RunNotFoundError(f"No run in {root / LOG / (task or '')} matches {', '.join(map(repr, patterns))}.{hint}")


def params_of(run: StoredRun) -> dict[str, Any]:
    """By dotted key too."""
    params = run.params
    return params | flatten(params)


def matching_each(root: Path, task: str | None, patterns: list[str]) -> list[list[StoredRun]]:
    """A run that several globs find is one object, so that it counts once."""
    by_folder: dict[Path, StoredRun] = {}
    return [[by_folder.setdefault(run.log_dir, run) for run in matching(root, task, each)] for each in patterns]


def distinct(by_pattern: Sequence[list[StoredRun]]) -> list[StoredRun]:
    return list(dict.fromkeys(run for runs in by_pattern for run in runs))


def chosen(
    root: Path, task: str, patterns: list[str], hp_filter_dict: Mapping[str, Any], verbose: bool
) -> list[list[StoredRun]]:
    """For each glob, its runs that pass the filter."""
    by_pattern = matching_each(root, task_folder(task), patterns)
    if not any(by_pattern):
        raise nothing_found(root, task, patterns)
    if not hp_filter_dict:
        return by_pattern
    known = {run: params_of(run) for run in distinct(by_pattern)}
    wanted = {key: _choices(values) for key, values in hp_filter_dict.items()}
    for key, choices in wanted.items():
        known = _passing(known, key, choices, verbose)
    for key, choices in wanted.items():
        lacking = [run.record_date for run, params in known.items() if key not in params]
        if lacking and NOT_FOUND not in choices:
            hint = f" Add {NOT_FOUND!r} to its values if that is meant, or narrow regs."
            if len(lacking) == len(known):
                hint += did_you_mean(key, {name for params in known.values() for name in params})
            warn(f"hp_filter_dict keeps the runs that have no {key!r}: {first_of(lacking, 3)}.{hint}")
    return [[run for run in runs if run in known] for runs in by_pattern]


def _choices(values: Any) -> list[Any]:
    is_several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    return list(values) if is_several else [values]


def _passing(
    known: dict[StoredRun, dict[str, Any]], key: str, choices: list[Any], verbose: bool
) -> dict[StoredRun, dict[str, Any]]:
    """A run without the key passes: it may be from before the program had that parameter."""
    kept = {}
    for run, params in known.items():
        if key not in params or any(_is_same(params[key], choice) for choice in choices):
            kept[run] = params
        elif verbose:
            say(f"hp_filter_dict leaves out {run.record_date}, whose {key} is {params[key]}")
    if not kept:
        seen = ", ".join(sorted({str(params[key]) for params in known.values()})[:20])
        raise RunNotFoundError(f"hp_filter_dict leaves no run: none has {key!r} in {choices}. The runs have: {seen}.")
    return kept


def _is_same(value: Any, choice: Any) -> bool:
    """Filters often spell numbers as text, and '1e-3' is 0.001."""
    if str(value) == str(list(choice) if isinstance(choice, tuple) else choice):
        return True
    try:
        return float(value) == float(choice)
    except (TypeError, ValueError, OverflowError):
        return False


def print_found(patterns: list[str], by_pattern: Sequence[list[StoredRun]], notes: Mapping[StoredRun, str]) -> None:
    for pattern, runs in zip(patterns, by_pattern, strict=True):
        listed = [f"  {run.record_date}  {notes.get(run, '')}".rstrip() for run in runs]
        say("\n".join([f"Runs of {pattern!r}: {len(runs)}", *listed]))


def say(text: str) -> None:
    show(sys.stdout, f"{printable_lines(text)}\n")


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
        shared = shared_paths(self._run)
        found = legacy.checkpoint_scanner(shared)(shared.checkpoint)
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
        if is_batch(paths_of(run)):
            continue
        batch = batch_of(run) if data_type in ("code", "checkpoint") else None
        parts = dict(finder.parts(batch or paths_of(run)))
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
