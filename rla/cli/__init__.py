"""The `rla` command."""

from __future__ import annotations

import click

from rla.cli.check import check
from rla.cli.importing import import_runs
from rla.cli.init import init
from rla.cli.rerun import rerun, resume
from rla.cli.run import run
from rla.cli.stored.exporting import export, tensorboard
from rla.cli.stored.housekeeping import archive, mv, repair, restore, rm, trash
from rla.cli.stored.inspection import diff, show, tail
from rla.cli.stored.listing import du, ls, note, rename, tag
from rla.cli.stored.results import compare, plot
from rla.cli.sweep import sweep
from rla.cli.sync import pull, push, remote
from rla.cli.timing import profile, report
from rla.cli.view import view
from rla.version import VERSION

_RUNNING = [init, run, check, rerun, resume, sweep, pull, push, remote]
_READING = [ls, du, show, tail, diff, plot, compare, view, profile, report, export, tensorboard]
_CHANGING = [import_runs, rename, tag, note, archive, mv, rm, restore, trash, repair]


@click.group(commands=[*_RUNNING, *_READING, *_CHANGING], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="rla")
def main() -> None:
    """Manage the runs of RL and ML experiments."""
