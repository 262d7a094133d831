"""The runs of one data root, and which of them a view shows in which lines."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from rla.analysis.aggregating.curves import Curve, CurveOptions, curve_of
from rla.analysis.catalog import Runs
from rla.analysis.live import LiveCatalog, LiveSeries
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import Group, differing_params, group_runs, settings, sort_key, spell
from rla.errors import RunNotFoundError, StorageError
from rla.metrics.history import RECORD_FILE
from rla.metrics.values import clean_text
from rla.metrics.views.csv_view import CSV_FILE
from rla.store.manifest import MANIFEST_FILE, PARAMETER_FILE
from rla.store.params import flatten
from rla.store.paths import RunPaths, task_folder
from rla.stored import legacy
from rla.stored.legacy.parameters import YAML_FILE
from rla.stored.reading.notes import NOTES_FILE
from rla.stored.reading.sources import metrics_file
from rla.stored.run import StoredRun, batch_of, listed_status, paths_of
from rla.viewer.view import View

#: A browser draws no more at a useful speed, and nobody tells more apart.
MAX_LINES = 100
#: Of the parameters that differ, in a label or as columns.
MAX_DISTINCTIONS = 12
#: Looking for changes takes at most a tenth of the time, however slow the disk and however many pages are open.
_REST_FACTOR = 9
_MAX_REST_SECONDS = 10

_READ_FOR_LISTING = {MANIFEST_FILE, RECORD_FILE, CSV_FILE, NOTES_FILE, PARAMETER_FILE, YAML_FILE}


class OutsideRootError(StorageError):
    """A link leads out of the data root."""


class RootGuard:
    """Keeps what is shown inside the data root, wherever links in it may lead."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._prefix = os.path.join(os.path.realpath(root), "")

    def holds(self, path: Path) -> bool:
        return os.path.realpath(path).startswith(self._prefix)

    def checked(self, path: Path) -> Path:
        if not self.holds(path):
            # A run's name may hold parameters, which for RLAssistant's runs may hold a password.
            place = "/".join(part.partition("&")[0] for part in path.relative_to(self._root).parts)
            raise OutsideRootError(
                f"{place} is behind a link that leads out of the data root, so it is not shown. "
                "Move it inside, or start rla view on the root that holds it."
            )
        return path

    def check_run(self, paths: RunPaths) -> None:
        """Covers every file that filters, tables and curves read."""
        log_dir = self.checked(paths.log)
        with os.scandir(log_dir) as entries:
            for entry in entries:
                if entry.name in _READ_FOR_LISTING and entry.is_symlink():
                    self.checked(log_dir / entry.name)
        if legacy.is_legacy(log_dir):
            self.checked(paths.archive)
            for name in (PARAMETER_FILE, YAML_FILE):
                self.checked(paths.directory("hyperparameter") / name)


class Grouping(NamedTuple):
    """The runs that a view selects, and the lines that they make."""

    runs: Runs
    fields: Fields
    #: The parameters that differ.
    differing: list[str]
    by: list[str]
    #: By a key that stays the same when other runs come and go.
    groups: dict[str, Group]
    #: Those that get a line.
    drawn: dict[str, Group]

    def shown(self, view: View) -> dict[str, Group]:
        hidden = view.all("hide") or []
        return {key: group for key, group in self.drawn.items() if key not in hidden}

    def distinctions(self, run: StoredRun) -> list[str]:
        """What sets a run's parameters apart from the others'."""
        params = flatten(run.params)
        given = [key for key in self.differing if params.get(key) not in (None, "")]
        return [f"{key}={spell(params[key])[:60]}" for key in given[:MAX_DISTINCTIONS]]


def run_id(run: StoredRun) -> str:
    return clean_text(f"{paths_of(run).task_folder}/{run.record_date}")


def heading(run: StoredRun) -> dict[str, Any]:
    place = {"id": run_id(run), "task": run.task, "record_date": run.record_date}
    return place | {"name": run.name, "status": listed_status(run), "step": run.step}


class Site:
    def __init__(self, root: Path, date: str | None = None) -> None:
        self.root, self.date = root, date
        self.guard = RootGuard(root)
        self.catalog = LiveCatalog(root, date or "*", self.guard.check_run)
        #: Rises whenever a run changes.
        self.version = 0
        self._series = LiveSeries()
        self._lock = threading.Lock()
        self._due = 0.0
        # Keyed by run objects, which are replaced when their files change.
        self._grouping = functools.lru_cache(maxsize=8)(_grouping)
        self._known_curve = functools.lru_cache(maxsize=2000)(self._curve)
        self._curve_lock = threading.Lock()

    def refresh(self) -> None:
        with self._lock:
            if (began := time.monotonic()) >= self._due:
                self.version += self.catalog.refresh()
                ended = time.monotonic()
                self._due = ended + min((ended - began) * _REST_FACTOR, _MAX_REST_SECONDS)

    @property
    def runs(self) -> Runs:
        if not self._due:
            self.refresh()
        return self.catalog.runs

    def run(self, name: str) -> StoredRun:
        for run in self.runs:
            if name.endswith(run.record_date) and run_id(run) == name:
                # A link may have been made since the run was listed.
                self.guard.check_run(paths_of(run))
                if batch := batch_of(run):
                    self.guard.check_run(batch)
                return run
        raise RunNotFoundError(
            f"There is no run {name[:200]!r}. It may have been moved or removed: see the list of runs."
        )

    def grouping(self, view: View) -> Grouping:
        if name := view.get("run"):
            return _grouping(Runs([self.run(name)]), "", "", (), True)
        by = view.all("by")
        task, where, is_each = view.get("task"), view.get("where"), bool(view.get("each"))
        return self._grouping(self.runs, task, where, None if by is None else tuple(by), is_each)

    def curve(self, runs: tuple[StoredRun, ...], metric: str, options: CurveOptions) -> Curve | None:
        # One at a time, so that a curve which two threads want is worked out once.
        with self._curve_lock:
            return self._known_curve(runs, metric, options)

    def _curve(self, runs: tuple[StoredRun, ...], metric: str, options: CurveOptions) -> Curve | None:
        """Its group holds those of the runs that have the metric."""
        found = {}
        for run in runs:
            # As in `rla plot`, a run that cannot be read is left out. Listing it has already warned.
            with contextlib.suppress(OSError):
                if not self.guard.holds(metrics_file(run.log_dir)):
                    continue
                series = self._series.read(run, metric, options.x)
                if series.size:
                    found[run] = series
        return curve_of(Group({}, list(found)), list(found.values()), options) if found else None


def _grouping(everything: Runs, task: str, where: str, by: tuple[str, ...] | None, is_each: bool) -> Grouping:
    folder = task and task_folder(task)
    runs = Runs(run for run in everything if not task or paths_of(run).task_folder == folder).where(where)
    fields = Fields(runs)
    if is_each:
        # A run that was copied to another task keeps its record date.
        is_shared = len({run.record_date for run in runs}) < len(runs)
        names = ["run.record_date", *(["run.task"] if is_shared else [])]
    else:
        names = settings(runs) if by is None else list(by)
    groups = {_key(group): group for group in group_runs(runs, names)} if runs else {}
    newest = set(sorted(groups, key=lambda key: groups[key].runs[-1].record_date)[-MAX_LINES:])
    drawn = {key: group for key, group in groups.items() if key in newest}
    return Grouping(runs, fields, differing_params(fields), names, groups, drawn)


def _key(group: Group) -> str:
    values = [(name, sort_key(value)) for name, value in group.values.items()]
    return hashlib.blake2b(ascii(values).encode(), digest_size=5).hexdigest()
