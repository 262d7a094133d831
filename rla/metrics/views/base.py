"""What every view does, and the part that views kept in one growing file share."""

from __future__ import annotations

import contextlib
import io
import os
from abc import ABC, abstractmethod
from pathlib import Path

from rla.metrics import history
from rla.metrics.rows import Row
from rla.store import reader
from rla.store.atomic import make_folder, replacing


class View(ABC):
    label: str
    #: The record offset at which the view can take the next row directly. The journal keeps it.
    offset: int | None = None

    @abstractmethod
    def add(self, row: Row, end: int) -> None:
        """Takes the row that ends at offset `end` of the record."""

    @abstractmethod
    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        """Becomes current up to `end`, from whatever state a failure left."""

    @abstractmethod
    def invalidate(self) -> None:
        """Earlier rows were superseded: the next `catch_up` starts from nothing."""

    def stop_deferring(self) -> None:  # noqa: B027
        """The run is ending: the next `catch_up` leaves nothing for later."""

    def close(self) -> None:  # noqa: B027
        """Releases files. `catch_up` opens them again."""


class FileView(View):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = path.name
        self._file: io.FileIO | None = None
        #: A record offset and the file's size at that offset. One value, so no interrupt can split them.
        self._mark: tuple[int, int] | None = None
        self._identity = 0

    @abstractmethod
    def render(self, row: Row) -> bytes: ...

    def header(self, record: Path, end: int) -> bytes:
        return b""

    def add(self, row: Row, end: int) -> None:
        assert self._file is not None and self._mark is not None
        data = rest = self.render(row)
        while rest:
            rest = rest[self._file.write(rest) :]
        self._mark = (end, self._mark[1] + len(data))

    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        if self._mark is None or not self._reopen(self._mark[1]) or self._mark[0] > end:
            self.rebuild(record, end)
            return
        start, size = self._mark
        with self.path.open("ab") as file:
            size += sum(file.write(self.render(row)) for row in history.rows_between(record, start, end))
        self._mark = (end, size)

    def rebuild(self, record: Path, end: int) -> None:
        self.invalidate()
        self.close()
        make_folder(self.path.parent)
        with replacing(self.path) as file:
            file.write(self.header(record, end))
            file.writelines(map(self.render, history.current_rows(record, end)))
            size = file.tell()
        self._continue_at(end, size)

    def invalidate(self) -> None:
        self._mark = self.offset = None

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()

    def _continue_at(self, end: int, size: int) -> None:
        self._file = io.FileIO(self.path, "a")
        self._identity = os.fstat(self._file.fileno()).st_ino
        self._mark = (end, size)

    def _reopen(self, size: int) -> bool:
        """Cuts off the half row that a failed write left. False if someone else changed the file."""
        status = reader.status(self.path)
        if status is None or status.st_ino != self._identity or status.st_size < size:
            return False
        if self._file is None:
            self._file = io.FileIO(self.path, "a")
            self._file.truncate(size)
            return True
        return status.st_size == size
