"""Series kept in memory by a reader that asks for them again and again."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import NamedTuple

from rla.analysis.aggregating import series
from rla.analysis.live.following import GrowingColumns, Stamp, stamp_of
from rla.metrics.history import RECORD_FILE
from rla.store.manifest import RUNNING
from rla.stored.reading.columns import Floats
from rla.stored.reading.sources import metrics_file
from rla.stored.run import StoredRun, listed_status

MAX_BYTES = 512 << 20


class _Held(NamedTuple):
    stamp: Stamp
    series: Floats
    #: Only while the run is live.
    columns: GrowingColumns | None

    @property
    def size(self) -> int:
        return self.series.nbytes + (self.columns.held.nbytes if self.columns else 0)


class LiveSeries:
    """Reads of a live run only the new rows. Past `max_bytes`, forgets what was asked for longest ago."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._held: dict[tuple[Path, str, str], _Held] = {}
        self._free = max_bytes
        self._lock = threading.Lock()

    def read(self, run: StoredRun, metric: str, x: str) -> Floats:
        """As `series.read_one`."""
        file = metrics_file(run.log_dir)
        with self._lock:
            if held := self._held.pop(key := (file, metric, x), None):
                self._free += held.size
            if (stamp := stamp_of(file)) is None or not held or held.stamp != stamp:
                if stamp and file.name == RECORD_FILE and listed_status(run) == RUNNING:
                    columns = (held and held.columns) or GrowingColumns(file, series.keys_for(metric, x))
                    held = _Held(stamp, series.from_columns(columns.read(), metric, x), columns)
                else:
                    held = _Held(stamp, series.read_one(run, metric, x), None)
            self._free -= held.size
            while self._free < 0 and self._held:
                self._free += self._held.pop(next(iter(self._held))).size
            self._held[key] = held
            return held.series
