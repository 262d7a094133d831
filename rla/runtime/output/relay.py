"""The relay: a small process that passes a program's output on to where it went before, and transcribes it.

A thread could not do this. Native code that prints while it holds the GIL would fill the pipe and wait for good, and a
kill would take the last lines along. The relay ends when the program is gone and nobody can write to it any more.

An order comes on a socket, as its length and a JSON list. Descriptors come with it, the first being for the answer.
"""

from __future__ import annotations

import _socket
import contextlib
import fcntl
import json
import os
import select
import stat
import termios
import threading
import time
from _signal import SIGWINCH  # type: ignore[import-not-found]
from collections.abc import Sequence
from typing import Any

from rla.runtime.output.transcript import Transcript
from rla.text import redaction

LENGTH_BYTES = 4

_BLOCK_BYTES = 1 << 16
#: More than a pipe holds. A child that never stops printing must not keep an answer waiting.
_MAX_DRAINED_BYTES = 1 << 20
_TICK_SECONDS = 0.1
#: While lines come faster than this, they are gathered. To wake the relay costs the writer more than the write.
_GATHER_SECONDS = 0.001
_FEW_BYTES = 2048


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def copy_size(terminal: int, pseudo_terminal: int) -> bool:
    """True if it has changed."""
    size, earlier = (fcntl.ioctl(each, termios.TIOCGWINSZ, bytes(8)) for each in (terminal, pseudo_terminal))
    if size != earlier:
        fcntl.ioctl(pseudo_terminal, termios.TIOCSWINSZ, size)
    return size != earlier


def _is_read_by_pager(path: str) -> bool:
    """Other programs take their keys from stdin. `more` reads stderr, and `less` opens stderr's terminal anew."""
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
            for link in links:
                if os.readlink(link) == path:
                    is_read_only = not link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                    if is_read_only or os.readlink(f"/proc/{pid}/exe").endswith("/more"):
                        return True
    return False


class _Terminal:
    """Keeps a pseudo-terminal and the real one alike."""

    def __init__(self, pseudo: int, real: int, path: str, modes: str, group: int) -> None:
        self._pseudo, self._real = pseudo, real
        #: The pseudo-terminal's path, and the `repr` of its modes. They may have changed before the relay was up.
        self._path, self._modes = path, modes
        #: The program's process group.
        self._group = group
        self.may_want_keys = False

    def mirror(self) -> None:
        with contextlib.suppress(OSError, termios.error):
            modes = termios.tcgetattr(self._pseudo)
            if repr(modes) != self._modes:
                # curses sets the keyboard's modes through stdout.
                self._modes = repr(modes)
                modes[1] |= termios.tcgetattr(self._real)[1] & termios.OPOST
                termios.tcsetattr(self._real, termios.TCSANOW, modes)
                self.may_want_keys = not modes[3] & termios.ICANON
            if copy_size(self._real, self._pseudo):
                # The terminal's own signal came before the new size could be seen.
                os.killpg(self._group, SIGWINCH)

    def pass_keys(self) -> None:
        self.may_want_keys = False
        with contextlib.suppress(OSError):
            if _is_read_by_pager(self._path) and (keys := os.read(self._real, _FEW_BYTES)):
                os.write(self._pseudo, keys)
                self.may_want_keys = True


