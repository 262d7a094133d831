"""RLAssistant stored the remote's password in clear. This keeps it out of sight, and out of the pickle on request."""

from __future__ import annotations

import contextlib
import pickle
import re
import shutil
import struct
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rla.analysis.legacy import inert
from rla.analysis.reading.text_files import read_bounded
from rla.errors import StorageError
from rla.redaction import DISTINCTIVE_LENGTH, MASK
from rla.store.atomic import replacing

_KEY = re.compile(r"(?i)(passw(or)?d|(?<![a-z])pwd)$")
_ASSIGNMENT = re.compile(r"""(?i)((?:passw(?:or)?d|pwd)['"]?[ \t]*[:=][ \t]*)('[^'\n]+'|"[^"\n]+"|[^\s'"][^\n]*)""")
_MEMO_WRITES = {"MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"}
_VALUES = re.compile(r".*(UNICODE8?|STRING|INT[12]?|LONG[14]?)")


def passwords_in(archive: Path) -> set[str]:
    with contextlib.suppress(FileNotFoundError, StorageError):
        return _find(read_bounded(archive, inert.MAX_BYTES), archive)[0]
    return set()


def masked(value: Any, passwords: Collection[str] = (), key: object = "") -> Any:
    """Parameters without the given passwords, and without whatever is stored under a password's key."""
    if isinstance(value, dict):
        return {name: masked(item, passwords, name) for name, item in value.items()}
    if isinstance(value, list):
        return [masked(item, passwords, key) for item in value]
    if type(value) in (str, int) and value != "" and _KEY.search(str(key)):
        return MASK
    return _without(value, passwords) if isinstance(value, str) else value


def masked_text(text: str, passwords: Collection[str] = ()) -> str:
    """For logs and source, where RLAssistant's private config may have been printed or copied."""
    return _ASSIGNMENT.sub(rf"\1{MASK}", _without(text, passwords))


def scrubbed(archive: Path) -> bytes | None:
    """The pickle with its passwords masked and every other instruction as it was. None if it has none."""
    data = read_bounded(archive, inert.MAX_BYTES)
    passwords, offsets = _find(data, archive)
    if not passwords:
        return None
    steps = list(inert.instructions(data))
    parts = []
    for (name, argument, start), end in zip(steps, [*(step[2] for step in steps[1:]), len(data)], strict=True):
        text = MASK if start in offsets else _without(argument, passwords) if "UNICODE" in name else argument
        if start in offsets or ("UNICODE" in name and text != argument):
            encoded = text.encode("utf-8", "surrogatepass")
            parts.append(pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded)
        elif name != "FRAME":  # optional, and its length would now be wrong
            parts.append(data[start:end])
    result = b"".join(parts)
    if inert.state_of(result, archive).keys() != inert.state_of(data, archive).keys():
        raise StorageError(f"The password in {archive} is also one of its field names. Delete the file instead.")
    return result


def scrub(archive: Path) -> None:
    if (data := scrubbed(archive)) is not None:
        with replacing(archive, durable=True) as file:
            shutil.copymode(archive, file.name)
            file.write(data)


def _find(data: bytes, archive: Path) -> tuple[set[str], set[int]]:
    """The values that follow a password's key, and the offsets of the instructions that give them."""
    passwords, offsets = set(), set()
    memo: dict[int, tuple[Any, int]] = {}
    latest: tuple[Any, int] = (None, 0)
    try:
        for name, argument, offset in inert.instructions(data):
            if name in _MEMO_WRITES:
                memo[len(memo) if argument is None else argument] = latest
            elif name != "FRAME":
                key = latest[0]
                latest = (
                    memo[argument] if name.endswith("GET") else (argument if _VALUES.fullmatch(name) else None, offset)
                )
                if (
                    isinstance(key, str)
                    and key.isidentifier()
                    and _KEY.search(key)
                    and latest[0] not in (None, "", MASK)
                ):
                    passwords.add(str(latest[0]))
                    offsets.add(latest[1])
    except (ValueError, KeyError):
        raise StorageError(
            f"{archive} is damaged or too large to search for passwords. Delete or restore it."
        ) from None
    return passwords, offsets


def _without(text: str, passwords: Collection[str]) -> str:
    for password in passwords:
        if len(password) >= DISTINCTIVE_LENGTH:
            text = text.replace(password, MASK)
    return text
