"""The settings of each launch, kept so that a sweep can be extended and its search read without them."""

from __future__ import annotations

from typing import Any

from rla.sweep.folder import Launch, read_record, write_record
from rla.sweep.settings import Settings
from rla.text.redaction import Masker
from rla.text.redaction.commands import secrets_of
from rla.text.redaction.values import mask_json, mask_with

#: Where the user's own names and values stand, and so perhaps a secret.
_FREE = ("grid", "random", "trials", "options")


def record_settings(launch: Launch, settings: Settings) -> None:
    if not settings.is_search:
        settings = settings._replace(grid={}, seeds=())  # its trials say it all
    entries = settings._asdict() | {key: masked(settings, key) for key in _FREE}
    del entries["command"]
    write_record(launch.file("settings"), entries)


def masked(settings: Settings, key: str) -> Any:
    given = getattr(settings, key)
    return given and mask_json(mask_with(Masker(secrets_of(settings.command)), given))


def recorded_settings(launch: Launch) -> Settings:
    """With secrets masked. A launch of an earlier version has only those that its trials need."""
    known = Settings(
        command=launch.command,
        config=launch.config,
        capture=launch.capture,
        retries=launch.retries,
        backend=launch.backend,
        grace=launch.grace,
    )
    try:
        entries = read_record(launch.file("settings"))
    except FileNotFoundError:
        if launch.search:
            raise
        entries = {}
    known = known._replace(**{key: value for key, value in entries.items() if key in Settings._fields})
    return known._replace(name=launch.sweep.name)
