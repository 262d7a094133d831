"""`rla rerun` and `rla resume`: a stored run's command, once more."""

from __future__ import annotations

from pathlib import Path

import click

from rla.cli.output import counted, say
from rla.cli.selection import Selection, selecting, split_names
from rla.store.manifest import FINISHED

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("name", metavar="RUN")
@selecting
@click.option(
    "--project", type=_FOLDER, help="Where the data files and the private YAML are, if the project has moved."
)
@click.option("--ignore", multiple=True, metavar="GLOB", help="Metrics not to compare, such as timings of your own.")
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS]")
def rerun(
    selection: Selection, name: str, project: Path | None, ignore: tuple[str, ...], arguments: tuple[str, ...]
) -> None:
    """Run a stored run again from its own source, and compare the metrics.

    RUN is a name, a record date, a part of one, or 'latest'. The exit status is 0 only if the metrics match.
    ARGUMENTS give the secrets that were masked in its command, as in: -- --hf-token TOKEN
    """
    from rla.sweep.rerun import compare_all
    from rla.sweep.rerun import rerun as run_again

    original = selection.one(name)
    outcome, new, files, pairs = run_again(original, project, arguments)
    if files:
        say(f"What the script wrote in its working directory is in {files}")
    if outcome.status != FINISHED:
        raise click.ClickException(f"The rerun did not finish ({outcome.reason}), so nothing was compared.")
    if new is None:
        raise click.ClickException("The command started no run, so nothing was compared.")
    found = compare_all(pairs, split_names(ignore))
    say(f"\n{new.task} {new.record_date} is a rerun of {original.record_date}.")
    if len(pairs) > 1:
        say(f"All {counted(len(pairs))} of its batch that are here are compared.")
    if original.status != FINISHED:
        say(f"The original is {original.status}, so it is compared as far as it got.")
    if found.ignored:
        say(f"Not compared: {', '.join(found.ignored)}")
    if found.differences:
        say(f"The metrics differ ({len(found.differences)} of {found.metrics}):", fg="red")
        say("\n".join(f"  {metric}: {text}" for metric, text in found.differences.items()))
        raise SystemExit(1)
    if found.values:
        compared = f"{counted(found.values, 'value')} of {counted(found.metrics, 'metric')}"
        say(f"The metrics match exactly: {compared}.", fg="green")
    else:
        say("The original logged no metrics to compare.")


@click.command()
@click.argument("name", metavar="RUN")
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS]")
@selecting
@click.option("--project", type=_FOLDER, help="Where the project is now, if it has moved.")
def resume(selection: Selection, name: str, arguments: tuple[str, ...], project: Path | None) -> None:
    """Run a stored run's command again, as a continuation of that run.

    RUN is a name, a record date, a part of one, or 'latest'. ARGUMENTS are added to the command, or give the secrets
    that were not stored. The exit status is the script's.
    """
    from rla.sweep.resume import resume as go_on

    raise SystemExit(go_on(selection.one(name), list(arguments), project))
