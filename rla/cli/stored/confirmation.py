"""What commands that change runs do first: insist on a selection, show it, and ask."""

from __future__ import annotations

from collections.abc import Sequence

import click

from rla.analysis.catalog import Runs
from rla.analysis.housekeeping.parts import PartFinder, size_on_disk
from rla.analysis.progress import with_progress
from rla.analysis.stored import StoredRun, is_legacy, paths_of
from rla.cli.output import cell, counted, say, say_table
from rla.cli.selection import Command, Selection
from rla.memory import format_bytes
from rla.store.names import TIME_LENGTH


def asking(command: Command) -> Command:
    command = click.option("--dry-run", is_flag=True, help="Only show what would happen.")(command)
    return click.option("--yes", "-y", is_flag=True, help="Do not ask.")(command)


def chosen_runs(selection: Selection, names: Sequence[str]) -> Runs:
    if not names and not selection.is_narrowed:
        raise click.UsageError("Say which runs: name them, or use --task, --date or --where. --date '*' takes all.")
    return selection.require(names)


def preview(runs: Sequence[StoredRun]) -> None:
    finder, rows, total = PartFinder(), [], 0
    for run in with_progress(runs, "Measuring"):
        paths = paths_of(run)
        total += (size := sum(size_on_disk(part) for _, part in finder.parts(paths)))
        label = paths.name[TIME_LENGTH:].partition("&")[2].replace("&", " ")
        rows.append([run.record_date, run.task, run.status, cell(run.step), format_bytes(size), cell(label)])
    say_table(["record_date", "task", "status", "step", "size", "name"], rows, (3, 4))
    say(f"{counted(len(runs))}, {format_bytes(total)} in all their directories.")
    if any(map(is_legacy, runs)):
        say("Whether another machine is still writing one of RLAssistant's runs cannot be seen from here.")


def may_proceed(question: str, yes: bool, dry_run: bool) -> bool:
    """An answer other than yes, or no one there to give it, ends the command with status 1."""
    if dry_run:
        say("This was a dry run: nothing was changed.")
        return False
    try:
        if yes or click.confirm(question, err=True):
            return True
    except click.Abort:
        say(err=True)
    raise click.ClickException("Nothing was changed. Answer y, or pass --yes.")
