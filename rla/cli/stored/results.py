"""`rla plot` and `rla compare`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from rla.analysis.catalog import FIGURE_POINTS, Runs
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import settings
from rla.cli.output import say, say_json
from rla.cli.selection import FILE, Selection, json_option, selecting, split_names
from rla.metrics.rows import STEP

_by_option = click.option(
    "--by",
    multiple=True,
    metavar="NAME",
    help="Group by this; may be repeated. Default: what differs, but for the seed. '' for one group.",
)
_confidence_option = click.option("--confidence", default=0.95, show_default=True, help="Of bootstrap intervals.")
_seed_option = click.option("--seed", default=0, show_default=True, help="Of the bootstrap.")


@click.command()
@click.argument("metrics", nargs=-1, required=True, metavar="METRIC...")
@selecting
@_by_option
@click.option("--panel", metavar="NAME", help="A panel for each value of this parameter, such as env.")
@click.option("--x", "-x", default=STEP, show_default=True, metavar="METRIC", help="Any metric, or wall-time.")
@click.option("--stat", type=click.Choice(["mean", "median", "iqm"]), default="mean", show_default=True)
@click.option("--band", type=click.Choice(["ci", "std", "sem", "range", "none"]), default="ci", show_default=True)
@click.option("--smooth", default=0.0, help="A weight such as 0.9, or a window of points such as 20.")
@click.option("--points", default=FIGURE_POINTS, show_default=True, help="The most per curve.")
@_confidence_option
@_seed_option
@click.option("--title")
@click.option("--xlabel")
@click.option("--ylabel")
@click.option("--logx", is_flag=True, help="Logarithmic x axis.")
@click.option("--logy", is_flag=True, help="Logarithmic y axis.")
@click.option("--xlim", type=(float, float), metavar="LOW HIGH", help="Only this range of x.")
@click.option("--ylim", type=(float, float), metavar="LOW HIGH", help="Only this range of y.")
@click.option("--output", "-o", type=FILE, default="plot.png", show_default=True, help="A PNG, PDF or SVG file.")
def plot(
    selection: Selection, metrics: list[str], by: list[str], panel: str | None, output: Path, **options: Any
) -> None:
    """Draw learning curves, averaged over the runs of each group."""
    runs = selection.require()
    runs.plot(metrics, _grouping(runs, by, panel), panel=panel, save=output, **options)
    say(f"Wrote {output}")


@click.command()
@click.argument("metric")
@selecting
@_by_option
@click.option("--env", metavar="NAME", help="The parameter that holds the environment.")
@click.option(
    "--reduce",
    type=click.Choice(["last", "max", "min", "mean"]),
    default="last",
    show_default=True,
    help="What makes a run's score.",
)
@click.option("--last", default=1, show_default=True, help="How many last values to average.")
@click.option(
    "--normalize",
    type=(str, float, float),
    multiple=True,
    metavar="ENV LOW HIGH",
    help="The scores that count as 0 and 1 there.",
)
@click.option("--target", default=1.0, show_default=True, help="From which the optimality gap is measured.")
@click.option("--resamples", default=10_000, show_default=True)
@_confidence_option
@_seed_option
@click.option("--format", "form", type=click.Choice(["text", "markdown", "latex"]), default="text", show_default=True)
@click.option("--output", "-o", type=FILE, help="Also draw a figure into this PNG, PDF or SVG file.")
@click.option(
    "--figure", type=click.Choice(["aggregates", "profile", "improvement"]), default="aggregates", show_default=True
)
@json_option
def compare(
    selection: Selection,
    metric: str,
    by: list[str],
    env: str | None,
    normalize: list[tuple[str, float, float]],
    form: str,
    output: Path | None,
    figure: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Compare groups' scores: IQM, mean, median, optimality gap and probability of improvement."""
    from rla.analysis.figures.scores import MAX_GROUPS_IN_PAIRS

    runs = selection.require()
    ranges = {name: (low, high) for name, low, high in normalize} or None
    scores = runs.scores(metric, _grouping(runs, by, env), env, normalize=ranges, **options)
    has_pairs = 1 < len(scores.values()) <= MAX_GROUPS_IN_PAIRS
    if output:
        scores.plot(figure, save=output)
    if as_json:
        frames = {"aggregates": scores.aggregates(), **({"improvement": scores.improvement()} if has_pairs else {})}
        say_json(
            {name: frame.astype(object).where(frame.notna(), None).to_dict("records") for name, frame in frames.items()}
        )
    else:
        kinds = ["aggregates", *(["environments"] if env else []), *(["improvement"] if has_pairs else [])]
        say("\n\n".join(scores.table(form, kind) for kind in kinds))
        say(
            f"\nIn brackets: {options['confidence'] * 100:g}% stratified bootstrap intervals.\n"
            f"Higher scores count as better, and the optimality gap is measured from {options['target']:g}.",
            err=True,
        )
    if output:
        say(f"Wrote {output}", err=True)


def _grouping(runs: Runs, by: Sequence[str], apart: str | None) -> list[str]:
    if by:
        known = Fields(runs).param_names
        return [name for given in by for name in ([given] if given in known else split_names([given]))]
    if names := settings(runs, [apart]):
        say(f"Grouping by {', '.join(names)}. Choose otherwise with --by.", err=True)
    return names
