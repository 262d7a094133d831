"""`rla sweep`, with `status`, `best`, `extend` and `cancel`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from rla.cli.output import say, say_json
from rla.cli.selection import explained, json_option, root_option
from rla.store.paths import absolute

if TYPE_CHECKING:
    from rla.sweep.folder import Sweep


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
    """Run a command for each cell of a grid, or search for its best setting."""


def _launch_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--backend", metavar="local|slurm|ray", help="[default: local]"),
        click.option(
            "--jobs", "-j", metavar="N", help="Trials at a time.  [default: one per GPU, or 1; on a cluster 256]"
        ),
        click.option("--gpus", metavar="0,1", help="The local GPUs to hand out.  [default: all that are visible]"),
        click.option("--gpus-per-trial", metavar="N", help="[default: 1 locally, 0 on a cluster]"),
        click.option("--cpus-per-trial", metavar="N"),
        click.option(
            "--option", "options", multiple=True, metavar="KEY=VALUE", help="For sbatch; Ray's address or a resource."
        ),
        click.option(
            "--retries",
            metavar="N",
            help="How many later launches try a failed trial again.  [default: 2; in a search 0]",
        ),
        click.option("--grace", metavar="SECONDS", help="How long a stopped trial has to save.  [default: 120]"),
        click.option(
            "--new-source", is_flag=True, help="Freeze the source again, for the trials that are not finished."
        ),
        click.option("--detach", is_flag=True, help="Submit to Slurm and return."),
        click.option("--dry-run", is_flag=True, help="Show the trials, and change nothing."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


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
@click.option("--maximize", metavar="METRIC", help="Search for the setting with the highest value of this metric.")
@click.option("--minimize", metavar="METRIC", help="Or with the lowest.")
@click.option("--budget", metavar="N", help="How many trials a search may run, apart from its test seeds.")
@click.option("--test-seeds", metavar="N", help="Fresh seeds on which the winner is scored.  [default: 10]")
@click.option("--sampler", metavar="tpe|gp|random", help="Which of Optuna's chooses the settings.  [default: tpe]")
@click.option("--reduce", metavar="last|max|min|mean|auc", help="How a run's values make its score.  [default: last]")
@click.option("--last", metavar="N", help="Score a run by the mean of its last N values.  [default: 1]")
@click.option("--style", metavar="flags|hydra", help="Pass --lr 0.1, or lr=0.1.  [default: flags]")
@click.option(
    "--capture", flag_value="true", default=None, help="Record a script that does not use rla, as `rla run` does."
)
@_launch_options
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
def launch(file: str | None, new_source: bool, detach: bool, dry_run: bool, **given: Any) -> None:
    """Run COMMAND for each cell of a grid, here or on a cluster. Run it again to go on after any interruption.

    \b
      rla sweep --name lrs --grid lr=0.1,0.01 --seeds 3 --jobs 2 -- python train.py
      rla sweep --random 'lr=loguniform(1e-5,1e-2)' --maximize eval/return --budget 60 -- python train.py
      rla sweep status [NAME]
      rla sweep best [NAME]
      rla sweep extend NAME --seeds 5
      rla sweep cancel NAME
    """
    from rla.cli.sweep.launching import launch_and_watch, show_plan
    from rla.cli.sweep.work import new_work, settings_from

    with explained():
        work = new_work(settings_from(file, given))
        if dry_run:
            show_plan(work)
        else:
            raise SystemExit(launch_and_watch(work, new_source, detach))


@sweep.command()
@click.argument("name", required=False)
@click.option("--name", "named", hidden=True)
@root_option
@click.option("--seeds", metavar="N", help="Each setting with --seed 0 to N-1, or with the listed seeds too.")
@click.option("--grid", multiple=True, metavar="NAME=A,B", help="These values too.")
@click.option("--trial", "trials", multiple=True, metavar="A=1,B=2", help="This listed setting too.")
@click.option("--samples", metavar="N", help="Random samples in all.")
@click.option("--budget", metavar="N", help="A search's trials in all.")
@click.option("--test-seeds", metavar="N", help="A search's test seeds in all.")
@click.option("--random", multiple=True, metavar="NAME=DIST", help="Another range for a search.")
@_launch_options
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def extend(
    name: str | None, named: str | None, root: str, new_source: bool, detach: bool, dry_run: bool, **given: Any
) -> None:
    """Add seeds, values or budget to a sweep, and run what is new or unfinished.

    Numbers are totals. All else stays as it was launched. COMMAND is needed only if it holds a secret.
    """
    from rla.cli.sweep.launching import launch_and_watch, show_plan
    from rla.cli.sweep.work import extended_work

    if name and named:
        given["command"] = (name, *given["command"])
    with explained():
        work = extended_work(_named_sweep(root, named or name, "extend"), given)
        if dry_run:
            show_plan(work)
        else:
            raise SystemExit(launch_and_watch(work, new_source, detach))


@sweep.command()
@click.argument("name", required=False)
@click.option("--name", "named", hidden=True)
@root_option
@json_option
def best(name: str | None, named: str | None, root: str, as_json: bool) -> None:
    """Show a search's winner, and its score on the test seeds. Exits with 1 while there is none yet."""
    from rla.cli.sweep.winner import describe_result, result_as_json
    from rla.sweep.folder import find_sweep
    from rla.sweep.search.result import read_result

    with explained():
        found = find_sweep(absolute(root), name or named)
        result = read_result(found)
        if result is None:
            raise click.ClickException(
                f"The sweep {found.name!r} is no search, and so has no winner. Launch one with --maximize or "
                f'--minimize, or look at its runs: rla ls --where "sweep == {found.name!r}"'
            )
        if as_json:
            say_json(result_as_json(found, result))
        else:
            say(describe_result(found, result))
        raise SystemExit(0 if result.is_complete else 1)


