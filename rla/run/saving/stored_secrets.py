"""Warns of secrets that are stored all the same, such as those in what a program gives to `save_checkpoint`."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from rla import redaction
from rla.notices import Trouble
from rla.state import secrets
from rla.store.archive import Packed

#: Of each end of a large file. What lies between is weights and buffers.
_SEARCHED_BYTES = 1 << 20
_REMEDY = "It is stored in the clear, also on a remote, and comes back as it was saved. Leave it out of what you save."


def check_checkpoint(prefix: Path, trouble: Trouble) -> None:
    """`prefix` is the path of its files without their suffix. The search is a courtesy, and fails no save."""
    marks = _marks()
    if not marks:
        return
    with contextlib.suppress(OSError):
        for path in prefix.parent.iterdir():
            if path.name.startswith(prefix.name) and path.suffix in (".pt", ".pkl"):
                for secret in _found(marks, _read_ends(path)):
                    trouble.once(("stored secret", secret), f"{prefix.name} holds {_name_of(secret)}. {_REMEDY}")


def check_custom_data(packed: Packed, trouble: Trouble) -> None:
    marks = _marks()
    for key, value in packed.items() if marks else ():
        data = value[0] if type(value) is tuple else _encoded(value) if type(value) is str else None
        for secret in _found(marks, data[:_SEARCHED_BYTES]) if data else ():
            trouble.once(("stored secret", key), f"the custom data {key!r} holds {_name_of(secret)}. {_REMEDY}")


def _marks() -> dict[bytes, str]:
    """A weak password may be a word of the data, so it counts only as that of a URL."""
    return {_encoded(text if secrets.is_unmistakable(text) else f":{text}@"): text for text in redaction.known_texts()}


def _found(marks: dict[bytes, str], data: bytes) -> list[str]:
    return [secret for mark, secret in marks.items() if mark in data]


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _read_ends(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= 2 * _SEARCHED_BYTES:
            return file.read()
        head = file.read(_SEARCHED_BYTES)
        file.seek(-_SEARCHED_BYTES, os.SEEK_END)
        return head + file.read()


def _name_of(secret: str) -> str:
    given = secrets.of_this_process()
    origins = given.by_origin if given else {}
    return next((origin for origin, text in origins.items() if text == secret), "a secret")
