"""The status of a sweep's trials, read from disk."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rla.errors import UnreadableError
from rla.metrics.history import RECORD_FILE
from rla.metrics.rows import STEP, decode
from rla.store.assignment import read_links
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED, RUNNING
from rla.sweep.attempts import OUTPUT_FILE, QUEUED, State, read_state
from rla.sweep.folder import Sweep
from rla.sweep.outcome import as_listed
from rla.sweep.search.plan import Objective
from rla.sweep.search.scores import read_score
from rla.sweep.space import Trial
from rla.sweep.values import Cell
from rla.text import notices

STATUSES = (FINISHED, RUNNING, QUEUED, INTERRUPTED, FAILED)
LAST_LINES = 6

_TAIL_BYTES = 16 << 10


class TrialReport(NamedTuple):
    trial: str
    params: Cell
    status: str
    attempts: int = 0
    #: Record dates.
    runs: Sequence[str] = ()
    step: int | None = None
    total: int | None = None
    #: Of the latest attempt, as are those below.
    seconds: float | None = None
    host: str | None = None
    reason: str = ""
    output: str | None = None
    last_lines: Sequence[str] = ()
    #: In a search: what it scored, or else why it counts as bad.
    score: float | None = None
    problem: str = ""


class Watcher:
    def __init__(self, sweep: Sweep, trials: Sequence[Trial], objective: Objective | None = None) -> None:
        """`trials` may grow."""
        self.sweep, self._trials, self._objective = sweep, trials, objective
        self._known: dict[str, TrialReport] = {}
        self._warn_once = notices.WarnOnce(notices.warn)

    def look(self) -> list[TrialReport]:
        for trial in self._trials:
            known = self._known.get(trial.id)
            if known and known.status == FINISHED:
                continue
            try:
                self._known[trial.id] = self._report(trial, read_state(self.sweep.trial_folder(trial.id)))
            except UnreadableError as error:
                if known is None:
                    raise
                self._warn_once(trial.id, f"a trial is shown as it last stood. {error}")
        return list(self._known.values())

    def _report(self, trial: Trial, state: State) -> TrialReport:
        if not state.attempt:
            return TrialReport(trial.id, trial.params, state.status)
        folder, record = self.sweep.trial_folder(trial.id), state.record
        links, output = read_links(folder), folder / str(state.attempt) / OUTPUT_FILE
        runs = [paths for link in links for paths in as_listed(link.paths(self.sweep.root))]
        end = datetime.now().astimezone().isoformat() if state.status == RUNNING else record.get("end")
        duration = datetime.fromisoformat(end) - datetime.fromisoformat(record["start"]) if end else None
        score = read_score(self.sweep, trial.id, state, self._objective) if self._objective else None
        return TrialReport(
            trial.id,
            trial.params,
            state.status,
            state.attempt,
            runs=[paths.record_date for paths in runs],
            step=_last_step(runs[-1].log / RECORD_FILE) if runs else None,
            total=links[-1].total if links else None,
            seconds=None if duration is None else duration.total_seconds(),
            host=record.get("host"),
            reason=record.get("reason", ""),
            output=str(output),
            last_lines=_last_lines(output) if state.status == FAILED else (),
            score=score.value if score else None,
            problem=score.problem if score else "",
        )


def _tail(file: Path) -> list[bytes]:
    try:
        with file.open("rb") as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return stream.read().splitlines()
    except OSError:
        return []


def _last_step(record: Path) -> int | None:
    row = next(filter(None, map(decode, reversed(_tail(record)))), None)
    return row.cells[STEP] if row else None


def _last_lines(output: Path) -> list[str]:
    return [line.decode("utf-8", "replace") for line in _tail(output) if line.strip()][-LAST_LINES:]
