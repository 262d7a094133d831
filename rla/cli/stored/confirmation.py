"""What commands that change runs do first: insist on a selection, show it, and ask."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import click

from rla.analysis.catalog import Runs
from rla.analysis.housekeeping.parts import PartFinder, size_on_disk
from rla.analysis.progress import with_progress
from rla.cli.output import cell, counted, say, say_table
from rla.cli.selection import Command, Selection
from rla.store.paths import TIME_LENGTH
from rla.stored.run import StoredRun, is_legacy, paths_of
from rla.text.tables import format_bytes


def asking(command: Command) -> Command:
    command = click.option("--dry-run", is_flag=True, help="Only show what would happen.")(command)
    return click.option("--yes", "-y", is_flag=True, help="Do not ask.")(command)


def insist_on_choice(selection: Selection, names: Sequence[str]) -> None:
    if not names and not selection.is_narrowed:
        raise click.UsageError("Say which runs: name them, or use --task, --date or --where. --date '*' takes all.")


def chosen_runs(selection: Selection, names: Sequence[str]) -> Runs:
    insist_on_choice(selection, names)
    return selection.checked().require(names)


def as_typed() -> str:
    """The current command in one spelling, so that it is known again whatever the order of its options."""
    context = click.get_current_context()
    words = ["rla", str(context.command.name), *context.params["names"]]
    for option in context.command.params:
        value = context.params[str(option.name)]
        if option.name in ("names", "root", "yes", "dry_run") or value is None or value is False:
            continue
        if value is True:
            words.append(option.opts[0])
        else:
            for item in value if isinstance(value, tuple) else [value]:
                words += [option.opts[0], str(item)]
    return shlex.join(words)


def preview(runs: Sequence[StoredRun]) -> None:
    finder = PartFinder()
    rows = []
    total = 0
    for run in with_progress(runs, "Measuring"):
        paths = paths_of(run)
        size = sum(size_on_disk(part) for _, part in finder.parts(paths))
        total += size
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
