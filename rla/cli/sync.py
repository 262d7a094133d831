"""`rla push`, `rla pull` and `rla remote check`."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn
from rich.segment import Segment, Segments

from rla.cli.output import counted
from rla.cli.selection import Selection, explained, selecting
from rla.config import CONFIG_FILE, KINDS, load_config
from rla.config.schema import read_kinds
from rla.errors import ConnectionLostError, RunNotFoundError, SignInError, SyncError
from rla.store.batches import is_batch, members_task, place_of
from rla.store.paths import RunPaths
from rla.stored.run import paths_of
from rla.sync.check import check_remote
from rla.sync.link import Link, SyncProgress
from rla.sync.remote import Remote, remote_of
from rla.sync.transports import connect
from rla.text import notices
from rla.text.notices import printable

if TYPE_CHECKING:
    from rla.sync.batches import SourceBatches
    from rla.sync.departed import Departed
    from rla.sync.settled import SettledRuns

_PRINT_SECONDS = 0.1
_NO_NEWS = "up to date"

_config_option = click.option("--config", default=CONFIG_FILE, show_default=True, help="The private YAML.")


def _transfer_options(command: Callable[..., None]) -> Callable[..., None]:
    options: list[Callable[..., Any]] = [
        _config_option,
        selecting,
        click.option("--kinds", "--kind", multiple=True, help=f"Only these, with commas between: {', '.join(KINDS)}."),
        click.option("--ignore", multiple=True, metavar="PATTERN", help="Also leave out this, as in .gitignore."),
        click.option("--dry-run", is_flag=True, help="List what would be done, and change nothing."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_transfer_options
@click.option("--thorough", is_flag=True, help="Compare every run file by file, even one that seems unchanged.")
def push(selection: Selection, **options: Any) -> None:
    """Send runs to the remote. Only what is new moves."""
    _transfer(selection, is_push=True, **options)


@click.command()
@_transfer_options
def pull(selection: Selection, **options: Any) -> None:
    """Fetch runs from the remote. Only what is new moves, and nothing is deleted.

    A run that was removed, moved or archived here is left out, unless --date gives its whole record date.
    """
    if selection.where:
        raise click.UsageError("--where needs the runs' files. Pull with --kinds log first, and choose by --date.")
    _transfer(selection, is_push=False, **options)


@click.group()
def remote() -> None:
    """Work with the remote of REMOTE_SETTING."""


@remote.command()
@_config_option
def check(config: str) -> None:
    """Sign in, and try all that a push does on a test folder in the remote's data root."""
    with explained():
        target = remote_of(load_config(config))
        with contextlib.closing(connect(target)) as transport:
            click.echo(f"Connected to {target}")
            notes = check_remote(transport, target)
    for note in notes:
        click.echo(f"note: {note}")
    click.echo("Wrote, listed, read, replaced, moved and deleted test files. The remote works.")


def _chosen_remote(config: str, kinds: tuple[str, ...], ignore: tuple[str, ...]) -> Remote:
    configured = remote_of(load_config(config))
    try:
        return configured._replace(kinds=read_kinds(kinds) or configured.kinds, ignore=[*configured.ignore, *ignore])
    except ValueError as error:
        raise click.UsageError(f"--kinds {error}") from None


