"""What every view does, and the part that views kept in one growing file share."""

from __future__ import annotations

import contextlib
import io
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from rla.metrics import history
from rla.metrics.checksums import Checksum, checksum_of
from rla.metrics.rows import Row
from rla.store import reader
from rla.store.atomic import make_folder, replacing
from rla.text import activity

if TYPE_CHECKING:
    from rla.metrics.slab import Slab


class MismatchError(Exception):
    """A view's files no longer hold what they did at a bookmark."""


class View(ABC):
    label: str
    #: The record offset at which the view can take the next row directly. The journal keeps it.
    offset: int | None = None

    @abstractmethod
    def add(self, row: Row | Slab, end: int) -> None:
        """Takes the row or slab that ends at offset `end` of the record."""

    @abstractmethod
    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        """Becomes current up to `end`, from whatever state a failure left."""

    @abstractmethod
    def invalidate(self) -> None:
        """Earlier rows were superseded: the next `catch_up` starts from nothing."""

    @abstractmethod
    def bookmark(self) -> Any:
        """Plain values with which `cut_back` can return to this point, or None. The view must be current."""

    @abstractmethod
    def cut_back(self, bookmark: Any) -> None:
        """Becomes what it was at the bookmark, in this process or another. Raises MismatchError if it cannot."""

    @abstractmethod
    def skip_to(self, record: Path, end: int) -> None:
        """The lines from where the view stands up to `end` are superseded."""

    def stop_deferring(self) -> None:  # noqa: B027
        """The run is ending: the next `catch_up` leaves nothing for later."""

    def close(self) -> None:  # noqa: B027
        """Closes files, perhaps after a failed write. `catch_up` opens them again."""

    def release(self) -> None:  # noqa: B027
        """Closes files and stays current."""

    def reopen(self) -> bool:
        """After `release`. False if the view has to catch up before it takes a row."""
        return True


