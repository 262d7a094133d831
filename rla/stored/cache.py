"""What was worked out from a run's file, kept under the data root for as long as that file is unchanged.

Any entry may be deleted or damaged at any time, and none is written where the root is read-only. Each is a file, so
readers need no lock, and one run that changes costs one entry. Paths are text here, which is far quicker.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import xxhash

from rla.metrics.history import RECORD_FILE, has_long_line
from rla.metrics.open_rows import OPEN_ROWS_FILE
from rla.metrics.rows import MAX_LINE_BYTES
from rla.store import reader
from rla.version import VERSION

CACHE_FOLDER = ".rla-cache"

# File times can be this coarse, so a file that changed so recently could change again unnoticed.
SETTLE_SECONDS = 2.0
# The number rises whenever the same file would give another result.
_MAKER = f"{VERSION}/3"
_CHECKSUM_BYTES = 8
_BATCH_ENTRIES = 32
#: Of one entry. A larger one does not wait for others.
_MAX_WAITING_BYTES = 1 << 17


class _Waiting(threading.local):
    """This thread's entries that are yet to be written: the file, its content and its mode."""

    entries: list[tuple[str, bytes, int]] | None = None


_waiting = _Waiting()


def cached(
    root: Path,
    source: Path | str,
    key: str,
    compute: Callable[[], bytes],
    also: str | None = None,
    status: os.stat_result | None = None,
) -> bytes:
    """`also` is a second file that the result depends on, and may be absent. `status` is the source's, if at hand."""
    source = str(source)
    if source.endswith(RECORD_FILE):
        # It grows while the record stays as it is.
        also = source.removesuffix(RECORD_FILE) + OPEN_ROWS_FILE
    try:
        status = status or os.stat(source)
        other = _status_if_present(also) if also else None
    except OSError:
        return compute()
    folder = str(root)
    name = xxhash.xxh3_128_hexdigest(f"{source.removeprefix(folder)}\0{key}".encode("utf-8", "surrogatepass"))
    entry = f"{folder}{os.sep}{CACHE_FOLDER}{os.sep}{name}"
    stamp = f"{_MAKER} {name} {_stamp(status)} {other and _stamp(other)}".encode()
    held = _read(entry, stamp)
    if held is not None:
        return held
    is_settled = _is_settled(status) and (not other or _is_settled(other))
    result = compute()
    # A skipped line is warned of every time.
    is_whole = status.st_size <= MAX_LINE_BYTES or not has_long_line(Path(source))
    if is_settled and is_whole:
        _keep(entry, result + _checksum(stamp, result), status.st_mode & 0o666 | 0o600)
    return result


@contextlib.contextmanager
def writing_in_batches() -> Iterator[None]:
    """For a loop over runs. Making files in a row takes a third of the time that it takes between other work."""
    outer, _waiting.entries = _waiting.entries, []
    try:
        yield
    finally:
        entries, _waiting.entries = _waiting.entries or [], outer
        _write_all(entries)


def clear(root: Path) -> None:
    shutil.rmtree(root / CACHE_FOLDER, ignore_errors=True)


def _status_if_present(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_settled(status: os.stat_result) -> bool:
    return time.time() - max(status.st_mtime, status.st_ctime) > SETTLE_SECONDS


def _stamp(status: os.stat_result) -> str:
    # The change time also catches a tool that rewrites a file and puts its modification time back.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _read(entry: str, stamp: bytes) -> bytes | None:
    try:
        held = reader.read_once(entry)
    except OSError:
        return None
    result = held[:-_CHECKSUM_BYTES]
    return result if held[-_CHECKSUM_BYTES:] == _checksum(stamp, result) else None


def _keep(entry: str, data: bytes, mode: int) -> None:
    entries = [] if _waiting.entries is None else _waiting.entries
    entries.append((entry, data, mode))
    if _waiting.entries is None or len(entries) >= _BATCH_ENTRIES or len(data) > _MAX_WAITING_BYTES:
        _write_all(entries)
        entries.clear()


def _write_all(entries: list[tuple[str, bytes, int]]) -> None:
    for entry, data, mode in entries:
        with contextlib.suppress(OSError):
            _write(entry, data, mode)


def _write(entry: str, data: bytes, mode: int) -> None:
    """In place, since the checksum exposes half an entry. Always a new file, so that no link is followed."""
    try:
        descriptor = os.open(entry, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)
    except FileExistsError:
        os.unlink(entry)
    except FileNotFoundError:
        os.mkdir(os.path.dirname(entry))
    else:
        try:
            os.write(descriptor, data)
        finally:
            os.close(descriptor)
        return
    _write(entry, data, mode)


def _checksum(stamp: bytes, result: bytes) -> bytes:
    """Covers the stamp too, so a stale entry fails as a damaged one does."""
    return xxhash.xxh3_64_digest(result, xxhash.xxh3_64_intdigest(stamp))
