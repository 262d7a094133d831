"""Packs the long containers of one capture."""

from __future__ import annotations

import itertools
import pathlib
from collections.abc import Collection
from typing import Any, Protocol

import numpy

from rla.state import arrays
from rla.state.descent import Steps
from rla.state.packing import blocks, columns, without_garbage_collection
from rla.state.packing.columns import Column
from rla.state.packing.pool import UNPACKED, Pool
from rla.state.packing.tables import Holders
from rla.state.packing.writing import Pack, Packs


class OrdinaryPath(Protocol):
    """What the packer needs of a `Capture`."""

    name: str
    is_rehearsal: bool
    stand_ins: int
    nodes: dict[int, int]
    memo: dict[int, Any]
    arrays: list[Any]
    flat_tuples: list[Any]

    def items(self, items: Any) -> Steps: ...
    def run(self, obj: Any, steps: Steps) -> None: ...
    def ids_with_secrets(self) -> Collection[int]: ...


class Packer:
    def __init__(self, capture: OrdinaryPath) -> None:
        self._capture = capture
        self._pool = Pool(capture.nodes, copies=not capture.is_rehearsal)
        #: Each with the script's items, and the name under which it was met.
        self._packs: list[tuple[Pack, Column, str]] = []
        #: Whether a reader gets something else than the class of some packed object.
        self._has_stand_ins = False

    def pack(self, shell: Any, items: list[Any], head: list[Any]) -> Steps:
        """`head` are the copies of the first items. The shell stays empty until it is loaded."""
        capture, pool = self._capture, self._pool
        column = columns.column_of(items, len(items))
        items.clear()  # to free its memory
        numbers = numpy.full(len(column), UNPACKED, numpy.int32)
        first_new = len(pool.tables)
        pool.avoided = capture.ids_with_secrets()
        with without_garbage_collection():
            numbers[len(head) :] = pool.add(column[len(head) :].copy())
        numbers[_positions_of_texts(column)] = UNPACKED
        pack = Pack(shell, numbers, dict(enumerate(head)))
        new = [table for table in pool.tables[first_new:] if isinstance(table, Holders)]
        self._has_stand_ins |= not all(table.is_importable for table in new)
        yield from self._copy_the_rest(pack, column)
        if len(pack.others) == len(column):
            shell.extend(map(pack.others.get, range(len(column))))
            return
        capture.stand_ins += self._has_stand_ins
        self._packs.append((pack, column, capture.name))

    def _copy_the_rest(self, pack: Pack, column: Column) -> Steps:
        positions = numpy.flatnonzero(self._pool.is_left_out[pack.numbers]).tolist()
        pack.numbers[positions] = UNPACKED
        positions = [position for position in positions if position not in pack.others]
        copies = yield from self._capture.items(column[positions].tolist())
        pack.others.update(zip(positions, copies, strict=True))

    def _leave_out_shared_memory(self) -> None:
        """Only the ordinary path knows how to make one array a view of another."""
        capture, pool = self._capture, self._pool
        tables = [table for table in pool.tables if isinstance(table, blocks.Blocks)]
        if not tables:
            return
        is_packed = pool.find(columns.integers_of(map(id, capture.arrays))) != UNPACKED
        unpacked = [obj for obj, is_in_pool in zip(capture.arrays, is_packed, strict=True) if not is_in_pool]
        spans = filter(None, map(arrays.span_of, unpacked))
        on_host = [(start, -negative_end) for device, start, negative_end, _ in spans if device == "cpu"]
        shared = blocks.overlapping(tables, on_host)
        pool.leave_out(shared)
        if not len(shared):
            return
        for pack, column, name in list(self._packs):
            capture.name = name
            capture.run(pack.shell, self._copy_the_rest(pack, column))

    def finish(self) -> Packs | None:
        """Once all else has been copied."""
        if not self._packs:
            return None
        self._leave_out_shared_memory()
        capture, pool = self._capture, self._pool
        packs = [pack for pack, _, _ in self._packs]
        keys = itertools.chain(capture.memo, map(id, capture.flat_tuples))
        shells = [*capture.memo.values(), *capture.flat_tuples]
        numbers = pool.find(columns.integers_of(keys, len(shells)))
        met_twice = [(shells[at], int(numbers[at])) for at in numpy.flatnonzero(numbers).tolist()]
        for table in pool.tables:
            table.let_go()
        pool.forget_ids()
        return Packs(pool, packs, met_twice)


def _positions_of_texts(column: Column) -> list[int]:
    """A restore may replace an item that is a path, or the label of a secret."""
    classes = {cls for cls in set(map(type, column)) if issubclass(cls, str | pathlib.PurePath)}
    return [position for position, item in enumerate(column) if type(item) in classes] if classes else []
