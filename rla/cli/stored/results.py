"""`rla plot` and `rla compare`."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rla.analysis.catalog import FIGURE_POINTS, Runs
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.guessing import guess_environment, guess_grouping
from rla.cli.output import say, say_json
from rla.cli.selection import FILE, Command, json_option, selecting_results, split_names
from rla.errors import ConfigError, did_you_mean
from rla.metrics.rows import STEP
from rla.stored.run import stored_summary
from rla.text.notices import each_once

if TYPE_CHECKING:
    from rla.analysis.scores import Scores

_CELLS = {"std": "the standard deviation", "sem": "the standard error"}

_SHARED_OPTIONS: list[Callable[[Command], Command]] = [
    click.option(
        "--by",
        multiple=True,
        metavar="NAME",
        help="Group by this; may be repeated. Default: the settings that differ. '' for one group.",
    ),
    click.option("--x", "-x", default=STEP, show_default=True, metavar="METRIC", help="Any metric, or wall-time."),
    click.option("--confidence", default=0.95, show_default=True, help="Of bootstrap intervals."),
    click.option("--seed", default=0, show_default=True, help="Of the bootstrap."),
    click.option(
        "--name",
        "names",
        type=(str, str),
        multiple=True,
        metavar="TEXT NEW",
        help="Show a group, environment or metric under another name.",
    ),
    click.option("--color", "colors", type=(str, str), multiple=True, metavar="TEXT COLOR", help="A group's colour."),
    click.option("--caption/--no-caption", default=True, help="Say in the figure what its lines and bands mean."),
    click.option("--mathtext", is_flag=True, help="Take $...$ for mathematics."),
]


def _shared_options(command: Command) -> Command:
    for option in reversed(_SHARED_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("metrics", nargs=-1, required=True, metavar="METRIC...")
@selecting_results
@_shared_options
@click.option(
    "--panel",
    metavar="NAME",
    help="A panel for each value of this parameter. Without --by: the environment. '' for none.",
)
@click.option("--stat", type=click.Choice(["mean", "median", "iqm"]), default="mean", show_default=True)
@click.option("--band", type=click.Choice(["ci", "std", "sem", "range", "none"]), default="ci", show_default=True)
@click.option("--smooth", default=0.0, help="A weight such as 0.9, or a window of points such as 20.")
@click.option("--points", default=FIGURE_POINTS, show_default=True, help="The most per curve.")
@click.option("--bins", type=int, help="First average each run within so many equal stretches of x.")
@click.option("--common-range", is_flag=True, help="Only the x that all runs of a group reach.")
@click.option("--title")
@click.option("--xlabel")
@click.option("--ylabel")
@click.option("--logx", is_flag=True, help="Logarithmic x axis.")
@click.option("--logy", is_flag=True, help="Logarithmic y axis.")
@click.option("--xlim", type=(float, float), metavar="LOW HIGH", help="Only this range of x.")
@click.option("--ylim", type=(float, float), metavar="LOW HIGH", help="Only this range of y.")
@click.option("--size", type=(float, float), metavar="WIDTH HEIGHT", help="Of the whole figure, in inches.")
@click.option("--output", "-o", type=FILE, default="plot.png", show_default=True, help="A PNG, PDF or SVG file.")
def plot(runs: Runs, metrics: list[str], by: list[str], panel: str | None, output: Path, **given: Any) -> None:
    """Draw learning curves, averaged over the runs of each group. A METRIC may be a pattern, such as 'eval/*'."""
    from rla.analysis.aggregating.curves import CurveOptions
    from rla.analysis.figures import canvas
    from rla.analysis.figures.curves import Look
    from rla.analysis.figures.grid import Grid
    from rla.analysis.naming import Naming

    def taken(kind: Any) -> Any:
        return kind(**{name: value for name, value in given.items() if name in kind.__dataclass_fields__})

    target = canvas.checked_target(output)
    metrics = _matching(runs, metrics)
    by, panel = _grouping(runs, by, panel, "--panel")
    naming = Naming(dict(given["names"]), dict(given["colors"]), given["mathtext"])
    grid = Grid(runs, by, panel, taken(CurveOptions), taken(Look), naming, given["caption"])
    if target and target.suffix.lower() == ".pdf" and not grid.fits(metrics):
        say(f"Wrote {output}, in {grid.save_pages(metrics, target)} pages")
    else:
        canvas.save_figure(grid.draw(metrics), target)
        say(f"Wrote {output}")
    if grid.has_jagged_line and not given["bins"]:
        say("Some lines are too noisy to show their level. Try --bins 50.", err=True)


@click.command()
@click.argument("metric")
@selecting_results
@_shared_options
@click.option(
    "--env", metavar="NAME", help="The parameter that holds the environment. Without --by, it is guessed. '' for none."
)
@click.option(
    "--reduce",
    type=click.Choice(["last", "max", "min", "mean", "auc"]),
    default="last",
    show_default=True,
    help="What makes a run's score.",
)
@click.option("--last", default=1, show_default=True, help="How many last values to average.")
@click.option("--at", type=float, metavar="X", help="The score as of this x.")
@click.option(
    "--normalize",
    type=(str, float, float),
    multiple=True,
    metavar="ENV LOW HIGH",
    help="The scores that count as 0 and 1 there.",
)
@click.option("--target", default=1.0, show_default=True, help="From which the optimality gap is measured.")
@click.option("--resamples", default=10_000, show_default=True)
@click.option("--format", "form", type=click.Choice(["text", "markdown", "latex"]), default="text", show_default=True)
@click.option(
    "--table",
    "tables",
    type=click.Choice(["aggregates", "environments", "improvement"]),
    multiple=True,
    help="Print only this one; may be repeated.",
)
@click.option(
    "--cell", type=click.Choice(["ci", "std", "sem"]), default="ci", show_default=True, help="Beside a score."
)
@click.option("--bold", is_flag=True, help="Mark the highest score, and those whose interval overlaps its.")
@click.option("--bold-min", is_flag=True, help="The same for the lowest.")
@click.option("--output", "-o", type=FILE, help="Also draw a figure into this PNG, PDF or SVG file.")
@click.option(
    "--figure", type=click.Choice(["aggregates", "profile", "improvement"]), default="aggregates", show_default=True
)
@json_option
def compare(runs: Runs, metric: str, by: list[str], env: str | None, output: Path | None, **given: Any) -> None:
    """Compare groups' scores: IQM, mean, median, optimality gap and probability of improvement."""
    ranges = {name: (low, high) for name, low, high in given["normalize"]} or None
    if env is None and "all" in (ranges or ()):
        env = ""  # that is the name of the one environment which there is without --env
    by, env = _grouping(runs, by, env, "--env")
    options = {name: given[name] for name in ("reduce", "last", "at", "x", "target", "resamples", "confidence", "seed")}
    scores = runs.scores(metric, by, env, normalize=ranges, **options)
    names = dict(given["names"])
    kinds = list(given["tables"]) or _usual_tables(scores, env)
    with each_once():
        if output:
            look = {"colors": dict(given["colors"]), "caption": given["caption"], "mathtext": given["mathtext"]}
            scores.plot(given["figure"], save=output, names=names, **look)
        if given["as_json"]:
            frames = {kind: getattr(scores, kind)().astype(object) for kind in kinds}
            say_json({kind: frame.where(frame.notna(), None).to_dict("records") for kind, frame in frames.items()})
        else:
            bold = "min" if given["bold_min"] else given["bold"]
            style = {"cell": given["cell"], "bold": bold, "names": names, "mathtext": given["mathtext"]}
            say("\n\n".join(scores.table(given["form"], kind, **style) for kind in kinds))
            say(_key_to_tables(kinds, env, given), err=True)
    if output:
        say(f"Wrote {output}", err=True)


