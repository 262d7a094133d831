"""Lets a push pass over the runs that have not changed since a pass found nothing to do.

No file of such a run is read. Here, each of its files is looked at. On the remote, only its own folders and its packs
are: one listing of a day's folder serves all its runs, whereas a look inside each would take round trips.
"""

from __future__ import annotations

import contextlib
import marshal
import operator
import os
import time
from pathlib import Path
from typing import NamedTuple

import xxhash

from rla.checkpoints.listing import PACK_DIR
from rla.errors import ConnectionLostError, DamagedError, SignInError, UnreadableError
from rla.store import reader
from rla.store.manifest import write_json
from rla.store.paths import RunPaths
from rla.sync import mirror
from rla.sync.link import Ends, Link, SyncProgress
from rla.sync.remote import Remote
from rla.sync.selection import Selection
from rla.sync.state import SYNC_STATE_DIR, changed_at, is_recent
from rla.sync.transports.base import Entry

#: Raise it when a pass learns to send something that it used to leave out.
_VERSION = 1
_SAVE_SECONDS = 30
_DAYS_KEPT = 3

#: A file's size, its times of modification and of change in nanoseconds, and its inode.
_Status = tuple[int, int, int, int]
_status_of = operator.attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")


class _Day(NamedTuple):
    """The remote's folders of one task and day."""

    listed_at: float
    #: By path from the root. None if one of the folders could not be listed.
    entries: dict[str, Entry] | None


class _Look(NamedTuple):
    """At one run, on both sides."""

    selection: Selection
    began_at: float
    listed_at: float
    names: list[str]
    local: list[_Status]
    remote: dict[str, Entry]
    digest: str


class SettledRuns:
    """For one `rla push`. Its file only saves time: each entry is checked against both sides."""

    def __init__(self, root: Path, remote: Remote, is_thorough: bool) -> None:
        options = ascii((_VERSION, repr(remote), sorted(remote.kinds), list(remote.ignore)))
        self._path = root / SYNC_STATE_DIR / f".settled-{xxhash.xxh3_64_hexdigest(options.encode())}"
        self._is_thorough = is_thorough
        #: By log directory, the digest of a look after which a pass found nothing to do.
        self._digests: dict[str, str] = {}
        with contextlib.suppress(FileNotFoundError, DamagedError, UnreadableError):
            self._digests = reader.read_json(self._path)
        self._has_changed = False
        self._saved_at = time.monotonic()
        #: The last few. The days of batches and of their runs take turns.
        self._days: dict[str, _Day] = {}
        self._looks: dict[RunPaths, _Look | None] = {}

    def has(self, link: Link, run: RunPaths) -> bool:
        """If not, the run needs a pass, and is forgotten until `note_pass`."""
        selection = Selection(run, link.remote)
        look = self._look_at(link, run, selection)
        if look and not self._is_thorough and self._digests.get(selection.log) == look.digest:
            return True
        self._has_changed |= self._digests.pop(selection.log, None) is not None
        self._looks[run] = look
        return False

    def note_pass(self, run: RunPaths, has_found_nothing: bool) -> None:
        """Whether the pass since `has` found nothing to do and nothing to say."""
        look = self._looks.pop(run, None)
        if look and has_found_nothing and _has_arrived(look) and self._is_old_enough(look):
            self._digests[look.selection.log] = look.digest
            self._has_changed = True
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        if self._has_changed:
            with contextlib.suppress(OSError):  # a read-only or full root can still be pushed
                write_json(self._path, self._digests)
        self._has_changed = False
        self._saved_at = time.monotonic()

    def _look_at(self, link: Link, run: RunPaths, selection: Selection) -> _Look | None:
        """None if something could not be looked at. A pass then tries harder, or says what is wrong."""
        place = f"{run.task_folder}/{run.day}"
        known = self._days.pop(place, None)
        known = known or _Day(time.time(), _list_remote(link, [f"{kind}/{place}" for kind in selection.kinds]))
        self._days = dict([*self._days.items(), (place, known)][-_DAYS_KEPT:])
        day, began_at = known.entries, time.time()
        if day is None:
            return None
        folders = selection.folders()
        try:
            names, local = _local_files(f"{link.root}/", folders, selection)
        except OSError:
            return None
        remote = {path: day[path] for path in (*folders, selection.archive) if path in day}
        # Where the server gives a folder no time, only its listing shows that it has lost a file.
        to_list = [folder for folder in folders if folder in remote and not remote[folder].stamp]
        chunks = f"{selection.checkpoints}/{PACK_DIR}"
        if chunks in names:
            to_list.append(chunks)
        inside = _list_remote(link, to_list) if to_list else {}
        if inside is None:
            return None
        remote |= sorted(inside.items())
        # Later versions of marshal write equal values in more than one way.
        data = marshal.dumps((names, local, list(remote), list(map(tuple, remote.values()))), 2)
        return _Look(selection, began_at, known.listed_at, names, local, remote, xxhash.xxh3_128_hexdigest(data))

    def _is_old_enough(self, look: _Look) -> bool:
        local_times = [nanoseconds / 1e9 for status in look.local for nanoseconds in status[1:3]]
        if any(is_recent(moment, look.began_at) for moment in local_times):
            return False
        remote_times = map(changed_at, look.remote.values())
        return not any(is_recent(moment, look.listed_at) for moment in remote_times)


