"""What `push` and `pull` print: a line per run, and on a terminal a progress bar."""

from __future__ import annotations

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn

from rla.cli.output import counted
from rla.sync.progress import SyncProgress
from rla.sync.remote import Remote
from rla.text import notices
from rla.text.notices import printable


class TransferDisplay(SyncProgress):
    def __init__(self, runs: int, is_push: bool, dry_run: bool) -> None:
        super().__init__(notices.warn)
        self.failures = 0
        self._runs, self._is_push, self._dry_run = runs, is_push, dry_run
        self._number = self._changed = self._left_out = self._total_bytes = 0
        self._name, self._news = "", ""
        self._missed: list[str] = []
        self._notes: list[str] = []
        self._console = Console(soft_wrap=True, markup=False, highlight=False, emoji=False)
        description = TextColumn("{task.description}", markup=False)
        columns = (description, BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._task = self._bar.add_task("")

    def __enter__(self) -> TransferDisplay:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, name: str) -> None:
        self._number += 1
        self._missed.clear()
        self._notes.clear()
        self._name, self._news = printable(name), "up to date"
        self._bar.reset(self._task, description=f"run {self._number} of {self._runs}", total=0)

    def planned(self, copies: list[tuple[str, int]], deletions: list[str]) -> None:
        size = sum(size for _, size in copies)
        self._bar.update(self._task, total=size)
        if self._dry_run:
            for path, file_size in copies:
                self._console.print(f"  copy   {printable(path)} ({decimal(file_size)})")
            for path in deletions:
                self._console.print(f"  prune  {printable(path)}")
        if copies or deletions:
            pruned = f", {counted(len(deletions), 'old checkpoint')} pruned" if deletions else ""
            self._news = f"{counted(len(copies), 'file')}, {decimal(size)}{pruned}"

    def missed(self, text: str) -> None:
        self._missed.append(text)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def leave_out(self, reason: str) -> None:
        self._left_out += 1
        self._console.print(f"{self._name}: left out, because {printable(reason)}")

    def advanced(self, size: int) -> None:
        self._bar.advance(self._task, size)

    def end(self, was_mirrored: bool) -> None:
        if self._missed:
            self.fail(" ".join(self._missed))
            return
        if not was_mirrored:
            self._news = f"left alone, because the {'remote' if self._is_push else 'local'} copy has got further"
        elif self._news != "up to date":
            self._changed += 1
            self._total_bytes += int(self._bar.tasks[0].total or 0)
        self._console.print(f"{self._name}: {self._news}")
        for text in self._notes:
            self._console.print(f"  note: {printable(text)}")

    def fail(self, reason: str) -> None:
        self.failures += 1
        self._console.print(f"{self._name}: FAILED. {printable(reason)}")

    def summary(self, remote: Remote) -> str:
        if self._is_push:
            verb = "Would send" if self._dry_run else "Sent"
        else:
            verb = "Would fetch" if self._dry_run else "Fetched"
        failed = f" {counted(self.failures, 'run')} failed." if self.failures else ""
        left_out = f" {counted(self._left_out, 'run')} left out." if self._left_out else ""
        runs, where = counted(self._runs, "run"), f"{'to' if self._is_push else 'from'} {remote}"
        return f"{verb} {decimal(self._total_bytes)} for {self._changed} of {runs} {where}.{left_out}{failed}"
