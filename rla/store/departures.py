"""Runs that housekeeping has removed, moved or archived, and those with which it is not done.

Departures are recorded so that `rla pull` does not bring those runs back. Each is a file of its own, so that
concurrent commands and merged roots lose none.

A command writes its whole plan to a file in the trash before it changes anything. That file goes last of all, so
while it is there the command is running, or was killed.
"""

from __future__ import annotations

import contextlib
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rla.errors import DamagedError, UnreadableError
from rla.store import reader
from rla.store.manifest import FORMAT_VERSION, write_json
from rla.store.paths import LOG, TIME_LENGTH, TIME_PATTERN
from rla.text import notices

DEPARTURES_FOLDER = ".rla-departures"
TRASH_FOLDER = ".rla-trash"
MOVES_FILE = "moves.json"
PLAN_SUFFIX = ".unfinished"
#: A data root of its own, where RLAssistant keeps archived runs too.
ARCHIVE_FOLDER = "arc"

REMOVED = "removed"
MOVED = "moved"
ARCHIVED = "archived"

#: A task's folder and a record date.
Key = tuple[str, str]

_DAY = r"[0-9]{4}/[0-9]{2}/[0-9]{2}"
_PART = re.compile(rf"[^/]+/(?P<task>.+?)/(?P<date>{_DAY}/{TIME_PATTERN.pattern})[^/]*", re.DOTALL)
_warnings = notices.WarnOnce(notices.warn)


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


class Unfinished(NamedTuple):
    #: The name of its entry in the trash.
    entry: str
    #: The command, as it can be typed again.
    request: str
    is_restore: bool
    #: The sources and targets of its moves, relative to the root.
    places: list[str]

    @property
    def advice(self) -> str:
        stopped = f"`{self.request}` was stopped half-way, or is still at work. Run it again to finish it"
        if self.is_restore:
            return f"{stopped}."
        return f"{stopped}, or undo it with `rla restore {self.entry}`."


def unfinished(root: Path) -> list[Unfinished]:
    """Oldest first. Raises UnreadableError."""
    found = []
    for name in reader.names(root / TRASH_FOLDER):
        if not name.endswith(PLAN_SUFFIX):
            continue
        try:
            plan = reader.read_json(root / TRASH_FOLDER / name)
            places = [str(place) for move in plan["moves"] for place in move]
            if plan["replaces"] or plan["copies"]:
                places = []  # its runs stay whole
            found.append(Unfinished(name.removesuffix(PLAN_SUFFIX), plan["request"], plan["is_restore"], places))
        except (FileNotFoundError, DamagedError, KeyError, TypeError):
            continue  # `rla trash` reports a damaged one
    return found


def half_moved(root: Path) -> dict[Key, Unfinished]:
    """Runs whose directories may be in two places, under the task they leave and the one they go to."""
    return {key: work for work in unfinished(root) for key in map(key_of, work.places) if key}


def half_moved_logs(root: Path, task_folder: str) -> list[tuple[Path, Unfinished]]:
    """The hidden log directories of the runs that are leaving the task, or arriving in it."""
    found = []
    for work in unfinished(root):
        for source, target in zip(work.places[::2], work.places[1::2], strict=True):
            if any(_is_log_of(place, task_folder) for place in (source, target)):
                hidden = [hidden_name(root / place, work.entry) for place in (source, target)]
                found += [(folder, work) for folder in hidden if reader.exists(folder)]
    return found


def hidden_name(path: Path, entry: str) -> Path:
    """What a run's directory or archive is called while the entry's command moves it from or to `path`."""
    digest = zlib.crc32(path.name.encode("utf-8", "backslashreplace"))
    return path.with_name(f".{path.name[:TIME_LENGTH]}.{digest:08x}.{entry}")


def warn_of_half_moved(root: Path, task_folder: str | None = None) -> None:
    """For whoever lists runs: a run is hidden while it moves, and so is in no list."""
    try:
        found = unfinished(root)
    except UnreadableError:
        return  # another user's trash need not be readable
    for work in found:
        keys = filter(None, map(key_of, work.places))
        dates = sorted({record_date for task, record_date in keys if task_folder in (None, task)})
        if dates:
            text = f"half-moved runs are left out of {root}: {notices.first_of(dates, 3)}. {work.advice}"
            _warnings(text, text)


def _is_log_of(place: str, task_folder: str) -> bool:
    key = key_of(place)
    return key is not None and key[0] == task_folder and PurePosixPath(place).parts[0] == LOG
