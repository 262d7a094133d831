"""`rla show`, `rla tail` and `rla diff`."""

from __future__ import annotations

import shlex
import textwrap
from collections import deque
from collections.abc import Sequence
from typing import Any

import click

from rla.analysis.selecting.fields import FACTS
from rla.cli.output import cell, counted, say, say_heading, say_json, say_pairs, say_table
from rla.cli.selection import LATEST, Selection, json_option, selecting
from rla.metrics.rows import TIMESTAMP
from rla.metrics.text_log import LOG_FILE, OUTPUT_FILE
from rla.store.manifest import RUNNING
from rla.store.params import flatten
from rla.stored import legacy
from rla.stored.run import (
    StoredRun,
    is_legacy,
    manifest_of,
    missing_batch,
    resume_history,
    shared_or_own_paths,
    shown_name,
)
from rla.text.notices import warn

_run_argument = click.argument("name", metavar="[RUN]", default=LATEST)
_FROM_MANIFEST = ("start", "end", "host", "attempt", "command", "python", "git", "parent", "traceback", "packages")
_STALE_SECONDS = 10
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@_run_argument
@selecting
@json_option
def show(selection: Selection, name: str, as_json: bool) -> None:
    """Describe one run, by default the latest."""
    run = selection.one(name)
    about = _describe(run)
    if problem := missing_batch(run):
        warn(problem)
    if as_json:
        say_json(about)
        return
    say(f"{run.task} {run.record_date}", bold=True)
    lines = {key: about[key] for key in ("name", "status", "step", "start", "end", "host", "python", "log_dir")}
    lines |= {
        "tags": ", ".join(about["tags"]),
        "attempts": about["attempt"] if about["attempt"] != 1 else None,
        "command": shlex.join(map(str, about["command"] or ())),
    }
    for key in ("git", "parent", "batch"):
        lines[key] = ", ".join(f"{part} {value}" for part, value in (about[key] or {}).items())
    say_pairs({key: str(value) for key, value in lines.items() if value not in (None, "")})
    if about["note"]:
        say_heading("Note")
        say(textwrap.indent(about["note"], "  "))
    if params := flatten(about["params"]):
        say_heading("Parameters")
        say_pairs({key: cell(value, exact=True) for key, value in params.items()})
    if summary := about["summary"]:
        say()
        stats = ("last", "step", "min", "max", "count")
        rows = [[f"  {key}", *(cell(facts.get(stat)) for stat in stats)] for key, facts in sorted(summary.items())]
        say_table(["Metrics", *stats], rows, range(1, 6))
    if about["checkpoints"]:
        say_heading("Checkpoints")
        say_pairs({key: ", ".join(map(str, steps)) for key, steps in about["checkpoints"].items()})
    _say_resumes(about["resumes"], about["problems"])
    if about["traceback"]:
        say_heading("Traceback")
        say(str(about["traceback"]).rstrip())


def _say_resumes(resumes: list[dict[str, Any]], problems: list[str]) -> None:
    if resumes:
        say_heading("Resumes")
    for resume in resumes:
        say(f"  after step {resume['step']}: {counted(len(resume['problems']), 'known problem')}")
        _say_problems(resume["problems"], "    ")
    if problems:
        say_heading("A resume will not be exact")
        _say_problems(problems, "  ")


def _say_problems(problems: list[str], indent: str) -> None:
    for text in problems:
        say(textwrap.indent(f"- {text}", indent), fg="yellow")


def _summary(run: StoredRun) -> dict[str, dict[str, Any]]:
    """RLAssistant and earlier versions logged text as it came, secrets included."""
    from rla.stored.legacy.passwords import masked_logged
    from rla.stored.logs import known_passwords

    passwords = known_passwords(run)
    return {
        key: {name: masked_logged(key, value, passwords) for name, value in facts.items()}
        for key, facts in run.summary.items()
    }


def _describe(run: StoredRun) -> dict[str, Any]:
    manifest, paths = manifest_of(run), shared_or_own_paths(run)
    names = sorted({checkpoint.name for checkpoint in legacy.checkpoint_scanner(paths)(paths.checkpoint)})
    return {
        **{name: fact(run) for name, fact in FACTS.items()},
        "params": run.params,
        "summary": _summary(run),
        "checkpoints": {name: run.checkpoints(name) for name in names},
        **resume_history(run)._asdict(),
        "log_dir": run.log_dir,
        "batch": run.batch,
        **{key: manifest.get(key) for key in _FROM_MANIFEST},
    }


