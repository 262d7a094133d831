"""The options by which every command chooses runs, and the way its errors reach the user."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from rla.analysis import catalog
from rla.analysis.catalog import Runs
from rla.analysis.housekeeping.choosing import listed, open_checked, runs_and_remains, undamaged
from rla.errors import RlaError, RunNotFoundError, did_you_mean
from rla.store.batches import list_batches, listed_places, place_of
from rla.store.paths import DEFAULT_ROOT, absolute, format_record_date, matches_date, parse_record_date
from rla.stored.run import StoredRun, paths_of, without_manifest
from rla.text.notices import printable_lines

Command = Callable[..., None]

LATEST = "latest"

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
        return Runs(_all_named(found, names)) if names else found

    def _find_checked(self, names: Sequence[str]) -> Runs:
        everything = listed(self.root, self.task, self.takes_remains)
        if not everything:
            catalog.runs(self.root, self.task)  # says what is wrong with the root or the task
        chosen = [paths for paths in everything if matches_date(self.date or "*", paths.day, paths.name)]
        if names and self.where is None:
            # So that only the named runs have to be readable.
            unopened = Runs(map(without_manifest, chosen))
            return Runs(open_checked(list(map(paths_of, _all_named(unopened, names))), self.takes_remains))
        found = Runs(open_checked(chosen, self.takes_remains))
        if self.where is not None:
            found = found.where(self.where)
        return Runs(undamaged(_all_named(found, names) if names else found))

    def require(self, names: Sequence[str] = ()) -> Runs:
        if not (found := self.find(names)):
            raise RunNotFoundError(self.nothing_found)
        return found

    def one(self, name: str) -> StoredRun:
        """A batch's date stands for the first of its runs."""
        return _all_named(self.require(), [name])[0]

    @property
    def nothing_found(self) -> str:
        if self.is_narrowed:
            return f"No run in {self.root} matches. `rla ls` lists them all."
        return f"There are no runs in {self.root}. Name the data root with --root."


def selecting(command: Command) -> Command:
    """Gives the command `--root`, `--task`, `--date` and `--where`, as its first argument."""

    @root_option
    @click.option("--task", help="Only this task.")
    @click.option("--date", metavar="GLOB", help="Only these record dates, such as 2026/12 or '2026/12/2*'.")
    @click.option("--where", metavar="FILTER", help='Such as "lr < 1e-3 and max(reward) > 100".')
    @functools.wraps(command)
    def with_selection(root: str, task: str | None, date: str | None, where: str | None, **arguments: Any) -> None:
        with explained():
            command(Selection(absolute(root), task, date, where), **arguments)

    return with_selection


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


def _all_named(runs: Runs, names: Sequence[str]) -> list[StoredRun]:
    found: list[StoredRun] = []
    for name in names:
        try:
            found.append(_named(runs, name))
        except RunNotFoundError:
            if not (members := _of_batch(runs, name)):
                raise
            found += members
    return list(dict.fromkeys(found))


def _of_batch(runs: Runs, name: str) -> list[StoredRun]:
    """A batch's whole record date names all its runs."""
    moment = parse_record_date(name)
    if not runs or moment is None:
        return []
    named = [batch for batch in list_batches(paths_of(runs[0]).root) if batch.record_date == format_record_date(moment)]
    places = {place for batch in named for place in listed_places(batch)}
    members = [run for run in runs if place_of(paths_of(run)) in places]
    if len(members) > len({run.record_date for run in members}):
        raise RunNotFoundError(f"Several tasks have copies of the batch {name}. Choose one with --task.")
    return members


def _named(runs: Runs, name: str) -> StoredRun:
    if name == LATEST and runs:
        return runs[-1]
    part = name.replace("\\", "/").strip("/")
    matches = [run for run in runs if part and part in f"{paths_of(run).task_folder}/{run.record_date}"]
    if not matches or os.path.isdir(name):
        # A directory of the run, of whatever kind.
        path = absolute(name).as_posix()
        matches = [run for run in runs if f"/{paths_of(run).task_folder}/{run.record_date}" in path] or matches
    if len(matches) == 1:
        return matches[0]
    if not matches:
        hint = did_you_mean(name, [run.record_date for run in runs[::-1]])
        raise RunNotFoundError(
            f"No selected run is called {name!r}. Give a record date, a part of one, or '{LATEST}'.{hint}"
        )
    fitting = "".join(f"\n  {run.task}/{run.record_date}" for run in matches[:10])
    raise RunNotFoundError(
        f"{name!r} fits {len(matches)} runs. Give more of one's name, or choose many with --date:{fitting}"
    )
