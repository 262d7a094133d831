"""`rla rm`, `archive`, `mv`, `restore` and `trash`."""

from __future__ import annotations

import click

from rla.analysis.housekeeping import relocation
from rla.analysis.housekeeping import trash as trash_can
from rla.analysis.housekeeping.choosing import is_surely_short
from rla.analysis.housekeeping.parts import size_on_disk
from rla.analysis.progress import with_progress
from rla.analysis.selecting.filters import STATUSES
from rla.cli.output import cell, counted, say, say_json, say_table
from rla.cli.selection import Selection, explained, json_option, root_option, runs_argument, selecting
from rla.cli.stored.confirmation import asking, chosen_runs, may_proceed, preview
from rla.memory import format_bytes
from rla.store.paths import absolute

_copy_option = click.option("--copy", is_flag=True, help="Leave the originals where they are.")


@click.command()
@runs_argument
@selecting
@click.option("--status", "statuses", type=click.Choice(STATUSES), multiple=True, help="Only these. May be repeated.")
@click.option("--fewer-steps", type=int, metavar="N", help="Only runs that ended before step N.")
@asking
def rm(
    selection: Selection, names: list[str], statuses: list[str], fewer_steps: int | None, yes: bool, dry_run: bool
) -> None:
    """Move runs, with all their directories, to the trash."""
    selection, is_filtered = selection.with_remains(), bool(statuses) or fewer_steps is not None
    runs = [
        run
        for run in with_progress(selection.find(names) if is_filtered else chosen_runs(selection, names), "Choosing")
        if (not statuses or run.status in statuses) and (fewer_steps is None or is_surely_short(run, fewer_steps - 1))
    ]
    if runs:
        _carry_out(relocation.plan_removal(selection.root, runs), "to the trash", yes, dry_run)
    else:
        say("No run matches, so nothing is removed.")


@click.command()
@runs_argument
@selecting
@_copy_option
@asking
def archive(selection: Selection, names: list[str], copy: bool, yes: bool, dry_run: bool) -> None:
    """Move runs out of the way, into ROOT/arc, which is a data root of its own."""
    plan = relocation.plan_archiving(selection.root, chosen_runs(selection, names), copy)
    _carry_out(plan, f"to {selection.root / trash_can.ARCHIVE_FOLDER}", yes, dry_run)


@click.command()
@runs_argument
@selecting
@click.option("--to", "task_to", required=True, metavar="TASK", help="The task that they will belong to.")
@_copy_option
@asking
def mv(selection: Selection, names: list[str], task_to: str, copy: bool, yes: bool, dry_run: bool) -> None:
    """Move runs to another task."""
    plan = relocation.plan_move(selection.root, chosen_runs(selection, names), task_to, copy)
    _carry_out(plan, f"to task {task_to!r}", yes, dry_run)


def _carry_out(plan: relocation.Plan, destination: str, yes: bool, dry_run: bool) -> None:
    preview(plan.runs)
    what = f"{counted(len(plan.runs))} {destination}"
    if may_proceed(f"{'Copy' if plan.keeps_originals else 'Move'} {what}?", yes, dry_run):
        plan.carry_out()
        say(f"Copied {what}." if plan.keeps_originals else f"Moved {what}. `rla restore` undoes this.")


@click.command()
@click.argument("entry_name", metavar="[ENTRY]", required=False)
@root_option
@explained()
def restore(entry_name: str | None, root: str) -> None:
    """Undo the latest rm, mv, archive or repair, or the one that `rla trash` lists as ENTRY."""
    entry = trash_can.find_entry(absolute(root), entry_name)
    trash_can.restore(entry)
    say(f"Undid `{entry.command}` of {counted(len(entry.runs))}.")


@click.command()
@root_option
@click.option("--empty", is_flag=True, help="Delete everything in it for good.")
@asking
@json_option
@explained()
def trash(root: str, empty: bool, yes: bool, dry_run: bool, as_json: bool) -> None:
    """List what `rla restore` can undo, or free its space."""
    entries = trash_can.entries(absolute(root))
    sizes = [size_on_disk(entry.folder) for entry in with_progress(entries, "Measuring")]
    pairs = list(zip(entries, sizes, strict=True))
    if as_json:
        say_json([{"entry": e.folder.name, "command": e.command, "runs": e.runs, "bytes": size} for e, size in pairs])
    elif entries:
        rows = [
            [e.folder.name, e.command, str(len(e.runs)), format_bytes(size), cell(", ".join(e.runs))]
            for e, size in pairs
        ]
        say_table(["entry", "command", "runs", "size", "of"], rows, (2, 3))
    else:
        say(f"The trash of {absolute(root)} is empty.")
    if empty and entries and may_proceed(f"Delete {format_bytes(sum(sizes))} for good?", yes, dry_run):
        trash_can.empty(absolute(root), entries)
        say("Emptied the trash.", err=as_json)