def _transfer(
    selection: Selection,
    is_push: bool,
    config: str,
    kinds: tuple[str, ...],
    ignore: tuple[str, ...],
    dry_run: bool,
    thorough: bool = False,
) -> None:
    from rla.sync.batches import SourceBatches
    from rla.sync.departed import Departed
    from rla.sync.settled import SettledRuns
    from rla.sync.tree import find_runs

    target, folder = _chosen_remote(config, kinds, ignore), selection.root
    with Link(folder, target, is_push) as link:
        unlisted: list[str] = []
        source = SourceBatches(link)
        if selection.where:
            runs = list(map(paths_of, selection.require()))
        else:
            found = find_runs(link, selection.task, selection.date or "*", unlisted.append)
            groups = [source.members(each) if is_batch(each) else [each] for each in found]
            runs = list(dict.fromkeys(run for group in groups for run in group))
        if not runs:
            if unlisted:
                raise SyncError(unlisted[0])
            narrowed = " that match --task and --date" if selection.is_narrowed else ""
            raise RunNotFoundError(f"{folder if is_push else target} has no runs{narrowed} in its log folder.")
        for text in unlisted:
            notices.warn(f"runs may be left out. {text}")
        departed = Departed(link, runs, selection.date)
        # For a single run, a pass costs less than listing the folders of its day.
        settled = SettledRuns(folder, target, thorough) if is_push and len(runs) > 1 else None
        with TransferDisplay(len(runs), is_push, dry_run) as display, contextlib.ExitStack() as at_end:
            if settled and not dry_run:
                at_end.callback(settled.save)
            _Transfer(link, source, departed, settled, display, dry_run).carry_all(runs)
    click.echo(display.summary(target))
    if display.failures or unlisted:
        raise SystemExit(1)


class _Transfer(NamedTuple):
    link: Link
    source: SourceBatches
    departed: Departed
    settled: SettledRuns | None
    display: TransferDisplay
    dry_run: bool

    def carry_all(self, runs: list[RunPaths]) -> None:
        """In order, but the runs of a batch go together."""
        waiting: dict[str, list[RunPaths]] = {}
        for run in runs:
            waiting.setdefault(place_of(run), []).append(run)
        for run in runs:
            if run not in waiting[place_of(run)]:
                continue
            waiting[place_of(run)].remove(run)
            self.display.begin(f"{run.task_folder} {run.record_date}")
            try:
                self._carry(run, waiting)
            except (ConnectionLostError, SignInError):
                raise
            except SyncError as error:
                self.display.fail(str(error))
                self.link.reconnect()

    def _carry(self, run: RunPaths, waiting: dict[str, list[RunPaths]]) -> None:
        from rla.sync.batches import BatchMirror
        from rla.sync.mirror import Hooks
        from rla.sync.settled import mirror_unless_settled

        link, display = self.link, self.display
        if reason := self.departed.reason_to_leave_out(run):
            display.leave_out(reason)
            return
        runs = [run]
        if batch := self.source.batch_of(run, display):
            places = self.source.places(batch)
            runs += [other for place in places for other in waiting.get(place, ()) if self._goes_with(batch, other)]
            for other in runs[1:]:
                waiting[place_of(other)].remove(other)
            display.extend_to_batch(len(runs))
            self.departed.refuse_half_moved(batch)
            mirror = BatchMirror(link, batch, runs, display, self.dry_run, self.settled)
            was_mirrored = mirror.run()
            mirror.note_if_partial(len(places))
            if not (link.ends.is_push or self.dry_run):
                mirror.warn_of_stale_runs()
        else:
            was_mirrored = mirror_unless_settled(link, run, display, self.dry_run, self.settled, Hooks())
        for carried in runs:
            for text in self.departed.after_transfer(link, carried, self.dry_run):
                display.note(text)
        display.end(was_mirrored)

    def _goes_with(self, batch: RunPaths, run: RunPaths) -> bool:
        """One that is left out gets its own turn, to say why."""
        try:
            if self.departed.reason_to_leave_out(run):
                return False
        except SyncError:
            return False
        # Another task may have its own copy of the batch.
        return run.task_folder == members_task(batch) or self.source.batch_of(run, self.display) == batch


