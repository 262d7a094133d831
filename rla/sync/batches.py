"""Carries the runs of `rla.start_many` over together with their batch.

The order is that of a single run, across all of them: the batch's log, its checkpoint as far as staging, the runs, the
commit of that checkpoint, the runs' final statuses, and last the batch's. The runs are read after the checkpoint was,
so it is never ahead of their rows, however fast a live batch saves.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable
from typing import Any

from rla.config import Config
from rla.errors import ConnectionLostError, DamagedError, SignInError, StorageError, SyncError
from rla.store import batches
from rla.store.batches import MEMBERS_FILE, place_of
from rla.store.manifest import FINISHED, MANIFEST_FILE, RUNNING, Manifest, read_manifest
from rla.store.paths import LOG, RunPaths
from rla.sync.comparison import RunVersion, is_target_ahead, read_object
from rla.sync.link import Ends, Link, SyncProgress, explained
from rla.sync.mirror import Hooks, mirror_run, write_ending
from rla.sync.remote import command_for, remote_of
from rla.sync.settled import SettledRuns, mirror_unless_settled
from rla.sync.tree import remote_runs
from rla.text.notices import Warn

#: So many runs that fail point to the remote, and each costs a new connection.
_MAX_FAILURES = 3


def push_run(config: Config, run: RunPaths, warn: Warn) -> None:
    with Link(run.root, remote_of(config), is_push=True) as link:
        if not send(link, run, SyncProgress(warn)):
            warn(f"{link.remote} has a later state of this run, so nothing was sent.")


def send(link: Link, run: RunPaths, progress: SyncProgress) -> bool:
    """A run, or a batch with all its runs. False if the remote's copy has got further."""
    if not batches.is_batch(run):
        return mirror_run(link, run, progress)
    return BatchMirror(link, run, None, progress).run()


class BatchMirror:
    """`chosen` are the runs to carry, or None for all in the local root."""

    def __init__(
        self,
        link: Link,
        batch: RunPaths,
        chosen: list[RunPaths] | None,
        progress: SyncProgress,
        dry_run: bool = False,
        settled: SettledRuns | None = None,
    ) -> None:
        self._link, self._batch, self._chosen, self._progress = link, batch, chosen, progress
        self._dry_run, self._settled = dry_run, settled
        self._endings: dict[RunPaths, bytes] = {}
        self._has_sent_rows = self._has_mirrored = False

    def run(self) -> bool:
        """False if the target's copies have all got further."""
        with explained(self._link.remote):
            self._carry()
            if self._endings and self._batch not in self._endings:
                # The batch may have ended meanwhile, with a later checkpoint than the one that went.
                self._carry()
            for run in sorted(self._endings, key=batches.is_batch):
                write_ending(self._link, run, self._endings[run], self._progress)
        return self._has_mirrored

    def note_if_partial(self, size: int) -> None:
        """`size` is how many runs the batch has."""
        if self._chosen is None or len(set(map(place_of, self._chosen))) >= size:
            return
        with explained(self._link.remote):
            if _read_json(self._link, self._batch, MANIFEST_FILE).get("status") == FINISHED:
                return
            count = len(set(map(place_of, [*self._chosen, *self._others])))
        if count < size:
            verb, where = ("push", "on the remote") if self._link.ends.is_push else ("pull", "here")
            self._progress.note(
                f"their batch is unfinished, and only {count:,} of its {size:,} runs are kept up to date {where}. A "
                "resume trains all, and keeps aside the rows of those that it lacks. For any others, run: "
                + command_for(verb, self._batch, self._link.remote.config_file)
            )

    def warn_of_stale_runs(self) -> None:
        """After a pull: the batch may have trained on in a root that lacked some of its runs."""
        batch = _local_manifest(self._batch)
        if not batch or batch["status"] == RUNNING:
            return  # it may be opening its runs just now
        attempts = {run: own.get("attempt", 1) for run in self._chosen or () if (own := _local_manifest(run))}
        if stale := [run.record_date for run, attempt in attempts.items() if attempt < batch.get("attempt", 1)]:
            self._progress.warn(batches.describe_stale(self._batch.root, stale))

    def _carry(self) -> None:
        self._has_sent_rows = False
        hooks = Hooks(functools.partial(self._send_rows, has_news=True), self._compare_rows, self._endings)
        self._mirror(self._batch, hooks, self._settled)
        if not self._has_sent_rows:
            self._send_rows(has_news=False)

    def _runs(self, has_news: bool) -> list[RunPaths]:
        """With news of the batch, also those that were not chosen: the target's copies would fall behind it."""
        if self._chosen is None:
            return list(filter(None, batches.find_members(self._batch)))
        return [*self._chosen, *(self._others if has_news else ())]

    def _compare_rows(self) -> None:
        """The batch has no rows of its own, so only those of its runs show that it went on in two places."""

        def compare(ends: Ends, run: RunPaths) -> None:
            is_target_ahead(ends, _log(run), RunVersion(attempt=1), RunVersion(attempt=1), target_moved=False)

        self._link.map(compare, self._runs(has_news=True))

    def _send_rows(self, has_news: bool) -> None:
        # What it knows of the remote is from before the first round.
        settled, self._settled = self._settled, None
        failures: list[str] = []
        for run in self._runs(has_news):
            try:
                self._mirror(run, Hooks(endings=self._endings), settled)
            except (ConnectionLostError, SignInError):
                raise
            except SyncError as error:
                failures.append(f"{run.record_date}: {error}")
                if len(failures) == _MAX_FAILURES:
                    break
                self._link.reconnect()
        if failures:
            raise SyncError(f"{' '.join(failures)} Until then, the batch's checkpoint and final status are held back.")
        self._has_sent_rows = True

    def _mirror(self, run: RunPaths, hooks: Hooks, settled: SettledRuns | None) -> None:
        was_mirrored = mirror_unless_settled(self._link, run, self._progress, self._dry_run, settled, hooks)
        self._has_mirrored |= was_mirrored

    @functools.cached_property
    def _others(self) -> list[RunPaths]:
        """The runs that were not chosen, and that both sides have."""
        chosen = set(self._chosen or ())
        places = batches.listed_places(self._batch)
        if set(places) <= set(map(place_of, chosen)):
            return []
        here = batches.Census(self._batch.root).members(self._batch)
        return _on_remote(self._link, [run for run in here if run not in chosen])


