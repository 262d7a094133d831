"""Checks a server's key against known_hosts files.

Read here, because paramiko gives up on a file with one marked line and knows no wildcards.
"""

from __future__ import annotations

import fnmatch
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import paramiko

from rla.errors import SignInError
from rla.text.decoding import decode_text


class _Line(NamedTuple):
    marker: str
    key_type: str
    key: str
    file: Path
    number: int


class KnownKeys:
    """What the files say about one host."""

    def __init__(self, name: str, files: list[Path]) -> None:
        self._name, self._files = name, files
        self._lines = [line for file in files for line in _lines_for(name, file)]

    def preferred(self, offered: Sequence[str]) -> list[str]:
        """The key types in the order in which to ask for them: the known ones first."""
        known = {line.key_type for line in self._lines if not line.marker}
        return sorted(offered, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-sha2") else kind) not in known)

    def check(self, key: Any) -> None:
        shown = f"{key.get_name()} {key.fingerprint}"
        same = [line for line in self._lines if line.key == key.get_base64()]
        if revoked := next((line for line in same if line.marker == "@revoked"), None):
            raise SignInError(
                f"The key of {self._name} ({shown}) is revoked in {revoked.file}, line {revoked.number}. "
                "Ask its administrator."
            )
        if any(not line.marker for line in same):
            return
        if other := next((line for line in self._lines if not line.marker), None):
            raise SignInError(
                f"The key of {self._name} has changed: it now shows {shown}, which is not the one in {other.file}, "
                f"line {other.number}. Someone may be impersonating it. "
                "If its administrator confirms the change, run:\n"
                f"  ssh-keygen -f {shlex.quote(str(other.file))} -R {shlex.quote(self._name)}"
            )
        file = self._files[0]
        make_folder = "" if file.parent.is_dir() else f"mkdir -p -m 700 {shlex.quote(str(file.parent))} && "
        line = shlex.quote(f"{self._name} {key.get_name()} {key.get_base64()}")
        raise SignInError(
            f"The host {self._name} is not known. Its key is {shown}. If that is right, trust it with:\n"
            f"  {make_folder}printf '\\n%s\\n' {line} >> {shlex.quote(str(file))}"
        )


def _lines_for(name: str, file: Path) -> Iterator[_Line]:
    try:
        data = file.read_bytes()
    except OSError:
        return
    for number, line in enumerate(decode_text(data).splitlines(), 1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#") and _matches(name.lower(), words[0]):
            yield _Line(marker, words[1], words[2], file, number)


def _matches(name: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return bool(paramiko.HostKeys.hash_host(name, patterns) == patterns)
        except (ValueError, AssertionError):
            return False
    # Square brackets surround a host that has a port; they are no character class.
    hits = [
        text for text in patterns.lower().split(",") if fnmatch.fnmatchcase(name, text.lstrip("!").replace("[", "[[]"))
    ]
    return bool(hits) and not any(text.startswith("!") for text in hits)
