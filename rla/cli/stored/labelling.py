"""`rla tag` and `rla note`."""

from __future__ import annotations

import click

from rla.cli.output import counted, say
from rla.cli.selection import Selection, runs_argument, selecting, split_names
from rla.cli.stored.confirmation import chosen_runs
from rla.stored.reading import notes


@click.command()
@click.argument("tags", metavar="TAG[,TAG...]")
@runs_argument
@selecting
@click.option("--remove", is_flag=True, help="Take the tags off instead.")
def tag(selection: Selection, tags: str, names: list[str], remove: bool) -> None:
    """Tag runs, live ones too. Find them again with --where "'TAG' in tags"."""
    if not (given := split_names([tags])):
        raise click.UsageError("The tag is empty. Give a word such as 'baseline'.")
    runs = chosen_runs(selection, names)
    for run in runs:
        notes.change_tags(run.log_dir, add=() if remove else given, remove=given if remove else ())
    say(f"{'Untagged' if remove else 'Tagged'} {counted(len(runs))}: {', '.join(given)}")


@click.command()
@click.argument("text")
@runs_argument
@selecting
@click.option("--replace", is_flag=True, help="Replace the note instead of adding a line. With '' this clears it.")
def note(selection: Selection, text: str, names: list[str], replace: bool) -> None:
    """Add a line to the note of runs, live ones too. `rla show` prints it."""
    runs = chosen_runs(selection, names)
    for run in runs:
        notes.set_note(run.log_dir, text if replace else f"{run.note}\n{text}".strip("\n"))
    say(f"Wrote the note of {counted(len(runs))}.")
