"""Version 3 of the SFTP protocol (draft-ietf-secsh-filexfer-02), over any stream of bytes.

Any number of threads share a client, and each may have many requests in flight. paramiko's client allows neither: it
drops the replies to pipelined writes and the errors of a close, so a full disk would go unnoticed.
"""

from __future__ import annotations

import contextlib
import errno
import io
import itertools
import struct
import threading
from collections.abc import Iterator
from enum import IntEnum
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

from rla.errors import SyncError
from rla.sync.remote import Remote
from rla.sync.transports.ssh_errors import NoSftpError, silence
from rla.sync.transports.watchdog import Watchdog

#: Flags of an OPEN request.
FOR_READING, FOR_WRITING, CREATE, TRUNCATE = 0x1, 0x2, 0x8, 0x10
#: Flags that say which attributes follow.
HAS_SIZE, HAS_OWNER, HAS_MODE, HAS_TIMES, HAS_EXTENSIONS = 0x1, 0x2, 0x4, 0x8, 0x80000000

_VERSION = 3
# Text, read as a length, is always more.
_MAX_PACKET_BYTES = 1 << 24
_OK, _END_OF_FILE = 0, 1
_ERROR_NUMBERS = {2: errno.ENOENT, 3: errno.EACCES}


class Packet(IntEnum):
    INIT = 1
    VERSION = 2
    OPEN = 3
    CLOSE = 4
    READ = 5
    WRITE = 6
    LSTAT = 7
    FSTAT = 8
    SETSTAT = 9
    FSETSTAT = 10
    OPENDIR = 11
    READDIR = 12
    REMOVE = 13
    MKDIR = 14
    RMDIR = 15
    STAT = 17
    RENAME = 18
    STATUS = 101
    HANDLE = 102
    DATA = 103
    NAME = 104
    ATTRS = 105
    EXTENDED = 200
    EXTENDED_REPLY = 201


class Channel(Protocol):
    """An SSH channel with the server's SFTP subsystem at its other end."""

    @property
    def watchdog(self) -> Watchdog: ...

    def send(self, data: memoryview) -> int: ...

    def recv_into(self, buffer: memoryview) -> int: ...

    def close(self) -> None:
        """Ends a `send` or `recv_into` in another thread."""

    def failure(self) -> SyncError:
        """Why it broke. Closes it."""


class Attributes(NamedTuple):
    size: int | None
    mode: int
    modified: int


def uint32(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}I", *numbers)


def uint64(number: int) -> bytes:
    return struct.pack(">Q", number)


