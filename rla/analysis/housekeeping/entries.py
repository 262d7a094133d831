"""The entries of the trash: what each destructive command did, written down first so that it can be finished or undone.

While the command is at work its plan is `<entry>.unfinished`. It ends by renaming that to `<entry>/moves.json`, beside
whatever it removed, which is laid out like a data root.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rla.analysis.housekeeping import transfer
from rla.analysis.housekeeping.transfer import Step
from rla.errors import DamagedError, RunNotFoundError, StorageError, UnreadableError, did_you_mean
from rla.metrics.views.csv_view import CSV_FILE
from rla.metrics.views.json_view import JSON_FILE
from rla.store import atomic, reader
from rla.store.departures import MOVES_FILE, PLAN_SUFFIX, TRASH_FOLDER, key_of
from rla.store.lock import locked
from rla.store.manifest import FORMAT_VERSION, check_version, write_json
from rla.text.notices import warn

LOCK_FILE = ".lock"
REPAIR = "repair"

_QUIET_WAIT_SECONDS = 1


class Entry(NamedTuple):
    folder: Path
    command: str
    #: Task and record date of each.
    runs: list[str]
    steps: list[Step]
    #: The sources are files that the command wrote anew, which a restore overwrites.
    replaces: bool = False
    #: The sources stay. Such an entry is dropped once it is finished.
    copies: bool = False
    #: The command as it can be typed again.
    request: str = ""
    is_unfinished: bool = False
    #: What is unfinished is the undoing of the entry.
    is_restore: bool = False
    #: Parts of batches that are copied before the steps begin, in the direction of whatever is unfinished.
    batch_copies: Sequence[Step] = ()

    @property
    def root(self) -> Path:
        return self.folder.parent.parent

    @property
    def plan_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}{PLAN_SUFFIX}")

    @property
    def moves(self) -> list[tuple[str, str]]:
        """The steps, relative to the root."""
        return _relative(self.root, self.steps)


def _relative(root: Path, steps: Sequence[Step]) -> list[tuple[str, str]]:
    return [(old.relative_to(root).as_posix(), new.relative_to(root).as_posix()) for old, new in steps]


def new_folder(root: Path) -> Path:
    return root / TRASH_FOLDER / f"{datetime.now():%Y%m%d-%H%M%S-%f}"


@contextlib.contextmanager
def locking(root: Path) -> Iterator[None]:
    """Whoever holds the lock knows that an unfinished entry's command is dead, since a kill frees it."""
    trash = root / TRASH_FOLDER
    with contextlib.ExitStack() as stack:
        # A full disk may have no room for the folder.
        with contextlib.suppress(OSError):
            trash.mkdir(exist_ok=True)
            try:
                stack.enter_context(locked(trash / LOCK_FILE, _QUIET_WAIT_SECONDS))
            except TimeoutError:
                warn(f"waiting for another command that is changing the runs in {root}.")
                stack.enter_context(locked(trash / LOCK_FILE, math.inf))
        for name in reader.names(trash):
            if name.endswith(atomic.TEMPORARY_SUFFIX):
                transfer.delete(trash / name)
        yield


def write_plan(entry: Entry) -> None:
    plan = {
        "format_version": FORMAT_VERSION,
        "command": entry.command,
        "request": entry.request,
        "runs": entry.runs,
        "replaces": entry.replaces,
        "copies": entry.copies,
        "is_restore": entry.is_restore,
        "moves": entry.moves,
    }
    if entry.batch_copies:
        plan["batch_copies"] = _relative(entry.root, entry.batch_copies)
    transfer.make_parent(entry.plan_file)
    write_json(entry.plan_file, plan, durable=True)
    atomic.sync_directory(entry.plan_file.parent)


def close(entry: Entry) -> None:
    """The command's last act: until now, typing it again finishes it, and from now on that is a new command."""
    transfer.make_parent(entry.folder / MOVES_FILE)
    atomic.replace(entry.plan_file, entry.folder / MOVES_FILE)


def drop(entry: Entry) -> None:
    """Ends an entry that holds nothing any more."""
    transfer.delete(entry.folder)
    entry.plan_file.unlink(missing_ok=True)


def entries(root: Path) -> list[Entry]:
    """Oldest first."""
    found = []
    for name in _names(root):
        try:
            found.append(read_entry(root / TRASH_FOLDER / name))
        except StorageError as error:
            if isinstance(error, UnreadableError) and not isinstance(error, reader.PrivateError):
                raise
            warn(f"an entry of the trash is left out. {error}")
    return list(filter(None, found))


