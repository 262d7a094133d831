"""What becomes of a batch when some of its runs are moved or copied.

Every run keeps a batch in its own root. The batch leaves with its last run, and is copied for runs that leave the root
sooner. The trash gets no copy: a restore fetches the batch from wherever it has gone.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rla.analysis.housekeeping.entries import Entry
from rla.analysis.housekeeping.parts import PartFinder, run_of_log
from rla.analysis.housekeeping.transfer import Step
from rla.errors import DamagedError, StorageError
from rla.store import batches, reader
from rla.store.departures import ARCHIVE_FOLDER, TRASH_FOLDER, half_moved
from rla.store.manifest import FINISHED, MANIFEST_FILE
from rla.store.paths import TIME_LENGTH, RunPaths
from rla.text.notices import warn

#: A run before and after the command.
_Move = tuple[RunPaths, RunPaths]


class Share(NamedTuple):
    batch: RunPaths
    #: How many of its runs the command leaves alone.
    staying: int
    #: Whether the others are gone from the root afterwards.
    leaves_root: bool
    moved_to: RunPaths | None = None
    copied_to: RunPaths | None = None

    @property
    def is_finished(self) -> bool:
        return _version(self.batch).status == FINISHED


def plan(entry: Entry) -> list[Share]:
    """For `rm`, `mv` and `archive`, whose `entry` has only the steps of the runs."""
    census = batches.Census(entry.root)
    for batch in filter(batches.is_batch, (old for old, _ in _moves(entry))):
        _refuse_half_moved(entry, batch)
        if census.members(batch):
            raise StorageError(f"Nothing was changed, because the batch {batch.record_date} has runs again.")
    return [_share(entry, batch, moves, census) for batch, moves in _by_batch(entry).items()]


def with_batches(entry: Entry, shares: list[Share]) -> Entry:
    """A batch's steps come last, so it is the last to be hidden and the first to be seen again."""
    finder = PartFinder()

    def steps(batch: RunPaths, home: RunPaths | None) -> list[Step]:
        return [(part, home.day_directory(kind) / part.name) for kind, part in finder.parts(batch)] if home else []

    moves = [step for share in shares for step in steps(share.batch, share.moved_to)]
    copies = [step for share in shares for step in steps(share.batch, share.copied_to)]
    if entry.copies:
        return entry._replace(steps=entry.steps + copies)
    return entry._replace(steps=entry.steps + moves, batch_copies=copies)


def for_restore(back: Entry) -> Entry:
    """`back` reverses a finished entry. Later commands may have moved its batches, or come to rely on them."""
    groups = _by_origin(back)
    places = {place for place, _ in groups}
    recorded = {old: new for old, new in _moves(back) if batches.is_batch(old) and batches.place_of(old) in places}
    restore = _Restore(back, recorded)
    # The batch that the entry itself took has the first claim to its old place.
    for (place, theirs), moves in sorted(groups.items(), key=lambda item: item[0][1] not in recorded):
        restore.add(place, theirs, moves)
    dates = {(old.day, old.name[:TIME_LENGTH]) for old in recorded}
    steps = [step for step in back.steps if _date_of(step[0]) not in dates]
    return with_batches(back._replace(steps=steps), restore.shares)


class _Restore:
    """`recorded` has the moves of batches that would undo the entry, if nothing had happened since."""

    def __init__(self, back: Entry, recorded: dict[RunPaths, RunPaths]) -> None:
        self._back = back
        self._census = functools.cache(batches.Census)
        self._undoable = {
            old: new for old, new in recorded.items() if reader.exists(old.log) and not reader.exists(new.log)
        }
        #: By place, a batch that is coming back to the root.
        self._returning: dict[str, RunPaths] = {}
        self.shares: list[Share] = []

    def add(self, place: str, theirs: RunPaths | None, moves: list[_Move]) -> None:
        """`theirs` is the batch that these runs rely on where they are now."""
        back, (old, new) = self._back, moves[0]
        entry = batches.batch_entry(old)
        here = batches.find_batch(new, entry)
        for batch in filter(None, (theirs, here)):
            _refuse_half_moved(back, batch)
        if theirs and theirs in self._undoable:
            self._bring_back(theirs, self._undoable.pop(theirs), moves)
        elif spare := self._set_aside(place, theirs):
            self._bring_back(spare, self._undoable.pop(spare), moves)
            self._give_up(theirs, spare, moves)
        elif theirs and theirs.root == back.root:
            self.shares.append(_share(back, theirs, moves, self._census(back.root)))
        elif kept := self._returning.get(place) or here:
            self._give_up(theirs, kept, moves)
            if kept in self._undoable:  # it had followed the runs that stayed
                self.shares.append(Share(kept, 0, leaves_root=False, moved_to=self._undoable.pop(kept)))
        elif source := theirs or _find_elsewhere(back.root, new, entry):
            self._bring_back(source, _home(source, moves), moves)
        else:
            warn(f"the batch of {old.record_date} is gone, with its source and checkpoints. Try `rla pull`.")

    def _set_aside(self, place: str, theirs: RunPaths | None) -> RunPaths | None:
        """A batch goes to the trash if its last runs go where a copy is already. That copy may have gone on since."""
        in_trash = [old for old in self._undoable if old.root == self._back.folder and batches.place_of(old) == place]
        return next((old for old in in_trash if theirs is None or _version(old) >= _version(theirs)), None)

    def _bring_back(self, batch: RunPaths, home: RunPaths, moves: list[_Move]) -> None:
        share = Share(batch, self._count_staying(batch, moves), leaves_root=False)
        is_needed_there = share.staying and batch.root != home.root
        self.shares.append(share._replace(copied_to=home) if is_needed_there else share._replace(moved_to=home))
        self._returning[batches.place_of(batch)] = batch

    def _give_up(self, theirs: RunPaths | None, kept: RunPaths, moves: list[_Move]) -> None:
        """The runs will rely on `kept`. What is in the entry's own folder is deleted with that."""
        if theirs is None:
            return
        if _version(theirs) > _version(kept):
            raise StorageError(
                f"Nothing was changed, because {kept.log} holds an earlier state of the batch of these runs. "
                f"First move its runs away: rla rm --root {kept.root} {kept.record_date}"
            )
        if theirs.root != self._back.folder and not self._count_staying(theirs, moves):
            self.shares.append(Share(theirs, 0, False, moved_to=theirs._replace(root=self._back.folder / "spare")))

    def _count_staying(self, batch: RunPaths, moves: list[_Move]) -> int:
        is_in_trash = batch.root.parent.name == TRASH_FOLDER
        return 0 if is_in_trash else len(_staying(self._census(batch.root), batch, moves))


