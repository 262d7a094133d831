"""Tags and a note. They have a file of their own, because a live run keeps rewriting `run.json`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rla.errors import ConfigError, DamagedError
from rla.store.manifest import read_json, write_json
from rla.text.notices import warn
from rla.text.redaction import redact

NOTES_FILE = "notes.json"
MAX_NOTE_LENGTH = 100_000
MAX_TAG_LENGTH = 100


class Notes(NamedTuple):
    tags: list[str]
    note: str


def read_notes(log_dir: Path, strict: bool = False) -> Notes:
    """A damaged file costs a warning, unless `strict`. An unreadable one raises: it may well hold tags."""
    try:
        return _read(log_dir)
    except DamagedError as error:
        if strict:
            raise
        warn(f"tags and note are left out. {error}")
        return Notes([], "")


def change_tags(log_dir: Path, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
    for tag in (add := list(add)):
        if not tag.isprintable() or not re.fullmatch(rf"[^\s,]{{1,{MAX_TAG_LENGTH}}}", tag):
            raise ConfigError(
                f"{tag[:120]!r} cannot be a tag. Use up to {MAX_TAG_LENGTH} characters, without spaces or commas."
            )
    notes = _read(log_dir)
    write_json(log_dir / NOTES_FILE, notes._replace(tags=sorted({*notes.tags, *add} - set(remove)))._asdict())


def set_note(log_dir: Path, text: str) -> None:
    if len(text) > MAX_NOTE_LENGTH:
        raise ConfigError(f"A note holds at most {MAX_NOTE_LENGTH:,} characters. Put the rest in the results folder.")
    write_json(log_dir / NOTES_FILE, _read(log_dir)._replace(note=redact(text))._asdict())


def _read(log_dir: Path) -> Notes:
    try:
        held = read_json(log_dir / NOTES_FILE)
    except FileNotFoundError:
        return Notes([], "")
    tags, note = held.get("tags", []), held.get("note", "")
    if not isinstance(tags, list) or not all(isinstance(text, str) for text in [*tags, note]):
        raise DamagedError(f"{log_dir / NOTES_FILE} must hold a list of tags and a note, all text. Mend or delete it.")
    return Notes(tags, note)
