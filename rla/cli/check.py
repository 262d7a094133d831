"""`rla check`."""

from __future__ import annotations

import signal
import tempfile
from pathlib import Path

import click

from rla.cli.output import say
from rla.cli.selection import split_names
from rla.runtime.process import FATAL_SIGNALS, handle

_INTERRUPTED = 128 + signal.SIGINT


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--steps",
    type=click.IntRange(2),
    metavar="N",
    help="How many steps to run. By default 5 seconds' worth, or up to 45 until the script learns and logs.",
)
@click.option("--ignore", multiple=True, metavar="GLOB", help="Metrics or state not to compare, such as timings.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="The longest wait for the run to start, or for its next step or checkpoint.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def check(command: tuple[str, ...], steps: int | None, ignore: tuple[str, ...], timeout: float) -> None:
    """Kill a script, resume it, and compare it with a straight run.

    For example: rla check -- python train.py. Its runs go to a scratch root, and to no remote.

    Exit status 0: the resume is exact. 1: it is not. 2: it could not be checked. 3: the script differs from
    itself even without a kill.
    """
    from rla.check.starts import CannotCheck
    from rla.check.verdict import EXACT, NOT_CHECKED, Check, Verdict

    # The command has a session of its own, so only the clean-up below can end it.
    handle([signal.SIGINT, *FATAL_SIGNALS], signal.default_int_handler)
    warnings: dict[str, None] = {}
    try:
        with tempfile.TemporaryDirectory(prefix="rla-check-", ignore_cleanup_errors=True) as scratch:
            trial = Check(command, Path(scratch), steps, split_names(ignore), timeout, _announce)
            warnings = trial.warnings
            verdict = trial.run()
    except CannotCheck as error:
        verdict = Verdict(NOT_CHECKED, "The resume was not checked.", [str(error)])
    except OSError as error:
        remedy = "TMPDIR must name a writable folder with room for the script's checkpoints."
        verdict = Verdict(NOT_CHECKED, "The resume was not checked.", [f"{error}. {remedy}"])
    except KeyboardInterrupt:
        say("\nStopped. The resume was not checked.", err=True)
        raise SystemExit(_INTERRUPTED) from None
    say(verdict.headline, fg="green" if verdict.status == EXACT else "red", bold=True)
    say("\n".join(verdict.details))
    for warning in warnings:
        say(f"rla warned the script: {warning}", fg="yellow")
    raise SystemExit(verdict.status)


def _announce(text: str) -> None:
    say(f"{text}...", err=True)
