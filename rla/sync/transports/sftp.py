"""SFTP. Threads share one channel, so there is one sign-in. Reads and writes have many requests in flight."""

from __future__ import annotations

import contextlib
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator

from rla.errors import SyncError
from rla.sync.transports.base import Chunks, Entry, ServerTransport, check_count, check_name
from rla.sync.transports.sftp_client import (
    CREATE,
    FOR_READING,
    FOR_WRITING,
    HAS_SIZE,
    HAS_TIMES,
    TRUNCATE,
    Attributes,
    Packet,
    Pending,
    SftpClient,
    string,
    uint32,
    uint64,
)

#: Every server takes requests of this size.
SAFE_BLOCK_BYTES = 32768
_MAX_BLOCK_BYTES = 1 << 18
_BYTES_IN_FLIGHT = 2 << 20
# Below this, asking for the server's limits costs more than larger requests save.
_LARGE_BYTES = 1 << 20
_NO_ATTRIBUTES = uint32(0)


class SftpTransport(ServerTransport):
    parallelism = 8

    def __init__(self, client: SftpClient, root: str) -> None:
        super().__init__(root)
        self._client = client
        self._has_posix_rename = True
        self._largest_block: int | None = None

    def _list(self, folder: str) -> dict[str, Entry]:
        entries = {}
        with self._client.opened(Packet.OPENDIR, self._path(folder)) as handle:
            for count, (name, attributes) in enumerate(self._listing(handle), 1):
                check_count(count, folder)
                try:
                    entries[check_name(name.decode(), folder)] = _entry(attributes)
                except UnicodeDecodeError:
                    raise SyncError(f"A name in {folder} on the remote is not UTF-8. Rename it there.") from None
        return entries

    def _stat(self, path: str) -> Entry:
        return _entry(self._attributes(Packet.LSTAT, self._path(path)))

    def _read(self, path: str, offset: int, size: int | None) -> Chunks:
        with self._client.opened(Packet.OPEN, self._path(path), uint32(FOR_READING), _NO_ATTRIBUTES) as handle:
            if size is None:
                size = (self._attributes(Packet.FSTAT, handle).size or 0) - offset
            yield from self._read_range(handle, offset, offset + size)

    def _write(self, path: str, offset: int, chunks: Iterable[bytes]) -> None:
        flags = FOR_WRITING if offset else FOR_WRITING | CREATE | TRUNCATE
        request = (self._path(path), uint32(flags), _NO_ATTRIBUTES)
        with self._client.opened(Packet.OPEN, *request, is_written=True) as handle:
            self._write_from(handle, offset, chunks)

    def make_directory(self, folder: str) -> None:
        self._client.call(Packet.MKDIR, self._path(folder), _NO_ATTRIBUTES)

    def check_directory(self, folder: str) -> None:
        if not stat.S_ISDIR(self._attributes(Packet.STAT, self._path(folder)).mode):
            raise FileNotFoundError(folder)

    def rename(self, source: str, target: str) -> None:
        paths = self._path(source), self._path(target)
        if self._has_posix_rename:
            try:
                self._client.call(Packet.EXTENDED, string("posix-rename@openssh.com"), *paths)
                return
            except (SyncError, FileNotFoundError):
                raise
            except OSError:
                pass
        self._client.call(Packet.RENAME, *paths)
        # Only now is it known that the extension was at fault, and not these paths.
        self._has_posix_rename = False

    def remove(self, path: str) -> None:
        self._client.call(Packet.REMOVE, self._path(path))

    def remove_directory(self, folder: str) -> None:
        self._client.call(Packet.RMDIR, self._path(folder))

    def set_stamp(self, path: str, stamp: int) -> None:
        with contextlib.suppress(OSError):
            self._client.call(Packet.SETSTAT, self._path(path), uint32(HAS_TIMES, stamp, stamp))

    def close(self) -> None:
        self._client.close()

    def _path(self, path: str) -> bytes:
        return string(self._full(path))

    def _attributes(self, kind: Packet, subject: bytes) -> Attributes:
        return self._client.call(kind, subject, expect=Packet.ATTRS).attributes()

    def _listing(self, handle: bytes) -> Iterator[tuple[bytes, Attributes]]:
        while True:
            try:
                reply = self._client.call(Packet.READDIR, handle, expect=Packet.NAME)
            except EOFError:
                return
            for _ in range(reply.uint32()):
                name = reply.string()
                reply.string()  # the line that `ls -l` would print
                attributes = reply.attributes()
                if name not in (b".", b".."):
                    yield name, attributes

    def _read_range(self, handle: bytes, offset: int, end: int) -> Chunks:
        block = self._large_block() if end - offset >= _LARGE_BYTES else SAFE_BLOCK_BYTES
        in_flight: deque[tuple[Pending, int]] = deque()
        asked, is_first_short = offset, True
        while offset < end:
            while asked < end and asked - offset < _BYTES_IN_FLIGHT:
                size = min(block, end - asked)
                in_flight.append((self._client.send(Packet.READ, handle, uint64(asked), uint32(size)), size))
                asked += size
            pending, wanted = in_flight.popleft()
            try:
                data = self._client.wait(pending, Packet.DATA).string()
            except EOFError:
                return
            if not data:
                return
            yield data
            offset += len(data)
            if len(data) != wanted:  # a server may send less than was asked for
                in_flight.clear()
                # Mostly the file has ended, and blocks as small as its rest would be thousands of requests.
                asked, block = offset, max(len(data), SAFE_BLOCK_BYTES) if is_first_short else len(data)
                is_first_short = False

    def _write_from(self, handle: bytes, offset: int, chunks: Iterable[bytes]) -> None:
        in_flight: deque[tuple[Pending, int]] = deque()
        first, began = offset, time.monotonic()
        for chunk in chunks:
            # Only a finished write is answered, so on a slow link a large one would look like a silent server.
            confirmed = offset - first - _BYTES_IN_FLIGHT
            is_fast = confirmed > _LARGE_BYTES * (time.monotonic() - began)
            block = self._large_block() if is_fast else SAFE_BLOCK_BYTES
            for start in range(0, len(chunk), block):
                data = memoryview(chunk)[start : start + block]
                pending = self._client.send(Packet.WRITE, handle, uint64(offset), uint32(len(data)), data)
                in_flight.append((pending, offset))
                offset += len(data)
                while offset - in_flight[0][1] > _BYTES_IN_FLIGHT:
                    self._confirm_write(handle, *in_flight.popleft())
        for pending, start in in_flight:
            self._confirm_write(handle, pending, start)

    def _confirm_write(self, handle: bytes, pending: Pending, start: int) -> None:
        try:
            self._client.wait(pending)
        except OSError:
            # Later writes may have succeeded. A resumed transfer must not find a hole.
            with contextlib.suppress(OSError):
                self._client.call(Packet.FSETSTAT, handle, uint32(HAS_SIZE), uint64(start))
            raise

    def _large_block(self) -> int:
        if self._largest_block is None:
            self._largest_block = self._ask_for_limit()
        return self._largest_block

    def _ask_for_limit(self) -> int:
        try:
            reply = self._client.call(Packet.EXTENDED, string("limits@openssh.com"), expect=Packet.EXTENDED_REPLY)
        except OSError:
            return SAFE_BLOCK_BYTES
        _, read, write = (reply.uint64() for _ in range(3))
        if not (read and write):
            return SAFE_BLOCK_BYTES
        return max(min(read, write, _MAX_BLOCK_BYTES), 1024)


def _entry(attributes: Attributes) -> Entry:
    if stat.S_ISREG(attributes.mode):
        return Entry("file", attributes.size or 0, attributes.modified)
    if stat.S_ISDIR(attributes.mode):
        return Entry("directory", 0, attributes.modified)
    return Entry("other")
