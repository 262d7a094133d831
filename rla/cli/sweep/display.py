"""A sweep's table: live on a terminal, and a line per change elsewhere."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rla.cli.output import cell, counted, say
from rla.store.manifest import FAILED, FINISHED, INTERRUPTED, RUNNING
from rla.sweep.attempts import QUEUED
from rla.sweep.folder import Sweep
from rla.sweep.status import STATUSES, Standing, Watcher
from rla.sweep.values import describe
from rla.text.notices import printable_lines
from rla.text.tables import format_clock, render

if TYPE_CHECKING:
    from rich.live import Live

#: Between two looks, in units of the time that one takes. A large sweep must not keep its file system busy.
PAUSE_PER_LOOK = 20
MAX_FAILURES_SHOWN = 10

_URGENCY = (RUNNING, FAILED, INTERRUPTED, QUEUED, FINISHED)
_COLOURS = {RUNNING: "cyan", FAILED: "red", INTERRUPTED: "yellow", FINISHED: "green"}


def summary(sweep: Sweep, standings: Sequence[Standing]) -> str:
    counts = Counter(standing.status for standing in standings)
    parts = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    return f"{sweep.name}: {parts} ({counted(len(standings), 'trial')})"


def show_report(sweep: Sweep, standings: Sequence[Standing], most_rows: int | None) -> None:
    say("\n" + _table(standings, most_rows))
    failed = [standing for standing in standings if standing.status == FAILED]
    for standing in failed[:MAX_FAILURES_SHOWN] if most_rows else failed:
        say(f"\n{_headline(standing)}", fg="red")
        say("\n".join(f"  {line}" for line in (*standing.last_lines, f"All of its output: {standing.output}")))
    say(f"\n{summary(sweep, standings)}", bold=True)


class Display:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._standings, self._due = watcher, watcher.look(), 0.0
        self._shown = {standing.trial: (standing.status, standing.attempts) for standing in self._standings}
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

    def update(self) -> list[Standing]:
        """Cheap to call often."""
        if (began := time.monotonic()) < self._due:
            return self._standings
        standings = self._standings = self._watcher.look()
        for standing in standings:
            if self._shown[standing.trial] != (latest := (standing.status, standing.attempts)):
                self._shown[standing.trial] = latest
                if standing.status == FAILED or not self._live:
                    self.note("\n  ".join([_headline(standing), *standing.last_lines]))
        if self._live:
            from rich.text import Text

            table = _table(standings, most_rows=max(self._live.console.height - 5, 1))
            text = Text(printable_lines(f"{table}\n{summary(self._watcher.sweep, standings)}"), no_wrap=True)
            for status, colour in _COLOURS.items():
                text.highlight_regex(rf"(?m)(?<=^\w{{12}}  ){status}", colour)
            with contextlib.suppress(OSError):
                self._live.update(text, refresh=True)
        self._due = began + PAUSE_PER_LOOK * (time.monotonic() - began)
        return standings


def _headline(standing: Standing) -> str:
    reason = f" ({standing.reason})" if standing.reason else ""
    return f"{standing.trial} {describe(standing.params)}: {standing.status}{reason}"


def _table(standings: Sequence[Standing], most_rows: int | None) -> str:
    shown = standings
    if most_rows and len(standings) > most_rows:
        shown = sorted(standings, key=lambda standing: _URGENCY.index(standing.status))[:most_rows]
    rows = [
        [
            standing.trial,
            standing.status,
            _progress(standing),
            "-" if standing.seconds is None else format_clock(standing.seconds),
            str(standing.attempts),
            cell(describe(standing.params)),
            standing.runs[-1] if standing.runs else "-",
        ]
        for standing in shown
    ]
    more = f"\nand {len(standings) - len(shown):,} more" if len(shown) < len(standings) else ""
    return render(["trial", "status", "step", "time", "tries", "parameters", "run"], rows, right=(2, 3, 4)) + more


def _progress(standing: Standing) -> str:
    step, total = standing.step, standing.total
    if step is None:
        return "-"
    return f"{step:,} ({(step + 1) / total:.0%})" if total and 0 <= step < total else f"{step:,}"
