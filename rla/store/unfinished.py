"""Housekeeping that has begun and not ended: it is running now, or was killed.

A marker beside the command's entry in the trash is written before anything moves, and deleted last of all.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from rla import notices
from rla.errors import DamagedError
from rla.store import reader
from rla.store.atomic import sync_directory
from rla.store.departures import TRASH_FOLDER, Key
from rla.store.manifest import FORMAT_VERSION, write_json

_SUFFIX = ".unfinished"


class Unfinished(NamedTuple):
    #: The name of its entry in the trash.
    entry: str
    #: Such as "rm", "mv to pong" or "restore".
    command: str
    #: How its runs were chosen, to know the same command when it is typed again.
    request: Any
    #: The runs that are on their way, under the task they leave and the task they go to.
    runs: list[Key]

    @property
    def advice(self) -> str:
        return (
            f"`rla {self.command}` was stopped half-way, or is still at work. "
            f"Type it again to finish it, or undo it with `rla restore {self.entry}`."
        )


def unfinished(root: Path) -> list[Unfinished]:
    """Oldest first. Raises UnreadableError."""
    found = []
    for name in reader.names(root / TRASH_FOLDER):
        if not name.endswith(_SUFFIX):
            continue
        entry = name.removesuffix(_SUFFIX)
        try:
            held = reader.read_json(root / TRASH_FOLDER / name)
            runs = [(str(task), str(record_date)) for task, record_date in held["runs"]]
            found.append(Unfinished(entry, str(held["command"]), held["request"], runs))
        except FileNotFoundError:
            continue
        except (DamagedError, KeyError, TypeError, ValueError):
            found.append(Unfinished(entry, "rm, mv or archive", None, []))
    return found


def half_moved(root: Path) -> dict[Key, Unfinished]:
    """Runs whose directories may be in two places. They must not be resumed, pushed or pulled."""
    return {key: work for work in unfinished(root) for key in work.runs}


def warn_of_half_moved(root: Path, task_folder: str | None = None) -> None:
    """For whoever lists runs: a run has no log directory while it moves, and so is in no list."""
    try:
        found = unfinished(root)
    except OSError:
        return  # another user's trash need not be readable
    for work in found:
        dates = sorted({record_date for task, record_date in work.runs if task_folder in (None, task)})
        if dates:
            listed = ", ".join(dates[:3]) + (", ..." if len(dates) > 3 else "")
            notices.warn(f"runs may be missing here ({listed}): {work.advice}")


def mark(root: Path, work: Unfinished) -> None:
    file = root / TRASH_FOLDER / f"{work.entry}{_SUFFIX}"
    file.parent.mkdir(parents=True, exist_ok=True)
    held = {"format_version": FORMAT_VERSION, "command": work.command, "request": work.request, "runs": work.runs}
    write_json(file, held, durable=True)
    sync_directory(file.parent)


def unmark(root: Path, entry: str) -> None:
    (root / TRASH_FOLDER / f"{entry}{_SUFFIX}").unlink(missing_ok=True)
