"""`rla profile` and `rla report`."""

from __future__ import annotations

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import click

from rla.cli.selection import LATEST, Selection, explained, json_option, selecting
from rla.errors import RunNotFoundError
from rla.stored.run import StoredRun, shared_paths
from rla.text import notices
from rla.text.tables import format_columns, format_seconds, shown
from rla.timing.profile import Change, Line, Profile, changes, per_call, read_profile


@click.command()
@selecting
@click.argument("first", metavar="[RUN]", default=LATEST)
@click.argument("second", metavar="[LATER_RUN]", required=False)
@json_option
def profile(selection: Selection, first: str, second: str | None, as_json: bool) -> None:
    """Show where a run's time went (default: the newest run's). Given two runs, show what got slower."""
    chosen = [selection.one(name) for name in (first, second) if name is not None]
    profiles = [_read(run) for run in chosen]
    about: list[dict[str, Any]] = [
        {"task": run.task, "record_date": run.record_date, "seconds": each.seconds}
        for run, each in zip(chosen, profiles, strict=True)
    ]
    titles = [f"{shown(run['task'])} {run['record_date']}, {format_seconds(run['seconds'])}" for run in about]
    if len(profiles) == 1 and as_json:
        text = json.dumps(about[0] | {"blocks": [_plain(line) for line in profiles[0].lines()]}, indent=2)
    elif len(profiles) == 1:
        text = f"{titles[0]}\n{_tree_tables(profiles[0])}"
    elif as_json:
        found = [_plain_change(change) for change in changes(*profiles)]
        text = json.dumps({"before": about[0], "after": about[1], "blocks": found}, indent=2)
    else:
        text = f"before: {titles[0]}\nafter:  {titles[1]}\n\n{_change_table(changes(*profiles))}"
    notices.show(sys.stdout, text.rstrip("\n") + "\n")


def _read(run: StoredRun) -> Profile:
    try:
        return read_profile(shared_paths(run).log)
    except FileNotFoundError:
        raise RunNotFoundError(
            f"The run {run.record_date} has no timing. It is saved every 10 seconds and at the end, "
            "once the script uses rla.profiler, rla.gtimer, rla.benchmark, sections or a timer."
        ) from None


def _tree_tables(whole: Profile) -> str:
    def row(line: Line) -> list[str]:
        name = ". " * (len(line.place) - 1) + line.place[-1]
        return [name, *map(format_seconds, (line.total, line.own)), f"{line.calls:,}", f"{line.share:.1%}"]

    return "".join(
        "\n" + format_columns([api, "total", "self", "count", "share"], [row(line) for line in lines])
        for api, lines in itertools.groupby(whole.lines(), lambda line: line.api)
    )


def _change_table(found: list[Change]) -> str:
    def row(change: Change) -> list[str]:
        pair = change.before, change.after
        return [
            f"{change.api}: {' > '.join(change.place)}",
            " -> ".join(f"{line.calls:,}" if line else "-" for line in pair),
            *("-" if seconds is None else format_seconds(seconds) for seconds in map(per_call, pair)),
            "" if change.ratio is None else f"{change.ratio - 1:+.0%}",
            ("-" if change.lost < 0 else "+") + format_seconds(abs(change.lost)),
            change.verdict,
        ]

    header = ["block", "count", "before/call", "after/call", "change", "time lost", "verdict"]
    return format_columns(header, [row(change) for change in found])


def _plain(line: Line) -> dict[str, Any]:
    figures = {"total": line.total, "self": line.own, "count": line.calls, "share": line.share}
    return {"api": line.api, "path": line.place, **figures}


def _plain_change(change: Change) -> dict[str, Any]:
    return {
        "api": change.api,
        "path": change.place,
        "before": change.before and _plain(change.before),
        "after": change.after and _plain(change.after),
        "ratio": change.ratio,
        "lost": change.lost,
        "verdict": change.verdict,
    }


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@json_option
def report(paths: tuple[Path, ...], as_json: bool) -> None:
    """Merge the benchmark reports of several devices, given as files or folders, into one table of items/sec."""
    from rla.benchmark.files import in_natural_order, merge_reports

    with explained():
        results = merge_reports(paths)
    if not results:
        raise click.ClickException("The files hold no report. Run a benchmark that calls report() first.")
    if as_json:
        click.echo(json.dumps([result._asdict() for result in results], indent=2))
        return
    devices = in_natural_order(device for result in results for device in result.devices)
    rows = [
        [result.name, result.unique_id[:8], *map(_rate, (*map(result.devices.get, devices), result.mean, result.total))]
        for result in results
    ]
    notices.show(sys.stdout, format_columns(["items/sec", "workload", *devices, "mean", "total"], rows))


def _rate(rate: float | None) -> str:
    if rate is None:
        return "-"
    return f"{rate:,.1f}" if rate >= 100 else f"{rate:.4g}"
