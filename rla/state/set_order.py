"""The order of a set, which `pop` and iteration follow.

It depends on the set's whole past: the size of its hash table, the slots of removed items, and where `pop` stopped.
That layout is read from CPython's structure, and built again with the set's own methods.
"""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

#: The table's size, where `pop` goes on, the slots of items and of removed ones, and a hash of the items' hashes.
Layout = tuple[int, int, list[int], list[int], int]

_SMALLEST_TABLE = 8
_REMOVED = -1
#: An integer is its own hash, so this plus a slot's number lands in that slot. No script has such items.
_FILLER = 0x1A5EED << 40


class _Fields(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger"))


class _Abort(Exception):
    pass


class _Obstacle(int):
    """A filler that ends the update which meets it."""

    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        raise _Abort


def read_layout(items: set[Any]) -> Layout:
    fields = _fields_of(items)
    size = fields.mask + 1
    table = memoryview(ctypes.string_at(fields.table, size * 2 * ctypes.sizeof(ctypes.c_ssize_t))).cast("n")  # type: ignore[call-overload]
    keys, hashes = table[::2], table[1::2]
    used = [slot for slot, key in enumerate(keys) if key and hashes[slot] != _REMOVED]
    removed = [slot for slot, value in enumerate(hashes) if value == _REMOVED]
    return size, fields.finger, used, removed, hash(tuple(hashes[slot] for slot in used))


def refill(target: set[Any], items: list[Any], layout: Layout | None) -> None:
    """Items that hash differently in each process, as texts do, have no order to keep."""
    size, finger, used, removed, digest = layout or (0, 0, [], [], 0)
    set.clear(target)
    _move_finger(target, finger)
    if not (used or removed) or hash(tuple(map(hash, items))) != digest:
        set.update(target, items)
        return
    fillers = [_FILLER + slot for slot in (*used, *removed)]
    obstacle = _grow(target, size, fillers[0])
    fillers[0] = obstacle
    set.update(target, fillers)
    # A new item takes the slot of a removed one, and there is just one of those at a time.
    for filler, item in zip(fillers, items, strict=False):
        set.remove(target, filler)
        set.add(target, item)
    for filler in fillers[len(items) :]:
        set.remove(target, filler)


def _fields_of(items: set[Any]) -> _Fields:
    return _Fields.from_address(id(items) + object.__basicsize__)


def _move_finger(target: set[Any], finger: int) -> None:
    """`pop` leaves it after the slot that it emptied, and `clear` does not reset it."""
    if _fields_of(target).finger != finger:
        size = max(_SMALLEST_TABLE, 1 << finger.bit_length())
        _grow(target, size, _FILLER + (finger - 1) % size)
        set.pop(target)
        set.clear(target)


def _grow(target: set[Any], size: int, filler: int) -> int:
    """Gives the empty set a table of this size, and returns its only item. An update from a dict makes room first."""
    obstacle = _Obstacle(filler)
    set.add(target, obstacle)
    if size > _SMALLEST_TABLE:
        with contextlib.suppress(_Abort):
            set.update(target, dict.fromkeys(range(filler, filler + size // 4)))
    return obstacle
