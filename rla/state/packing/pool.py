"""Takes objects apart into tables, each object once, however many containers hold it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy

from rla.state import kinds
from rla.state.packing import blocks, columns, tables
from rla.state.packing.columns import Column, Integers, Mask
from rla.state.packing.tables import Atoms, Holders, Table

#: The number of whatever is not packed.
UNPACKED = 0

_DEEPEST = 8


class _Numbers:
    """The number of each object by its id, as sorted runs. Runs of like sizes are merged, so there are few."""

    def __init__(self) -> None:
        self._runs: list[tuple[Integers, Integers]] = []

    def add(self, sorted_ids: Integers, numbers: Integers) -> None:
        while self._runs and len(self._runs[-1][0]) <= 2 * len(sorted_ids):
            earlier_ids, earlier_numbers = self._runs.pop()
            sorted_ids = numpy.concatenate([earlier_ids, sorted_ids])
            order = sorted_ids.argsort(kind="stable")
            sorted_ids, numbers = sorted_ids[order], numpy.concatenate([earlier_numbers, numbers])[order]
        self._runs.append((sorted_ids, numbers))

    def find(self, ids: Integers) -> Integers:
        numbers = numpy.full(len(ids), UNPACKED, numpy.int32)
        for sorted_ids, run in self._runs:
            is_found, places = columns.find(sorted_ids, ids)
            numbers[is_found] = run[places[is_found]]
        return numbers


class Pool:
    def __init__(self, named: Iterable[int], copies: bool) -> None:
        """`named`: the ids of objects to leave alone. Without `copies` it can be asked, but not written."""
        self.tables: list[Table] = []
        #: More ids to leave alone, which may change from one `add` to the next.
        self.avoided: Collection[int] = ()
        self._copies = copies
        self._named = numpy.sort(columns.integers_of(named))
        self._by_class: dict[type, _Numbers] = {}
        #: The sorted ids of the objects that are being taken apart. One that is met again is in a cycle.
        self._open: list[Integers] = []
        self._is_left_out = bytearray([True])

    @property
    def is_left_out(self) -> Mask:
        """By number: the object must take the ordinary path after all. It may be written to, until the next `add`."""
        return numpy.frombuffer(self._is_left_out, bool)

    def add(self, values: Column) -> Integers:
        """Returns the number of each."""
        classes = set(map(type, values))
        atoms = {cls for cls in classes if kinds.kind_of_class(cls) is kinds.ATOM}
        if atoms == classes:
            return self._append(Atoms(values, atoms))
        if len(classes) == 1:
            return self._add_objects(values)
        numbers = numpy.empty(len(values), numpy.int32)
        is_atom = numpy.ones(len(values), bool)
        places, ordered = columns.classes_of(values)
        for place, cls in enumerate(ordered):
            if cls not in atoms:
                is_of_class = places == place
                is_atom &= ~is_of_class
                numbers[is_of_class] = self._add_objects(values[is_of_class])
        numbers[is_atom] = self._append(Atoms(values[is_atom], atoms))
        return numbers

    def find(self, ids: Integers) -> Integers:
        numbers = numpy.full(len(ids), UNPACKED, numpy.int32)
        for of_class in self._by_class.values():
            numbers += of_class.find(ids)
        return numbers

    def forget_ids(self) -> None:
        """Nothing can be added or found after this."""
        self._by_class.clear()

    def leave_out(self, numbers: Integers) -> None:
        """These objects, and all that hold them."""
        is_left_out = self.is_left_out
        is_left_out[numbers] = True
        for table in self.tables if len(numbers) else ():
            is_left_out[table.first + table.rows_holding(is_left_out)] = True

    def reached_from(self, roots: Iterable[Integers]) -> Mask:
        """By number."""
        is_reached = numpy.zeros(len(self._is_left_out), bool)
        for numbers in roots:
            is_reached[numbers] = True
        for table in reversed(self.tables):
            is_reached[table.held_by(is_reached[table.span])] = True
        return is_reached

    def _add_objects(self, values: Column) -> Integers:
        """They are of one class."""
        cls = type(values[0])
        is_array = blocks.is_array_class(cls)
        if not (is_array or tables.holders_for(cls)) or len(self._open) >= _DEEPEST:
            return numpy.full(len(values), UNPACKED, numpy.int32)
        distinct, places = columns.distinct(values)
        ids = columns.ids_of(distinct)
        known = self._by_class.setdefault(cls, _Numbers())
        numbers = known.find(ids)
        new = numpy.flatnonzero((numbers == UNPACKED) & ~self._is_out_of_bounds(ids))
        if len(new):
            objects = columns.take(distinct, new)
            numbers[new] = self._add_arrays(objects) if is_array else self._add_holders(objects)
            new = new[numbers[new] != UNPACKED]
            known.add(columns.take(ids, new), columns.take(numbers, new))
        return numbers[places]

    def _is_out_of_bounds(self, sorted_ids: Integers) -> Mask:
        is_out = numpy.zeros(len(sorted_ids), bool)
        for others in (self._named, *self._open):
            if len(others) < len(sorted_ids):
                is_found, places = columns.find(sorted_ids, others)
                is_out[places[is_found]] = True
            else:
                is_out |= columns.find(others, sorted_ids)[0]
        if self.avoided:
            is_out |= columns.mask_of(map(self.avoided.__contains__, sorted_ids.tolist()))
        return is_out

    def _add_arrays(self, objects: Column) -> Integers:
        numbers = numpy.full(len(objects), UNPACKED, numpy.int32)
        for positions, table in blocks.blocks_of(objects):
            if self._copies:
                table.copy()
            numbers[positions] = self._append(table)
        return numbers

    def _add_holders(self, objects: Column) -> Integers:
        make: Any = tables.holders_for(type(objects[0]))
        table: Holders = make(objects)
        try:
            held = table.take_apart()
        except (AttributeError, ValueError, RuntimeError):  # a slot is empty, or another thread is changing one
            return numpy.full(len(objects), UNPACKED, numpy.int32)
        self._open.append(columns.ids_of(objects))
        table.held = self.add(held)
        self._open.pop()
        numbers = self._append(table)
        is_left_out = self.is_left_out
        is_left_out[numbers[table.refused]] = True
        is_left_out[numbers[table.rows_holding(is_left_out)]] = True
        return numbers

    def _append(self, table: Table) -> Integers:
        table.first = len(self._is_left_out)
        if table.count:
            self.tables.append(table)
            self._is_left_out += bytes(table.count)
        return numpy.arange(table.first, table.first + table.count, dtype=numpy.int32)
