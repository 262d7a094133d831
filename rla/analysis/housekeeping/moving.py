"""Carries an entry out, or back, and records which runs have left. The caller has the turn."""

from __future__ import annotations

from pathlib import Path

from rla.analysis.housekeeping import entries
from rla.analysis.housekeeping.entries import Entry
from rla.analysis.housekeeping.parts import other_parts, refuse_live, run_of_log, runs_at
from rla.analysis.housekeeping.transfer import Transfer
from rla.errors import RunIsLiveError, StorageError, UnreadableError
from rla.store import atomic, departures, reader
from rla.store.departures import DEPARTURES_FOLDER, MOVES_FILE, half_moved, key_of
from rla.store.liveness import observed_status
from rla.store.manifest import RUNNING
from rla.text.notices import warn


def carry_out(entry: Entry) -> None:
    """All or, after a failure or Ctrl-C, none. An entry that was unfinished before stays so instead."""
    entry = _checked(entry)
    try:
        entries.write_plan(entry)
        if entry.copies:
            _transfer(entry).copy()
        else:
            _record_departures(entry)
            _move(entry)
    except BaseException:
        if not entry.is_unfinished:
            _roll_back(entry)
        raise
    if entry.copies:
        entries.drop(entry)
    else:
        entries.close(entry)


def move_back(entry: Entry) -> None:
    """All or none, in the same way."""
    back = _checked(_reversed(entry))
    try:
        entries.write_plan(_reversed(back))
        # Runs that reached their new task may have been pushed there.
        if reader.exists(entry.folder / MOVES_FILE):
            _record_departures(back)
        _move(back)
    except BaseException:
        if not entry.is_unfinished:
            _roll_back(back)
        raise
    entries.drop(entry)


def cancel_copy(entry: Entry) -> None:
    _transfer(entry).cancel_copy()
    _transfer(entry).prune(entry.root)
    entries.drop(entry)


def refuse_half_moved(entry: Entry) -> None:
    others = {key: work for key, work in half_moved(entry.root).items() if work.entry != entry.folder.name}
    for key in _keys(entry, side=0) + _keys(entry, side=1):
        if key in others:
            raise StorageError(f"Nothing was changed, because {key[1]} is half-moved. {others[key].advice}")


def _checked(entry: Entry) -> Entry:
    """With the parts that its runs have gained. They may have been resumed since the entry was planned."""
    refuse_half_moved(entry)
    refuse_live(runs_at(entry.root, [source for source, _ in entry.steps]))
    if not entry.copies:
        entry = entry._replace(steps=entry.steps + other_parts(entry.root, entry.steps))
        _transfer(entry).check()
    return entry


def _record_departures(entry: Entry) -> None:
    for key, departure in departures.of_moves(entry.moves).items():
        departures.record(entry.root, key, departure)


def _move(entry: Entry) -> None:
    for part, hidden in _transfer(entry).hide():
        # From here on no start can find the run. One that found it since the last look shows now.
        if run_of_log(entry.root, part) and _is_running(hidden):
            raise RunIsLiveError(f"The run in {part} has just been resumed. Stop it, or leave it out.")
    _complete(entry)


def _is_running(folder: Path) -> bool:
    try:
        return observed_status(folder) == RUNNING
    except UnreadableError:
        raise
    except (FileNotFoundError, StorageError):
        return False


def _complete(entry: Entry) -> None:
    _transfer(entry).carry_over()
    for key in _keys(entry, side=1):
        departures.forget(entry.root, *key)
    if entry.is_unfinished:
        atomic.remove_leftovers(entry.root / DEPARTURES_FOLDER)
    _transfer(entry).prune(entry.root)


def _roll_back(entry: Entry) -> None:
    try:
        if entry.copies:
            cancel_copy(entry)
            return
        _transfer(_reversed(entry)).hide()
        _complete(_reversed(entry))
        if entry.is_restore:
            entry.plan_file.unlink(missing_ok=True)
        else:
            entries.drop(entry)
    except OSError as error:
        warn(f"not all could be put back, but nothing is lost. {error} Then run `{entry.request}` again.")


def _transfer(entry: Entry) -> Transfer:
    return Transfer(entry.steps, entry.folder.name)


def _reversed(entry: Entry) -> Entry:
    return entry._replace(steps=[(target, source) for source, target in entry.steps])


def _keys(entry: Entry, side: int) -> list[departures.Key]:
    """The runs, as they are called before (0) or after (1) the move."""
    return list(dict.fromkeys(filter(None, (key_of(move[side]) for move in entry.moves))))
