"""`rla report`."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import click

from rla.cli.selection import explained, json_option
from rla.text import notices
from rla.text.tables import format_columns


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
    return "-" if rate is None else f"{rate:,.1f}" if rate >= 100 else f"{rate:.4g}"