class FileView(View):
    """The file is a header and then a body of rows. A bookmark has the body's size and checksum."""

    #: How often a rebuild reads the record.
    passes = 1

    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = path.name
        self._file: io.FileIO | None = None
        #: A record offset and the file's size at that offset. One value, so no interrupt can split them.
        self._mark: tuple[int, int] | None = None
        self._identity = 0
        #: While the file is released, what it was like. A closed file's inode can go to another, so that is not enough.
        self._released_as: tuple[int, int, int] | None = None
        self._header_size = 0
        #: Of what was written, not of what is on disk, so an edit never passes for rla's own work.
        #: After an interrupt it may count a row twice, which only costs the next resume a rebuild.
        self._checksum = Checksum()
        #: The size and checksum of the body when it was last cut. Since then it has only been appended to.
        self._last_cut: tuple[int, Checksum] | None = None

    @abstractmethod
    def render(self, row: Row) -> bytes: ...

    @abstractmethod
    def render_slab(self, slab: Slab) -> bytes:
        """What `render` would give for each of its rows."""

    def header(self, record: Path, end: int) -> bytes:
        return b""

    def add(self, row: Row | Slab, end: int) -> None:
        file, mark = self._file, self._mark
        assert file is not None and mark is not None
        data = self.render(row) if isinstance(row, Row) else self.render_slab(row)
        size = len(data)
        written = file.write(data) if size else 0
        while written < size:
            written += file.write(data[written:])
        self._checksum.update(data)
        self._mark = (end, mark[1] + size)

    def catch_up(self, record: Path, end: int, thorough: bool) -> None:
        if self._mark is None or not self._is_intact(self._mark[1]) or self._mark[0] > end:
            self.rebuild(record, end)
            return
        start, size = self._mark
        if start == end:
            return
        if self._released_as:
            self._file, self._released_as = io.FileIO(self.path, "a"), None
        checksum = self._checksum.copy()
        with self.path.open("ab") as file:
            size += self._write_rows(history.rows_between(record, start, end), file, checksum)
        self._checksum = checksum
        self._mark = (end, size)

    def rebuild(self, record: Path, end: int) -> None:
        self.invalidate()
        self.close()
        make_folder(self.path.parent)
        checksum = Checksum()
        with activity.showing(f"rebuilding {self.label}", end * self.passes), replacing(self.path) as file:
            header_size = file.write(self.header(record, end))
            body_size = self._write_rows(history.current_rows(record, end, activity.advance), file, checksum)
        self._continue_at(end, header_size, body_size, checksum)

    def invalidate(self) -> None:
        self._mark = self.offset = None

    def bookmark(self) -> dict[str, Any] | None:
        if self._mark is None:
            return None
        end, size = self._mark
        return {"end": end, "size": size - self._header_size, "checksum": self._checksum.intdigest()}

    def cut_back(self, bookmark: dict[str, Any]) -> None:
        self._cut_in_place(bookmark, header_size=0)

    def skip_to(self, record: Path, end: int) -> None:
        assert self._mark is not None
        self._mark = (end, self._mark[1])

    def close(self) -> None:
        file, self._file, self._released_as = self._file, None, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()

    def release(self) -> None:
        if self._file is None:
            return
        self.close()
        self._last_cut = None
        if self._mark is not None:
            # After closing, which on NFS sets the time.
            with contextlib.suppress(OSError):
                self._released_as = (self._identity, self._mark[1], os.stat(self.path).st_mtime_ns)

    def reopen(self) -> bool:
        with contextlib.suppress(OSError):
            if self._released_as and self._released_as == _fingerprint(os.stat(self.path)):
                self._file, self._released_as = io.FileIO(self.path, "a"), None
        return self._file is not None

    def _write_rows(self, rows: Iterable[Row], file: BinaryIO, checksum: Checksum) -> int:
        size = 0
        for data in map(self.render, rows):
            size += file.write(data)
            checksum.update(data)
        return size

    def _cut_in_place(self, bookmark: dict[str, Any], header_size: int) -> None:
        """Safe against a kill: one call changes the file, and it leaves what the bookmark stands for."""
        checksum = self._verified_checksum(bookmark, header_size)
        self.invalidate()
        self.close()
        os.truncate(self.path, header_size + bookmark["size"])
        self._continue_from(bookmark, header_size, checksum)

    def _verified_checksum(self, bookmark: dict[str, Any], header_size: int) -> Checksum:
        size = bookmark["size"]
        status = reader.status(self.path, follow_links=False)
        if status is None or status.st_size < header_size + size:
            raise MismatchError
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise MismatchError  # cutting would also change a file elsewhere, such as a backup
        is_as_left = self._mark is not None and (status.st_ino, status.st_size) == (self._identity, self._mark[1])
        # A resume goes back a second time if the script's set-up logs.
        if is_as_left and self._last_cut and self._last_cut[0] == size:
            checksum = self._last_cut[1].copy()
        else:
            checksum = checksum_of(self.path, header_size, header_size + size)
        if checksum.intdigest() != bookmark["checksum"]:
            raise MismatchError
        return checksum

    def _continue_from(self, bookmark: dict[str, Any], header_size: int, checksum: Checksum) -> None:
        self._continue_at(bookmark["end"], header_size, bookmark["size"], checksum)
        self._last_cut = (bookmark["size"], checksum.copy())

    def _continue_at(self, end: int, header_size: int, body_size: int, checksum: Checksum) -> None:
        self._file = io.FileIO(self.path, "a")
        self._identity = os.fstat(self._file.fileno()).st_ino
        self._header_size = header_size
        self._checksum = checksum
        self._last_cut = None
        self._mark = (end, header_size + body_size)

    def _is_intact(self, size: int) -> bool:
        """Cuts off the half row that a failed write left. False if someone else changed the file."""
        status = reader.status(self.path)
        if status is None or status.st_ino != self._identity or status.st_size < size:
            return False
        if self._released_as:
            return self._released_as == _fingerprint(status)
        if self._file is None:
            self._file = io.FileIO(self.path, "a")
            self._file.truncate(size)
            return True
        return status.st_size == size


def _fingerprint(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