class _Channel:
    """One pipe or pseudo-terminal. Each has a thread, so that a reader who pauses holds up only its own."""

    def __init__(self, transcript: Transcript, number: int, terminal: list[Any], descriptors: Sequence[int]) -> None:
        self._transcript = transcript
        self._number = number
        #: The tie is a socket. A byte on it tells the program that the reader is gone, and its end that it has let go.
        self._source, self._target, self._tie = descriptors
        self._terminal = _Terminal(self._source, self._target, *terminal) if terminal else None
        self._lock = threading.Lock()
        self._has_reader = True
        self.is_open = True

    def run(self) -> None:
        try:
            self._serve()
            self._close()
        except BaseException:
            # The program would wait on a full pipe. Once the whole relay is gone, it takes over.
            os._exit(1)

    def drain(self) -> None:
        left = _MAX_DRAINED_BYTES
        while left > 0 and (count := self._pass_on()):
            left -= count

    def _serve(self) -> None:
        watched, terminal = [self._source, self._tie], self._terminal
        while self.is_open and (self._has_reader or self._tie in watched):
            keyboard = [self._target] if terminal and terminal.may_want_keys else []
            began = time.monotonic()
            ready = select.select(watched + keyboard, [], [], _TICK_SECONDS if terminal else 1)[0]
            is_busy = time.monotonic() - began < _GATHER_SECONDS
            if self._tie in ready:
                watched.remove(self._tie)
            if terminal and self._target in ready:
                terminal.pass_keys()
            if self._pass_on() < _FEW_BYTES and is_busy:
                time.sleep(_GATHER_SECONDS)

    def _close(self) -> None:
        self.drain()
        with self._lock:
            self.is_open = False
            # First, since whoever sees the output end may go on to read the file.
            self._transcript.end_stream(self._number)
            self._tell_program()
            for descriptor in (self._source, self._target, self._tie):
                with contextlib.suppress(OSError):
                    os.close(descriptor)

    def _pass_on(self) -> int:
        with self._lock:
            if not self.is_open:
                return 0
            data = self._read()
            if self._terminal:
                self._terminal.mirror()
            if data and self._has_reader:
                self._write(data)
            self._transcript.feed(self._number, data)
            return len(data)

    def _read(self) -> bytes:
        try:
            data = os.read(self._source, _BLOCK_BYTES)
        except BlockingIOError:
            return b""
        except OSError:  # how a pseudo-terminal ends
            data = b""
        self.is_open = bool(data)
        return data

    def _write(self, data: bytes) -> None:
        try:
            write_all(self._target, data)
        except OSError as error:
            # A full disk may have room again.
            if isinstance(error, ConnectionError) or self._terminal:
                self._has_reader = False
                self._tell_program()

    def _tell_program(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self._tie, b"!")


class _Relay:
    """Its public methods are the orders."""

    def __init__(self) -> None:
        self._transcript = Transcript()
        self._channels: list[_Channel] = []

    def attach(self, number: int, terminal: list[Any], *descriptors: int) -> None:
        channel = _Channel(self._transcript, number, terminal, descriptors)
        self._channels = [*(other for other in self._channels if other.is_open), channel]
        threading.Thread(target=channel.run).start()

    def learn(self, secrets: list[str]) -> None:
        redaction.adopt(secrets)

    def drain(self) -> None:
        for channel in self._channels:
            channel.drain()

    def keep_early(self, is_wanted: bool) -> None:
        self.drain()
        self._transcript.keep_early(is_wanted)

    def open(self, file: int, descriptor: int) -> None:
        self.drain()
        self._transcript.open(file, descriptor)

    def close(self, file: int, last_words: str) -> int:
        self.drain()
        return self._transcript.close(file, last_words)

    def close_all(self) -> None:
        self.drain()
        self._transcript.close_all()


def _receive(orders: _socket.socket, count: int, descriptors: list[int]) -> bytes:
    data = b""
    while len(data) < count:
        part, extras, _, _ = orders.recvmsg(count - len(data), _socket.CMSG_SPACE(64))
        if not part:
            raise EOFError
        data += part
        for _, _, packed in extras:
            descriptors += memoryview(packed).cast("i")
    return data


def _obey_next(relay: _Relay, orders: _socket.socket) -> None:
    descriptors: list[int] = []
    length = int.from_bytes(_receive(orders, LENGTH_BYTES, descriptors), "big")
    name, *arguments = json.loads(_receive(orders, length, descriptors))
    answer_to, *given = descriptors
    answer = getattr(relay, name)(*arguments, *given)
    with contextlib.suppress(OSError):  # nobody may be waiting for it
        os.write(answer_to, bytes([answer or 0]))
    os.close(answer_to)


def main(descriptor: int) -> None:
    relay, orders = _Relay(), _socket.socket(fileno=descriptor)
    try:
        while True:
            _obey_next(relay, orders)
    except (EOFError, ConnectionError):
        # The program has ended, or has become another. What its orphans print is only passed on.
        relay.close_all()
    except BaseException:
        os._exit(1)
