"""`rla rm`, `archive`, `mv`, `restore`, `trash` and `repair`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import click

from rla.analysis.housekeeping import chunks, entries, relocation
from rla.analysis.housekeeping import trash as trash_can
from rla.analysis.housekeeping.choosing import is_surely_short
from rla.analysis.housekeeping.entries import Entry
from rla.analysis.housekeeping.parts import refuse_live, size_on_disk
from rla.analysis.housekeeping.repair import VIEWS, has_record, other_files_with, rebuild_views, stopped_repair
from rla.analysis.progress import with_progress
from rla.analysis.selecting.filters import STATUSES
from rla.checkpoints.packs import DAMAGE_REMEDY
from rla.cli.output import cell, counted, say, say_json, say_table
from rla.cli.selection import Selection, explained, json_option, root_option, runs_argument, selecting
from rla.cli.stored.confirmation import as_typed, asking, insist_on_choice, may_proceed, preview
from rla.errors import RunNotFoundError, StorageError
from rla.store import reader
from rla.store.departures import ARCHIVE_FOLDER
from rla.store.paths import absolute
from rla.stored.run import StoredRun, is_legacy, paths_of
from rla.text.notices import warn
from rla.text.tables import format_bytes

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
        preview(runs, plan.shares)
        verb = "Copy" if what.copies else "Move"
        if may_proceed(f"{verb} {counted(len(runs))} {what.destination}?", yes, dry_run):
            plan.carry_out(request)
            _report(what, len(runs))
    elif is_wanted:
        say("No run matches, so nothing is removed.")
    elif not stopped:
        raise RunNotFoundError(selection.nothing_found)


def _finish(entry: Entry, what: _Relocation, yes: bool, dry_run: bool) -> None:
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


def _describe(entry: Entry, size: int) -> dict[str, object]:
    described = {"entry": entry.folder.name, "command": entry.command, "runs": entry.runs, "bytes": size}
    if entry.is_unfinished:
        described["unfinished"] = entry.request
    return described


def _row(entry: Entry, size: int) -> list[str]:
    command = entry.command
    if entry.is_unfinished:
        command += " (half restored)" if entry.is_restore else " (unfinished)"
    return [entry.folder.name, command, str(len(entry.runs)), format_bytes(size), cell(", ".join(entry.runs))]


@click.command()
@runs_argument
@selecting
@click.option("--view", "views", type=click.Choice(VIEWS), multiple=True, help="Only this view. May be repeated.")
@click.option(
    "--scrub-passwords", is_flag=True, help="Instead, mask the passwords in RLAssistant's pickles. Cannot be undone."
)
@asking
def repair(
    selection: Selection, names: list[str], views: list[str], scrub_passwords: bool, yes: bool, dry_run: bool
) -> None:
    """Rebuild progress.csv, progress.json, TensorBoard events and the summary from each run's record.

    Also checks the chunks of large arrays, and deletes those that no checkpoint needs.
    """
    selection = selection.checked()
    if scrub_passwords:
        _scrub([run for run in selection.with_remains().require(names) if is_legacy(run)], yes, dry_run)
        return
    request = as_typed()
    stopped = stopped_repair(selection.root, request)
    # A filter may no longer match the runs whose summary has been rebuilt.
    selected = (stopped and _runs_of(stopped, selection)) or selection.require(names)
    if runs := list(filter(has_record, selected)):
        refuse_live(runs)
        preview(runs)
        if may_proceed(f"Rebuild the views of {counted(len(runs))}?", yes, dry_run):
            entry = rebuild_views(selection.root, runs, views or VIEWS, request)
            say(f"Rebuilt the views of {counted(len(runs))}.")
            if entry:
                say(f"{counted(len(entry.steps), 'file')} came out different. `rla restore` brings the old back.")
            if not views:
                _repair_chunks(chunks.one_per_folder(runs), yes)
    else:
        say("These runs have no record to rebuild from. For RLAssistant's pickles, add --scrub-passwords.")


def _repair_chunks(runs: Sequence[StoredRun], yes: bool) -> None:
    spare = {run: size for run in runs if (size := chunks.spare_bytes(run))}
    question = f"Delete {format_bytes(sum(spare.values()))} of chunks that no checkpoint needs? No copy is kept."
    if spare and may_proceed(question, yes, dry_run=False):
        say(f"Deleted {format_bytes(chunks.delete_spare(list(spare)))} of chunks that no checkpoint needed.")
    if damage := [text for run in with_progress(runs, "Checking chunks") for text in chunks.find_damage(run)]:
        for text in damage:
            warn(text)
        raise click.ClickException(f"{counted(len(damage), 'pack')} of chunks cannot be repaired here. {DAMAGE_REMEDY}")


def _runs_of(entry: Entry, selection: Selection) -> list[StoredRun]:
    names = set(entry.runs)
    return [run for run in selection._replace(where=None).find() if f"{run.task} {run.record_date}" in names]


def _scrub(runs: Sequence[StoredRun], yes: bool, dry_run: bool) -> None:
    from rla.stored.legacy import passwords

    found, unreadable = {}, 0
    for run in with_progress(runs, "Searching"):
        try:
            archive = paths_of(run).archive
            if reader.exists(archive) and passwords.scrubbed(archive):
                found[run] = passwords.passwords_in(archive)
        except StorageError as error:
            unreadable += 1
            warn(str(error))
    if found:
        refuse_live(list(found))
        preview(list(found))
        if may_proceed(f"Mask the password in {counted(len(found), 'pickle')}? No copy is kept.", yes, dry_run):
            for run in with_progress(list(found), "Scrubbing"):
                # First, because the password cannot be known once the pickle is scrubbed.
                for file in other_files_with(found[run], run):
                    warn(f"{file} holds the password too. Edit it by hand.")
                passwords.scrub(paths_of(run).archive)
            say(f"Masked the password in {counted(len(found), 'pickle')}. If they were ever shared, change it too.")
    elif not unreadable:
        say("No pickle of these runs holds a password.")
    if unreadable:
        raise click.ClickException(f"{counted(unreadable, 'pickle')} could not be searched, and may hold a password.")
