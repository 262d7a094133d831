"""The one way to look at stored files before deleting, pruning or claiming anything.

A file is present, absent, damaged or unreadable. Only the file system's own "no such file" means absent, and only
bytes that were read can be damaged. `Path.exists`, `glob` and `os.walk` take a failed call for absence, so they must
not decide such things.

    present      the result
    absent       FileNotFoundError, or None, False or an empty list where the function says so
    damaged      DamagedError
    unreadable   UnreadableError, after retries; PrivateError if that is because it is another user's
"""

from __future__ import annotations

import errno
import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rla.errors import DamagedError, RlaError, UnreadableError

#: Seconds before each further try. Stale NFS handles and Windows' sharing violations pass within these.
RETRY_WAITS = (0.0, 0.02, 0.1, 0.4)
MAX_JSON_BYTES = 64 * 2**20
#: An empty list takes 2 bytes on disk and 64 in memory, so the size alone is not limit enough.
MAX_COLLECTIONS = 2_500_000

_TRANSIENT = {errno.EIO, errno.ESTALE, errno.EACCES}
_PERMANENT = {errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG}
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_MAX_SINGLE_READ = 1 << 24

T = TypeVar("T")


class PrivateError(UnreadableError):
    """Another user owns it and has closed it to this one, so it holds nothing that this user could go on with."""


class TooLargeError(DamagedError):
    """No sound file of its kind has that size."""


class Entry(NamedTuple):
    name: str
    is_folder: bool


def retried(path: Path | str, call: Callable[[], T], only_reads: bool = True) -> T:
    """The result of `call`, which reads `path` from its beginning and so can be made again.

    If it does more than that, errors that are not those of a failed read of `path` are left as they are.
    """
    waits = list(RETRY_WAITS)
    while True:
        try:
            return call()
        except (RlaError, FileNotFoundError):
            raise
        except (NotADirectoryError, ProcessLookupError):  # the second is for /proc
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path)) from None
        except OSError as error:
            if not only_reads and (error.errno not in _TRANSIENT or str(error.filename or path) != str(path)):
                raise
            owner = _denying_owner(Path(path)) if error.errno == errno.EACCES else None
            if owner is not None and owner != os.geteuid():
                raise PrivateError(f"Cannot read {path}: it is another user's. Ask them for access.") from error
            if not waits or error.errno in _PERMANENT or owner is not None:
                raise UnreadableError(
                    f"Cannot read {path} ({error.strerror or error}). "
                    "Check the file system and the permissions, then try again."
                ) from error
        time.sleep(waits.pop(0))


def _denying_owner(path: Path) -> int | None:
    """The owner of the file or folder whose permission bits explain a refusal. Waiting will not change those."""
    if os.name != "posix":
        return None
    for place in (path, *path.parents):
        try:
            found = os.stat(place)
        except OSError:
            continue
        mode = found.st_mode
        if found.st_uid == os.geteuid():
            mode >>= 6
        elif found.st_gid in (os.getegid(), *os.getgroups()):
            mode >>= 3
        needed = stat.S_IROTH if place == path else stat.S_IXOTH
        return None if mode & needed else found.st_uid
    return None


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    def read() -> bytes:
        with path.open("rb") as file:
            _check_size(path, os.fstat(file.fileno()).st_size, limit)
            return file.read()

    return retried(path, read)


def read_small(path: Path | str, limit: int) -> bytes:
    """`read_bytes` for loops over thousands of runs."""
    return retried(path, lambda: read_once(path, limit))


def read_once(path: Path | str, limit: int | None = None) -> bytes:
    """Without retries. A file object would take longer to make than a small file takes to read."""
    descriptor = os.open(path, _READ_FLAGS)
    try:
        size = os.fstat(descriptor).st_size
        _check_size(path, size, limit)
        data = os.read(descriptor, size + 1) if size < _MAX_SINGLE_READ else b""
        if len(data) == size:
            return data
        with open(descriptor, "rb", closefd=False) as file:
            return data + file.read()
    finally:
        os.close(descriptor)


def _check_size(path: Path | str, size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise TooLargeError(f"{path} is over {limit:,} bytes, too large for its kind. Restore it from a copy.")


def read_json(path: Path) -> dict[str, Any]:
    data = read_bytes(path, MAX_JSON_BYTES)
    try:
        check_collections(data)
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"Cannot read {path} ({error}). Restore the file from a copy.") from None
    if not isinstance(value, dict):
        raise DamagedError(f"{path} does not hold a JSON object. Restore the file from a copy.")
    return value


def check_collections(data: bytes) -> None:
    """Raises ValueError, as the parser would. Brackets within text count too, which is far quicker."""
    if len(data) > MAX_COLLECTIONS and data.count(b"[") + data.count(b"{") > MAX_COLLECTIONS:
        raise ValueError(f"it holds over {MAX_COLLECTIONS:,} lists and objects")


def status(path: Path | str, follow_links: bool = True) -> os.stat_result | None:
    """None if absent."""

    def look() -> os.stat_result | None:
        # Caught at once, since a listing asks for thousands of absent files.
        try:
            return os.stat(path, follow_symlinks=follow_links)
        except (FileNotFoundError, NotADirectoryError, ProcessLookupError):
            return None

    return retried(path, look)


def exists(path: Path | str) -> bool:
    """True for a link to nothing, too: its name is taken."""
    return status(path, follow_links=False) is not None


def is_folder(path: Path | str) -> bool:
    found = status(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def is_file(path: Path) -> bool:
    found = status(path)
    return found is not None and stat.S_ISREG(found.st_mode)


def entries(folder: Path, follow_links: bool = True) -> list[Entry]:
    """Sorted by name. Empty if the folder is absent."""

    def leads_to_folder(entry: os.DirEntry[str]) -> bool:
        try:
            return entry.is_dir(follow_symlinks=follow_links)
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR):
                return False
            if isinstance(error, PermissionError) and entry.is_symlink():
                return True  # whoever looks inside is told why they cannot
            raise

    def scan() -> list[Entry]:
        with os.scandir(folder) as found:
            return sorted(Entry(entry.name, leads_to_folder(entry)) for entry in found)

    try:
        return retried(folder, scan)
    except FileNotFoundError:
        return []


def names(folder: Path) -> list[str]:
    """Sorted. Empty if the folder is absent."""
    try:
        return sorted(retried(folder, lambda: os.listdir(folder)))
    except FileNotFoundError:
        return []


def files_under(folder: Path) -> Iterator[Path]:
    """At any depth. A link counts as a file, and is not followed."""
    waiting = [folder]
    while waiting:
        parent = waiting.pop()
        for entry in entries(parent, follow_links=False):
            if entry.is_folder:
                waiting.append(parent / entry.name)
            else:
                yield parent / entry.name
