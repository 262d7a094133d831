"""`rla view`."""

from __future__ import annotations

import contextlib
import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rla.cli.output import say
from rla.cli.selection import FILE, Selection, selecting, split_names
from rla.errors import RunNotFoundError, StorageError
from rla.runtime.process import handle
from rla.store.atomic import write_atomically
from rla.text.notices import warn
from rla.text.tables import format_bytes

if TYPE_CHECKING:
    from rla.viewer.site import Site
    from rla.viewer.view import View


@click.command()
@selecting
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 7520, or the next that is free.")
@click.option("--export", "target", type=FILE, help="Write the page into this .html file instead of serving it.")
@click.option("--by", multiple=True, metavar="NAME", help="Group by this, as in rla plot.")
@click.option("--panel", metavar="NAME", help="A panel for each value of this. Default: the environment. '' for none.")
@click.option("--latest", is_flag=True, help="Of runs with equal task, settings and seed, only the newest.")
@click.option("--search", metavar="WORDS", help="Only the metrics whose names hold all of these.")
@click.option("--x", "-x", metavar="METRIC", help="Any metric, or wall-time.")
@click.option("--stat", type=click.Choice(["mean", "median", "iqm"]))
@click.option("--band", type=click.Choice(["ci", "std", "sem", "range", "none"]))
@click.option("--smooth", help="A weight such as 0.9, or a window of points such as 20.")
@click.option("--bins", metavar="N", help="First average each run within so many equal stretches of x.")
@click.option("--common-range", is_flag=True, help="Only the x that all runs of a line reach.")
def view(
    selection: Selection,
    port: int | None,
    target: Path | None,
    by: list[str],
    latest: bool,
    common_range: bool,
    **options: str | None,
) -> None:
    """Watch runs in a browser, with seeds averaged. All options but --root and --date can be changed on the page."""
    from rla.analysis.selecting import filters
    from rla.viewer.site import Site
    from rla.viewer.view import View

    if target and target.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"--export writes a web page. End the name with .html, not {target.suffix!r}.")
    if not selection.root.is_dir():
        raise RunNotFoundError(
            f"The data root {selection.root} does not exist. Name the folder that holds log/ with --root."
        )
    grouping = (split_names(by) or [""]) if by else None
    first = View().having(task=selection.task, where=selection.where, by=grouping, **options)
    first = first.having(latest="1" if latest else None, common_range="1" if common_range else None)
    first.curve_options(2)
    if first.get("where").strip():
        filters.parse(first.get("where"))
    site = Site(selection.root, selection.date)
    if target:
        _export(site, first, target)
    else:
        _serve(site, first, port)


def _export(site: Site, first: View, target: Path) -> None:
    from rla.viewer.export import report

    content = report(site, first)
    for problem in site.catalog.problems.values():
        warn(f"a run is left out. {problem}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, content)
    except OSError as error:
        raise StorageError(f"Cannot write {target} ({error.strerror}). Choose a writable place.") from None
    say(f"Wrote {target} ({format_bytes(len(content))})")


def _serve(site: Site, first: View, port: int | None) -> None:
    from rla.viewer.server import HOST, Server

    server = Server(site, port)
    handle([signal.SIGTERM], signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        say(f"Showing {site.root}. Ctrl-C stops it. Whoever has this address can read the runs:", err=True)
        say(server.url(first))
        if "SSH_CONNECTION" in os.environ:
            say(f"On your own machine, first run: ssh -N -L {server.port}:{HOST}:{server.port} THIS_HOST", err=True)
        server.serve(first)
