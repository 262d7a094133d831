"""SFTP. Siblings are further channels of one SSH connection, so there is one sign-in.

Reads and writes have many requests in flight. paramiko's own pipelining drops the replies to writes, so a full disk
would go unnoticed, and its prefetch may hold a whole file in memory, as its listing does a folder of any size.
So this uses the private methods that all three are built on.
"""

from __future__ import annotations

import contextlib
import itertools
import stat
from collections import deque
from collections.abc import Generator, Iterable
from typing import Any

from paramiko import SFTPAttributes
from paramiko.sftp import (
    CMD_CLOSE,
    CMD_DATA,
    CMD_EXTENDED,
    CMD_OPENDIR,
    CMD_READ,
    CMD_READDIR,
    CMD_STATUS,
    CMD_WRITE,
    int64,
)

from rla.errors import SyncError
from rla.sync.remote import Remote
from rla.sync.transports.base import Chunks, Entry, ServerTransport, Transport, check_count, check_name
from rla.sync.transports.ssh import SshConnection

#: Every server takes requests of this size.
SAFE_BLOCK_BYTES = 32768
# More is slower: paramiko moves its whole receive buffer on every read.
_BYTES_IN_FLIGHT = 2 << 20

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
            with self._guard(), contextlib.closing(listing(self._client, self._full(folder))) as found:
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
            yield from read_range(self._client, file, offset, end, self._block(end - offset))

    def write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None:
        chunks = iter(chunks)
        first = next(chunks, b"")
        with self._guard(), self._client.open(self._full(path), "r+b" if offset else "wb") as file:
            write_from(self._client, file, offset, itertools.chain([first], chunks), self._block(len(first)))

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
        return largest_block(self._client) if size >= _LARGE_BYTES else SAFE_BLOCK_BYTES


def _entry(attributes: Any) -> Entry:
    if stat.S_ISREG(attributes.st_mode or 0):
        return Entry("file", attributes.st_size or 0, attributes.st_mtime or 0)
    if stat.S_ISDIR(attributes.st_mode or 0):
        return Entry("directory", 0, attributes.st_mtime or 0)
    return Entry("other")


def largest_block(client: Any) -> int:
    try:
        _, reply = client._request(CMD_EXTENDED, "limits@openssh.com")
    except OSError:
        return SAFE_BLOCK_BYTES
    _, read, write = (reply.get_int64() for _ in range(3))
    return int(max(min(read, write, 1 << 18), 1024)) if read and write else SAFE_BLOCK_BYTES


def listing(client: Any, folder: str) -> Generator[tuple[str, Any], None, None]:
    """Each name with its attributes."""
    handle = client._request(CMD_OPENDIR, folder)[1].get_binary()
    try:
        while True:
            try:
                _, reply = client._request(CMD_READDIR, handle)
            except EOFError:
                return
            for _ in range(reply.get_int()):
                name = reply.get_text()
                reply.get_string()  # the line that `ls -l` would print
                attributes = SFTPAttributes._from_msg(reply)
                if name not in (".", ".."):
                    yield name, attributes
    finally:
        client._request(CMD_CLOSE, handle)


class _Requests:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._replies: dict[int, tuple[int, Any]] = {}
        self.in_flight: deque[tuple[int, int, int]] = deque()

    def send(self, command: int, handle: bytes, offset: int, size: int, argument: int | bytes) -> None:
        number = self._client._async_request(self, command, handle, int64(offset), argument)
        self.in_flight.append((number, offset, size))

    def oldest_reply(self) -> bytes:
        """The data, if any. Raises what the server reported, EOFError at the end of a file."""
        number = self.in_flight.popleft()[0]
        while number not in self._replies:
            self._client._read_response()
        kind, message = self._replies.pop(number)
        if kind == CMD_STATUS:
            self._client._convert_status(message)
        return bytes(message.get_string()) if kind == CMD_DATA else b""

    def _async_response(self, kind: int, message: Any, number: int) -> None:
        """paramiko calls this with each reply."""
        self._replies[number] = kind, message


def read_range(client: Any, file: Any, offset: int, end: int, block: int) -> Chunks:
    requests, asked = _Requests(client), offset
    while offset < end:
        while asked < end and asked - offset < _BYTES_IN_FLIGHT:
            size = min(block, end - asked)
            requests.send(CMD_READ, file.handle, asked, size, size)
            asked += size
        wanted = requests.in_flight[0][2]
        try:
            data = requests.oldest_reply()
        except EOFError:
            return
        if not data:
            return
        yield data
        offset += len(data)
        if len(data) < wanted:  # a server may send less than was asked for
            requests, asked, block = _Requests(client), offset, len(data)


def write_from(client: Any, file: Any, offset: int, chunks: Iterable[bytes], block: int) -> None:
    requests = _Requests(client)

    def settle(down_to: int) -> None:
        while len(requests.in_flight) > down_to:
            start = requests.in_flight[0][1]
            try:
                requests.oldest_reply()
            except OSError:
                # Later writes may have succeeded. A resumed transfer must not find a hole.
                with contextlib.suppress(OSError):
                    file.truncate(start)
                raise

    for chunk in chunks:
        for start in range(0, len(chunk), block):
            data = chunk[start : start + block]
            requests.send(CMD_WRITE, file.handle, offset, len(data), data)
            offset += len(data)
            settle(_BYTES_IN_FLIGHT // block)
    settle(0)
