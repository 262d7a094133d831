"""`rla sweep`, with `status` and `cancel`."""

from __future__ import annotations

import time
from typing import Any

import click

from rla.cli.output import say, say_json
from rla.cli.selection import explained, json_option, root_option
from rla.store.paths import absolute


class _LaunchByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] in self.commands:
            return super().parse_args(ctx, args)
        ctx.command = launch
        return launch.parse_args(ctx, args or ["--help"])

    def invoke(self, ctx: click.Context) -> Any:
        return launch.invoke(ctx) if ctx.command is launch else super().invoke(ctx)


@click.group(cls=_LaunchByDefault)
def sweep() -> None:
    """Run a command for each cell of a grid, here or on a cluster."""


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--file", "-f", metavar="YAML", help="Settings, named like these options. Options win.")
@click.option("--name", help="Launching the same name again goes on where it stopped.")
@click.option("--root", metavar="FOLDER", help="The data root, whichever the script names.  [default: runs]")
@click.option("--config", metavar="YAML", help="The private YAML.  [default: rla_config.yaml, if it exists]")
@click.option("--grid", multiple=True, metavar="NAME=A,B", help="Every one of these values. 0..4 is a range.")
@click.option(
    "--random", multiple=True, metavar="NAME=DIST", help="uniform(a,b), loguniform(a,b), int(a,b), choice(...)"
)
@click.option("--samples", metavar="N", help="How many random samples.")
@click.option("--sample-seed", metavar="N", help="Another set of samples.")
@click.option("--trial", "trials", multiple=True, metavar="A=1,B=2", help="One listed setting.")
@click.option("--seeds", metavar="N", help="Each setting with --seed 0 to N-1, or with the listed seeds.")
@click.option("--style", metavar="flags|hydra", help="Pass --lr 0.1, or lr=0.1.  [default: flags]")
@click.option(
    "--capture", flag_value="true", default=None, help="Record a script that does not use rla, as `rla run` does."
)
@click.option("--backend", metavar="local|slurm|ray", help="[default: local]")
@click.option("--jobs", "-j", metavar="N", help="Trials at a time.  [default: one per GPU, or 1; on a cluster 256]")
@click.option("--gpus", metavar="0,1", help="The local GPUs to hand out.  [default: all that are visible]")
@click.option("--gpus-per-trial", metavar="N", help="[default: 1 locally, 0 on a cluster]")
@click.option("--cpus-per-trial", metavar="N")
@click.option(
    "--option", "options", multiple=True, metavar="KEY=VALUE", help="For sbatch; Ray's address or a resource."
)
@click.option("--retries", metavar="N", help="How many later launches try a failed trial again.  [default: 2]")
@click.option("--grace", metavar="SECONDS", help="How long a stopped trial has to save.  [default: 120]")
@click.option("--new-source", is_flag=True, help="Freeze the source again, for the trials that are not finished.")
@click.option("--detach", is_flag=True, help="Submit to Slurm and return.")
@click.option("--dry-run", is_flag=True, help="Show the trials, and change nothing.")
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
def launch(file: str | None, new_source: bool, detach: bool, dry_run: bool, **given: Any) -> None:
    """Run COMMAND for each cell of a grid, here or on a cluster. Run it again to go on after any interruption.

    \b
      rla sweep --name lrs --grid lr=0.1,0.01 --seeds 3 --jobs 2 -- python train.py
      rla sweep status [NAME]
      rla sweep cancel NAME
    """
    from rla.cli.sweep.launching import launch_and_watch, settings_from, show_plan

    with explained():
        settings = settings_from(file, given)
        if dry_run:
            show_plan(settings)
        else:
            raise SystemExit(launch_and_watch(settings, new_source, detach))


@sweep.command()
@click.argument("name", required=False)
@click.option("--name", "named", hidden=True)
@root_option
@click.option("--watch", is_flag=True, help="Keep the table up to date, until no trial is running or queued.")
@json_option
def status(name: str | None, named: str | None, root: str, watch: bool, as_json: bool) -> None:
    """Show the trials of a sweep, by default of the one launched last."""
    from rla.cli.sweep.display import Display, show_report
    from rla.sweep.folder import find_sweep, list_sweeps
    from rla.sweep.passwords import learn_passwords
    from rla.sweep.process import POLL_SECONDS
    from rla.sweep.source import Source
    from rla.sweep.status import Watcher
    from rla.text.redaction.values import mask_json

    with explained():
        found = find_sweep(absolute(root), name or named)
        learn_passwords(Source.read(found.sources / str(found.launches()[-1].source)).private_files)
        watcher = Watcher(found, [trial._replace(params=mask_json(trial.params)) for trial in found.trials()])
        if as_json:
            say_json({"name": found.name, "trials": [report._asdict() for report in watcher.look()]})
            return
        if watch:
            with Display(watcher) as display:
                while {report.status for report in display.update()} & _awaited(found.launches()[-1].is_cancelled):
                    time.sleep(POLL_SECONDS)
        show_report(found, watcher.look(), most_rows=None)
        if not (name or named) and (others := [other.name for other in list_sweeps(found.root)[:-1]]):
            say(f"\nOther sweeps: {', '.join(others)}")


@sweep.command()
@click.argument("name", required=False)
@click.option("--name", "named", hidden=True)
@root_option
@click.option("--now", "at_once", is_flag=True, help="Kill the trials, without time to save.")
def cancel(name: str | None, named: str | None, root: str, at_once: bool) -> None:
    """Stop a sweep, and wait while its trials save. Launching it again goes on from there."""
    from rla.cli.sweep.display import summary
    from rla.sweep import launcher
    from rla.sweep.folder import find_sweep, list_sweeps
    from rla.sweep.status import Watcher

    with explained():
        found = find_sweep(absolute(root), name or named)
        if not (name or named) and len(sweeps := list_sweeps(found.root)) > 1:
            raise click.UsageError(f"Name the sweep to cancel: {', '.join(other.name for other in sweeps)}")
        launcher.cancel(found, at_once)
        launcher.await_trials(found)
        say(f"Cancelled. {summary(found, Watcher(found, found.trials()).look())}")


def _awaited(is_cancelled: bool) -> set[str]:
    return {"running"} if is_cancelled else {"running", "queued"}
