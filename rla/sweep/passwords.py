"""Keeps the private YAML's password out of a sweep's own files."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable
from pathlib import Path

from rla.config import load_config
from rla.errors import ConfigError
from rla.redaction import redact_bytes
from rla.store.atomic import replacing


def learn_passwords(files: Iterable[Path]) -> bool:
    """From now on this process masks them. False if there are none."""
    has_any = False
    for file in files:
        # What is wrong with the file is for the script to report.
        with contextlib.suppress(ConfigError), contextlib.redirect_stderr(io.StringIO()):
            has_any |= bool(load_config(file).values["REMOTE_SETTING"]["password"])
    return has_any


def mask_file(file: Path) -> None:
    with contextlib.suppress(OSError):
        with file.open("rb") as lines:
            if all(redact_bytes(line) == line for line in lines):
                return
        with replacing(file) as masked, file.open("rb") as lines:
            masked.writelines(map(redact_bytes, lines))
