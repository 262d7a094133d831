"""What `logger.record` has collected, by thread, until it is dumped."""

from __future__ import annotations

import threading
from typing import Any


class PendingRow:
    __slots__ = ("cells", "exclude", "has_dumped", "sums")

    def __init__(self) -> None:
        self.cells: dict[str, Any] = {}
        self.exclude: dict[str, list[str]] = {}
        #: `(total, count)` behind each cell that is a mean.
        self.sums: dict[str, tuple[float, int]] = {}
        self.has_dumped = False

    def add_to_mean(self, key: str, total: float, count: int) -> None:
        old_total, old_count = self.sums.get(key, (0.0, 0))
        self.sums[key] = total, count = old_total + total, old_count + count
        self.cells[key] = total / count

    def take_from(self, other: PendingRow) -> None:
        """Key by key, since `other`'s thread may be adding to it."""
        for key in list(other.cells):
            value = other.cells.pop(key)
            if key in other.sums:
                self.add_to_mean(key, *other.sums.pop(key))
            else:
                self.cells[key] = value
            if key in other.exclude:
                self.exclude[key] = other.exclude.pop(key)

    def clashes_with(self, other: PendingRow) -> bool:
        return any(key in self.cells and not (key in self.sums and key in other.sums) for key in list(other.cells))


class _Local(threading.local):
    def __init__(self, rows: dict[threading.Thread, PendingRow]) -> None:
        self.row = rows.setdefault(threading.current_thread(), PendingRow())


class PendingRows:
    """Values that were recorded and not yet dumped. The caller holds a lock around the methods.

    Each thread fills a row of its own, `local.row`, so threads that record and dump the same keys do not mix.
    A thread that only ever records is a helper: another thread's dump takes its values along.
    """

    def __init__(self) -> None:
        self._rows: dict[threading.Thread, PendingRow] = {}
        self.local = _Local(self._rows)

    def gather(self) -> PendingRow:
        """The calling thread's row, with what its helpers recorded."""
        own = self.local.row
        if len(self._rows) == 1:
            return own
        takes_from_live = not own.cells or threading.current_thread() is threading.main_thread()
        for thread, other in list(self._rows.items()):
            if other is own:
                continue
            has_ended = not thread.is_alive()
            if (has_ended or (takes_from_live and not other.has_dumped)) and not own.clashes_with(other):
                own.take_from(other)
            if has_ended and not other.cells:
                del self._rows[thread]
        return own

    def unfinished(self) -> list[PendingRow]:
        return [row for row in list(self._rows.values()) if row.cells]