@click.command()
@_run_argument
@selecting
@click.option("--lines", "-n", type=click.IntRange(min=0, max=10**9), default=20, show_default=True, metavar="N")
@click.option("--follow", "-f", is_flag=True, help="Go on until the run ends.")
@click.option("--log", "is_log", is_flag=True, help="log.txt, also if the run has printed something.")
@click.option("--metrics", "as_rows", is_flag=True, help="The last logged rows instead.")
def tail(selection: Selection, name: str, lines: int, follow: bool, is_log: bool, as_rows: bool) -> None:
    """Print the end of what a run printed, or else of its log.txt. By default the latest run's."""
    from rla.stored import logs
    from rla.stored.legacy.passwords import masked_logged
    from rla.stored.reading import sources

    if is_log and as_rows:
        raise click.UsageError("--log and --metrics show different things. Give one of them.")
    run = selection.one(name)
    if not as_rows and (problem := missing_batch(run)):
        warn(problem)
    log = shared_or_own_paths(run).log / LOG_FILE
    output = log.with_name(OUTPUT_FILE)
    if not (is_log or as_rows) and output.is_file() and output.stat().st_size:
        # The console may be off, or a resume may have kept no output.
        if log.is_file() and log.stat().st_mtime > output.stat().st_mtime + _STALE_SECONDS:
            say(f"This is {OUTPUT_FILE}. {LOG_FILE} has newer lines, which --log shows.", err=True)
        log = output
    if not as_rows and log.is_file() and (follow or log.stat().st_size):
        for line in logs.tail(run, log, lines, lambda: follow and (is_legacy(run) or run.status == RUNNING)):
            say(line)
        return
    if follow:
        raise click.UsageError(
            f"--follow reads {OUTPUT_FILE} or {LOG_FILE}. It does not go with --metrics, or with a run that has none."
        )
    if rows := deque(sources.read_rows(sources.metrics_file(run.log_dir)), lines):
        keys = list(dict.fromkeys(key for row in rows for key in row if key != TIMESTAMP))
        passwords = logs.known_passwords(run)
        cells = [[cell(masked_logged(key, row.get(key), passwords)) for key in keys] for row in rows]
        say_table(keys, cells, range(len(keys)))
    elif lines:
        say(f"{run.record_date} has logged nothing.", err=True)


@click.command()
@click.argument("first")
@click.argument("second", default=LATEST)
@selecting
@json_option
def diff(selection: Selection, first: str, second: str, as_json: bool) -> None:
    """Compare two runs' parameters, results, curves, packages and source. SECOND is by default the latest."""
    from rla.analysis.differences import differences

    pair = selection.one(first), selection.one(second)
    for problem in filter(None, map(missing_batch, pair)):
        warn(problem)
    found = differences(pair[0], pair[-1])
    if as_json:
        say_json(found)
        return
    runs = {"first": pair[0], "second": pair[-1]}
    titles = {side: f"{run.task} {run.record_date} {shown_name(run) or ''}".rstrip() for side, run in runs.items()}
    say_pairs(titles, indent="")
    _say_changes("Parameters", found["params"], "the same")
    _say_results(found)
    # Of a run that changed on the way, only the end was compared.
    is_resumed = {part: any(change[part] for change in found["at_resumes"]) for part in ("packages", "source")}
    sameness = {part: "the same at the latest start" if is_so else "the same" for part, is_so in is_resumed.items()}
    _say_changes("Packages", found["packages"], sameness["packages"])
    if found["source"]:
        say_heading("Source")
        _say_diffs(found["source"])
    else:
        _say_changes("Source", found["source"], sameness["source"])
    for change in found["at_resumes"]:
        when = f"at start {change['attempt']}" if change["step"] is None else f"after step {change['step']}"
        say_heading(f"The {change['run']} run changed when it was resumed {when}")
        for title, part in (("Parameters", "params"), ("Packages", "packages")):
            if change[part]:
                _say_sides(title, change[part], ("before", "after"))
        _say_diffs(change["source"])


def _say_results(found: dict[str, Any]) -> None:
    from rla.analysis.differences import SIDES

    compared = counted(len(found["curves_compared"]), "metric")
    if found["results"]:
        say()
        _say_sides("Results", found["results"], SIDES, rounds=True)
    elif found["curves"]:
        say_heading("Results: equal in status, step and last values, but not on the way there")
    else:
        say_heading(f"Results: the same in status, step, last values and every logged number of {compared}")
    if found["curves"]:
        say_heading(f"Curves: {len(found['curves'])} of {compared} that both logged as numbers")
        say_pairs({metric: _parting(**place) for metric, place in found["curves"].items()})
    elif found["results"] and found["curves_compared"]:
        say_heading(f"Curves: equal in the {compared} that both logged as numbers")


def _parting(step: float, ended: str | None) -> str:
    return f"equal until the {ended} run ends, before step {step}" if ended else f"differs from step {step}"


def _say_changes(title: str, changes: dict[str, dict[str, Any]] | None, sameness: str) -> None:
    from rla.analysis.differences import SIDES

    if changes:
        say()
        _say_sides(title, changes, SIDES)
    else:
        say_heading(f"{title}: {'not recorded for both runs' if changes is None else sameness}")


def _say_sides(title: str, changes: dict[str, dict[str, Any]], sides: Sequence[str], rounds: bool = False) -> None:
    from rla.analysis.differences import row_of

    rows = []
    for name, values in changes.items():
        texts = row_of(values, sides, rounds)
        # A long text loses its middle, unless that is where they differ.
        short = list(map(cell, texts))
        rows.append([f"  {name}", *(short if rounds and short[0] != short[1] else texts)])
    say_table([title, *sides], rows)


def _say_diffs(by_file: dict[str, str]) -> None:
    for text in by_file.values():
        for line in text.split("\n"):
            say(line, fg=_DIFF_COLOURS.get(line[:1]))
