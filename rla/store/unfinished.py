"""Housekeeping that has begun and not ended: it is running now, or was killed.

A command writes its whole plan to a file in the trash before it changes anything. That file goes last of all.
"""

from __future__ import annotations

import zlib
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rla.errors import DamagedError, UnreadableError
from rla.store import reader
from rla.store.departures import TRASH_FOLDER, Key, key_of
from rla.store.names import TIME_LENGTH
from rla.store.paths import LOG
from rla.text import notices

PLAN_SUFFIX = ".unfinished"

_warnings = notices.WarnOnce(notices.warn)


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
