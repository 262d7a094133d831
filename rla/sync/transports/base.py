"""What a transport offers. Paths are relative to its root, with `/` between the parts.

A missing file is FileNotFoundError, and a dead link is ConnectionLostError. A listing, stat or read that fails
otherwise is tried again, and is then a CannotReadError. Any other refusal is OSError.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from rla.errors import ConnectionLostError, SyncError, UnreadableError
from rla.store import reader
from rla.store.atomic import unique_token

#: Of one run, and so of one folder.
MAX_ENTRIES = 1_000_000
PART_SUFFIX = ".rla-part"

Result = TypeVar("Result")
Chunks = Generator[bytes, None, None]


class Entry(NamedTuple):
    #: "file", "directory", or "other" for links and devices, which are never followed.
    type: str
    size: int = 0
    #: Changes when the file does, or a folder's names. From a server it is the modification time in whole seconds.
    stamp: int | str = 0


class CannotAppendError(OSError):
    """The server writes whole files only."""


class CannotReadError(SyncError):
    """It may well be there, and whole."""


class Transport(ABC):
    """One thread uses it at a time, unless it is its own `sibling`."""

    #: How many of its kind work side by side to hide the network's delay.
    parallelism = 1
    #: False where a read that stops early has still cost whatever the server had sent ahead.
    reads_ranges = True

    def list(self, folder: str) -> dict[str, Entry]:
        """Every name has passed `check_name`."""
        return self._retried(folder, lambda: self._list(folder))

    def stat(self, path: str) -> Entry:
        """Of a file."""
        return self._retried(path, lambda: self._stat(path))

    def read(self, path: str, offset: int = 0, size: int | None = None) -> Chunks:
        """At most `size` bytes, or up to about where the file ended when it was opened."""

        def begin() -> tuple[bytes, Chunks]:
            chunks = self._read(path, offset, size)
            return next(filter(None, chunks), b""), chunks

        first, rest = self._retried(path, begin)
        with contextlib.closing(rest):
            if first:
                yield first
            try:
                yield from rest
            except SyncError:
                raise
            except OSError as error:
                # Opened again, it might be another version.
                raise CannotReadError(f"Reading {self._full(path)} broke off ({error}). Try again.") from None

    def find_unlisted(self, path: str, is_directory: bool) -> Entry | None:
        """For a name that its folder's listing lacked. Servers leave out what they fail to look at."""
        return None

    @abstractmethod
    def _list(self, folder: str) -> dict[str, Entry]: ...

    @abstractmethod
    def _stat(self, path: str) -> Entry: ...

    @abstractmethod
    def _read(self, path: str, offset: int, size: int | None) -> Chunks: ...

    @abstractmethod
    def _full(self, path: str) -> str: ...

    def _confirm_absent(self, path: str) -> None:  # noqa: B027
        """Raises OSError if "no such file" was not meant."""

    def _retried(self, path: str, call: Callable[[], Result]) -> Result:
        def confirmed() -> Result:
            try:
                return call()
            except FileNotFoundError:
                self._confirm_absent(path)
                raise

        try:
            return reader.retried(Path(self._full(path)), confirmed)
        except UnreadableError as error:
            raise CannotReadError(str(error)) from None

    @abstractmethod
    def write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None:
        """At offset 0 the file starts empty. Elsewhere, writing the same bytes twice is harmless.

        Raises CannotAppendError, and leaves the file as it is, if the other side only writes whole files.
        """

    def can_append(self, folder: str) -> bool:
        """May write a test file in that folder to find out."""
        return True

    @abstractmethod
    def make_directory(self, folder: str) -> None: ...

    @abstractmethod
    def rename(self, source: str, target: str) -> None:
        """Over an existing file, atomically, where the other side can."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @abstractmethod
    def remove_directory(self, folder: str) -> None: ...

    def set_stamp(self, path: str, stamp: int) -> None:  # noqa: B027
        """For stamps in whole seconds, where the other side can."""

    def sibling(self) -> Transport:
        """Another transport to the same place, for another thread."""
        return self

    def close(self) -> None:  # noqa: B027
        """Never waits for the other side."""

    def read_bytes(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        return b"".join(self.read(path, offset, size))

    def make_directories(self, folder: str) -> None:
        """With its parents, the root included. Another writer may be making them too."""
        try:
            self.make_directory(folder)
        except SyncError:
            raise
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                self.check_directory(folder)
                return
            if (parent := self.parent_of(folder)) is None:
                raise
            self.make_directories(parent)
            try:
                self.make_directory(folder)
            except OSError as error:
                try:
                    self.check_directory(folder)
                except FileNotFoundError:
                    raise error from None

    @abstractmethod
    def check_directory(self, folder: str) -> None:
        """Raises FileNotFoundError unless it is one."""

    @abstractmethod
    def parent_of(self, folder: str) -> str | None:
        """None at the top of what may be created."""

    def replace(self, source: str, target: str) -> None:
        try:
            self.rename(source, target)
        except (SyncError, FileNotFoundError):
            raise
        except OSError as error:
            # Plain SFTP, and FTP on Windows, do not rename over a file.
            try:
                are_files = self.stat(source).type == self.stat(target).type == "file"
            except FileNotFoundError:
                raise error from None
            if not are_files:
                raise
            self._swap(source, target)

    def _swap(self, source: str, target: str) -> None:
        """The refusal may have had another cause, so the old file goes only when the new one is in place."""
        old = posixpath.join(posixpath.dirname(target), part_name())
        self.rename(target, old)
        try:
            self.rename(source, target)
        except OSError:
            self.rename(old, target)
            raise
        self.remove(old)


class _Appending:
    """Whether a server can append. It is tried once for a connection and its siblings."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.works: bool | None = None


