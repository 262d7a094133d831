"""A sweep's table: live on a terminal, and a line per change elsewhere."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rla.cli.output import cell, counted, say
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED, RUNNING
from rla.sweep.attempts import QUEUED
from rla.sweep.folder import Sweep
from rla.sweep.process import POLL_SECONDS
from rla.sweep.space import Trial
from rla.sweep.status import STATUSES, TrialReport, Watcher
from rla.sweep.values import describe
from rla.text.notices import printable_lines
from rla.text.redaction.values import mask_json
from rla.text.tables import format_clock, render

if TYPE_CHECKING:
    from rich.live import Live

#: Between two looks, in units of the time that one takes. A large sweep must not keep its file system busy.
PAUSE_PER_LOOK = 20
MAX_FAILURES_SHOWN = 10
#: How long a search may have no trial under way, while its launcher chooses the next.
CHOOSING_SECONDS = 5

_URGENCY = (RUNNING, FAILED, INTERRUPTED, QUEUED, FINISHED)
_COLOURS = {RUNNING: "cyan", FAILED: "red", INTERRUPTED: "yellow", FINISHED: "green"}


def summary(sweep: Sweep, reports: Sequence[TrialReport]) -> str:
    counts = Counter(report.status for report in reports)
    parts = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    return f"{sweep.name}: {parts} ({counted(len(reports), 'trial')})"


def show_report(sweep: Sweep, reports: Sequence[TrialReport], most_rows: int | None) -> None:
    say("\n" + _table(reports, most_rows))
    failed = [report for report in reports if report.status == FAILED]
    for report in failed[:MAX_FAILURES_SHOWN] if most_rows else failed:
        say(f"\n{_headline(report)}", fg="red")
        say("\n".join(f"  {line}" for line in (*report.last_lines, f"All of its output: {report.output}")))
    say(f"\n{summary(sweep, reports)}", bold=True)


def masked_trials(sweep: Sweep) -> list[Trial]:
    return [trial._replace(params=mask_json(trial.params)) for trial in sweep.trials()]


def follow(watcher: Watcher, trials: list[Trial]) -> None:
    """Until no trial is running or queued. Those that a search chooses meanwhile join the watcher's `trials`."""
    sweep = watcher.sweep
    busy_at = -math.inf
    with Display(watcher) as display:
        while True:
            latest = sweep.launches()[-1]
            if latest.search and len(sweep.trials()) > len(trials):
                trials[:] = masked_trials(sweep)
            awaited = {RUNNING} if latest.is_cancelled else {RUNNING, QUEUED}
            if any(report.status in awaited for report in display.update()):
                busy_at = time.monotonic()
            elif not latest.search or time.monotonic() - busy_at > CHOOSING_SECONDS:
                return
            time.sleep(POLL_SECONDS)


class Display:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._reports = watcher.look()
        self._due = 0.0
        self._shown = {report.trial: (report.status, report.attempts) for report in self._reports}
        self._live: Live | None = None

    def __enter__(self) -> Display:
        if sys.stdout.isatty():
            from rich.live import Live

            self._live = Live(auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()

    def note(self, text: str) -> None:
        # Once the terminal is closed, the trials must still be seen to their end.
        with contextlib.suppress(OSError):
            if self._live:
                self._live.console.print(printable_lines(text), markup=False, highlight=False, emoji=False)
            else:
                say(text)

    def update(self) -> list[TrialReport]:
        """Cheap to call often."""
        if (began := time.monotonic()) < self._due:
            return self._reports
        reports = self._reports = self._watcher.look()
        for report in reports:
            latest = report.status, report.attempts
            if self._shown.get(report.trial, (QUEUED, 0)) != latest:
                self._shown[report.trial] = latest
                if report.status == FAILED or not self._live:
                    self.note("\n  ".join([_headline(report), *report.last_lines]))
        if self._live:
            from rich.text import Text

            table = _table(reports, most_rows=max(self._live.console.height - 5, 1))
            text = Text(printable_lines(f"{table}\n{summary(self._watcher.sweep, reports)}"), no_wrap=True)
            for status, colour in _COLOURS.items():
                text.highlight_regex(rf"(?m)(?<=^\w{{12}}  ){status}", colour)
            with contextlib.suppress(OSError):
                self._live.update(text, refresh=True)
        self._due = began + PAUSE_PER_LOOK * (time.monotonic() - began)
        return reports


def _headline(report: TrialReport) -> str:
    line = f"{report.trial} {describe(report.params)}: {report.status}"
    if report.score is not None:
        return f"{line}, with {report.score:.6g}"
    if reason := report.reason or report.problem:
        return f"{line} ({reason})"
    return line


def _table(reports: Sequence[TrialReport], most_rows: int | None) -> str:
    shown = reports
    if most_rows and len(reports) > most_rows:
        shown = sorted(reports, key=lambda report: _URGENCY.index(report.status))[:most_rows]
    rows = [
        [
            report.trial,
            report.status,
            _progress(report),
            "-" if report.seconds is None else format_clock(report.seconds),
            str(report.attempts),
            cell(describe(report.params)),
            report.runs[-1] if report.runs else "-",
        ]
        for report in shown
    ]
    more = f"\nand {len(reports) - len(shown):,} more" if len(shown) < len(reports) else ""
    header = ["trial", "status", "step", "time", "tries", "parameters", "run"]
    if not any(report.score is not None or report.problem for report in reports):
        return render(header, rows, right=(2, 3, 4)) + more
    header.insert(5, "score")
    for row, report in zip(rows, shown, strict=True):
        row.insert(5, _score(report))
    return render(header, rows, right=(2, 3, 4, 5)) + more


def _score(report: TrialReport) -> str:
    if report.score is not None:
        return f"{report.score:.6g}"
    return "bad" if report.problem else "-"


def _progress(report: TrialReport) -> str:
    step, total = report.step, report.total
    if step is None:
        return "-"
    return f"{step:,} ({(step + 1) / total:.0%})" if total and 0 <= step < total else f"{step:,}"
