"""Stored runs by RLAssistant's globs, which are over paths: unlike in `rla.runs`, `*` stops at a slash."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from pathlib import Path

from rla.analysis.housekeeping.choosing import listed, open_checked, runs_and_remains
from rla.errors import ConfigError, RlaError, RunNotFoundError, did_you_mean
from rla.store.finder import list_runs, list_tasks
from rla.store.paths import LOG, TIME_LENGTH, PathLike, RunPaths, absolute
from rla.stored.run import StoredRun, paths_of
from rla.text.notices import warn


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
    if not isinstance(pattern, str) or not (parts := [p for p in re.split(r"[/\\]", pattern) if p not in ("", ".")]):
        raise ConfigError(f"Runs are chosen by a glob such as '2026/03/01/21-*', not {pattern!r}. '*' takes all.")
    return parts


def _matches(parts: list[str], paths: RunPaths, task: str | None) -> bool:
    folders = [*([] if task else paths.task_folder.split("/")), *paths.day.split("/")]
    return len(parts) <= len(folders) + 1 and any(
        all(
            have == want or fnmatch.fnmatchcase(have, want) for have, want in zip([*folders, name], parts, strict=False)
        )
        for name in (paths.name, paths.name[:TIME_LENGTH])
    )


def as_list(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(() if texts is None else texts)


def nothing_found(root: Path, task: str | None, patterns: list[str]) -> RunNotFoundError:
    if runs := list_runs(root, task):
        hint = f" A glob is over YYYY/MM/DD/<name>. The newest run is {runs[-1].record_date}."
    else:
        hint = did_you_mean(task or "", list_tasks(root / LOG)) or " The data root is the folder that holds log/."
    return RunNotFoundError(f"No run in {root / LOG / (task or '')} matches {', '.join(map(repr, patterns))}.{hint}")
