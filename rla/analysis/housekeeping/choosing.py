"""Which runs housekeeping may take: also those that are damaged, but none that only seems to match.

A listing goes on past a file that it cannot read, and then shows no tags, or step 0. A filter would match that.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rla.analysis.progress import with_progress
from rla.errors import ConfigError, DamagedError, RlaError, StorageError, UnreadableError
from rla.metrics import history, rows
from rla.metrics.views.csv_view import CSV_FILE
from rla.store import batches, params, reader
from rla.store.finder import list_runs, list_runs_without_log, list_tasks
from rla.store.manifest import MANIFEST_FILE, RUNNING, Manifest
from rla.store.paths import BATCH_FOLDER, LOG, RunPaths, task_folder
from rla.stored import cache
from rla.stored.legacy import progress_csv
from rla.stored.reading import summary
from rla.stored.reading.notes import Notes, read_notes
from rla.stored.run import StoredRun, without_manifest
from rla.text.notices import warn

T = TypeVar("T")


class CheckedRun(StoredRun):
    """Raises UnreadableError where a StoredRun warns, and notes in `damage` what it could not make sense of."""

    damage: str | None = None

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        from rla.stored.legacy.parameters import read_params

        if "params" in self._manifest:
            return super().params
        stored: dict[str, Any] = self._read(lambda: read_params(self._paths, strict=True), {})
        found: dict[str, Any] = params.from_json(stored)
        return found

    @functools.cached_property
    def _notes(self) -> Notes:
        return self._read(lambda: read_notes(self._log_dir, strict=True), Notes([], ""))

    @functools.cached_property
    def _progress(self) -> Manifest:
        if self._manifest.get("summary") is not None and self._manifest["status"] != RUNNING:
            return self._manifest
        return self._read(self._read_progress, Manifest())

    def _read_progress(self) -> Manifest:
        if not reader.is_folder(self._log_dir):
            raise DamagedError(f"{self._log_dir} is gone. To take the run all the same, name it.")
        file = _metrics_file(self._log_dir)
        summarise = functools.partial(reader.retried, file, lambda: _summarise(file))
        found: Manifest = json.loads(cache.cached(self._paths.root, file, "checked summary", summarise))
        return found

    def _read(self, read: Callable[[], T], if_damaged: T) -> T:
        try:
            return reader.retried(self._log_dir, read)
        except UnreadableError:
            raise
        except (StorageError, ConfigError) as error:
            self.damage = str(error)
            return if_damaged


def listed(root: Path, task: str | None, with_remains: bool) -> list[RunPaths]:
    """Oldest first. Remains are runs whose log directory is gone, and batches whose runs are."""
    if task is not None and task_folder(task).endswith(f"/{BATCH_FOLDER}"):
        return []
    found = list_runs(root, task)
    if with_remains:
        found += [*list_runs_without_log(root, task), *_batches_without_runs(root, task, found)]
    return sorted(found, key=lambda paths: paths.record_date)


def _batches_without_runs(root: Path, task: str | None, runs: list[RunPaths]) -> list[RunPaths]:
    if task is None:
        folders = {folder for kind in (LOG, "checkpoint") for folder in list_tasks(root / kind, with_batches=True)}
        tasks = sorted(folder for folder in folders if folder.endswith(f"/{BATCH_FOLDER}"))
    else:
        tasks = [batches.batch_task(task)]
    known, census, found = set(runs), batches.Census(root), []
    for folder in filter(
        lambda name: reader.exists(root / LOG / name) or reader.exists(root / "checkpoint" / name), tasks
    ):
        for batch in [*list_runs(root, folder), *list_runs_without_log(root, folder)]:
            with contextlib.suppress(DamagedError):
                if known.intersection(batches.read_members(batch)):
                    continue
            if not census.members(batch):
                found.append(batch)
    return found


def open_checked(chosen: Sequence[RunPaths], with_remains: bool) -> list[StoredRun]:
    """A run whose manifest is missing or damaged has the status `unknown`, or without remains is left out."""
    found: list[StoredRun] = []
    for paths in with_progress(chosen, "Listing runs"):
        try:
            found.append(reader.retried(paths.log / MANIFEST_FILE, functools.partial(CheckedRun, paths)))
        except UnreadableError:
            raise
        except (FileNotFoundError, RlaError, RecursionError) as error:
            if with_remains:
                found.append(without_manifest(paths, CheckedRun))
            else:
                warn(f"a run is left out. {error} `rla rm {paths.record_date}` moves it to the trash.")
    return found


def undamaged(runs: Iterable[StoredRun]) -> list[StoredRun]:
    """Of the runs that a filter chose, those for which it could read all that it asked."""
    found = []
    for run in runs:
        if isinstance(run, CheckedRun) and run.damage:
            warn(f"{run.record_date} is left out, because the filter cannot be checked. {run.damage}")
        else:
            found.append(run)
    return found


def runs_and_remains(root: Path, task: str | None) -> list[StoredRun]:
    """For looking only. One whose manifest cannot be read, or whose log directory is gone, has the status `unknown`."""
    found = []
    for paths in listed(root, task, with_remains=True):
        try:
            found.append(StoredRun(paths))
        except (RlaError, OSError, RecursionError):
            found.append(without_manifest(paths))
    return found


def is_surely_short(run: StoredRun, most_steps: float) -> bool:
    """`run` comes from `open_checked`."""
    step = run.step
    return bool(undamaged([run])) and step is not None and step <= most_steps


def _summarise(file: Path) -> bytes:
    """Rows that make no sense may be of any step, and hold any value."""
    found = summary.summarise(file)
    if reader.exists(file) and not _is_read_whole(file):
        raise DamagedError(f"Some rows of {file} cannot be read. To take the run all the same, name it.")
    return json.dumps(found).encode()


def _is_read_whole(file: Path) -> bool:
    if file.name == CSV_FILE:
        return progress_csv.is_read_whole(file)
    # A kill may tear the last line.
    return all(rows.decode(line) or not line.endswith(b"\n") for line in history.lines(file))


def _metrics_file(log_dir: Path) -> Path:
    record = log_dir / history.RECORD_FILE
    return record if reader.exists(record) else log_dir / CSV_FILE
