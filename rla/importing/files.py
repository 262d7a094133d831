"""What the readers of other tools' files have in common."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

from rla.metrics.rows import RESERVED_KEYS
from rla.metrics.values import clean_key
from rla.store import reader

#: Step, wall time, key and value. Without a key, the value is a serialised event that only TensorBoard shows.
Point = tuple[int, float, str | None, Any]

# The years 1973 to 2286. Programs also pass zero, or the seconds since their start.
_FIRST_DATE, _LAST_DATE = 1e8, 1e10


def is_date(wall_time: float) -> bool:
    return _FIRST_DATE < wall_time < _LAST_DATE


def metric_key(name: str) -> str:
    return f"user/{name}" if name in RESERVED_KEYS else clean_key(name)


def read_at(path: Path, offset: int, size: int) -> bytes:
    def read() -> bytes:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)

    return reader.retried(path, read)


class FileStart(io.RawIOBase):
    """The first `size` bytes of a file that may be growing.

    It holds no descriptor, since a run's files are read side by side, and may be more than a process can open.
    """

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size, self._offset = path, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = read_at(self._path, self._offset, min(len(buffer), self._size - self._offset))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