class SourceBatches:
    """For one command: which runs of its source belong to which batch."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def batch_of(self, run: RunPaths, progress: SyncProgress) -> RunPaths | None:
        link = self._link
        if link.ends.is_push and self._local_places is not None and place_of(run) not in self._local_places:
            return None  # a push reads no file of a run that has not changed
        known = {} if link.ends.is_push else _local_manifest(run)
        if known and "batch" not in known:
            return None  # no run ever joins a batch, so the remote is spared a read
        with explained(link.remote):
            manifest = _read_json(link, run, MANIFEST_FILE)
            likely = batches.batch_places(run, manifest)
            if not likely:
                return None
            if link.ends.is_push:
                return batches.find_batch(run, manifest)
            found = _on_remote(link, likely)
            found = found or [other for other in self._remote_batches if place_of(other) == place_of(likely[0])]
        if not found:
            progress.note(f"the remote lacks its batch, {likely[0].record_date}, which has its source and checkpoints.")
        return found[0] if found else None

    def places(self, batch: RunPaths) -> list[str]:
        """Of its runs. Empty if that list is missing or damaged."""
        with explained(self._link.remote):
            listed = _read_json(self._link, batch, MEMBERS_FILE)
            try:
                return list(map(place_of, batches.members_in(batch, listed)))
            except DamagedError:
                return []

    def members(self, batch: RunPaths) -> list[RunPaths]:
        """All that the source has."""
        if self._link.ends.is_push:
            return batches.Census(batch.root).members(batch)
        places, task = self.places(batch), batches.members_task(batch)
        expected = [RunPaths(batch.root, task, *place.rsplit("/", 1)) for place in places]
        with explained(self._link.remote):
            found = _on_remote(self._link, expected)
            missing = set(places) - set(map(place_of, found))
            return found + ([run for run in self._remote_runs if place_of(run) in missing] if missing else [])

    @functools.cached_property
    def _local_places(self) -> set[str] | None:
        """Of the runs that the batches here list. None if one of them does not tell."""
        with contextlib.suppress(StorageError):
            lists = list(map(batches.listed_places, batches.list_batches(self._link.root)))
            if all(lists):
                return {place for places in lists for place in places}
        return None

    @functools.cached_property
    def _remote_batches(self) -> list[RunPaths]:
        return list(filter(batches.is_batch, self._remote_runs))

    @functools.cached_property
    def _remote_runs(self) -> list[RunPaths]:
        return remote_runs(self._link, LOG, lambda _: None)


def _on_remote(link: Link, runs: Iterable[RunPaths]) -> list[RunPaths]:
    @functools.cache
    def names_in(day: str) -> set[str]:
        try:
            return set(link.ends.remote.list(day))
        except FileNotFoundError:
            return set()

    return [run for run in runs if run.name in names_in(f"{LOG}/{run.task_folder}/{run.day}")]


def _log(run: RunPaths) -> str:
    return f"{LOG}/{run.task_folder}/{place_of(run)}"


def _read_json(link: Link, run: RunPaths, name: str) -> dict[str, Any]:
    """From its log directory at the source. Empty if the file is missing or damaged."""
    return read_object(link.ends.source, f"{_log(run)}/{name}")[1]


def _local_manifest(run: RunPaths) -> Manifest:
    """Empty if there is no sound one here."""
    try:
        return read_manifest(run.log)
    except (FileNotFoundError, StorageError):
        return {}
