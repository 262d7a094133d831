"""RLAssistant stored the remote's password in clear. This keeps it out of sight, and out of the pickle on request."""

from __future__ import annotations

import contextlib
import functools
import pickle
import pickletools
import re
import shutil
import struct
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from rla.errors import StorageError, UnreadableError
from rla.store.atomic import replacing
from rla.stored.legacy import safe_unpickle
from rla.stored.text_files import read_bounded
from rla.text.redaction import DISTINCTIVE_LENGTH, MASK, KnownSecrets, finding, known_secrets, redact_logged, syntax_of
from rla.text.redaction.names import is_distinctive, is_secret

_KEY = re.compile(r"(?i)passw(or)?d$")
_PWD = re.compile(r"(?i)(?<![a-z])pwd$")
_ASSIGNMENT = re.compile(r"""(?i)(passw(?:or)?d[ \t]*[:=][ \t]*)(?![\w.]+[(\[])[^\s'"][^\r\n]*""")
_MAX_KEY_LENGTH = 200
_MEMO_READS = {"GET", "BINGET", "LONG_BINGET"}
_MEMO_WRITES = {"MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"}
_VALUES = {op.name for op in pickletools.opcodes if re.fullmatch(r".*(UNICODE8?|STRING|INT[12]?|LONG[14]?)", op.name)}


def passwords_in(archive: Path | str, strict: bool = False) -> set[str]:
    """With API keys and the like. If `strict`, a pickle that cannot be read just now raises UnreadableError."""
    try:
        return passwords_in_pickle(read_bounded(archive, safe_unpickle.MAX_BYTES), archive)
    except (FileNotFoundError, StorageError) as error:
        if strict and isinstance(error, UnreadableError):
            raise
        return set()


def passwords_in_pickle(data: bytes, archive: Path | str) -> set[str]:
    with contextlib.suppress(StorageError):
        return _find(data, archive, _is_any_secret)[0]
    return set()


def masked(value: Any, passwords: Collection[str] = ()) -> Any:
    """Parameters without the given passwords, and without whatever is stored under a password's key."""
    known = _known(passwords) if passwords else None

    def mask(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: mask(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [mask(item, key) for item in value]
        if _may_name_password(key) and type(value) in (str, int) and value != "" and _is_password(key, str(value)):
            return MASK
        return known.mask(value) if known and isinstance(value, str) else value

    return mask(value, "")


def masked_text(text: str, passwords: Collection[str] = (), file_name: str = "") -> str:
    """For logs and source that were stored in the clear, and where a private config may have been printed or copied."""
    syntax = syntax_of(file_name)
    text = _without(text, passwords)
    text = finding.masked(text, finding.find(text, syntax))
    return _ASSIGNMENT.sub(rf"\1{MASK}", text) if syntax is finding.Syntax.PROSE else text


def masked_logged(key: str, value: Any, passwords: Collection[str]) -> Any:
    """A metric's value as it would be logged today."""
    return redact_logged(key, _without(value, passwords)) if isinstance(value, str) else value


def scrubbed(archive: Path) -> bytes | None:
    """The pickle with its passwords masked and every other instruction as it was. None if it has none."""
    data = read_bounded(archive, safe_unpickle.MAX_BYTES)
    passwords, offsets = _find(data, archive, _is_password)
    if not passwords:
        return None
    steps = list(safe_unpickle.instructions(data))
    parts = []
    for (name, argument, start), end in zip(steps, [*(step[2] for step in steps[1:]), len(data)], strict=True):
        text = _without(argument, passwords) if "UNICODE" in name else argument
        if start in offsets:
            text = MASK
        if start in offsets or ("UNICODE" in name and text != argument):
            encoded = text.encode("utf-8", "surrogatepass")
            parts.append(pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded)
        elif name != "FRAME":  # optional, and its length would now be wrong
            parts.append(data[start:end])
    result = b"".join(parts)
    if safe_unpickle.state_of(result, archive).keys() != safe_unpickle.state_of(data, archive).keys():
        raise StorageError(f"The password in {archive} is also one of its field names. Delete the file instead.")
    return result


def scrub(archive: Path) -> None:
    if (data := scrubbed(archive)) is not None:
        with replacing(archive, durable=True) as file:
            shutil.copymode(archive, file.name)
            file.write(data)


@functools.lru_cache(maxsize=4096)
def _may_name_password(key: str) -> bool:
    return bool(_KEY.search(key) or _PWD.search(key))


def _is_password(key: str, value: str) -> bool:
    """`pwd` may also be the working directory."""
    return bool(_KEY.search(key) or (_PWD.search(key) and not re.search(r"[/\\]|^\.$", value)))


def _is_any_secret(key: str, value: str) -> bool:
    return (_may_name_password(key) and _is_password(key, value)) or (is_secret(key, value) and is_distinctive(value))


def _find(data: bytes, archive: Path | str, is_wanted: Callable[[str, str], bool]) -> tuple[set[str], set[int]]:
    """The values that follow a password's key, and the offsets of the instructions that give them."""
    passwords, offsets = set(), set()
    memo: dict[int, tuple[Any, int]] = {}
    latest: tuple[Any, int] = (None, 0)
    try:
        for name, argument, offset in safe_unpickle.instructions(data):
            if name in _MEMO_WRITES:
                memo[len(memo) if argument is None else argument] = latest
            elif name != "FRAME":
                key = latest[0]
                latest = (argument if name in _VALUES else None, offset)
                if name in _MEMO_READS:
                    latest = memo[argument]
                is_key = isinstance(key, str) and len(key) < _MAX_KEY_LENGTH and key.isidentifier()
                if is_key and latest[0] not in (None, "", MASK) and is_wanted(key, str(latest[0])):
                    passwords.add(str(latest[0]))
                    offsets.add(latest[1])
    except (ValueError, KeyError):
        raise StorageError(
            f"{archive} is damaged or too large to search for passwords. Delete or restore it."
        ) from None
    return passwords, offsets


def _without(text: str, passwords: Collection[str]) -> str:
    return _known(passwords).mask(text)


def _known(passwords: Collection[str]) -> KnownSecrets:
    return known_secrets(frozenset(each for each in passwords if len(each) >= DISTINCTIVE_LENGTH))
