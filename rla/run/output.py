"""`output.log`: what the process prints goes to the file of each open run. Descriptors are global, and so is this."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from rla.metrics.text_log import OUTPUT_FILE
from rla.run.status import format_error
from rla.runtime import process
from rla.snapshot.environment import learn_environment
from rla.text import notices, redaction
from rla.text.redaction.commands import secrets_of

if TYPE_CHECKING:
    from rla.runtime.output.descriptors import DescriptorCapture
    from rla.runtime.output.streams import StreamCapture

#: Programs that take Python's output before it reaches a descriptor, and lead the descriptors elsewhere themselves.
_HOSTS = ("_pytest", "ipykernel", "idlelib", "marimo")
#: A signal that ends the process waits no longer. The relay goes on without it.
_SECONDS_TO_DRAIN = 2.0
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


def _can_use_relay() -> bool:
    if os.name != "posix" or not sys.executable or hasattr(sys, "frozen") or not os.path.exists("/bin/sh"):
        return False
    if os.getpid() == 1:
        return False  # the relay would be its child, and would die with it before a crash's last words are passed on
    return not any(type(stream).__module__.partition(".")[0] in _HOSTS for stream in (sys.stdout, sys.stderr))


class _Output:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        #: It is kept between runs.
        self._relay: DescriptorCapture | None = None
        self._capture: DescriptorCapture | StreamCapture | None = None
        self._files: set[int] = set()
        #: After `start_early`, capturing goes on while no run is open.
        self._outlasts_runs = False
        #: The file of the run that ended last, while it takes what follows.
        self._last_file: int | None = None

    def start_early(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._capture is None:
                self._capture = capture = self._choose()
                self._outlasts_runs = True
                capture.keep_early(True)
                capture.attach()

    def stop_early(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if not (self._outlasts_runs and self._capture):
                return
            self._outlasts_runs = False
            self._capture.keep_early(False)
            self._close_last_file(self._capture)
            self._release_if_idle(self._capture)

    def open(self, path: Path) -> int:
        with self._lock:
            capture = self._capture = self._capture or self._choose()
            file = next(self._numbers)
            try:
                capture.open(file, os.open(path, _FLAGS, 0o666))
                self._close_last_file(capture)
                capture.attach()
            except OSError:
                capture.close(file, "")
                self._release_if_idle(capture)
                raise
            self._files.add(file)
            return file

    def close(self, file: int, traceback: str, may_go_on: bool) -> int:
        with self._lock:
            capture = self._capture
            if capture is None or file not in self._files:
                return 0
            self._files.remove(file)
            if self._outlasts_runs and may_go_on and not self._files:
                self._last_file = file
                self.drain(_SECONDS_TO_DRAIN)
                return 0
            try:
                return capture.close(file, traceback)
            finally:
                self._release_if_idle(capture)

    def learn(self) -> None:
        if self._relay:
            with contextlib.suppress(OSError):
                self._relay.learn()

    def drain(self, seconds: float) -> None:
        if self._relay:
            with contextlib.suppress(OSError):
                self._relay.drain(seconds)

    def at_exit(self, is_dying: bool) -> None:
        if not is_dying:
            self.stop_early()
        # Children may have written since the last run ended.
        self.drain(_SECONDS_TO_DRAIN)

    def forget(self) -> None:
        for capture in {self._relay, self._capture}:
            if capture:
                capture.forget()

    def _choose(self) -> DescriptorCapture | StreamCapture:
        if not _can_use_relay():
            from rla.runtime.output.streams import StreamCapture

            return StreamCapture()
        from rla.runtime.output.descriptors import DescriptorCapture

        if self._relay and not self._relay.is_usable():
            self._relay.forget()
            self._relay = None
        self._relay = self._relay or DescriptorCapture()
        return self._relay

    def _close_last_file(self, capture: DescriptorCapture | StreamCapture) -> None:
        file, self._last_file = self._last_file, None
        if file is not None:
            capture.close(file, "")

    def _release_if_idle(self, capture: DescriptorCapture | StreamCapture) -> None:
        if not (self._files or self._outlasts_runs):
            self._capture = None
            capture.release()


_output = _Output()


def start_early() -> None:
    """Keeps what is printed from now on for the next run's file. What follows the last run goes to its file too."""
    _output.start_early()


def stop_early() -> None:
    """For a run that keeps no output."""
    _output.stop_early()


class OutputLog:
    """One run's file."""

    def __init__(self, folder: Path, warn_once: notices.WarnOnce) -> None:
        self._path = folder / OUTPUT_FILE
        self._warn_once = warn_once
        self._file: int | None = None

    def open(self) -> None:
        # A rank other than the first has recorded neither.
        learn_environment()
        redaction.learn(secrets_of(sys.orig_argv))
        try:
            self._file = _output.open(self._path)
        except OSError as error:
            self._warn_once(error.errno, f"cannot keep {OUTPUT_FILE} ({error.strerror}). Training goes on without it.")

    def close(self, traceback: str | None = None) -> None:
        """A `with` block ends its run before Python prints the traceback, so that is added here."""
        printed = getattr(sys, "last_value", None)
        if traceback and printed and format_error(printed) == traceback:
            traceback = None
        self._close(traceback or "", may_go_on=True)

    def abandon(self) -> None:
        """Another process owns the folder now."""
        self._close("", may_go_on=False)

    def _close(self, traceback: str, may_go_on: bool) -> None:
        file, self._file = self._file, None
        if file is not None and (number := _output.close(file, traceback, may_go_on)):
            self._warn_once(number, f"could not always write {OUTPUT_FILE} ({os.strerror(number)}). It may lack lines.")


def _after_fork() -> None:
    """The child's output still reaches its parent's relay."""
    global _output
    inherited, _output = _output, _Output()
    inherited.forget()


redaction.on_learning.append(lambda: _output.learn())
process.last_of_all.append(lambda is_dying: _output.at_exit(is_dying))
process.after_fork(_after_fork)
