"""Warns of secrets that a checkpoint holds all the same, such as those in what a program gives to `save_checkpoint`."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from rla.state import secrets
from rla.text.notices import WarnOnce
from rla.text.redaction import IN_THE_CLEAR, SEARCHED_BYTES, known_texts, secrets_in_state


def check_checkpoint(prefix: Path, warn_once: WarnOnce) -> None:
    """`prefix` is the path of its files without their suffix. The search fails no save."""
    if not known_texts():
        return
    with contextlib.suppress(OSError):
        for path in prefix.parent.iterdir():
            if path.name.startswith(prefix.name) and path.suffix in (".pt", ".pkl"):
                for secret in secrets_in_state(_read_ends(path)):
                    warn_once(("stored secret", secret), f"{prefix.name} holds {_name_of(secret)}. {IN_THE_CLEAR}")


def _read_ends(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= 2 * SEARCHED_BYTES:
            return file.read()
        head = file.read(SEARCHED_BYTES)
        file.seek(-SEARCHED_BYTES, os.SEEK_END)
        return head + file.read()


def _name_of(secret: str) -> str:
    given = secrets.of_this_process()
    origins = given.by_origin if given else {}
    return next((origin for origin, text in origins.items() if text == secret), "a secret")