def string(value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return uint32(len(data)) + data


class Fields:
    """Reads a reply from front to back."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def uint32(self) -> int:
        return int.from_bytes(self._take(4), "big")

    def uint64(self) -> int:
        return int.from_bytes(self._take(8), "big")

    def string(self) -> bytes:
        return self._take(self.uint32())

    def attributes(self) -> Attributes:
        flags = self.uint32()
        size, mode, modified = None, 0, 0
        if flags & HAS_SIZE:
            size = self.uint64()
        if flags & HAS_OWNER:
            self._take(8)
        if flags & HAS_MODE:
            mode = self.uint32()
        if flags & HAS_TIMES:
            self.uint32()  # the time of the last access
            modified = self.uint32()
        if flags & HAS_EXTENSIONS:
            for _ in range(2 * self.uint32()):
                self.string()
        return Attributes(size, mode, modified)

    def is_at_end(self) -> bool:
        return self._position == len(self._data)

    def _take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise SyncError("The SFTP server sent a reply that is cut short. Tell its administrator.")
        return self._data[start : self._position]


#: Where a reply's type and fields arrive, or None if the connection is lost.
Pending = SimpleQueue[tuple[int, bytes] | None]


class SftpClient:
    """A refused request is an OSError, and the end of a file or listing an EOFError."""

    def __init__(self, channel: Channel, remote: Remote) -> None:
        self._channel, self._remote = channel, remote
        self._watchdog = channel.watchdog
        self._input = io.BufferedReader(_Input(channel), 1 << 16)
        self._numbers = itertools.count()
        self._pending: dict[int, Pending] = {}
        self._sending = threading.Lock()
        self._is_lost = False
        try:
            self._greet()
        except BaseException:
            channel.close()
            raise
        threading.Thread(target=self._deliver_replies, name="rla-sync", daemon=True).start()

    def call(self, kind: Packet, *fields: bytes, expect: Packet = Packet.STATUS) -> Fields:
        return self.wait(self.send(kind, *fields), expect)

    def send(self, kind: Packet, *fields: bytes | memoryview) -> Pending:
        number = next(self._numbers) % (1 << 32)
        pending: Pending = SimpleQueue()
        self._pending[number] = pending
        if self._is_lost:
            raise self._failure()
        header = struct.pack(">IBI", 5 + sum(map(len, fields)), kind, number)
        self._send_all(b"".join([header, *fields]))
        return pending

    def wait(self, pending: Pending, expect: Packet = Packet.STATUS) -> Fields:
        with self._watchdog.expecting():
            reply = pending.get()
        if reply is None:
            raise self._failure()
        kind, fields = reply[0], Fields(reply[1])
        if kind == Packet.STATUS:
            _check_status(fields)
        if kind != expect:
            raise SyncError(
                f"The SFTP server {self._remote.host} sent the wrong kind of reply. Tell its administrator."
            )
        return fields

    @contextlib.contextmanager
    def opened(self, kind: Packet, *fields: bytes, is_written: bool = False) -> Iterator[bytes]:
        """The handle of a file or folder, as a field. Only after a write does the server's answer to a close matter."""
        handle = string(self.call(kind, *fields, expect=Packet.HANDLE).string())
        try:
            yield handle
        except BaseException as error:
            # After Ctrl-C, a stalled server must not hold up the exit.
            if not isinstance(error, KeyboardInterrupt):
                with contextlib.suppress(SyncError):
                    self.send(Packet.CLOSE, handle)
            raise
        closing = self.send(Packet.CLOSE, handle)
        if is_written:
            self.wait(closing)

    def close(self) -> None:
        self._channel.close()

    def _greet(self) -> None:
        self._send_all(struct.pack(">IBI", 5, Packet.INIT, _VERSION))
        try:
            with self._watchdog.expecting():
                kind, _, _ = self._read_packet()
        except (OSError, EOFError):
            raise self._failure() from None
        except ValueError:
            kind = None
        if kind != Packet.VERSION:
            # The text is not quoted, since it may be anything that the user's shell knows.
            raise NoSftpError(
                f"{self._remote.host} prints text at login, and that breaks SFTP. The usual cause is a login script "
                "there, such as ~/.bashrc. Make it print only in interactive shells, "
                "so that `ssh HOST true` prints nothing."
            )

    def _send_all(self, packet: bytes) -> None:
        rest = memoryview(packet)
        with self._watchdog.expecting(), self._sending:
            try:
                while rest:
                    rest = rest[self._channel.send(rest) :]
            except (OSError, EOFError):
                raise self._failure() from None
            except BaseException:
                self.close()  # the server would take the next packet for the rest of this one
                raise

    def _read_packet(self) -> tuple[int, int, bytes]:
        """Its type, number and fields. Raises ValueError for what is no packet."""
        size = int.from_bytes(self._read(4), "big")
        if not 5 <= size < _MAX_PACKET_BYTES:
            raise ValueError(size)
        kind, number = struct.unpack(">BI", self._read(5))
        return kind, number, self._read(size - 5)

    def _read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _deliver_replies(self) -> None:
        try:
            with contextlib.suppress(OSError, EOFError, ValueError, KeyError):
                while True:
                    kind, number, fields = self._read_packet()
                    self._pending.pop(number).put((kind, fields))
        finally:
            self._is_lost = True
            while self._pending:
                self._pending.popitem()[1].put(None)

    def _failure(self) -> SyncError:
        if self._watchdog.has_timed_out:
            return silence(self._remote)
        return self._channel.failure()


class _Input(io.RawIOBase):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._channel.recv_into(buffer)
        self._channel.watchdog.note_traffic()
        return size


def _check_status(fields: Fields) -> None:
    code = fields.uint32()
    if code == _OK:
        return
    if code == _END_OF_FILE:
        raise EOFError
    text = f"SFTP error {code}"
    if not fields.is_at_end():  # some servers give only the code
        text = fields.string().decode(errors="replace") or text
    if code in _ERROR_NUMBERS:
        raise OSError(_ERROR_NUMBERS[code], text)
    raise OSError(text)