class ServerTransport(Transport):
    """Its root is a POSIX path, absolute or relative to where the user lands."""

    def __init__(self, root: str) -> None:
        self._root = "." if root == "~" else root.removeprefix("~/") or "."
        self._appending = _Appending()

    def write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None:
        # Not in a hidden folder: a test file that a kill left in a staging folder would be committed with it.
        if offset and not self.can_append(posixpath.dirname(path).partition("/.")[0]):
            raise CannotAppendError
        self._write(path, offset, chunks)

    def can_append(self, folder: str) -> bool:
        with self._appending.lock:
            if self._appending.works is None:
                self._appending.works = self._try_appending(posixpath.join(folder, part_name()))
            return self._appending.works

    @abstractmethod
    def _write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None: ...

    def _try_appending(self, path: str) -> bool:
        """Never with a real file: `rclone serve sftp` empties it first, and only then refuses."""
        try:
            self._write(path, 0, [b"one"])
            self._write(path, 3, [b"two"])
            works = self.read_bytes(path, 0, 6) == b"onetwo"
        except ConnectionLostError:
            raise
        except OSError:
            works = False
        with contextlib.suppress(OSError):
            self.remove(path)
        return works

    def find_unlisted(self, path: str, is_directory: bool) -> Entry | None:
        def look() -> Entry | None:
            try:
                if not is_directory:
                    return self._stat(path)
                self.check_directory(path)
                return Entry("directory")
            except FileNotFoundError:
                return None

        return self._retried(path, look)

    def parent_of(self, folder: str) -> str | None:
        full = self._full(folder)
        return None if posixpath.dirname(full) in (full, "") else posixpath.normpath(posixpath.join(folder, ".."))

    def _full(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._root, path))


def part_name() -> str:
    """A new name, for a file that readers pass over and that a later push clears away."""
    return f".{unique_token()}{PART_SUFFIX}"


def check_name(name: str, folder: str) -> str:
    forbidden = "/\0\\:" if os.name == "nt" else "/\0"
    if name in ("", ".", "..") or any(char in name for char in forbidden) or ".." in name.split("\\"):
        raise SyncError(
            f"The remote lists the name {name!r} in {folder!r}, which could lead outside the data root. It is refused."
        )
    return name


def check_count(count: int, folder: str) -> None:
    if count > MAX_ENTRIES:
        raise SyncError(
            f"With {folder} there are more than {MAX_ENTRIES:,} files. Leave it out with REMOTE_SETTING.ignore."
        )
