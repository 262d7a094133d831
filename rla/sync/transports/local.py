"""A folder on this machine: the data root itself, or a mounted remote."""

from __future__ import annotations

import itertools
import os
import posixpath
import stat
from collections.abc import Iterable
from pathlib import Path

from rla.errors import SyncError
from rla.store import atomic, reader
from rla.sync.transports.base import MAX_ENTRIES, Chunks, Entry, Transport, check_count

_CHUNK_BYTES = 1 << 20


class LocalTransport(Transport):
    def __init__(self, root: Path, is_confined: bool = False) -> None:
        """`is_confined` refuses to write through a link that leads out of the root."""
        self.root = root
        self._boundary = Path(os.path.realpath(root)) if is_confined else None

    @classmethod
    def mounted(cls, root: Path) -> LocalTransport:
        if not reader.is_folder(root.parent):
            raise SyncError(f"The remote folder {root} cannot be made: {root.parent} does not exist. Is it mounted?")
        transport = cls(root)
        transport.parallelism = 4
        return transport

    def _list(self, folder: str) -> dict[str, Entry]:
        path = self._full(folder)
        with os.scandir(path) as listing:
            names = [item.name for item in itertools.islice(listing, MAX_ENTRIES + 1)]
        check_count(len(names), folder)
        entries = {}
        for name in names:
            try:
                # Not the listing's own `stat`, which on Windows leaves out the file's id.
                entries[name] = _entry(os.lstat(f"{path}{os.sep}{name}"))
            except FileNotFoundError:
                continue
        return entries

    def _stat(self, path: str) -> Entry:
        return _entry(os.lstat(self.root / path))

    def _read(self, path: str, offset: int, size: int | None) -> Chunks:
        with open(self.root / path, "rb", buffering=0) as file:
            left = os.fstat(file.fileno()).st_size - offset if size is None else size
            file.seek(offset)
            while left > 0 and (chunk := file.read(min(left, _CHUNK_BYTES))):
                left -= len(chunk)
                yield chunk

    def write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None:
        with open(self._writable(path, follows_links=True), "r+b" if offset else "wb") as file:
            file.seek(offset)
            file.writelines(chunks)

    def make_directory(self, folder: str) -> None:
        self._writable(folder, follows_links=True).mkdir(parents=True, exist_ok=True)

    def check_directory(self, folder: str) -> None:
        if not reader.is_folder(self.root / folder):
            raise FileNotFoundError(folder)

    def parent_of(self, folder: str) -> str | None:
        return posixpath.dirname(folder) or None

    def rename(self, source: str, target: str) -> None:
        atomic.replace(self._writable(source), self._writable(target))

    def replace(self, source: str, target: str) -> None:
        self.rename(source, target)

    def remove(self, path: str) -> None:
        self._writable(path).unlink()

    def remove_directory(self, folder: str) -> None:
        self._writable(folder).rmdir()

    def _full(self, path: str) -> str:
        return str(self.root / path)

    def _writable(self, path: str, follows_links: bool = False) -> Path:
        full = self.root / path
        followed = full if follows_links else full.parent
        if self._boundary and not Path(os.path.realpath(followed)).is_relative_to(self._boundary):
            raise SyncError(f"{full} leads out of the data root through a link. Pull into a root without that link.")
        return full


def _entry(status: os.stat_result) -> Entry:
    # The change time gives away a rewrite that put the modification time back.
    stamp = f"{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    if stat.S_ISREG(status.st_mode):
        return Entry("file", status.st_size, stamp)
    return Entry("directory", 0, stamp) if stat.S_ISDIR(status.st_mode) else Entry("other")