@sweep.command()
@click.argument("name", required=False)
@click.option("--name", "named", hidden=True)
@root_option
@click.option("--watch", is_flag=True, help="Keep the table up to date, until no trial is running or queued.")
@json_option
def status(name: str | None, named: str | None, root: str, watch: bool, as_json: bool) -> None:
    """Show the trials of a sweep, by default of the one launched last."""
    from rla.cli.sweep.display import follow, masked_trials, show_report
    from rla.cli.sweep.winner import describe_result
    from rla.sweep.folder import find_sweep, list_sweeps
    from rla.sweep.passwords import learn_passwords
    from rla.sweep.search.result import objective_of, read_result
    from rla.sweep.source import Source
    from rla.sweep.status import Watcher

    with explained():
        found = find_sweep(absolute(root), name or named)
        learn_passwords(Source.read(found.sources / str(found.launches()[-1].source)).private_files)
        trials = masked_trials(found)
        watcher = Watcher(found, trials, objective_of(found))
        if as_json:
            say_json({"name": found.name, "trials": [report._asdict() for report in watcher.look()]})
            return
        if watch:
            follow(watcher, trials)
        show_report(found, watcher.look(), most_rows=None)
        if result := read_result(found):
            say(f"\n{describe_result(found, result)}")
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
    from rla.sweep.status import Watcher

    with explained():
        found = _named_sweep(root, name or named, "cancel")
        launcher.cancel(found, at_once)
        launcher.await_trials(found)
        say(f"Cancelled. {summary(found, Watcher(found, found.trials()).look())}")


def _named_sweep(root: str, name: str | None, verb: str) -> Sweep:
    """The name may be left out only if there is no other."""
    from rla.sweep.folder import find_sweep, list_sweeps

    found = find_sweep(absolute(root), name)
    if not name and len(sweeps := list_sweeps(found.root)) > 1:
        raise click.UsageError(f"Name the sweep to {verb}: {', '.join(other.name for other in sweeps)}")
    return found
