"""The sweeps of a data root, followed while they run. Whatever comes from here has its secrets masked."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rla.analysis.live import Stamp, stamp_of
from rla.errors import DamagedError, RlaError, RunNotFoundError, UnreadableError, did_you_mean
from rla.store import reader
from rla.store.manifest import FAILED, FINISHED
from rla.sweep.folder import SWEEPS, Sweep
from rla.sweep.passwords import learn_passwords
from rla.sweep.search.result import Result, read_result
from rla.sweep.source import Source
from rla.sweep.space import Trial
from rla.sweep.status import TrialReport, Watcher
from rla.text.notices import printable_lines
from rla.text.redaction import known_texts, redact
from rla.text.redaction.values import mask_json
from rla.viewer.guard import RootGuard
from rla.viewer.pacing import next_look

#: The status of a trial whose files cannot be read. Its `reason` says why.
UNREADABLE = "unreadable"
MAX_LINE_LENGTH = 500

_FOLLOWED_AT_ONCE = 4
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True, eq=False)
class SweepState:
    """Stays the same object until the sweep changes, so whatever was worked out from it still holds."""

    name: str
    reports: list[TrialReport]
    #: None for a sweep that is no search.
    result: Result | None


class LiveSweeps:
    def __init__(self, root: Path, guard: RootGuard) -> None:
        self._root, self._guard = root, guard
        self._follower = functools.lru_cache(maxsize=_FOLLOWED_AT_ONCE)(_Follower)

    def names(self) -> list[str]:
        """The one launched last comes first. One that cannot be read is listed too, so that it can say why."""
        latest = {}
        for name in reader.names(self._guard.checked(self._root / SWEEPS)):
            try:
                files = Sweep(self._root, name).launch_files()
            except UnreadableError:
                latest[name] = ""
                continue
            if files:
                latest[name] = files[-1].name
        return sorted(latest, key=latest.__getitem__, reverse=True)

    def state(self, name: str, names: list[str]) -> SweepState:
        if name not in names:
            raise RunNotFoundError(f"There is no sweep {name[:200]!r}.{did_you_mean(name[:200], names)}")
        return self._follower(Sweep(self._root, name), self._guard).look()


@contextlib.contextmanager
def explaining_damage(what: str) -> Iterator[None]:
    """A sweep's records are taken as they come, so one that was edited can fail in any of these ways."""
    try:
        yield
    except RlaError:
        raise
    except OSError as error:
        raise UnreadableError(f"Cannot read {what}: {error.filename} ({error.strerror}).") from None
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise DamagedError(f"A file of {what} is damaged ({error!r}). Restore it from a copy.") from None


class _Known(NamedTuple):
    trial: Trial
    #: Of its folder, which changes when an attempt begins.
    stamp: Stamp
    report: TrialReport


class _Follower:
    def __init__(self, sweep: Sweep, guard: RootGuard) -> None:
        self._sweep, self._guard = sweep, guard
        self._state = SweepState(sweep.name, [], None)
        self._known: dict[str, _Known] = {}
        self._trials: list[Trial] = []
        self._plan: list[object] = []
        self._grounds: object = None
        self._secrets = known_texts()
        self._due = 0.0
        self._lock = threading.Lock()

    def look(self) -> SweepState:
        with self._lock:
            began = time.monotonic()
            if began >= self._due:
                self._refresh()
                self._due = next_look(began)
            return self._state

    def _refresh(self) -> None:
        self._read_trials()
        # Working a result out reads every trial's files, so it waits until one has changed.
        grounds = self._plan, [(known.stamp, known.report.status) for known in self._known.values()]
        result = self._state.result
        if grounds != self._grounds:
            result = read_result(self._sweep)
            if result and any(trial.trial not in self._known for trial in result.trials):
                self._read_trials()  # the search has just gone on
        reports = [known.report for known in self._known.values()]
        if (reports, result) != (self._state.reports, self._state.result):
            self._state = SweepState(self._sweep.name, reports, result)
        self._grounds = grounds

    def _read_trials(self) -> None:
        plan = _plan_of(self._sweep)
        if plan != self._plan:
            self._check_links()
            self._learn_passwords()
            self._trials, self._plan = self._sweep.trials(), plan
        folder = self._sweep.trial_folder("")
        self._known = {trial.id: self._current(trial, stamp_of(f"{folder}/{trial.id}")) for trial in self._trials}

    def _check_links(self) -> None:
        """Covers the files that list the trials. Each trial's own are checked when it is read."""
        folder = self._guard.checked(self._sweep.folder)
        for entry in reader.entries(folder):
            path = self._guard.checked(folder / entry.name)
            if entry.is_folder and path not in (self._sweep.sources, self._sweep.trial_folder("")):
                for file in filter(Path.is_symlink, reader.files_under(path)):
                    self._guard.checked(file)

    def _learn_passwords(self) -> None:
        source = self._sweep.sources / str(self._sweep.launches()[-1].source)
        learn_passwords(Source.read(source).private_files)
        if known_texts() != self._secrets:
            self._secrets = known_texts()
            self._known = {}  # they were masked without the new ones

    def _current(self, trial: Trial, stamp: Stamp) -> _Known:
        known = self._known.get(trial.id)
        if not known or known.trial != trial:
            return _Known(trial, stamp, self._report(trial._replace(params=mask_json(trial.params))))
        if known.stamp == stamp and (stamp is None or known.report.status in (FINISHED, FAILED)):
            return known
        return _Known(trial, stamp, self._report(trial._replace(params=known.report.params)))

    def _report(self, trial: Trial) -> TrialReport:
        try:
            with explaining_damage("this trial"):
                (report,) = Watcher(self._sweep, [trial]).look()
                if report.output and (report.reason or report.last_lines):
                    self._check_attempt(Path(report.output).parent)
                lines = _as_shown("\n".join(report.last_lines)).splitlines()
                # With its time, a running trial would change at every look.
                return report._replace(reason=_as_shown(report.reason), last_lines=lines, seconds=None)
        except RlaError as error:
            return TrialReport(trial.id, trial.params, UNREADABLE, reason=redact(str(error)))

    def _check_attempt(self, folder: Path) -> None:
        self._guard.checked(folder)
        for file in filter(Path.is_symlink, folder.iterdir()):
            self._guard.checked(file)


def _plan_of(sweep: Sweep) -> list[object]:
    """Changes when a launch or a search adds trials."""
    searches = sweep.search_folder("")
    steps = [reader.names(searches / name) for name in reader.names(searches)]
    return [[stamp_of(file) for file in sweep.launch_files()], steps]


def _as_shown(text: str) -> str:
    """Cut only after masking, since half a secret is not recognised."""
    if not text:
        return text
    lines = printable_lines(_COLOUR.sub("", text)).split("\n")
    return "\n".join(line[:MAX_LINE_LENGTH] + "\u2026" * (len(line) > MAX_LINE_LENGTH) for line in lines)
