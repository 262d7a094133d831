"""An append-only file of lines that outlives a full disk."""

from __future__ import annotations

import contextlib
import errno
import io
import os
from collections import deque
from pathlib import Path

from rla.store import reader
from rla.text.notices import WarnOnce

MAX_BACKLOG_BYTES = 256 << 20


class AppendFile:
    """One unbuffered write per entry: what was appended survives a kill, and processes can share the file.

    What cannot be written waits in memory, in order, for the next call. The caller holds a lock.
    """

    def __init__(self, path: Path, warn_once: WarnOnce) -> None:
        self.path = path
        self._warn_once = warn_once
        self._file: io.FileIO | None = None
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        #: How much of the oldest waiting entry is in the file, and the file's size after that part.
        self._torn: tuple[int, int] | None = None
        #: The file's size after this writer's last whole entry.
        self._end = 0
        self._is_draining = False
        self._may_create = True

    def append(self, data: bytes) -> int | None:
        """The offset at which `data` ends, or None if that is not known or it has to wait."""
        file = self._file
        if file is not None and not self._backlog:
            try:
                written = file.write(data)
                if written == len(data):
                    self._end = file.tell()
                    return self._end
                self._torn = (written, file.tell())
            except OSError:
                self.close()  # perhaps a stale handle, which opening anew cures
        if self._backlog_bytes + len(data) > MAX_BACKLOG_BYTES and not self.drain():
            self._warn_once(
                self.path,
                f"{MAX_BACKLOG_BYTES >> 20} MB are waiting for {self.path.name}. "
                "Further lines are lost until it can be written.",
            )
            return None
        self._backlog.append(data)
        self._backlog_bytes += len(data)
        self.drain()
        return None

    def drain(self) -> bool:
        """Writes what is waiting, and tells whether all of it is in the file."""
        if self._is_draining:
            return False  # called from a signal handler; the interrupted call goes on
        try:
            self._is_draining = True
            while self._backlog:
                self._write_oldest()
        except OSError as error:
            self.close()
            self._warn_once.cannot_write(self.path.name, error)
        finally:
            self._is_draining = False
        return not self._backlog

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def size(self) -> int:
        """At least up to this writer's last entry."""
        try:
            return self._end or self.open().seek(0, os.SEEK_END)
        except OSError:
            return 0

    def count_waiting_lines(self) -> int:
        waiting = sum(entry.count(b"\n") for entry in self._backlog)
        if self._backlog and self._torn:
            waiting -= self._backlog[0].count(b"\n", 0, self._torn[0])
        return waiting

    def open(self) -> io.FileIO:
        if self._file is None:
            file = io.FileIO(self.path, "a", opener=None if self._may_create else _open_existing)
            try:
                self._start_fresh_line(file)
            except OSError:
                file.close()
                raise
            self._file = file
        return self._file

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()

    def release(self) -> None:
        """Closes the file for now. If it is gone by the next entry, that waits: a new file would hide the loss."""
        self._may_create = False
        self.close()

    def after_fork(self) -> None:
        """The parent will write its own backlog, and must keep its own file position."""
        self.close()
        self._backlog.clear()
        self._backlog_bytes = 0
        self._torn = None
        self._is_draining = False

    def _start_fresh_line(self, file: io.FileIO) -> None:
        size = file.seek(0, os.SEEK_END)
        if size in (0, self._end):
            return  # without reading, which may fail where appending does not
        if self._torn and self._torn[1] == size:
            return  # the torn line is this writer's own, and will be completed

        def last_byte() -> bytes:
            with self.path.open("rb", buffering=0) as readable:
                readable.seek(size - 1)
                return readable.read(1)

        if reader.retried(self.path, last_byte) != b"\n":
            file.write(b"\n")

    def _write_oldest(self) -> None:
        file, data = self.open(), self._backlog[0]
        done = 0
        if self._torn:
            done, size = self._torn
            if file.seek(0, os.SEEK_END) != size:
                # Another process wrote since, so the torn line comes again. All but the newline is a whole line.
                done = data.rfind(b"\n", 0, done + 1) + 1
                # No size matches: if the next write fails too, the lines before this one still count as written.
                self._torn = (done, -1)
                self._start_fresh_line(file)
        while done < len(data):
            if not (written := file.write(data[done:])):
                raise OSError(errno.EIO, "the write made no progress")
            done += written
            self._torn = (done, file.tell())
        self._end = file.tell()
        self._torn = None
        self._backlog_bytes -= len(self._backlog.popleft())


def _open_existing(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT)
