"""`rla repair`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from rla.analysis.housekeeping.entries import Entry
from rla.analysis.housekeeping.parts import refuse_live
from rla.analysis.progress import with_progress
from rla.cli.output import counted, say
from rla.cli.selection import Selection, runs_argument, selecting
from rla.cli.stored.confirmation import as_typed, asking, may_proceed, preview
from rla.errors import StorageError
from rla.store import reader
from rla.stored.run import StoredRun, is_legacy, paths_of
from rla.text.notices import warn


@click.command()
@runs_argument
@selecting
@click.option(
    "--view",
    "views",
    type=click.Choice(["csv", "json", "tensorboard"]),
    multiple=True,
    help="Only this view. May be repeated.",
)
@click.option(
    "--scrub-passwords", is_flag=True, help="Instead, mask the passwords in RLAssistant's pickles. Cannot be undone."
)
@asking
def repair(
    selection: Selection, names: list[str], views: list[str], scrub_passwords: bool, yes: bool, dry_run: bool
) -> None:
    """Rebuild progress.csv, progress.json, TensorBoard events and the summary from each run's record."""
    from rla.analysis.housekeeping.repair import VIEWS, has_record, rebuild_views, stopped_repair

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
    else:
        say("These runs have no record to rebuild from. For RLAssistant's pickles, add --scrub-passwords.")


def _runs_of(entry: Entry, selection: Selection) -> list[StoredRun]:
    names = set(entry.runs)
    return [run for run in selection._replace(where=None).find() if f"{run.task} {run.record_date}" in names]


def _scrub(runs: Sequence[StoredRun], yes: bool, dry_run: bool) -> None:
    from rla.analysis.housekeeping.repair import other_files_with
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
