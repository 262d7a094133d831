"""The options by which every command chooses runs, and the way its errors reach the user."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from rla.analysis import catalog
from rla.analysis.catalog import Runs
from rla.analysis.housekeeping.choosing import listed, open_checked, runs_and_remains, undamaged
from rla.analysis.selecting.references import LATEST as LATEST
from rla.analysis.selecting.references import References
from rla.cli.output import say
from rla.errors import RlaError, RunNotFoundError
from rla.store.paths import DEFAULT_ROOT, absolute, matches_date
from rla.stored.run import StoredRun, paths_of, without_manifest
from rla.text.notices import printable_lines

Command = Callable[..., None]

FILE = click.Path(dir_okay=False, path_type=Path)

root_option = click.option("--root", default=DEFAULT_ROOT, show_default=True, metavar="FOLDER", help="The data root.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
runs_argument = click.argument("names", nargs=-1, metavar="[RUN]...")


class Selection(NamedTuple):
    root: Path
    task: str | None
    date: str | None
    where: str | None
    #: Also runs that cannot be listed, for commands that only move or measure files.
    takes_remains: bool = False
    #: For commands that change runs: what cannot be read is an error, and never passed over.
    is_checked: bool = False

    @property
    def is_narrowed(self) -> bool:
        return any(text and text.strip() for text in (self.task, self.date, self.where))

    def with_remains(self) -> Selection:
        return self._replace(takes_remains=True)

    def checked(self) -> Selection:
        return self._replace(is_checked=True)

    def find(self, names: Sequence[str] = ()) -> Runs:
        """The named runs among those that the options choose, or without names all of these. May be empty."""
        if self.is_checked:
            return self._find_checked(names)
        if self.takes_remains and (runs := runs_and_remains(self.root, self.task)):
            found = Runs(run for run in runs if matches_date(self.date or "*", paths_of(run).day, paths_of(run).name))
            found = found if self.where is None else found.where(self.where)
        else:
            found = catalog.runs(self.root, self.task, self.date or "*", self.where)
        return Runs(References(found).all(names)) if names else found

    def _find_checked(self, names: Sequence[str]) -> Runs:
        everything = listed(self.root, self.task, self.takes_remains)
        if not everything:
            catalog.runs(self.root, self.task)  # says what is wrong with the root or the task
        chosen = [paths for paths in everything if matches_date(self.date or "*", paths.day, paths.name)]
        if names and self.where is None:
            # So that only the named runs have to be readable.
            unopened = Runs(map(without_manifest, chosen))
            named = References(unopened, changes=True).all(names)
            return Runs(open_checked(list(map(paths_of, named)), self.takes_remains))
        found = Runs(open_checked(chosen, self.takes_remains))
        if self.where is not None:
            found = found.where(self.where)
        return Runs(undamaged(References(found, changes=True).all(names) if names else found))

    def require(self, names: Sequence[str] = ()) -> Runs:
        if not (found := self.find(names)):
            raise RunNotFoundError(self.nothing_found)
        return found

    def one(self, name: str) -> StoredRun:
        """A batch's date or name stands for the first of its runs."""
        return References(self.require()).find(name)[0]

    @property
    def nothing_found(self) -> str:
        if self.is_narrowed:
            return f"No run in {self.root} matches. `rla ls` lists them all."
        return f"There are no runs in {self.root}. Name the data root with --root."


def _narrowing_options(command: Command) -> Command:
    task = click.option("--task", help="Only this task.")
    date = click.option("--date", metavar="GLOB", help="Only these record dates, such as 2026/12 or '2026/12/2*'.")
    where = click.option("--where", metavar="FILTER", help='Such as "lr < 1e-3 and max(reward) > 100".')
    return task(date(where(command)))


def selecting(command: Command) -> Command:
    """Gives the command `--root`, `--task`, `--date` and `--where`, as its first argument."""

    @root_option
    @_narrowing_options
    @functools.wraps(command)
    def with_selection(root: str, task: str | None, date: str | None, where: str | None, **arguments: Any) -> None:
        with explained():
            command(Selection(absolute(root), task, date, where), **arguments)

    return with_selection


def selecting_results(command: Command) -> Command:
    """Like `selecting`, with several roots and `--latest`. The command gets the runs, at least one."""

    @click.option(
        "--root",
        "roots",
        multiple=True,
        default=[DEFAULT_ROOT],
        show_default=True,
        metavar="FOLDER",
        help="The data root; may be repeated.",
    )
    @_narrowing_options
    @click.option("--latest", is_flag=True, help="Of runs with equal task and parameters, only the newest.")
    @functools.wraps(command)
    def with_runs(
        roots: list[str], task: str | None, date: str | None, where: str | None, latest: bool, **arguments: Any
    ) -> None:
        with explained():
            first, *others = selections = [Selection(absolute(root), task, date, None) for root in roots]
            runs = sum((selection.require() for selection in others), first.require())
            # After they are joined, since a filter may name what the runs of one root lack.
            runs = runs if where is None else runs.where(where)
            if not runs:
                places = " or ".join(str(selection.root) for selection in selections)
                raise RunNotFoundError(f"No run in {places} matches. `rla ls` lists them all.")
            chosen = runs.latest() if latest else runs
            if len(chosen) < len(runs):
                say(
                    f"Leaving out {len(runs) - len(chosen):,} of {len(runs):,} runs, which newer ones repeat.", err=True
                )
            command(chosen, **arguments)

    return with_runs


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns what can go wrong through no fault of rla's into a message without a traceback."""
    try:
        yield
    except RlaError as error:
        raise click.ClickException(printable_lines(str(error))) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(
            printable_lines(f"{place}{error.strerror or error}. Check the path, its permissions and the free space.")
        ) from None


def split_names(given: Sequence[str]) -> list[str]:
    """For an option that may be repeated or hold commas."""
    return [name.strip() for names in given for name in names.split(",") if name.strip()]
