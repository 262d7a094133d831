"""What commands that change runs do first: insist on a selection, show it, and ask."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import click

from rla.analysis.catalog import Runs
from rla.analysis.housekeeping.parts import PartFinder, size_on_disk
from rla.analysis.housekeeping.sharing import Share
from rla.analysis.progress import with_progress
from rla.cli.output import cell, counted, say, say_table
from rla.cli.selection import Command, Selection
from rla.store.batches import is_batch
from rla.store.paths import TIME_LENGTH
from rla.stored.run import StoredRun, is_legacy, paths_of, shown_name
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


def preview(runs: Sequence[StoredRun], shares: Sequence[Share] = ()) -> None:
    finder = PartFinder()
    rows = []
    total = 0
    for run in with_progress(runs, "Measuring"):
        paths = paths_of(run)
        size = sum(size_on_disk(part) for _, part in finder.parts(paths))
        total += size
        label = paths.name[TIME_LENGTH:].partition("&")[2].replace("&", " ")
        label = " ".join(filter(None, [shown_name(run), label]))
        if is_batch(paths):
            label = "(what is left of a batch without runs)"
        rows.append([run.record_date, run.task, run.status, cell(run.step), format_bytes(size), cell(label)])
    notes = []
    for share in shares:
        size = sum(size_on_disk(part) for _, part in finder.parts(share.batch))
        total += size if share.copied_to or not share.staying else 0
        notes.append(_about_batch(share, size))
    say_table(["record_date", "task", "status", "step", "size", "name"], rows, (3, 4))
    say(f"{counted(len(runs))}, {format_bytes(total)} in all their directories.")
    for text in notes:
        say(text)
    if any(map(is_legacy, runs)):
        say("Whether another machine is still writing one of RLAssistant's runs cannot be seen from here.")


def _about_batch(share: Share, size: int) -> str:
    what = f"The source and checkpoints of the batch {share.batch.record_date} ({format_bytes(size)})"
    if share.copied_to:
        text = f"{what} are copied for them."
    elif share.staying:
        text = f"{what} stay for its {counted(share.staying, 'other run')}."
    else:
        return f"{what} go with them."
    if share.staying and share.leaves_root and not share.is_finished:
        text += (
            " It is unfinished: a resume still trains all its runs, and keeps aside the rows of those that are gone."
        )
    return text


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
