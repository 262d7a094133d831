"""Makes git's diff fit to be stored."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from rla.store import reader
from rla.text.notices import Warn
from rla.text.redaction import Masker, redact_bytes, secrets_in_file
from rla.text.redaction.encoded import rewritten

MAX_DIFF_BYTES = 10 << 20

# Without renames, both sides have the same name. git quotes an unusual one as C does.
_HEADER = re.compile(rb'diff --git (?:a/(.+) b/\1|"a/(.+)" "b/\2")\n')
_SUBMODULE = re.compile(rb"[^\n]*\n(?:[^\n]*mode 160000|index [^\n]* 160000)\n")
_YAML_WITH_PASSWORD = re.compile(rb"(?is)[^\n]*\.ya?ml[^\n]*\n.*password\W?\s*:")


def publishable(diff: bytes, top: Path, may_show: Callable[[Path], bool], warn: Warn) -> bytes:
    """The changes to the files that `may_show` allows, with secrets masked."""
    parts = []
    for part in re.split(rb"(?m)^(?=diff --git )", diff):
        header = _HEADER.match(part)
        # Another YAML may hold a password too, and a changed one shows a password that rla never saw.
        if not header or _YAML_WITH_PASSWORD.match(part):
            continue
        file = top / os.fsdecode(header[1] or codecs.decode(header[2], "unicode_escape").encode("latin-1"))
        if _SUBMODULE.match(part) or may_show(file):
            parts.append((part, file))
    size = sum(len(part) for part, _ in parts)
    if size > MAX_DIFF_BYTES:
        warn(f"the uncommitted changes exceed {MAX_DIFF_BYTES >> 20} MB, so git.diff omits the largest files.")
        parts.sort(key=lambda entry: len(entry[0]))
        while size > MAX_DIFF_BYTES:
            size -= len(parts.pop()[0])
    return b"".join(_masked(part, file) for part, file in parts)


def _masked(part: bytes, file: Path) -> bytes:
    """The key that makes a YAML's nested value a secret may lie above the lines that the diff shows."""
    part = redact_bytes(part, file.name)
    if file.suffix in (".yaml", ".yml"):
        with contextlib.suppress(OSError):
            if secrets := secrets_in_file(reader.read_bytes(file, MAX_DIFF_BYTES), file.name):
                return rewritten(part, Masker(secrets).text)
    return part
