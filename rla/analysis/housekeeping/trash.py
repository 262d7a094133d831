"""The trash: what each destructive command moved, written down first so that it can be undone.

An entry is a folder with `moves.json` and, laid out like a data root, whatever the command removed.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rla.analysis.housekeeping import transfer
from rla.analysis.housekeeping.parts import refuse_live
from rla.analysis.housekeeping.transfer import Step
from rla.analysis.progress import with_progress
from rla.analysis.reading import cache
from rla.analysis.stored import StoredRun
from rla.errors import RunNotFoundError, StorageError, did_you_mean
from rla.notices import warn
from rla.store.atomic import unique_token
from rla.store.manifest import FORMAT_VERSION, check_version, read_json, write_json
from rla.store.paths import LOG, RunPaths

TRASH_FOLDER = ".rla-trash"
#: A data root of its own, where RLAssistant keeps archived runs too.
ARCHIVE_FOLDER = "arc"
_MOVES_FILE = "moves.json"


class Entry(NamedTuple):
    folder: Path
    command: str
    #: Task and record date of each.
    runs: list[str]
    steps: list[Step]
    #: The sources are files that the command wrote anew, which a restore overwrites.
    replaces: bool = False

    @property
    def root(self) -> Path:
        return self.folder.parent.parent


def new_folder(root: Path) -> Path:
    return root / TRASH_FOLDER / f"{datetime.now():%Y%m%d-%H%M%S-%f}"


def write_down(entry: Entry) -> None:
    entry.folder.mkdir(parents=True, exist_ok=True)
    moves = [[path.relative_to(entry.root).as_posix() for path in step] for step in entry.steps]
    held = {"command": entry.command, "runs": entry.runs, "replaces": entry.replaces, "moves": moves}
    write_json(entry.folder / _MOVES_FILE, {"format_version": FORMAT_VERSION, **held}, durable=True)


def carry_out(entry: Entry) -> None:
    write_down(entry)
    try:
        transfer.move_all(entry.steps, entry.root)
    except BaseException:
        if not any(os.path.lexists(target) for _, target in entry.steps):
            transfer.delete(entry.folder)
        raise


def entries(root: Path) -> list[Entry]:
    """Oldest first."""
    found = []
    for file in sorted((root / TRASH_FOLDER).glob(f"[!.]*/{_MOVES_FILE}")):
        try:
            found.append(_read(file))
        except StorageError as error:
            warn(f"an entry of the trash is left out. {error}")
    return found


def find_entry(root: Path, name: str | None) -> Entry:
    """By default the newest."""
    by_name = {entry.folder.name: entry for entry in entries(root)}
    if not by_name:
        raise RunNotFoundError(f"The trash of {root} is empty, so there is nothing to restore.")
    if name is not None and name not in by_name:
        raise RunNotFoundError(f"The trash has no entry {name!r}.{did_you_mean(name, by_name)} `rla trash` lists them.")
    return by_name[name or max(by_name)]


def steps_back(entry: Entry) -> list[Step]:
    """What remains to be undone, also of a command or a restore that was killed half-way."""
    steps = []
    for source, target in reversed(entry.steps):
        if os.path.lexists(target):
            if not entry.replaces or source.parent.is_dir():
                steps.append((target, source))
                continue
        elif os.path.lexists(source):
            continue
        raise StorageError(
            f"{source.name} was moved or removed again since. Restore the later entry first: see `rla trash`."
        )
    if not entry.replaces:
        transfer.check_free(steps)
    return steps


def restore(entry: Entry) -> None:
    steps = steps_back(entry)
    # A run may have been resumed in its new task, or since its views were rebuilt.
    refuse_live(_runs_in(entry.root, [target.parent if entry.replaces else source for source, target in steps]))
    for _, replaced in steps if entry.replaces else ():
        replaced.unlink(missing_ok=True)
    transfer.move_all(steps, entry.root)
    transfer.delete(entry.folder)


def empty(root: Path, chosen: Sequence[Entry]) -> None:
    """For good."""
    for entry in chosen:
        # Hidden first, so that half an entry is never offered for restoring.
        entry.folder.rename(entry.folder.with_name(f".{unique_token()}"))
    for folder in with_progress(sorted((root / TRASH_FOLDER).glob(".*")), "Deleting"):
        transfer.delete(folder)
    cache.clear(root)


def _runs_in(root: Path, folders: Sequence[Path]) -> list[StoredRun]:
    found = []
    for home in (root, root / ARCHIVE_FOLDER):
        for folder in set(folders):
            if home / LOG in folder.parents:
                *task, year, month, day, name = folder.relative_to(home / LOG).parts
                with contextlib.suppress(OSError):
                    found.append(StoredRun(RunPaths(home, "/".join(task), f"{year}/{month}/{day}", name)))
    return found


def _read(file: Path) -> Entry:
    held, root = read_json(file), file.parents[2]
    check_version(held.get("format_version"), file)
    try:
        steps = [(_inside(root, source), _inside(root, target)) for source, target in held["moves"]]
        return Entry(file.parent, str(held["command"]), list(map(str, held["runs"])), steps, bool(held["replaces"]))
    except (KeyError, TypeError, ValueError):
        raise StorageError(f"{file} was altered. Move the folders beside it back by hand.") from None


def _inside(root: Path, relative: str) -> Path:
    path = root.joinpath(*PurePosixPath(relative).parts)
    if ".." in path.parts[len(root.parts) :] or root not in path.parents:
        raise ValueError(relative)
    return path
