"""The `rla` command."""

from __future__ import annotations

import click

from rla.cli import stored
from rla.cli.check import check
from rla.cli.init import init
from rla.cli.profile import profile
from rla.cli.report import report
from rla.cli.rerun import rerun
from rla.cli.resume import resume
from rla.cli.sweep import sweep
from rla.cli.sync import pull, push, remote
from rla.cli.view import view
from rla.version import VERSION


@click.group(
    commands=[check, init, profile, pull, push, remote, report, rerun, resume, sweep, view, *stored.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, prog_name="rla")
def main() -> None:
    """Manage the runs of RL and ML experiments."""