def warn_of_stale_runs(entry: Entry) -> None:
    """Once it has been undone."""
    for batch, moves in _by_batch(entry).items():
        version = _version(batch)
        if stale := [run.record_date for run, _ in moves if _version(run).attempt < version.attempt]:
            warn(batches.describe_stale(entry.root, stale))


def batch_logs(entry: Entry) -> list[Path]:
    """Of the batches that the entry's runs rely on now."""
    return [batch.log for batch in _by_batch(entry)]


def _share(entry: Entry, batch: RunPaths, moves: list[_Move], census: batches.Census) -> Share:
    _refuse_half_moved(entry, batch)
    staying = _staying(census, batch, moves)
    home = _home(batch, moves)
    share = Share(batch, len(staying), leaves_root=home.root != entry.root)
    is_there = home != batch and reader.exists(home.log)
    if is_there and _version(home) != _version(batch):
        raise StorageError(
            f"Nothing was changed, because {home.log} holds another state of the batch of these runs. Move the runs "
            f"that rely on that one out of the way: rla mv --root {home.root} --task {batches.members_task(home)} "
            f"{home.record_date} --to OTHER_TASK"
        )
    if entry.copies:
        share = share._replace(leaves_root=False)
        return share if is_there or home == batch else share._replace(copied_to=home)
    if not staying:
        if home == batch:
            return share
        return share._replace(moved_to=batch._replace(root=entry.folder) if is_there else home)
    if share.leaves_root and not is_there and home.root != entry.folder:
        share = share._replace(copied_to=home)
    if any(run.task_folder == batches.members_task(batch) for run in staying):
        return share
    # Or a start in the emptied task would go on with it.
    follows = _beside(batch, staying[0]) if share.leaves_root or is_there else home
    return share if reader.exists(follows.log) else share._replace(moved_to=follows)


def _find_elsewhere(root: Path, run: RunPaths, entry: dict[str, object]) -> RunPaths | None:
    trash = root / TRASH_FOLDER
    roots = [trash / name for name in reversed(reader.names(trash)) if not name.startswith(".")]
    found = (batches.find_batch(run._replace(root=other), entry) for other in [*roots, root / ARCHIVE_FOLDER])
    return max(filter(None, found), key=_version, default=None)


def _staying(census: batches.Census, batch: RunPaths, moves: list[_Move]) -> list[RunPaths]:
    leaving = {old for old, _ in moves}
    return [run for run in census.members(batch) if run not in leaving]


def _home(batch: RunPaths, moves: list[_Move]) -> RunPaths:
    """Where these runs will look for the batch."""
    own = (new for old, new in moves if old.task_folder == batches.members_task(batch))
    return _beside(batch, next(own, moves[0][1]))


def _beside(batch: RunPaths, run: RunPaths) -> RunPaths:
    return batch._replace(root=run.root, task_folder=batches.batch_task(run.task_folder))


def _moves(entry: Entry) -> Iterator[_Move]:
    for source, target in entry.steps:
        old, new = run_of_log(entry.root, source), run_of_log(entry.root, target)
        if old and new:
            yield old, new


def _by_batch(entry: Entry) -> dict[RunPaths, list[_Move]]:
    return {batch: moves for (_, batch), moves in _by_origin(entry).items() if batch}


def _by_origin(entry: Entry) -> dict[tuple[str, RunPaths | None], list[_Move]]:
    """By the place of the batch that they name, and that batch if their root has it."""
    found: dict[tuple[str, RunPaths | None], list[_Move]] = {}
    for old, new in _moves(entry):
        named = batches.batch_entry(old)
        if likely := batches.batch_places(old, named):
            found.setdefault((batches.place_of(likely[0]), batches.find_batch(old, named)), []).append((old, new))
    return found


def _date_of(part: Path) -> tuple[str, str]:
    return "/".join(part.parts[-4:-1]), part.name[:TIME_LENGTH]


def _refuse_half_moved(entry: Entry, batch: RunPaths) -> None:
    """Such a run is hidden, so the batch would seem to have one fewer."""
    others = {date: work for (_, date), work in half_moved(entry.root).items() if work.entry != entry.folder.name}
    for place in batches.listed_places(batch) if others else ():
        day, _, name = place.rpartition("/")
        if work := others.get(f"{day}/{name[:TIME_LENGTH]}"):
            raise StorageError(f"Nothing was changed, because a run of the same batch is half-moved. {work.advice}")


class _Version(NamedTuple):
    attempt: int
    heartbeat: str
    status: str


def _version(paths: RunPaths) -> _Version:
    try:
        manifest = reader.read_json(paths.log / MANIFEST_FILE)
        return _Version(int(manifest["attempt"]), str(manifest["heartbeat"]), str(manifest["status"]))
    except (FileNotFoundError, DamagedError, KeyError, TypeError, ValueError):
        return _Version(0, "", "")
