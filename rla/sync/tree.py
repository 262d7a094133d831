"""Lists one side: which runs it has, and which files one run has."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Callable, Iterable

from rla.checkpoints.listing import COMMITTED_PREFIX, place_of
from rla.errors import SyncError
from rla.store.batches import batch_task, is_batch, list_batches, user_task
from rla.store.finder import MAX_TASK_DEPTH, list_runs
from rla.store.paths import BATCH_FOLDER, LOG, TIME_LENGTH, TIME_PATTERN, RunPaths, matches_date, task_folder
from rla.sync.link import Ends, Link, Side
from rla.sync.transports.base import CannotReadError, Entry, Transport, check_count
from rla.text.notices import Warn

MAX_DEPTH = 64

#: By path from the root. Folders that exist are in it too.
Tree = dict[str, Entry]

_RUN = re.compile(rf"{LOG}/(.+)/([0-9]{{4}}/[0-9]{{2}}/[0-9]{{2}})/({TIME_PATTERN.pattern}[^/]*)")


def walk(
    link: Link, side: Side, tops: Iterable[str], enters: Callable[[str], bool], missed: Warn | None = None
) -> Tree:
    """Level by level, so that the folders of a level are listed side by side.

    A folder that cannot be listed is an error, unless `missed` is there to be told.
    """
    count = 0

    def list_folder(ends: Ends, folder: str) -> dict[str, Entry] | None:
        nonlocal count
        try:
            listing = ends.on(side).list(folder)
        except FileNotFoundError:
            return None
        except CannotReadError as error:
            if missed is None:
                raise
            missed(str(error))
            return None
        count += len(listing)
        check_count(count, folder)
        return listing

    tree: Tree = {}
    level, is_local = list(tops), link.ends.on(side) is link.ends.local
    for _ in range(MAX_DEPTH):
        listings = [list_folder(link.ends, folder) for folder in level] if is_local else link.map(list_folder, level)
        found: Tree = {}
        for folder, listing in zip(level, listings, strict=True):
            if listing is not None:
                tree[folder] = Entry("directory")
                found |= {posixpath.join(folder, name): entry for name, entry in listing.items()}
        tree |= found
        level = [path for path, entry in found.items() if entry.type == "directory" and enters(path)]
        if not level:
            return tree
    raise SyncError(f"{level[0]} lies more than {MAX_DEPTH} levels deep. Leave it out with REMOTE_SETTING.ignore.")


def places_of(folder: str, stem: str, name: str) -> tuple[str, str]:
    """Where a checkpoint's file or pack may be, in the order in which to look.

    It moves from the first to the second, where until then an earlier save of the step has its own.
    """
    return f"{folder}/{COMMITTED_PREFIX}{stem}/{name}", f"{folder}/{place_of(name)}"


def look_up(transport: Transport, tree: Tree, places: Iterable[str]) -> str | None:
    """The first place that is taken now, if by a plain file. Its entry goes into `tree`."""
    for path in places:
        with contextlib.suppress(FileNotFoundError):
            entry = transport.stat(path)
            if entry.type != "file":
                return None
            tree[path] = entry
            return path
    return None


def find_runs(link: Link, task: str | None, date: str, missed: Warn | None = None) -> list[RunPaths]:
    """The source's runs, oldest first, with the paths they have or will have in the local root.

    A batch is among them only if `date` is its whole record date.
    """

    def is_chosen(run: RunPaths) -> bool:
        if is_batch(run) and run.name[:TIME_LENGTH] not in date:
            return False
        return wanted in (None, user_task(run)) and matches_date(date, run.day, run.name)

    wanted = task_folder(task) if task else None
    if not link.ends.is_push:
        found = remote_runs(link, f"{LOG}/{wanted}" if wanted else LOG, missed)
    else:
        found = list_runs(link.root, task)
        if TIME_PATTERN.search(date):
            found += list_runs(link.root, batch_task(task)) if task else list_batches(link.root)
    return sorted(filter(is_chosen, found), key=lambda run: (run.record_date, run.task_folder))


def remote_runs(link: Link, top: str, missed: Warn | None) -> list[RunPaths]:
    """For a pull: the runs and the batches below that folder."""

    def may_hold_runs(folder: str) -> bool:
        is_hidden = posixpath.basename(folder).startswith(".")
        depth = folder.replace(f"/{BATCH_FOLDER}", "").count("/")
        return not is_hidden and not _RUN.fullmatch(folder) and depth <= MAX_TASK_DEPTH + 3

    tree = walk(link, "source", [top], may_hold_runs, missed)
    return [
        RunPaths(link.root, *match.groups())
        for path, entry in tree.items()
        if entry.type == "directory" and (match := _RUN.fullmatch(path))
    ]
