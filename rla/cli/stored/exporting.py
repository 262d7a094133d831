"""`rla export` and `rla tensorboard`: runs for other tools."""

from __future__ import annotations

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from rla.cli.output import counted, say
from rla.cli.selection import FILE, Selection, runs_argument, selecting
from rla.runtime.process import handle
from rla.store.paths import LOG, absolute


@click.command()
@runs_argument
@selecting
@click.option("--output", "-o", required=True, type=FILE, help="A .csv or .parquet file.")
@click.option("--metric", "-m", "metrics", multiple=True, help="Only this metric. May be repeated.")
@click.option("--table", is_flag=True, help="A row per run instead of per logged row.")
def export(selection: Selection, names: list[str], output: Path, metrics: list[str], table: bool) -> None:
    """Write the runs' metrics into one CSV or Parquet file."""
    from rla.analysis.export import check_target, rows_frame, table_frame, write_frame

    check_target(output)
    if table and metrics:
        raise click.UsageError("--table holds the last value of every metric. Leave out --metric.")
    if output.exists() and selection.root / LOG in absolute(output).parents:
        raise click.UsageError(f"{output} belongs to a run and would be overwritten. Choose another file.")
    runs = selection.require(names)
    frame = table_frame(runs) if table else rows_frame(runs, metrics)
    write_frame(frame, output)
    say(f"Wrote {counted(len(frame), 'row')} of {counted(len(runs))} to {output}")


@click.command()
@runs_argument
@selecting
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 6006, or the next that is free.")
@click.option("--host", default="localhost", show_default=True, help="The address to listen on.")
def tensorboard(selection: Selection, names: list[str], port: int | None, host: str) -> None:
    """Open TensorBoard on just the selected runs."""
    from rla.analysis.tensorboard_events import gather

    runs = selection.require(names)
    with tempfile.TemporaryDirectory(prefix="rla-tensorboard-") as logdir:
        gather(runs, Path(logdir))
        say(f"Starting TensorBoard on {counted(len(runs))}.", err=True)
        options = [f"--logdir={logdir}", f"--host={host}", *([] if port is None else [f"--port={port}"])]
        # So that SIGTERM, like Ctrl-C, stops the server and removes the links.
        handle([signal.SIGTERM], signal.default_int_handler)
        with subprocess.Popen([sys.executable, "-m", "tensorboard.main", *options]) as server:
            try:
                status = server.wait()
            except KeyboardInterrupt:
                server.terminate()
                server.wait()
                status = 0
    sys.exit(status)
