"""Carries an entry out, or back, and records which runs have left. The caller has the turn."""

from __future__ import annotations

from rla.analysis.housekeeping import entries
from rla.analysis.housekeeping.entries import Entry
from rla.analysis.housekeeping.parts import other_parts, refuse_live, runs_at
from rla.analysis.housekeeping.transfer import Transfer
from rla.errors import StorageError
from rla.notices import warn
from rla.store import atomic, departures, reader
from rla.store.departures import DEPARTURES_FOLDER, MOVES_FILE, key_of
from rla.store.unfinished import half_moved


def carry_out(entry: Entry) -> None:
    """All or, after a failure or Ctrl-C, none. An entry that was unfinished before stays so instead."""
    entry = _checked(entry)
    try:
        entries.write_plan(entry)
        if entry.copies:
            _transfer(entry).copy()
        else:
            _move(entry, records_departures=True)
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
    entry = _reversed(back)
    # Runs that reached their new task may have been pushed there.
    had_arrived = reader.exists(entry.folder / MOVES_FILE)
    try:
        entries.write_plan(entry)
        _move(back, records_departures=had_arrived)
    except BaseException:
        if not entry.is_unfinished:
            _roll_back(back, keeps_entry=True)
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


def _move(entry: Entry, records_departures: bool) -> None:
    if entry.is_unfinished:
        atomic.remove_leftovers(entry.root / DEPARTURES_FOLDER)
    if records_departures:
        for key, departure in departures.of_moves(entry.moves).items():
            departures.record(entry.root, key, departure)
    _transfer(entry).move()
    for key in _keys(entry, side=1):
        departures.forget(entry.root, *key)
    _transfer(entry).prune(entry.root)


def _roll_back(entry: Entry, keeps_entry: bool = False) -> None:
    try:
        if entry.copies:
            cancel_copy(entry)
            return
        _move(_reversed(entry), records_departures=False)
        if keeps_entry:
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