def _usual_tables(scores: Scores, env: str | None) -> list[str]:
    from rla.analysis.figures.scores import MAX_GROUPS_IN_PAIRS

    values = scores.values()
    if not any(values.values()):
        return ["environments"]
    has_pairs = 1 < len(values) <= MAX_GROUPS_IN_PAIRS
    return ["aggregates", *(["environments"] if env else []), *(["improvement"] if has_pairs else [])]


def _key_to_tables(kinds: list[str], env: str | None, given: dict[str, Any]) -> str:
    lines = [""]
    if given["cell"] != "ci":
        lines.append(f"After \u00b1: {_CELLS[given['cell']]}.")
    if given["cell"] == "ci" or "improvement" in kinds:
        lines.append(f"In brackets: {given['confidence'] * 100:g}% stratified bootstrap intervals.")
    if given["bold"] or given["bold_min"]:
        best = "lowest" if given["bold_min"] else "highest"
        lines.append(f"Marked: the {best} score, and those whose interval overlaps its.")
    if env and "aggregates" in kinds and not given["normalize"]:
        lines.append("Without --normalize, environments with larger scores weigh more in the aggregates.")
    if kinds != ["environments"]:
        lines.append(f"Higher scores count as better, and the optimality gap is measured from {given['target']:g}.")
    return "\n".join(lines)


def _matching(runs: Runs, patterns: Sequence[str]) -> list[str]:
    """A metric's own name comes first, even if it looks like a pattern."""
    if not any("*" in pattern for pattern in patterns):
        return list(patterns)
    numeric = sorted({key for run in runs for key, facts in stored_summary(run).items() if "min" in facts})
    metrics = []
    for pattern in patterns:
        is_name = pattern in numeric or "*" not in pattern
        found = [pattern] if is_name else [key for key in numeric if fnmatch.fnmatchcase(key, pattern)]
        if not found:
            raise ConfigError(f"No metric with numbers matches {pattern!r}.{did_you_mean(pattern, numeric)}")
        metrics += found
    return list(dict.fromkeys(metrics))


def _grouping(runs: Runs, by: Sequence[str], apart: str | None, flag: str) -> tuple[list[str], str | None]:
    """What to group by, and the parameter whose values are kept apart."""
    if by:
        known = Fields(runs).param_names
        return [name for given in by for name in ([given] if given in known else split_names([given]))], apart or None
    if apart is None:
        apart = guess_environment(runs)
        if apart:
            say(f"Taking {apart} for the environment. Choose otherwise with {flag}.", err=True)
    guess = guess_grouping(runs, [apart])
    if guess.explanation:
        say(f"{guess.explanation} Choose otherwise with --by.", err=True)
    return guess.by, apart or None
