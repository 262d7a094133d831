"""Captures output at descriptors 1 and 2, by leading them through the relay. For Linux and macOS."""

from __future__ import annotations

import _socket
import array
import contextlib
import ctypes
import fcntl
import functools
import io
import itertools
import json
import os
import stat
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Sequence
from typing import Any

from rla.runtime.output import relay
from rla.text import notices, redaction

#: For the relay, which may itself be waiting for a reader. It delivers the rest even after the program has ended.
WAIT_SECONDS = 10.0

# The shell ends at once, so the relay is nobody's child. It inherits that these signals are ignored.
_DETACH = 'trap "" HUP INT QUIT TERM USR1 USR2 XCPU; "$@" &'
# An empty module stands in for `rla`, which would take several times as long to import.
_BOOTSTRAP = (
    "import sys; sys.modules['rla'] = rla = type(sys)('rla'); rla.__path__ = sys.argv[1:2]; "
    "from rla.runtime.output.relay import main; main(int(sys.argv[2]))"
)
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)
_C_LINE_BUFFERED = 1


def _copy(descriptor: int) -> int:
    """Never as 0, 1 or 2, which are free if the program was started without them."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)


def _moved(descriptor: int) -> int:
    try:
        return _copy(descriptor)
    finally:
        os.close(descriptor)


class _Socket(_socket.socket):
    def __del__(self) -> None:
        """It may be needed until the process ends. That is no leak to warn of."""
        self.detach()


def _socket_pair() -> list[_Socket]:
    pair = [_Socket(_socket.AF_UNIX, fileno=_moved(end.detach())) for end in _socket.socketpair()]
    for end in pair:
        end.settimeout(None)  # whatever default the program has set
    return pair


def _identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _open_pseudo_terminal(terminal: int) -> tuple[int, int]:
    source, sink = map(_moved, os.openpty())
    modes = termios.tcgetattr(terminal)
    modes[1] &= ~termios.OPOST  # the real terminal translates the newlines
    termios.tcsetattr(sink, termios.TCSANOW, modes)
    relay.copy_size(terminal, sink)
    # `less` reads its keys from stderr's terminal if it can open that, and else from the real one.
    with contextlib.suppress(OSError):
        os.fchmod(sink, 0o200)
    return source, sink


def _flush(stream: Any) -> None:
    # Any class may stand in `sys.stdout`, and a signal may have interrupted its write.
    with contextlib.suppress(Exception):
        stream.flush()


@functools.cache
def _c_stdout() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    library = ctypes.CDLL(None)
    return library, ctypes.c_void_p.in_dll(library, "__stdoutp" if sys.platform == "darwin" else "stdout")


def _flush_all() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        _flush(stream)
    with contextlib.suppress(ValueError):
        library, stdout = _c_stdout()
        library.fflush(stdout)


def _buffer_lines_in_c() -> None:
    """Or a crash takes the last lines of `printf` along."""
    if not getattr(sys.__stdout__, "write_through", False):  # `python -u` has switched C's buffer off
        with contextlib.suppress(ValueError):
            library, stdout = _c_stdout()
            library.setvbuf(stdout, None, _C_LINE_BUFFERED, ctypes.c_size_t(0))


def _python_streams(descriptors: Sequence[int]) -> list[io.TextIOWrapper]:
    found = []
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(OSError, ValueError):
            if isinstance(stream, io.TextIOWrapper) and stream.fileno() in descriptors and stream not in found:
                found.append(stream)
    return found


class _Detour:
    """A pipe or pseudo-terminal in place of one descriptor, or of both if they led to the same place."""

    def __init__(self, descriptors: Sequence[int]) -> None:
        self._descriptors = descriptors
        self.target = _copy(descriptors[0])
        self._target_identity = _identity(self.target)
        self.replaces_file = stat.S_ISREG(os.fstat(self.target).st_mode)
        # The program keeps the reading end too, so that its writes cannot fail if the relay dies.
        ends = _open_pseudo_terminal(self.target) if os.isatty(self.target) else map(_moved, os.pipe())
        self.source, self._sink = ends
        os.set_blocking(self.source, False)
        self.identity = _identity(self._sink)
        #: What the relay must know of a pseudo-terminal.
        self.terminal: list[object] = []
        if os.isatty(self._sink):
            self.terminal = [os.ttyname(self._sink), repr(termios.tcgetattr(self._sink)), os.getpgrp()]
        self._tie, self.relays_tie = _socket_pair()
        self._undo_streams = contextlib.ExitStack()
        self._watcher = threading.Thread(target=self._watch, name="rla-output", daemon=True)
        self._is_released = False
        self.is_undone = threading.Event()

    def begin(self) -> None:
        for stream in _python_streams(self._descriptors):
            self._adapt(stream)
        for descriptor in self._descriptors:
            os.dup2(self._sink, descriptor)
        os.close(self._sink)
        self.relays_tie.close()
        with contextlib.suppress(RuntimeError):  # the interpreter is shutting down, or is out of threads
            self._watcher.start()

    def release(self, is_relay_alive: bool) -> None:
        if not is_relay_alive and self._watcher.is_alive():
            self.is_undone.wait(WAIT_SECONDS)
            return
        self._is_released = True
        with contextlib.suppress(OSError):
            self._tie.shutdown(_socket.SHUT_RD)
        if self._watcher.ident is None:
            self._watch()
        else:
            self._watcher.join(WAIT_SECONDS)

    def close(self) -> None:
        """Unless the script has closed them, and their numbers now mean something else."""
        if self._has_target():
            os.close(self.target)
            os.close(self.source)
            self._tie.close()
        else:
            self._tie.detach()
        self._target_identity = None

    def sync(self, function: Callable[[int], None]) -> None:
        """A forked child no longer has the file."""
        if self._has_target():
            function(self.target)

    def _has_target(self) -> bool:
        return self._target_identity is not None and _identity(self.target) == self._target_identity

    def _adapt(self, stream: io.TextIOWrapper) -> None:
        if not (stream.line_buffering or stream.write_through):
            with contextlib.suppress(OSError, RuntimeError):
                stream.reconfigure(line_buffering=True)
                self._undo_streams.callback(stream.reconfigure, line_buffering=False)
        # A stream remembers that it could seek. `reconfigure`, or a new wrapper of its buffer, then asks where it is.
        if stream.seekable() and hasattr(stream.buffer, "__dict__"):
            vars(stream.buffer)["tell"] = self._tell
            self._undo_streams.callback(vars(stream.buffer).pop, "tell", None)

    def _tell(self) -> int:
        return os.lseek(self.target, 0, os.SEEK_CUR) if self._has_target() else 0

    def _undo(self) -> None:
        for descriptor in self._descriptors:
            # Otherwise the script has led it elsewhere since.
            if _identity(descriptor) == self.identity and self._has_target():
                os.dup2(self.target, descriptor)
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            self._undo_streams.close()
        self.is_undone.set()

    def _watch(self) -> None:
        """Once the reader is gone, the program is to find that out as it would without rla."""
        with contextlib.suppress(OSError):
            if not self._tie.recv(1) and not self._is_released:
                self._stand_in_for_relay()
        self._undo()
        self.close()

    def _stand_in_for_relay(self) -> None:
        with contextlib.suppress(OSError):
            relay.write_all(self.target, os.read(self.source, 1 << 20))
        self._undo()
        # Children still write here.
        os.set_blocking(self.source, True)
        while data := os.read(self.source, 1 << 16):
            relay.write_all(self.target, data)


class _Sync:
    """Stands in for `os.fsync` or `os.fdatasync`. Batch jobs call them on stdout, and a pipe refuses that."""

    def __init__(self, name: str, detours: Sequence[_Detour], drain: Callable[[], object]) -> None:
        self._name, self._detours, self._drain = name, detours, drain
        self._function = getattr(os, name)
        setattr(os, name, self)

    def __call__(self, fd: Any) -> None:
        try:
            self._function(fd)
        except OSError:
            place = _identity(fd if isinstance(fd, int) else fd.fileno())
            detour = next((each for each in self._detours if each.identity == place and each.replaces_file), None)
            if detour is None:
                raise
            self._drain()
            detour.sync(self._function)

    def remove(self) -> None:
        if getattr(os, self._name) is self:
            setattr(os, self._name, self._function)


class DescriptorCapture:
    """One relay serves all the runs of a process."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._detours: list[_Detour] = []
        self._syncs: list[_Sync] = []
        #: False once an order has found the relay gone.
        self._is_alive = True
        #: Whether the relay has had output, which an order must then not overtake or fall behind.
        self._has_output = False
        self._orders, theirs = _socket_pair()
        self._orders_identity = _identity(self._orders.fileno())
        try:
            subprocess.run(
                ["/bin/sh", "-c", _DETACH, "sh", sys.executable, "-ISBc", _BOOTSTRAP, _PACKAGE, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd="/",
                start_new_session=True,  # out of reach of a kill of the whole group
            )
        finally:
            theirs.close()
        self.learn()

    def learn(self) -> None:
        """Waits as long as it takes, since the next line may hold the secret."""
        self._order(["learn", list(redaction.known_texts())], seconds=None if self._detours else 0)

    def keep_early(self, is_wanted: bool) -> None:
        self._order(["keep_early", is_wanted])

    def open(self, file: int, descriptor: int) -> None:
        _flush_all()
        self._order(["open", file], [descriptor])
        os.close(descriptor)

    def close(self, file: int, last_words: str) -> int:
        _flush_all()
        answer = self._order(["close", file, last_words])
        if not self._is_alive:
            notices.warn("the process that writes output.log has died, so the file lacks what was printed since.")
        return answer or 0

    def attach(self) -> None:
        """Takes the descriptors that it does not have yet."""
        taken = {detour.identity for detour in self._detours if not detour.is_undone.is_set()}
        places: dict[object, list[int]] = {}
        for descriptor in (1, 2):
            place = _identity(descriptor)
            # One that is not inheritable was closed, and some file of the program's has got its number.
            if place and place not in taken and os.get_inheritable(descriptor):
                places.setdefault(place, []).append(descriptor)
        _flush_all()
        for descriptors in places.values():
            try:
                detour = _Detour(descriptors)
            except termios.error as error:
                raise OSError(*error.args) from None
            given = [detour.source, detour.target, detour.relays_tie.fileno()]
            self._order(["attach", next(self._numbers), detour.terminal], given, seconds=0)
            detour.begin()
            self._detours.append(detour)
            if 1 in descriptors:
                _buffer_lines_in_c()
        self._has_output = True
        if not self._syncs and any(detour.replaces_file for detour in self._detours):
            names = [name for name in ("fsync", "fdatasync") if hasattr(os, name)]
            self._syncs = [_Sync(name, self._detours, self.drain) for name in names]

    def drain(self, seconds: float = WAIT_SECONDS) -> bool:
        """Waits until what was written has arrived. False if it is still on its way."""
        return self._order(["drain"], seconds=seconds) is not None or not self._is_alive

    def release(self) -> None:
        _flush_all()
        # Or what is printed next would overtake the rest.
        if self.drain():
            detours, self._detours = self._detours, []
            for detour in detours:
                detour.release(self._is_alive)
            while self._syncs:
                self._syncs.pop().remove()

    def forget(self) -> None:
        """In a forked child, which goes on writing to the relay."""
        for detour in self._detours:
            detour.close()
        if self._has_orders():
            self._orders.close()
        self._orders.detach()

    def is_usable(self) -> bool:
        self.drain()
        return self._is_alive

    def _has_orders(self) -> bool:
        return _identity(self._orders.fileno()) == self._orders_identity

    def _order(
        self, words: list[Any], descriptors: Sequence[int] = (), seconds: float | None = WAIT_SECONDS
    ) -> int | None:
        """None if no answer came. Each has a socket of its own, since a signal handler may give an order too."""
        self._is_alive = self._is_alive and self._has_orders()
        if not self._is_alive:
            return None
        body = json.dumps(words).encode()
        message = len(body).to_bytes(relay.LENGTH_BYTES, "big") + body
        mine, theirs = _socket_pair()
        try:
            with self._lock, contextlib.closing(theirs):
                rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", [theirs.fileno(), *descriptors]))
                if rest := message[self._orders.sendmsg([message], [rights], _NO_SIGPIPE) :]:
                    self._orders.sendall(rest, _NO_SIGPIPE)
            if seconds == 0 or not self._has_output:
                return None  # so a start does not wait for the relay's own
            mine.settimeout(seconds)
            if answer := mine.recv(1):
                return answer[0]
            self._is_alive = False
        except TimeoutError:
            pass
        except OSError:
            self._is_alive = False
        finally:
            mine.close()
        return None
