"""Hangs up on a server that goes silent while an answer is due.

paramiko's own timeouts miss several waits, such as a full send buffer. Closing the socket ends them all.
"""

from __future__ import annotations

import contextlib
import io
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

_READ_AHEAD_BYTES = 1 << 19


class WatchedSocket:
    """Stands in for the socket, or proxy process, under an SSH connection."""

    def __init__(self, inner: Any, timeout: float) -> None:
        self.has_timed_out = False
        self._inner = inner
        self._timeout = timeout
        self._read_ahead = io.BytesIO()
        self._last_traffic = time.monotonic()
        self._waiting: set[object] = set()
        self._has_closed = threading.Event()
        threading.Thread(target=self._watch, name="rla-sync-watchdog", daemon=True).start()

    @contextlib.contextmanager
    def expecting(self) -> Iterator[None]:
        token = object()
        if not self._waiting:
            self._last_traffic = time.monotonic()
        self._waiting.add(token)
        try:
            yield
        finally:
            self._waiting.discard(token)

    def send(self, data: bytes) -> int:
        sent: int = self._inner.send(data)
        self._last_traffic = time.monotonic()
        return sent

    def recv(self, size: int) -> bytes:
        # paramiko reads each packet in two small calls, and each system call hands over the GIL.
        if data := self._read_ahead.read(size):
            return data
        # A proxy process's `recv` would wait for all that is asked.
        self._read_ahead = io.BytesIO(
            self._inner.recv(_READ_AHEAD_BYTES if isinstance(self._inner, socket.socket) else size)
        )
        self._last_traffic = time.monotonic()
        return self._read_ahead.read(size)

    def settimeout(self, seconds: float) -> None:
        self._inner.settimeout(seconds)

    @property
    def _closed(self) -> bool:
        """paramiko asks a socket for this."""
        return self._has_closed.is_set()

    def close(self) -> None:
        self._has_closed.set()
        with contextlib.suppress(OSError, AttributeError):
            self._inner.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError):
            self._inner.close()

    def _watch(self) -> None:
        while not self._has_closed.wait(min(self._timeout / 4, 1)):
            if self._waiting and time.monotonic() - self._last_traffic > self._timeout:
                self.has_timed_out = True
                self.close()
