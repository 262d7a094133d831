"""Finds stored runs by their names. A name need not be unique, and none of several is ever picked."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path

from rla.errors import DamagedError, RunNotFoundError, UnreadableError, did_you_mean
from rla.store import batches, finder, reader
from rla.store.assignment import current_assignment
from rla.store.paths import RunPaths
from rla.stored.reading.notes import read_notes
from rla.text.notices import printable

_MOST_LISTED = 10


class NameIndex:
    """The names of some runs, read once."""

    def __init__(self, runs: Iterable[RunPaths]) -> None:
        #: By name, in the order given.
        self.runs: dict[str, list[RunPaths]] = {}
        #: About the runs whose name could not be read. Any of them may have the name that is looked for.
        self.doubts: list[OSError] = []
        for paths in runs:
            try:
                name = read_notes(paths.log, strict=True).name
            except reader.PrivateError:
                continue
            except (DamagedError, UnreadableError) as error:
                self.doubts.append(error)
                continue
            if name:
                self.runs.setdefault(_as_typed(name), []).append(paths)

    def called(self, name: str) -> list[RunPaths]:
        return self.runs.get(_as_typed(name), [])

    def doubt_about(self, name: str) -> str:
        return f"Another run may be called {name!r} too, but its name cannot be read. {self.doubts[0]}"

    def require_certainty(self, name: str) -> None:
        if self.doubts:
            raise RunNotFoundError(f"{self.doubt_about(name)} Until then, give the record date.")


def find_run(
    root: Path,
    task: str,
    reference: str | datetime,
    by_date: Callable[[Path, str, str | datetime], RunPaths] = finder.find_run,
    takes_batch: bool = False,
) -> RunPaths:
    """By its record date, or else by its name. With `takes_batch`, one run stands for its batch's of that name."""
    try:
        return by_date(root, task, reference)
    except RunNotFoundError as error:
        if not isinstance(reference, str):
            raise
        failure = str(error)
    index = NameIndex(finder.list_runs(root, task))
    # A trial's runs are in its sweep's root, whichever root the script names.
    if not index.called(reference) and (assignment := current_assignment()) and Path(assignment.root) != root:
        index = NameIndex(finder.list_runs(Path(assignment.root), task))
    called = index.called(reference)
    if not called:
        remarks = [f"No run has that name either.{did_you_mean(reference, index.runs)}"] if index.runs else []
        remarks += [f"The name of a run cannot be read. {doubt}" for doubt in index.doubts[:1]]
        raise RunNotFoundError("\n".join([failure, *remarks]))
    index.require_certainty(reference)
    if len(called) > 1 and not (takes_batch and are_one_batch(called)):
        raise RunNotFoundError(
            f"{len(called):,} runs are called {reference!r}. Give the record date of one:{candidates(called)}"
        )
    return called[0]


def _as_typed(name: str) -> str:
    """A name that comes from a folder on macOS has its accents as characters of their own."""
    return unicodedata.normalize("NFC", name.strip())


def are_one_batch(runs: Sequence[RunPaths]) -> bool:
    """Copies of a batch in two tasks are not."""
    places = {(paths.task_folder, batches.batch_entry(paths).get("batch", {}).get("place")) for paths in runs}
    return len(places) == 1 and places.pop()[1] is not None


def candidates(runs: Sequence[RunPaths]) -> str:
    """A line for each of the first few, in a form that every command takes."""
    lines = [printable(f"{paths.task_folder}/{paths.record_date}") for paths in runs[:_MOST_LISTED]]
    if len(runs) > _MOST_LISTED:
        lines.append(f"and {len(runs) - _MOST_LISTED:,} more")
    return "".join(f"\n  {line}" for line in lines)
