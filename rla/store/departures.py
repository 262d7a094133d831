"""Which runs were removed, moved or archived, so that `rla pull` does not bring them back.

Each departure is a file of its own, so that concurrent commands and merged roots lose none.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rla.errors import DamagedError
from rla.store import reader
from rla.store.manifest import FORMAT_VERSION, write_json
from rla.store.names import TIME_LENGTH, TIME_PATTERN
from rla.store.paths import LOG

DEPARTURES_FOLDER = ".rla-departures"
TRASH_FOLDER = ".rla-trash"
MOVES_FILE = "moves.json"
#: A data root of its own, where RLAssistant keeps archived runs too.
ARCHIVE_FOLDER = "arc"

REMOVED = "removed"
MOVED = "moved"
ARCHIVED = "archived"

#: A task's folder and a record date.
Key = tuple[str, str]

_DAY = r"[0-9]{4}/[0-9]{2}/[0-9]{2}"
_PART = re.compile(rf"[^/]+/(?P<task>.+?)/(?P<date>{_DAY}/{TIME_PATTERN.pattern})[^/]*", re.DOTALL)


class Departure(NamedTuple):
    how: str
    #: The new task, "arc" or "the trash".
    where: str


def departures(root: Path) -> dict[Key, Departure]:
    """A run whose log directory is here again, by whatever means, has not departed. Raises UnreadableError."""
    found = dict(_in_archive(root))
    for name in reader.names(root / TRASH_FOLDER):
        found.update(_of_entry(root / TRASH_FOLDER / name))
    found.update(_recorded(root))

    times_by_day: dict[Path, set[str]] = {}
    for task, record_date in list(found):
        place = root / LOG / task / record_date
        if place.parent not in times_by_day:
            times_by_day[place.parent] = {name[:TIME_LENGTH] for name in reader.names(place.parent)}
        if place.name in times_by_day[place.parent]:
            del found[task, record_date]
    return found


def former_tasks(root: Path, record_date: str) -> list[str]:
    """The folders of the tasks that a run has been moved out of. Raises UnreadableError."""
    return sorted(task for (task, date), left in departures(root).items() if date == record_date and left.how == MOVED)


def record(root: Path, key: Key, departure: Departure) -> None:
    file = _file(root, key)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_json(file, {"format_version": FORMAT_VERSION, **departure._asdict()})


def forget(root: Path, task_folder: str, record_date: str) -> None:
    _file(root, (task_folder, record_date)).unlink(missing_ok=True)


def is_recorded(root: Path, key: Key) -> bool:
    return reader.exists(_file(root, key))


def key_of(part: str) -> Key | None:
    """The run that has this directory or archive, given relative to the root. None in the trash and in `arc`."""
    match = _PART.fullmatch(part)
    if match is None or part.startswith((f"{TRASH_FOLDER}/", f"{ARCHIVE_FOLDER}/")):
        return None
    return match["task"], match["date"]


def of_moves(moves: Iterable[tuple[str, str]]) -> dict[Key, Departure]:
    """The departures that these moves, with paths relative to the root, amount to."""
    found = {}
    for source, target in moves:
        key = key_of(source)
        if key is None:
            continue
        if target.startswith(f"{TRASH_FOLDER}/"):
            found[key] = Departure(REMOVED, "the trash")
        elif target.startswith(f"{ARCHIVE_FOLDER}/"):
            found[key] = Departure(ARCHIVED, ARCHIVE_FOLDER)
        elif new_key := key_of(target):
            found[key] = Departure(MOVED, new_key[0])
    return found


def _file(root: Path, key: Key) -> Path:
    task, record_date = key
    return root / DEPARTURES_FOLDER / task / f"{record_date}.json"


def _recorded(root: Path) -> Iterator[tuple[Key, Departure]]:
    for file in reader.files_under(root / DEPARTURES_FOLDER):
        key = key_of(file.relative_to(root).as_posix())
        if key is None:
            continue
        try:
            held = reader.read_json(file)
        except FileNotFoundError:
            continue
        except DamagedError:
            held = {}  # its name alone says that the run has left
        yield key, Departure(str(held.get("how", REMOVED)), str(held.get("where", "the trash")))


def _of_entry(folder: Path) -> dict[Key, Departure]:
    """Earlier versions recorded no departures, but their entries in the trash tell."""
    with contextlib.suppress(FileNotFoundError, DamagedError, reader.PrivateError, KeyError, TypeError, ValueError):
        held = reader.read_json(folder / MOVES_FILE)
        if not held["replaces"]:
            return of_moves((str(source), str(target)) for source, target in held["moves"])
    return {}


def _in_archive(root: Path) -> Iterator[tuple[Key, Departure]]:
    archive = root / ARCHIVE_FOLDER
    waiting = [archive / LOG]
    while waiting:
        folder = waiting.pop()
        try:
            found = reader.entries(folder, follow_links=False)
        except reader.PrivateError:
            continue
        for entry in found:
            if key := key_of((folder / entry.name).relative_to(archive).as_posix()):
                yield key, Departure(ARCHIVED, ARCHIVE_FOLDER)
            elif entry.is_folder and not entry.name.startswith("."):
                waiting.append(folder / entry.name)
