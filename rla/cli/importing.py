"""`rla import`: runs from the logs of other tools."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from rla.cli.output import counted, say
from rla.cli.selection import explained, root_option
from rla.store.paths import absolute
from rla.text.notices import first_of


@click.command("import")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(readable=False, path_type=Path))
@root_option
@click.option("--task", default="imported", show_default=True, help="The task of the new runs.")
@click.option("--name", "pattern", metavar="PATTERN", help="Parameters in a folder's name: '{env}__{seed}__*'.")
@click.option("--set", "pairs", multiple=True, metavar="KEY=VALUE", help="A parameter of every run. May be repeated.")
def import_runs(paths: list[Path], root: str, task: str, pattern: str | None, pairs: list[str]) -> None:
    """Make runs of folders with TensorBoard events, a monitor.csv or a progress.csv."""
    from rla.importing.importer import import_paths

    with explained():
        outcome = import_paths(paths, absolute(root), task, pattern, pairs)
    for column, count in outcome.step_columns.items():
        say(f"Steps come from the column {column!r} in {counted(count, 'file')}.")
    if outcome.own:
        say(f"Passed over {counted(outcome.own)} that rla can read without an import.")
    if outcome.recorded:
        say(f"Passed over {counted(outcome.recorded, 'folder')} whose events are in a run of {root} already.")
    for folder, name in outcome.continued.items():
        say(f"{folder} continues the logs that were imported from {name!r}, so it is added to that run.")
    if outcome.other_tasks:
        say(f"Runs that were imported before stay in {first_of(sorted(outcome.other_tasks))}. rla mv moves them.")
    if outcome.new or outcome.updated or outcome.unchanged:
        known = f"{outcome.updated:,} updated, {outcome.unchanged:,} unchanged"
        say(f"Imported {counted(outcome.new)} into {root}; {known}.")
    elif not (outcome.faults or outcome.own or outcome.recorded):
        raise click.ClickException(
            f"Found nothing to import in {first_of(list(map(str, paths)))}: "
            "no TensorBoard events, and no rows in a monitor.csv or progress.csv. Check the path."
        )
    if outcome.faults:
        say(f"Not everything could be imported: see the {counted(outcome.faults, 'warning')} above.", err=True)
        sys.exit(1)