def unfinished_entries(root: Path) -> list[Entry]:
    """Oldest first."""
    trash = root / TRASH_FOLDER
    names = [name.removesuffix(PLAN_SUFFIX) for name in reader.names(trash) if name.endswith(PLAN_SUFFIX)]
    found = [read_entry(trash / name) for name in names]
    return [entry for entry in found if entry and entry.is_unfinished]


def find_entry(root: Path, name: str | None) -> Entry:
    """By default that of a restore which was stopped, or else the newest. A damaged one is never passed over."""
    names = _names(root)[::-1]
    if name is None:
        candidates = [entry.folder.name for entry in unfinished_entries(root) if entry.is_restore] + names
    else:
        candidates = [name] if name in names else []
    for candidate in candidates:
        if entry := read_entry(root / TRASH_FOLDER / candidate):
            return entry
    if name is None or not names:
        raise RunNotFoundError(f"The trash of {root} is empty, so there is nothing to restore.")
    raise RunNotFoundError(f"The trash has no entry {name!r}.{did_you_mean(name, names)} `rla trash` lists them.")


def read_entry(folder: Path) -> Entry | None:
    """None if there is none."""
    with contextlib.suppress(FileNotFoundError):
        entry = _read(folder, folder.with_name(f"{folder.name}{PLAN_SUFFIX}"))._replace(is_unfinished=True)
        if entry.replaces and not entry.is_restore:
            return entry._replace(steps=kept_views(folder))
        return entry
    with contextlib.suppress(FileNotFoundError):
        return _read(folder, folder / MOVES_FILE)
    return _of_unrecorded_repair(folder)


def kept_views(folder: Path) -> list[Step]:
    """The steps of a repair are whatever it has kept so far."""
    root = folder.parent.parent
    kept = sorted(file for file in reader.files_under(folder) if file.name in (CSV_FILE, JSON_FILE))
    return [(root / file.relative_to(folder), file) for file in kept]


def runs_of_views(root: Path, steps: list[Step]) -> list[str]:
    keys = [key_of(view.parent.relative_to(root).as_posix()) for view, _ in steps]
    return list(dict.fromkeys(" ".join(key) for key in keys if key))


def _names(root: Path) -> list[str]:
    names = reader.names(root / TRASH_FOLDER)
    return sorted({name.removesuffix(PLAN_SUFFIX) for name in names if not name.startswith(".")})


def _of_unrecorded_repair(folder: Path) -> Entry | None:
    """Earlier versions wrote a repair down only at its end, so a killed one left just the old views."""
    steps = kept_views(folder)
    files = [file for file in reader.files_under(folder) if not file.name.endswith(atomic.TEMPORARY_SUFFIX)]
    if len(files) > len(steps):
        raise DamagedError(f"{folder} has no {MOVES_FILE}. Move the folders in it back by hand, or delete it.")
    # The kill may have cut a copy short, and then its original is untouched.
    steps = [(view, kept) for view, kept in steps if not _starts_with(view, kept)]
    if not steps:
        return None
    return Entry(folder, REPAIR, runs_of_views(folder.parent.parent, steps), steps, replaces=True)


def _starts_with(file: Path, start: Path) -> bool:
    def compare() -> bool:
        with file.open("rb") as whole, start.open("rb") as part:
            return all(whole.read(len(chunk)) == chunk for chunk in iter(lambda: part.read(1 << 20), b""))

    return reader.exists(file) and reader.retried(file, compare)


def _read(folder: Path, file: Path) -> Entry:
    held, root = reader.read_json(file), folder.parent.parent
    check_version(held.get("format_version"), file)
    try:
        return Entry(
            folder,
            command=str(held["command"]),
            runs=list(map(str, held["runs"])),
            steps=[(_inside(root, source), _inside(root, target)) for source, target in held["moves"]],
            replaces=bool(held["replaces"]),
            copies=bool(held.get("copies")),
            request=str(held.get("request", "")),
            is_restore=bool(held.get("is_restore")),
            batch_copies=[(_inside(root, old), _inside(root, new)) for old, new in held.get("batch_copies", ())],
        )
    except (KeyError, TypeError, ValueError):
        raise DamagedError(f"{file} was altered. Move the folders that it names back by hand.") from None


def _inside(root: Path, relative: str) -> Path:
    path = root.joinpath(*PurePosixPath(relative).parts)
    if ".." in path.parts[len(root.parts) :] or root not in path.parents:
        raise ValueError(relative)
    return path
