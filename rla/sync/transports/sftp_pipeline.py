"""Reads and writes an open SFTP file with many requests in flight.

paramiko's own pipelining drops the replies to writes, so a full disk would go unnoticed, and its prefetch
may hold a whole file in memory, as its listing does a folder of any size.
These use the private methods that all three are built on.
"""

from __future__ import annotations

import contextlib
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

from rla.sync.transports.base import Chunks

#: Every server takes requests of this size.
SAFE_BLOCK_BYTES = 32768
# More is slower: paramiko moves its whole receive buffer on every read.
_BYTES_IN_FLIGHT = 2 << 20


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
        self.in_flight.append(
            (self._client._async_request(self, command, handle, int64(offset), argument), offset, size)
        )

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
