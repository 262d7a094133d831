"""Undoing the entries of the trash, and deleting them for good."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rla.analysis.housekeeping import entries, relocation, transfer
from rla.analysis.housekeeping.entries import Entry
from rla.analysis.housekeeping.parts import refuse_live, runs_at
from rla.analysis.housekeeping.repair import is_edited_again
from rla.analysis.progress import with_progress
from rla.errors import RunNotFoundError, StorageError
from rla.store import atomic, departures, reader
from rla.store.departures import MOVES_FILE, TRASH_FOLDER
from rla.stored import cache
from rla.text.notices import warn


def restore(entry: Entry) -> None:
    """Also of a command, or a restore, that was killed half-way."""
    with entries.locking(entry.root):
        current = entries.read_entry(entry.folder)
        if current is None:
            raise RunNotFoundError(f"Another command has just restored or deleted {entry.folder.name}.")
        if not current.is_restore:
            current = relocation.without_batch_copies(current)
        undoing = current._replace(is_restore=True, request=f"rla restore {entry.folder.name}")
        if undoing.replaces:
            _restore_views(undoing)
        elif undoing.copies:
            relocation.cancel_copy(undoing)
        else:
            relocation.move_back(undoing)


def _restore_views(entry: Entry) -> None:
    for view, _ in entry.steps:
        if not reader.is_folder(view.parent):
            raise StorageError(
                f"{view.parent} was moved or removed since. Restore the later entry first: see `rla trash`."
            )
    refuse_live(runs_at(entry.root, [view.parent for view, _ in entry.steps]))
    entries.write_plan(entry)
    for view, kept in entry.steps:
        atomic.remove_leftovers(view.parent)
        # Gone only if an earlier try got as far as deleting the entry.
        if not reader.exists(kept):
            continue
        if is_edited_again(view, kept):
            beside = view.with_name(f"{view.name}.before-restore-{entry.folder.name}")
            transfer.replace_with_copy(view, beside)
            warn(f"{view.name} was changed again after the repair. That version is now {beside}.")
        transfer.replace_with_copy(kept, view)
    entries.drop(entry)


def is_half_moved(entry: Entry) -> bool:
    """Emptying the trash must leave such an entry: it alone says where the parts of its runs are."""
    return entry.is_unfinished and (entry.is_restore or not entry.replaces)


def half_deleted(root: Path) -> list[Path]:
    """Entries that are hidden, because an emptying of the trash was killed."""
    trash = root / TRASH_FOLDER
    return [trash / found.name for found in reader.entries(trash) if found.is_folder and found.name.startswith(".")]


def empty(root: Path, chosen: Sequence[Entry]) -> None:
    """For good."""
    with entries.locking(root):
        current = [entries.read_entry(entry.folder) for entry in chosen]
        departed = departures.departures(root)
        for entry in current:
            if entry is None or is_half_moved(entry):
                continue
            if entry.is_unfinished:
                entries.close(entry)
            # Hidden first, so that half an entry is never offered for restoring.
            atomic.rename(entry.folder, entry.folder.with_name(f".{entry.folder.name}"))
        hidden = half_deleted(root)
        for folder in with_progress(hidden, "Deleting"):
            for name in reader.names(folder):
                if name != MOVES_FILE:
                    transfer.delete(folder / name)
        # Of what earlier versions did, only `moves.json` tells. By now a full disk has room to write that down.
        for key, departure in departed.items():
            if not departures.is_recorded(root, key):
                departures.record(root, key, departure)
        cache.clear(root)
        for folder in hidden:
            transfer.delete(folder)
