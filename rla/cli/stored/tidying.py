"""`rla rm`, `archive`, `mv`, `restore` and `trash`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import click

from rla.analysis.housekeeping import entries, relocation
from rla.analysis.housekeeping import trash as trash_can
from rla.analysis.housekeeping.choosing import is_surely_short
from rla.analysis.housekeeping.parts import size_on_disk
from rla.analysis.progress import with_progress
from rla.analysis.selecting.filters import STATUSES
from rla.cli.output import cell, counted, say, say_json, say_table
from rla.cli.selection import Selection, explained, json_option, root_option, runs_argument, selecting
from rla.cli.stored.confirmation import as_typed, asking, insist_on_choice, may_proceed, preview
from rla.errors import RunNotFoundError
from rla.monitor.memory import format_bytes
from rla.store.departures import ARCHIVE_FOLDER
from rla.store.paths import absolute
from rla.stored.run import StoredRun

_copy_option = click.option("--copy", is_flag=True, help="Leave the originals where they are.")


class _Relocation(NamedTuple):
    #: As the trash lists it.
    command: str
    destination: str
    plan: Callable[[Sequence[StoredRun]], relocation.Plan]
    copies: bool = False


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

    def is_wanted(run: StoredRun) -> bool:
        if statuses and run.status not in statuses:
            return False
        return fewer_steps is None or is_surely_short(run, fewer_steps - 1)

    is_filtered = bool(statuses) or fewer_steps is not None
    what = _Relocation(relocation.REMOVAL, "to the trash", lambda runs: relocation.plan_removal(selection.root, runs))
    _relocate(what, selection.with_remains(), names, yes, dry_run, is_wanted if is_filtered else None)


@click.command()
@runs_argument
@selecting
@_copy_option
@asking
def archive(selection: Selection, names: list[str], copy: bool, yes: bool, dry_run: bool) -> None:
    """Move runs out of the way, into ROOT/arc, which is a data root of its own."""
    what = _Relocation(
        relocation.ARCHIVING,
        f"to {selection.root / ARCHIVE_FOLDER}",
        lambda runs: relocation.plan_archiving(selection.root, runs, copy),
        copy,
    )
    _relocate(what, selection, names, yes, dry_run)


@click.command()
@runs_argument
@selecting
@click.option("--to", "task_to", required=True, metavar="TASK", help="The task that they will belong to.")
@_copy_option
@asking
def mv(selection: Selection, names: list[str], task_to: str, copy: bool, yes: bool, dry_run: bool) -> None:
    """Move runs to another task."""
    what = _Relocation(
        relocation.move_to(task_to),
        f"to task {task_to!r}",
        lambda runs: relocation.plan_move(selection.root, runs, task_to, copy),
        copy,
    )
    _relocate(what, selection, names, yes, dry_run)


def _relocate(
    what: _Relocation,
    selection: Selection,
    names: Sequence[str],
    yes: bool,
    dry_run: bool,
    is_wanted: Callable[[StoredRun], bool] | None = None,
) -> None:
    if is_wanted is None:
        insist_on_choice(selection, names)
    request = as_typed()
    stopped = relocation.stopped(selection.root, what.command, what.copies)
    for entry in stopped:
        _finish(entry, what, yes, dry_run)
    # Choosing anew would make `latest` mean a second run.
    if any(entry.request == request for entry in stopped):
        return

    runs = relocation.not_among(selection.checked().find(names), stopped)
    if is_wanted:
        runs = list(filter(is_wanted, with_progress(runs, "Choosing")))
    if runs:
        plan = what.plan(runs)
        preview(runs)
        verb = "Copy" if what.copies else "Move"
        if may_proceed(f"{verb} {counted(len(runs))} {what.destination}?", yes, dry_run):
            plan.carry_out(request)
            _report(what, len(runs))
    elif is_wanted:
        say("No run matches, so nothing is removed.")
    elif not stopped:
        raise RunNotFoundError(selection.nothing_found)


def _finish(entry: entries.Entry, what: _Relocation, yes: bool, dry_run: bool) -> None:
    say(f"`{entry.request}` was stopped half-way. Its runs are:")
    for name in entry.runs:
        say(f"  {name}")
    if may_proceed("Finish it?", yes, dry_run):
        relocation.finish(entry)
        _report(what, len(entry.runs))


def _report(what: _Relocation, count: int) -> None:
    if what.copies:
        say(f"Copied {counted(count)} {what.destination}.")
    else:
        say(f"Moved {counted(count)} {what.destination}. `rla restore` undoes this.")


@click.command()
@click.argument("entry_name", metavar="[ENTRY]", required=False)
@root_option
@explained()
def restore(entry_name: str | None, root: str) -> None:
    """Undo the latest rm, mv, archive or repair, or the one that `rla trash` lists as ENTRY."""
    entry = entries.find_entry(absolute(root), entry_name)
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
    found = entries.entries(absolute(root))
    sized = [(entry, size_on_disk(entry.folder)) for entry in with_progress(found, "Measuring")]
    leftovers = [size_on_disk(folder) for folder in trash_can.half_deleted(absolute(root))]
    if as_json:
        say_json([_describe(entry, size) for entry, size in sized])
    elif sized:
        say_table(["entry", "command", "runs", "size", "of"], [_row(entry, size) for entry, size in sized], (2, 3))
    elif not leftovers:
        say(f"The trash of {absolute(root)} is empty.")
    if leftovers:
        say(f"An emptying was stopped half-way, and left {format_bytes(sum(leftovers))} to delete.", err=as_json)
    if not empty:
        return

    sizes = leftovers + [size for entry, size in sized if not trash_can.is_half_moved(entry)]
    kept = [f"`{entry.request}`" for entry in found if trash_can.is_half_moved(entry)]
    if sizes and may_proceed(f"Delete {format_bytes(sum(sizes))} for good?", yes, dry_run):
        trash_can.empty(absolute(root), [entry for entry in found if not trash_can.is_half_moved(entry)])
        say("Emptied the rest of the trash." if kept else "Emptied the trash.", err=as_json)
    if kept:
        raise click.ClickException(f"What is unfinished stays in the trash. First run again: {', '.join(kept)}.")


def _describe(entry: entries.Entry, size: int) -> dict[str, object]:
    described = {"entry": entry.folder.name, "command": entry.command, "runs": entry.runs, "bytes": size}
    if entry.is_unfinished:
        described["unfinished"] = entry.request
    return described


def _row(entry: entries.Entry, size: int) -> list[str]:
    command = entry.command
    if entry.is_unfinished:
        command += " (half restored)" if entry.is_restore else " (unfinished)"
    return [entry.folder.name, command, str(len(entry.runs)), format_bytes(size), cell(", ".join(entry.runs))]
