"""The runs of one data root, and what has been worked out from them."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from pathlib import Path
from typing import Any

from rla.analysis.aggregating.curves import Curve, CurveOptions, curve_of
from rla.analysis.catalog import Runs
from rla.analysis.live import LiveCatalog, LiveSeries
from rla.analysis.selecting.groups import Group
from rla.errors import RunNotFoundError
from rla.stored.reading.sources import metrics_file
from rla.stored.run import StoredRun, batch_of, listed_status, paths_of
from rla.viewer.grouping import ENTRIES, Grouping
from rla.viewer.grouping import run_id as run_id
from rla.viewer.guard import RootGuard
from rla.viewer.live_sweeps import LiveSweeps
from rla.viewer.pacing import next_look
from rla.viewer.view import View

#: A browser draws no more at a useful speed, and nobody tells more apart.
MAX_LINES = 100


def heading(run: StoredRun) -> dict[str, Any]:
    place = {"id": run_id(run), "task": run.task, "record_date": run.record_date}
    return place | {"name": run.name, "status": listed_status(run), "step": run.step}


class Site:
    def __init__(self, root: Path, date: str | None = None) -> None:
        self.root, self.date = root, date
        self.guard = RootGuard(root)
        self.catalog = LiveCatalog(root, date or "*", self.guard.check_run)
        self.sweeps = LiveSweeps(root, self.guard)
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
                self._due = next_look(began)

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
