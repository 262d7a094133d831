"""The runs under a data root, kept current for a reader that stays open."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rla.analysis.catalog import Runs
from rla.analysis.live.following import GrowingSummary, Stamp, stamp_of
from rla.errors import RlaError
from rla.metrics.history import RECORD_FILE
from rla.metrics.views.csv_view import CSV_FILE
from rla.store.finder import list_runs
from rla.store.manifest import MANIFEST_FILE, RUNNING
from rla.store.paths import RunPaths, matches_date
from rla.stored.legacy.passwords import masked_text
from rla.stored.reading import summary
from rla.stored.reading.notes import NOTES_FILE, read_notes
from rla.stored.run import StoredRun, listed_status


class _FollowedRun(StoredRun):
    """Takes over from the previous look at the same run, so that its summary needs only the new rows."""

    def __init__(self, paths: RunPaths, earlier: _FollowedRun | None) -> None:
        super().__init__(paths)
        self._summary: GrowingSummary = earlier._summary if earlier else GrowingSummary(self.log_dir / RECORD_FILE)
        # Read while the run has just been checked, and not again for every table.
        self._notes = read_notes(self.log_dir)

    @property
    def tags(self) -> list[str]:
        return self._notes.tags

    @property
    def note(self) -> str:
        return self._notes.note

    @functools.cached_property
    def _progress(self) -> dict[str, Any]:
        if listed_status(self) == RUNNING and summary.is_quick_to_read(self.log_dir):
            with contextlib.suppress(OSError):
                return self._summary.read()
        return super()._progress


class _Entry(NamedTuple):
    folder: str
    stamps: list[Stamp]
    run: _FollowedRun | None = None
    status: str = ""
    problem: str = ""


class LiveCatalog:
    """A run that has not changed stays the same object, so whatever was worked out from it still holds.

    `check` may refuse a run by raising. One thread at a time may call `refresh`.
    """

    def __init__(self, root: Path, date: str = "*", check: Callable[[RunPaths], None] = lambda _: None) -> None:
        self._root, self._date, self._check = root, date, check
        self._entries: dict[RunPaths, _Entry] = {}
        #: A new object whenever anything has changed.
        self.runs = Runs([])
        #: The runs that are left out, and why.
        self.problems: dict[RunPaths, str] = {}

    def refresh(self) -> bool:
        """Whether anything changed."""
        found = [paths for paths in list_runs(self._root) if matches_date(self._date, paths.day, paths.name)]
        entries = {paths: self._current(paths, self._entries.get(paths)) for paths in found}
        if entries == self._entries:
            return False
        self._entries = entries
        self.runs = Runs(entry.run for entry in entries.values() if entry.run)
        self.problems = {paths: entry.problem for paths, entry in entries.items() if entry.problem}
        return True

    def _current(self, paths: RunPaths, entry: _Entry | None) -> _Entry:
        folder = entry.folder if entry else f"{paths.log}{os.sep}"
        # The folder's own stamp covers the files that come and go.
        stamps = [stamp_of(folder + name) for name in ("", MANIFEST_FILE, RECORD_FILE, CSV_FILE, NOTES_FILE)]
        try:
            # A process that dies changes no file.
            if entry and entry.stamps == stamps and not _has_stopped(entry):
                return entry
            self._check(paths)
            run = _FollowedRun(paths, entry.run if entry else None)
            # Read now, so that no two threads share the summary.
            _ = run.step, run.params
            return _Entry(folder, stamps, run, listed_status(run))
        except FileNotFoundError:
            return _Entry(folder, stamps, problem=f"{paths.task_folder}/{paths.record_date} has no {MANIFEST_FILE}.")
        except (RlaError, OSError, RecursionError) as error:
            return _Entry(folder, stamps, problem=masked_text(str(error)))


def _has_stopped(entry: _Entry) -> bool:
    return entry.run is not None and entry.status == RUNNING and entry.run.status != RUNNING
