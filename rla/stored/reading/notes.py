"""A run's name, tags and note. They have a file of their own, because a live run keeps rewriting `run.json`.

Both the script and its user label a run, and a resumed script says everything again. So the file also holds what
the script has given, and where the labels differ from that, the user's change stands.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import ConfigError, DamagedError
from rla.metrics.values import clean_text
from rla.store.manifest import read_json, write_json
from rla.text.notices import warn
from rla.text.redaction import redact

NOTES_FILE = "notes.json"
MAX_NAME_LENGTH = 300
MAX_NOTE_LENGTH = 100_000
MAX_TAG_LENGTH = 100
#: Given at once.
MAX_TAGS = 1000


class Notes(NamedTuple):
    tags: list[str]
    note: str
    name: str | None = None
    #: The name and tags as the script would have them, and the tags that it took off again.
    given_name: str | None = None
    given_tags: Sequence[str] = ()
    dropped_tags: Sequence[str] = ()


def read_notes(log_dir: Path, strict: bool = False) -> Notes:
    """A damaged file costs a warning, unless `strict`. An unreadable one raises: it may well hold tags."""
    try:
        return _read(log_dir)
    except DamagedError as error:
        if strict:
            raise
        warn(f"name, tags and note are left out. {error}")
        return Notes([], "")


def as_name(name: object) -> str | None:
    """Without space at its ends. Empty text is no name, as an option that was left out often is."""
    if name is None:
        return None
    if not isinstance(name, str):
        raise ConfigError(f"A run's name is text such as 'ppo-baseline', not {type(name).__name__!r}.")
    text = name.strip()
    if len(text) > MAX_NAME_LENGTH:
        raise ConfigError(f"A run's name has at most {MAX_NAME_LENGTH} characters, not {len(text):,}. Shorten it.")
    for character in text:
        if not character.isprintable():
            raise ConfigError(f"A run's name is one line of visible text. Take {character!r} out of it.")
    return text or None


def as_tags(tags: object) -> tuple[str, ...]:
    """A single string is one tag."""
    if tags is None or isinstance(tags, str):
        tags = [tags] if tags else []
    if isinstance(tags, Mapping | bytes) or not isinstance(tags, Iterable):
        raise ConfigError(f"tags takes a list of words such as ['baseline', 'v2'], not {type(tags).__name__!r}.")
    given = list(itertools.islice(tags, MAX_TAGS + 1))
    if len(given) > MAX_TAGS:
        raise ConfigError(f"A run takes at most {MAX_TAGS:,} tags at once. Put the rest among its parameters.")
    for tag in given:
        if not isinstance(tag, str):
            raise ConfigError(f"A tag is text such as 'seed-3', not {type(tag).__name__!r}.")
        if not tag.isprintable() or not re.fullmatch(rf"[^\s,]{{1,{MAX_TAG_LENGTH}}}", tag):
            raise ConfigError(
                f"{redact(tag[:1000])[:120]!r} cannot be a tag. "
                f"Use up to {MAX_TAG_LENGTH} characters, without spaces or commas."
            )
    return tuple(given)


def add_new_labels(log_dir: Path, name: str | None, tags: Iterable[str]) -> None:
    """For what a script says at each start. A run keeps its first name, since names often hold the time of day."""
    given = _masked_tags(tags)
    if name is None and not given:
        return
    notes = _read(log_dir)
    new = given - {*notes.given_tags, *notes.dropped_tags}
    labelled = notes._replace(tags=sorted({*notes.tags, *new}), given_tags=sorted({*notes.given_tags, *new}))
    if notes.given_name is None:
        labelled = _with_given_name(labelled, name)
    _write(log_dir, notes, labelled)


def set_name(log_dir: Path, name: str | None) -> None:
    """For a script or an importer. A name that the user has chosen since, with `rename`, stays."""
    notes = _read(log_dir)
    _write(log_dir, notes, _with_given_name(notes, name))


def set_tags(log_dir: Path, tags: Iterable[str]) -> None:
    """For a script or an importer. The tags that the user has put on stay on, and those taken off stay off."""
    wanted = _masked_tags(tags)
    notes = _read(log_dir)
    held, given = set(notes.tags), set(notes.given_tags)
    new, dropped = wanted - held - given, (held & given) - wanted
    labelled = notes._replace(
        tags=sorted((held | new) - dropped),
        given_tags=sorted((given | new) - dropped),
        dropped_tags=sorted({*notes.dropped_tags, *dropped} - new),
    )
    _write(log_dir, notes, labelled)


def rename(log_dir: Path, name: str | None) -> None:
    """For the user."""
    notes = _read(log_dir)
    _write(log_dir, notes, notes._replace(name=_masked_name(name)))


def change_tags(log_dir: Path, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
    added = _masked_tags(add)
    notes = _read(log_dir)
    _write(log_dir, notes, notes._replace(tags=sorted({*notes.tags, *added} - set(remove))))


def set_note(log_dir: Path, text: str) -> None:
    if len(text) > MAX_NOTE_LENGTH:
        raise ConfigError(f"A note holds at most {MAX_NOTE_LENGTH:,} characters. Put the rest in the results folder.")
    notes = _read(log_dir)
    _write(log_dir, notes, notes._replace(note=redact(text)))


def _with_given_name(notes: Notes, name: str | None) -> Notes:
    if notes.name != notes.given_name:
        return notes
    masked = _masked_name(name)
    return notes._replace(name=masked, given_name=masked)


def _masked_name(name: str | None) -> str | None:
    checked = as_name(name)
    return checked and redact(checked)


def _masked_tags(tags: Iterable[str]) -> set[str]:
    return set(map(redact, as_tags(tags)))


def _write(log_dir: Path, before: Notes, notes: Notes) -> None:
    if _as_json(notes) != _as_json(before):
        write_json(log_dir / NOTES_FILE, _as_json(notes))


def _as_json(notes: Notes) -> dict[str, Any]:
    return {key: value for key, value in notes._asdict().items() if value or key in ("tags", "note")}


def _read(log_dir: Path) -> Notes:
    try:
        held = read_json(log_dir / NOTES_FILE)
    except FileNotFoundError:
        return Notes([], "")
    lists = {key: held.get(key, []) for key in ("tags", "given_tags", "dropped_tags")}
    note, name, given_name = held.get("note", ""), held.get("name"), held.get("given_name")
    texts = [note, *(text for text in (name, given_name) if text is not None)]
    if not all(map(_is_list_of_text, [*lists.values(), texts])):
        raise DamagedError(
            f"{log_dir / NOTES_FILE} must hold a list of tags, a note and a name, all text. Mend or delete it."
        )
    return Notes(note=note, name=clean_text(name) if name else None, given_name=given_name, **lists)


def _is_list_of_text(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)
