"""ssh or a proxy command, as a process that cannot prompt and does not outlive this one. POSIX only."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Sequence

from rla.runtime.process import END_SIGNALS, after_fork, blocking

# A scheduler signals every process of a job, and the last push comes after that.
_IGNORING_SIGNALS = "trap '' HUP INT TERM USR1 USR2; exec \"$@\""
# Its input ends when this process does, by whatever cause. ssh alone would go on waiting for a stalled server.
_GUARD = "trap '' HUP INT TERM USR1 USR2; read line; kill -s KILL -- -$1"
# Without a terminal, ssh would ask in a window.
_FOR_WINDOWS = ("DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS")
_KEPT_BYTES = 4096

_running: set[Child] = set()


class Child:
    """`socket` is its input and output. In a session of its own, it has no terminal and is out of Ctrl-C's reach."""

    def __init__(self, command: Sequence[str]) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in _FOR_WINDOWS}
        self.socket, theirs = socket.socketpair()
        self._errors, errors = socket.socketpair()
        self._lifeline, lifeline = socket.socketpair()
        self._last_errors = b""
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        _running.add(self)
        # Through a master, ssh sets handlers even for signals that are ignored. But it inherits that they are blocked.
        with theirs, errors, lifeline, blocking(END_SIGNALS):
            # A script's `setdefaulttimeout` would make them non-blocking.
            for end in (self.socket, theirs, self._errors, errors, lifeline):
                end.setblocking(True)
            try:
                pid = self._start(
                    [_IGNORING_SIGNALS, "sh", *command],
                    (theirs.fileno(), theirs.fileno(), errors.fileno()),
                    environment | {"SSH_ASKPASS_REQUIRE": "never"},
                )
                self._start([_GUARD, "sh", str(pid)], (lifeline.fileno(), subprocess.DEVNULL, subprocess.DEVNULL), {})
            except BaseException:
                self.close()
                self._errors.close()
                raise
        self._listener = threading.Thread(target=self._listen, name="rla-sync", daemon=True)
        self._listener.start()

    def close(self) -> None:
        """Kills it, with whatever it has started."""
        with self._lock:
            for process in self._processes:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
            while self._processes:
                self._processes.pop().wait()
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
            self.socket.close()
            self._lifeline.close()
            _running.discard(self)

    def last_words(self) -> str:
        """Closes it, and returns the end of its stderr."""
        # ssh closes its output a moment before it says why.
        self._listener.join(0.5)
        self.close()
        self._listener.join(0.5)
        return self._last_errors.decode(errors="replace")

    def _start(self, script: list[str], files: tuple[int, int, int], environment: dict[str, str]) -> int:
        stdin, stdout, stderr = files
        process = subprocess.Popen(
            ["/bin/sh", "-c", *script],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=environment,
            start_new_session=True,
        )
        self._processes.append(process)
        return process.pid

    def _listen(self) -> None:
        with self._errors, contextlib.suppress(OSError):
            while data := self._errors.recv(_KEPT_BYTES):
                self._last_errors = (self._last_errors + data)[-_KEPT_BYTES:]

    def _disown(self) -> None:
        self._lock = threading.Lock()
        for process in self._processes:
            process.poll()  # finds that it is no child of this process, and so does not warn of it later
        self._processes.clear()
        for end in (self.socket, self._errors, self._lifeline):
            end.close()


def output_of(command: Sequence[str], timeout: float) -> tuple[str, str]:
    """What a command printed, and the end of its stderr if that is nothing. Raises TimeoutError."""
    with contextlib.closing(Child(command)) as child:
        child.socket.settimeout(timeout)
        with child.socket.makefile("rb") as file:
            output = os.fsdecode(file.read())
        if output:
            return output, ""
        return "", child.last_words()


def _disown_all() -> None:
    """A forked process must neither end its parent's children nor keep them alive."""
    while _running:
        _running.pop()._disown()


after_fork(_disown_all)
