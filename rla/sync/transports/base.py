"""What a transport offers. Paths are relative to its root, with `/` between the parts.

A missing file is FileNotFoundError, a dead link is ConnectionLostError, and any other refusal is OSError.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from typing import NamedTuple

from rla.errors import SyncError

Chunks = Generator[bytes, None, None]


class Entry(NamedTuple):
    #: "file", "directory", or "other" for links and devices, which are never followed.
    type: str
    size: int = 0
    #: Changes when the file does. From a server it is the modification time in whole seconds.
    stamp: int | str = 0


class CannotAppendError(OSError):
    """The server writes whole files only."""


class Transport(ABC):
    """One thread uses it at a time."""

    #: How many of its kind work side by side to hide the network's delay.
    parallelism = 1
    #: False where a read that stops early has still cost whatever the server had sent ahead.
    reads_ranges = True

    @abstractmethod
    def list(self, folder: str) -> dict[str, Entry]:
        """Every name has passed `check_name`."""

    @abstractmethod
    def stat(self, path: str) -> Entry:
        """Of a file."""

    @abstractmethod
    def read(self, path: str, offset: int = 0, size: int | None = None) -> Chunks:
        """At most `size` bytes, or up to about where the file ended when it was opened."""

    @abstractmethod
    def write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None:
        """At offset 0 the file starts empty. Elsewhere, writing the same bytes twice is harmless."""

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
                self.stat(source), self.stat(target)
            except FileNotFoundError:
                raise error from None
            self.remove(target)
            self.rename(source, target)


class ServerTransport(Transport):
    """Its root is a POSIX path, absolute or relative to where the user lands."""

    def __init__(self, root: str) -> None:
        self._root = "." if root == "~" else root.removeprefix("~/") or "."

    def parent_of(self, folder: str) -> str | None:
        full = self._full(folder)
        return None if posixpath.dirname(full) in (full, "") else posixpath.normpath(posixpath.join(folder, ".."))

    def _full(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._root, path))


def check_name(name: str, folder: str) -> str:
    forbidden = "/\0\\:" if os.name == "nt" else "/\0"
    if name in ("", ".", "..") or any(char in name for char in forbidden) or ".." in name.split("\\"):
        raise SyncError(
            f"The remote lists the name {name!r} in {folder!r}, which could lead outside the data root. It is refused."
        )
    return name
