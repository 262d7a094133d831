"""Which runs a `RUN` argument means: "latest", a record date, a part of one, a directory, or else a name."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

from rla.errors import RunNotFoundError, did_you_mean
from rla.store.batches import list_batches, listed_places, place_of
from rla.store.paths import absolute, format_record_date, parse_record_date
from rla.stored.naming import NameIndex, are_one_batch, candidates
from rla.stored.run import StoredRun, paths_of
from rla.text.notices import warn

LATEST = "latest"


class References:
    """Among some runs, oldest first. For whoever `changes` them, a reference that is in doubt is an error."""

    def __init__(self, runs: Sequence[StoredRun], changes: bool = False) -> None:
        self._runs = runs
        self._changes = changes

    def all(self, references: Sequence[str]) -> list[StoredRun]:
        return list(dict.fromkeys(run for reference in references for run in self.find(reference)))

    def one(self, reference: str) -> StoredRun:
        found = self.find(reference)
        if len(found) > 1:
            raise RunNotFoundError(
                f"{reference!r} stands for {len(found):,} runs of a batch. Give the record date of one:"
                + candidates(list(map(paths_of, found)))
            )
        return found[0]

    def find(self, reference: str) -> list[StoredRun]:
        """One run, or those of one batch."""
        if reference == LATEST and self._runs:
            return [self._runs[-1]]
        fitting = self._fitting(reference)
        if len(fitting) == 1:
            if fitting[0].record_date in reference.replace("\\", "/"):
                return fitting
            return self._unless_a_name(reference, fitting[0])
        if members := self._of_batch(reference):
            return members
        is_shared_date = bool(fitting) and fitting[0].record_date in reference
        if not is_shared_date and self._names.called(reference):
            return self._called(reference)
        if fitting:
            raise RunNotFoundError(
                f"{reference!r} fits {len(fitting)} runs. Give more of one's record date, or choose many with --date:"
                + candidates(list(map(paths_of, fitting)))
            )
        hint = did_you_mean(reference, [*self._names.runs, *(run.record_date for run in self._runs[::-1])])
        unread = "".join(f"\nThe name of a run cannot be read. {doubt}" for doubt in self._names.doubts[:1])
        raise RunNotFoundError(
            f"No selected run is called {reference!r}. "
            f"Give a name, a record date, a part of one, or '{LATEST}'.{hint}{unread}"
        )

    @functools.cached_property
    def _names(self) -> NameIndex:
        return NameIndex(map(paths_of, self._runs))

    def _fitting(self, reference: str) -> list[StoredRun]:
        part = reference.replace("\\", "/").strip("/")
        matches = [run for run in self._runs if part and part in _place(run)]
        if matches and not os.path.isdir(reference):
            return matches
        # A directory of the run, of whatever kind.
        path = absolute(reference).as_posix()
        holding = [run for run in self._runs if f"/{_place(run)}" in path]
        # From within a run's directory, any word is such a path.
        is_only_a_word = not os.path.exists(reference) and not any(run.record_date in part for run in holding)
        if holding and is_only_a_word and self._names.called(reference):
            return []
        return holding or matches

    def _unless_a_name(self, reference: str, run: StoredRun) -> list[StoredRun]:
        """The reference is a part of this run's task and date, which a short name may be by chance."""
        others = [paths for paths in self._names.called(reference) if paths != paths_of(run)]
        if not others:
            return [run]
        problem = f"{reference!r} fits {_place(run)}, and is also the name of:{candidates(others)}\n"
        if self._changes:
            raise RunNotFoundError(f"{problem}Give the whole record date of the run that you mean.")
        warn(f"{problem}It is taken as {_place(run)}. For another, give its whole record date.")
        return [run]

    def _called(self, name: str) -> list[StoredRun]:
        called = self._names.called(name)
        if self._changes:
            self._names.require_certainty(name)
        elif self._names.doubts:
            warn(self._names.doubt_about(name))
        if len(called) > 1 and (self._changes or not are_one_batch(called)):
            raise RunNotFoundError(
                f"{len(called):,} runs are called {name!r}. Give the record date of one, or choose them all with the "
                f"filter run.name == {name.strip()!r}:{candidates(called)}"
            )
        wanted = set(called)
        return [run for run in self._runs if paths_of(run) in wanted]

    def _of_batch(self, reference: str) -> list[StoredRun]:
        """A batch's whole record date names all its runs."""
        moment = parse_record_date(reference)
        if not self._runs or moment is None:
            return []
        batches = list_batches(paths_of(self._runs[0]).root)
        named = [batch for batch in batches if batch.record_date == format_record_date(moment)]
        places = {place for batch in named for place in listed_places(batch)}
        members = [run for run in self._runs if place_of(paths_of(run)) in places]
        if len(members) > len({run.record_date for run in members}):
            raise RunNotFoundError(f"Several tasks have copies of the batch {reference}. Choose one with --task.")
        return members


def _place(run: StoredRun) -> str:
    return f"{paths_of(run).task_folder}/{run.record_date}"
