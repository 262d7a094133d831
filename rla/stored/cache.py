"""What was worked out from a run's file, kept under the data root for as long as that file is unchanged.

Any entry may be deleted or damaged at any time, and none is written where the root is read-only.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from rla.metrics.history import has_long_line
from rla.metrics.open_rows import OPEN_ROWS_FILE
from rla.version import VERSION

CACHE_FOLDER = ".rla-cache"

# File times can be this coarse, so a file that changed so recently could change again unnoticed.
SETTLE_SECONDS = 2.0
# The number rises whenever the same file would give another result.
_MAKER = f"{VERSION}/2"


def cached(root: Path, source: Path, key: str, compute: Callable[[], bytes]) -> bytes:
    try:
        status = os.stat(source)
    except OSError:
        return compute()
    name = hashlib.blake2b(ascii((str(source).removeprefix(str(root)), key)).encode(), digest_size=16)
    entry = os.path.join(root, CACHE_FOLDER, name.hexdigest())
    # The change time also catches a tool that rewrites a file and puts its modification time back.
    of_file = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    stamp = f"{_MAKER} {of_file}{_stamp_of_open_rows(source)}\n".encode()
    with contextlib.suppress(OSError), open(entry, "rb", buffering=0) as file:
        held = file.read()
        result = held[len(stamp) : -4]
        if held.startswith(stamp) and held[-4:] == _checksum(stamp, result):
            return result
    is_settled = time.time() - max(status.st_mtime, status.st_ctime) > SETTLE_SECONDS
    result = compute()
    # A skipped line is warned of every time.
    if is_settled and not has_long_line(source):
        with contextlib.suppress(OSError):
            _write(entry, stamp + result + _checksum(stamp, result), status.st_mode & 0o666 | 0o600)
    return result


def clear(root: Path) -> None:
    shutil.rmtree(root / CACHE_FOLDER, ignore_errors=True)


def _stamp_of_open_rows(record: Path) -> str:
    """It grows while the record stays as it is."""
    try:
        return f" {os.stat(os.path.join(os.path.dirname(record), OPEN_ROWS_FILE)).st_size}"
    except OSError:
        return ""


def _write(entry: str, data: bytes, mode: int) -> None:
    """In place, since the checksum exposes half an entry. Always a new file, so that no link is followed."""
    try:
        descriptor = os.open(entry, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)
    except FileExistsError:
        os.unlink(entry)
    except FileNotFoundError:
        os.mkdir(os.path.dirname(entry))
    else:
        with open(descriptor, "wb", buffering=0) as file:
            file.write(data)
        return
    _write(entry, data, mode)


def _checksum(stamp: bytes, result: bytes) -> bytes:
    return zlib.crc32(result, zlib.crc32(stamp)).to_bytes(4, "big")
