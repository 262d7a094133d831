"""`rla resume`."""

from __future__ import annotations

from pathlib import Path

import click

from rla.cli.selection import Selection, selecting


@click.command()
@click.argument("name", metavar="RUN")
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS]")
@selecting
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where the project is now, if it has moved.",
)
def resume(selection: Selection, name: str, arguments: tuple[str, ...], project: Path | None) -> None:
    """Run a stored run's command again, as a continuation of that run.

    RUN is a record date, a part of one, or 'latest'. ARGUMENTS are added to the command, or give the secrets that
    were not stored. The exit status is the script's.
    """
    from rla.sweep.resume import resume as go_on

    raise SystemExit(go_on(selection.one(name), list(arguments), project))
