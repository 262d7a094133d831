"""SFTP. Siblings are further channels of one SSH connection, so there is one sign-in."""

from __future__ import annotations

import contextlib
import itertools
import stat
from collections.abc import Iterable
from typing import Any

from rla.errors import SyncError
from rla.sync.remote import Remote
from rla.sync.transports import sftp_pipeline
from rla.sync.transports.base import Chunks, Entry, ServerTransport, Transport, check_count, check_name
from rla.sync.transports.sftp_pipeline import SAFE_BLOCK_BYTES
from rla.sync.transports.ssh import SshConnection

# Below this, asking for the server's limits costs more than larger requests save.
_LARGE_BYTES = 1 << 20


class SftpTransport(ServerTransport):
    parallelism = 8  # OpenSSH allows 10 channels by default

    def __init__(self, connection: SshConnection, root: str) -> None:
        super().__init__(root)
        self._connection = connection
        self._guard = connection.guard
        self._client = connection.open_sftp()
        self._has_posix_rename = True

    @classmethod
    def connect(cls, remote: Remote) -> SftpTransport:
        connection = SshConnection(remote)
        try:
            return cls(connection, remote.root)
        except BaseException:
            connection.close()
            raise

    def _list(self, folder: str) -> dict[str, Entry]:
        entries = {}
        try:
            with self._guard(), contextlib.closing(sftp_pipeline.listing(self._client, self._full(folder))) as found:
                for count, (name, attributes) in enumerate(found, 1):
                    check_count(count, folder)
                    entries[check_name(name, folder)] = _entry(attributes)
        except UnicodeDecodeError:
            raise SyncError(f"A name in {folder} on the remote is not UTF-8. Rename it there.") from None
        return entries

    def _stat(self, path: str) -> Entry:
        with self._guard():
            return _entry(self._client.lstat(self._full(path)))

    def _read(self, path: str, offset: int, size: int | None) -> Chunks:
        with self._guard(), self._client.open(self._full(path), "rb") as file:
            end = file.stat().st_size if size is None else offset + size
            yield from sftp_pipeline.read_range(self._client, file, offset, end, self._block(end - offset))

    def write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None:
        chunks = iter(chunks)
        first = next(chunks, b"")
        with self._guard(), self._client.open(self._full(path), "r+b" if offset else "wb") as file:
            sftp_pipeline.write_from(
                self._client, file, offset, itertools.chain([first], chunks), self._block(len(first))
            )

    def make_directory(self, folder: str) -> None:
        with self._guard():
            self._client.mkdir(self._full(folder))

    def check_directory(self, folder: str) -> None:
        with self._guard():
            if not stat.S_ISDIR(self._client.stat(self._full(folder)).st_mode or 0):
                raise FileNotFoundError(folder)

    def rename(self, source: str, target: str) -> None:
        if self._has_posix_rename:
            try:
                with self._guard():
                    self._client.posix_rename(self._full(source), self._full(target))
                return
            except (SyncError, FileNotFoundError):
                raise
            except OSError:
                self._has_posix_rename = False
        with self._guard():
            self._client.rename(self._full(source), self._full(target))

    def remove(self, path: str) -> None:
        with self._guard():
            self._client.remove(self._full(path))

    def remove_directory(self, folder: str) -> None:
        with self._guard():
            self._client.rmdir(self._full(folder))

    def set_stamp(self, path: str, stamp: int) -> None:
        with self._guard(), contextlib.suppress(OSError):
            self._client.utime(self._full(path), (stamp, stamp))

    def sibling(self) -> Transport:
        return SftpTransport(self._connection, self._root)

    def close(self) -> None:
        self._connection.close()

    def _block(self, size: int) -> int:
        return sftp_pipeline.largest_block(self._client) if size >= _LARGE_BYTES else SAFE_BLOCK_BYTES


def _entry(attributes: Any) -> Entry:
    if stat.S_ISREG(attributes.st_mode or 0):
        return Entry("file", attributes.st_size or 0, attributes.st_mtime or 0)
    return Entry("directory" if stat.S_ISDIR(attributes.st_mode or 0) else "other")
