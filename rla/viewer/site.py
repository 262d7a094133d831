"""The runs of one data root, and what has been worked out from them."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from pathlib import Path
from typing import Any

from rla.analysis.aggregating.curves import Curve, CurveOptions, curve_of
from rla.analysis.catalog import Runs
from rla.analysis.live import LiveCatalog, LiveSeries
from rla.analysis.selecting.groups import Group
from rla.errors import RunNotFoundError, StorageError
from rla.metrics.history import RECORD_FILE
from rla.metrics.views.csv_view import CSV_FILE
from rla.store.manifest import MANIFEST_FILE, PARAMETER_FILE
from rla.store.paths import RunPaths
from rla.stored import legacy
from rla.stored.legacy.parameters import YAML_FILE
from rla.stored.reading.notes import NOTES_FILE
from rla.stored.reading.sources import metrics_file
from rla.stored.run import StoredRun, batch_of, listed_status, paths_of
from rla.viewer.grouping import ENTRIES, Grouping
from rla.viewer.grouping import run_id as run_id
from rla.viewer.view import View

#: A browser draws no more at a useful speed, and nobody tells more apart.
MAX_LINES = 100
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
        self._grouping = functools.lru_cache(maxsize=8)(Grouping)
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
            return Grouping(Runs([self.run(name)]), View().having(each="1"), MAX_LINES)
        # Ticks that narrow nothing must not cost a new grouping each.
        entries = (view if view.ticked else view.having(only=None, pick=None)).keeping(ENTRIES)
        return self._grouping(self.runs, View(tuple(sorted(entries.pairs, key=lambda pair: pair[0]))), MAX_LINES)

    def is_inside(self, run: StoredRun) -> bool:
        """Whether its metrics may be read. A link may have been made since the run was listed."""
        return self.guard.holds(metrics_file(run.log_dir))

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
                if not self.is_inside(run):
                    continue
                series = self._series.read(run, metric, options.x)
                if series.size:
                    found[run] = series
        return curve_of(Group({}, list(found)), list(found.values()), options) if found else None
