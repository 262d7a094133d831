"""Writes that a reader, or a kill, sees whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from rla.errors import StorageError
from rla.store import reader

TEMPORARY_SUFFIX = ".rla-tmp"
#: Seconds before each further try of a refused rename.
RENAME_WAITS = (0.005, 0.02, 0.1, 0.4, 1.0)

# What mounts of object stores answer. gcsfuse says EMFILE, though a rename opens no file.
_CANNOT_RENAME = {errno.EMFILE, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}


def unique_token() -> str:
    # Not the `random` module: drawing from it would change the user's results.
    return os.urandom(4).hex()


def temporary_beside(path: Path) -> Path:
    return path.with_name(f".{unique_token()}{TEMPORARY_SUFFIX}")


def replace(source: Path, target: Path) -> None:
    """`os.replace`, tried again while Windows refuses it because a reader or a virus scanner has either file open."""
    _move(os.replace, source, target)


def rename(source: Path, target: Path) -> None:
    """`os.rename` of a file or folder, tried again like `replace`."""
    _move(os.rename, source, target)


def _move(call: Callable[[Path, Path], None], source: Path, target: Path) -> None:
    waits = list(RENAME_WAITS)
    while True:
        try:
            return call(source, target)
        except OSError as error:
            if error.errno in _CANNOT_RENAME:
                raise StorageError(
                    f"The file system of {target.parent} cannot rename folders and files, as is usual for gcsfuse and "
                    "other mounts of object stores. rla needs that to survive a kill. Use a data root on a local disk, "
                    "and sync it to the mount: see docs/sync.md."
                ) from error
            if not waits or not (isinstance(error, PermissionError) or error.errno == errno.EBUSY):
                raise
        time.sleep(waits.pop(0))


@contextlib.contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends well. `durable` outlasts a power cut."""
    temporary = temporary_beside(path)
    try:
        with temporary.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise


def write_atomically(path: Path, data: bytes, durable: bool = False) -> None:
    with replacing(path, durable) as file:
        file.write(data)


def make_folder(path: Path) -> None:
    """With its parents. `mkdir(exist_ok=True)` fails if its one look at the existing folder does."""
    try:
        os.makedirs(path)
    except OSError:
        if not reader.is_folder(path):
            raise


def copy_file(source: Path, target: Path) -> None:
    """Into a place that no reader sees yet."""
    reader.retried(source, lambda: shutil.copyfile(source, target), only_reads=False)


def remove_leftovers(folder: Path) -> None:
    """Deletes what `replacing` left when its process was killed. Only the folder's owner may call this."""
    # What the walk cannot list merely stays.
    for parent, subfolders, names in os.walk(folder):
        # A hidden folder is another process's claim in the making.
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            if name.startswith(".") and name.endswith(TEMPORARY_SUFFIX):
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(parent, name))


def sync_file(path: Path) -> None:
    # Windows syncs only a file that is open for writing.
    with reader.retried(path, lambda: path.open("r+b")) as file:
        os.fsync(file.fileno())


def sync_directory(folder: Path) -> None:
    """Makes renames in `folder` outlast a power cut, where the system can."""
    if os.name == "nt":
        return
    descriptor = reader.retried(folder, lambda: os.open(folder, os.O_RDONLY))
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
    finally:
        os.close(descriptor)