def mirror_unless_settled(
    link: Link, run: RunPaths, progress: SyncProgress, dry_run: bool, settled: SettledRuns | None, hooks: mirror.Hooks
) -> bool:
    """As `mirror_run`."""
    if settled and settled.has(link, run):
        return True
    progress.begin_pass()
    listener = _Listener(progress)
    was_mirrored = mirror.mirror_run(link, run, listener, dry_run, hooks)
    if settled and not dry_run:
        settled.note_pass(run, was_mirrored and not listener.has_heard)
    return was_mirrored


class _Listener(SyncProgress):
    """Tells whether a pass did or said anything. Whatever it said, the next push has to say again."""

    def __init__(self, progress: SyncProgress) -> None:
        super().__init__(self._warn)
        self._progress = progress
        self.has_heard = False

    def planned(self, copies: list[tuple[str, int]], deletions: list[str]) -> None:
        self.has_heard |= bool(copies or deletions)
        self._progress.planned(copies, deletions)

    def missed(self, text: str) -> None:
        self.has_heard = True
        self._progress.missed(text)

    def note(self, text: str) -> None:
        self.has_heard = True
        self._progress.note(text)

    def advanced(self, size: int) -> None:
        self._progress.advanced(size)

    def _warn(self, text: str) -> None:
        self.has_heard = True
        self._progress.warn(text)


def _has_arrived(look: _Look) -> bool:
    """The run's own sender may have sent it between the look and the pass. Such a look would fit an emptied remote."""
    tops = [*look.selection.folders(), look.selection.archive]
    return all(path in look.remote for path in tops if path in look.names)


def _local_files(root: str, tops: list[str], selection: Selection) -> tuple[list[str], list[_Status]]:
    """The path of each folder, followed by the names of its files, and the status of those files.

    Not by `walk`, which takes several times as long. A push of many runs spends most of its time here.
    """
    names: list[str] = []
    statuses: list[_Status] = []
    waiting = list(tops)
    while waiting:
        folder = waiting.pop()
        try:
            listing = os.scandir(root + folder)
        except FileNotFoundError:
            continue
        names.append(folder)
        with listing:
            for entry in listing:
                if not entry.is_dir(follow_symlinks=False):
                    names.append(entry.name)
                    statuses.append(_status_of(os.lstat(entry.path)))
                elif selection.enters(f"{folder}/{entry.name}"):
                    waiting.append(f"{folder}/{entry.name}")
    if selection.includes(selection.archive):
        with contextlib.suppress(FileNotFoundError):
            statuses.append(_status_of(os.lstat(root + selection.archive)))
            names.append(selection.archive)
    return names, statuses


def _list_remote(link: Link, folders: list[str]) -> dict[str, Entry] | None:
    """What lies directly in them, by path from the root. None if one is there but cannot be listed."""

    def list_folder(ends: Ends, folder: str) -> dict[str, Entry]:
        try:
            return {f"{folder}/{name}": entry for name, entry in ends.remote.list(folder).items()}
        except FileNotFoundError:
            return {}

    entries: dict[str, Entry] = {}
    try:
        if link.remote.protocol == "local":  # threads would only wait for each other
            listings = [list_folder(link.ends, folder) for folder in folders]
        else:
            listings = link.map(list_folder, folders)
    except (ConnectionLostError, SignInError):
        raise
    except OSError:
        return None
    for listing in listings:
        entries |= listing
    return entries