class TransferDisplay(SyncProgress):
    def __init__(self, runs: int, is_push: bool, dry_run: bool) -> None:
        super().__init__(notices.warn)
        self.failures = 0
        self._runs, self._is_push, self._dry_run = runs, is_push, dry_run
        self._number = self._changed = self._left_out = self._total_bytes = 0
        self._name, self._news = "", ""
        self._missed: list[str] = []
        self._notes: list[str] = []
        #: How many runs the current line is about, and for those of a batch the sums of all their passes.
        self._count = 1
        self._batch_sums: Counter[str] | None = None
        self._planned: set[str] = set()
        #: Drawing takes longer than passing over a run, so the lines of such runs are printed together.
        self._lines: list[str] = []
        self._printed_at = time.monotonic()
        self._console = Console(soft_wrap=True, markup=False, highlight=False, emoji=False)
        description = TextColumn("{task.description}", markup=False)
        columns = (description, BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._task = self._bar.add_task("")

    def __enter__(self) -> TransferDisplay:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._print_lines()
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, name: str) -> None:
        self._number += 1
        self._missed.clear()
        self._notes.clear()
        self._planned.clear()
        self._name, self._news = printable(name), _NO_NEWS
        self._count, self._batch_sums = 1, None
        if time.monotonic() - self._printed_at > _PRINT_SECONDS:
            self._print_lines()
            self._reset_bar()

    def extend_to_batch(self, count: int) -> None:
        """The run that has begun goes with others, which makes so many."""
        self._name += f" and {counted(count - 1, 'more run')} of its batch" if count > 1 else ""
        self._number += count - 1
        self._count, self._batch_sums = count, Counter()

    def begin_pass(self) -> None:
        if not self._batch_sums:
            self._print_lines()
            self._reset_bar()

    def _reset_bar(self) -> None:
        self._bar.reset(self._task, description=f"run {self._number} of {self._runs}", total=0)

    def _print_lines(self) -> None:
        if self._lines:
            self._console.print(Segments([Segment("\n".join(self._lines) + "\n")]), end="")
        self._lines.clear()
        self._printed_at = time.monotonic()

    def planned(self, copies: list[tuple[str, int]], deletions: list[str]) -> None:
        # A further pass over the run adds to what has been copied, not to what an earlier one meant to copy.
        size = int(self._bar.tasks[0].completed) + sum(size for _, size in copies)
        files, checkpoints = len(copies), len(deletions)
        if (sums := self._batch_sums) is not None:
            fresh = {path: count for path, count in copies if path not in self._planned}
            self._planned.update(fresh)
            sums.update(size=sum(fresh.values()), files=len(fresh), checkpoints=checkpoints)
            size, files, checkpoints = sums["size"], sums["files"], sums["checkpoints"]
        self._bar.update(self._task, total=size)
        if self._dry_run:
            for path, file_size in copies:
                self._lines.append(f"  copy   {printable(path)} ({decimal(file_size)})")
            for path in deletions:
                self._lines.append(f"  prune  {printable(path)}")
        if copies or deletions:
            pruned = f", {counted(checkpoints, 'old checkpoint')} pruned" if checkpoints else ""
            self._news = f"{counted(files, 'file')}, {decimal(size)}{pruned}"

    def missed(self, text: str) -> None:
        if text not in self._missed:
            self._missed.append(text)

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def leave_out(self, reason: str) -> None:
        self._left_out += 1
        self._lines.append(f"{self._name}: left out, because {printable(reason)}")

    def advanced(self, size: int) -> None:
        self._bar.advance(self._task, size)

    def end(self, was_mirrored: bool) -> None:
        if self._missed:
            self.fail(" ".join(self._missed))
            return
        if not was_mirrored:
            self._news = f"left alone, because the {'remote' if self._is_push else 'local'} copy has got further"
        elif self._news != _NO_NEWS:
            self._changed += self._count
            self._total_bytes += int(self._bar.tasks[0].total or 0)
        self._lines.append(f"{self._name}: {self._news}")
        for text in self._notes:
            self._lines.append(f"  note: {printable(text)}")

    def fail(self, reason: str) -> None:
        self.failures += self._count
        self._lines.append(f"{self._name}: FAILED. {printable(reason)}")

    def summary(self, remote: Remote) -> str:
        if self._is_push:
            verb = "Would send" if self._dry_run else "Sent"
        else:
            verb = "Would fetch" if self._dry_run else "Fetched"
        failed = f" {counted(self.failures, 'run')} failed." if self.failures else ""
        left_out = f" {counted(self._left_out, 'run')} left out." if self._left_out else ""
        runs, where = counted(self._runs, "run"), f"{'to' if self._is_push else 'from'} {remote}"
        return f"{verb} {decimal(self._total_bytes)} for {self._changed} of {runs} {where}.{left_out}{failed}"
