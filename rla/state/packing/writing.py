"""Turns packed containers into the calls that fill them. That is left to the thread that writes the checkpoint."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy

from rla.state import code, kinds
from rla.state.packing.calls import Call, after, for_each
from rla.state.packing.columns import Integers, Mask
from rla.state.packing.pool import UNPACKED, Pool
from rla.state.packing.tables import Atoms, Holders, Table, pick

#: So many items in all are written one by one within about a second.
FEW_ITEMS = 10_000


class Pack(NamedTuple):
    """A container whose items are packed."""

    shell: Any
    numbers: Integers
    #: By position, the shells of the items that took the ordinary path.
    others: dict[int, Any]


class Packs:
    def __init__(self, pool: Pool, packs: list[Pack], met_twice: list[tuple[Any, int]]) -> None:
        """`met_twice`: each copy that the ordinary path made of an object in the pool, with the object's number."""
        self._pool, self._packs, self._met_twice = pool, packs, met_twice
        self._firsts = numpy.array([table.first for table in pool.tables], numpy.int32)
        #: Loads as the objects by number.
        self._made: Any = Call(operator.mul, [None], len(pool.is_left_out))

    def others_by_shell(self) -> dict[int, list[Any]]:
        """By the id of each container's shell: the shells of its items that are not packed."""
        return {id(pack.shell): list(pack.others.values()) for pack in self._packs}

    def are_short_lists(self) -> bool:
        """`weights_only` cannot fill a deque, whatever the reader allows."""
        are_lists = all(type(pack.shell) is list for pack in self._packs)
        return are_lists and sum(len(pack.numbers) for pack in self._packs) <= FEW_ITEMS

    def are_shown_and_basic(self, is_shown: set[int]) -> bool:
        """Whether there are containers with these ids, and they hold only what `weights_only` allows."""
        shown = self._shown(is_shown)
        return bool(shown) and all(self._pool.tables[index].is_basic for index in self._tables_for(shown))

    def fills(self, is_shown: set[int]) -> tuple[list[Any], list[Any]]:
        """The calls that fill the containers with these ids, and then those for the rest, which readers never load."""
        shown = self._shown(is_shown)
        hidden = [pack for pack in self._packs if id(pack.shell) not in is_shown]
        first = self._tables_for(shown)
        later = self._tables_for(hidden) - first
        return (
            [*map(self._make_table, sorted(first)), *map(self._fill, shown)],
            [*map(self._make_table, sorted(later)), *map(self._fill, hidden)],
        )

    def describe(self) -> Any:
        """Loads as the plain form of `unpacking.Description`, after all fills."""
        used = sorted(self._tables_for(self._packs))
        tables = Call(dict, tuple((index, self._describe_table(index)) for index in used))
        containers = [(pack.shell, sorted(pack.others), self._tables_of(pack.numbers)) for pack in self._packs]
        met_twice = [(shell, number) for shell, number in self._met_twice if self._is_wanted[number]]
        numbers = numpy.array([number for _, number in met_twice], numpy.int32)
        copies = [shell for shell, _ in met_twice]
        return tables, containers, copies, Call(list, pick(self._made, numbers)), self._table_of(numbers).tolist()

    def _shown(self, is_shown: set[int]) -> list[Pack]:
        return [pack for pack in self._packs if id(pack.shell) in is_shown]

    @functools.cached_property
    def _is_wanted(self) -> Mask:
        """By number. The parts of an item that took the ordinary path after all are not."""
        is_wanted = self._pool.reached_from(pack.numbers for pack in self._packs)
        is_wanted[UNPACKED] = False
        return is_wanted

    @functools.cached_property
    def _held_tables(self) -> list[list[int]]:
        return [self._tables_of(table.held_by(self._is_wanted[table.span])) for table in self._pool.tables]

    def _table_of(self, numbers: Integers) -> Integers:
        return self._firsts.searchsorted(numbers, "right") - 1

    def _tables_of(self, numbers: Integers) -> list[int]:
        found: set[int] = set()
        for part in numpy.array_split(numbers, len(numbers) // 100_000 + 1):  # to bound the memory
            found.update(numpy.flatnonzero(numpy.bincount(self._table_of(part[part != UNPACKED]))).tolist())
        return sorted(found)

    def _tables_for(self, packs: Iterable[Pack]) -> set[int]:
        found = {index for pack in packs for index in self._tables_of(pack.numbers)}
        for index in reversed(range(len(self._firsts))):
            if index in found:
                found.update(self._held_tables[index])
        return found

    def _make_table(self, index: int) -> Call:
        table = self._pool.tables[index]
        return Call(operator.setitem, self._made, table.span, table.rebuild(self._made, self._is_wanted[table.span]))

    def _describe_table(self, index: int) -> tuple[Any, ...]:
        table: Table = self._pool.tables[index]
        if isinstance(table, Holders):
            objects = Call(operator.getitem, self._made, table.span)
            return table.kind, code.class_name(table.cls), objects, self._held_tables[index]
        own_classes = list(filter(code.is_users, table.classes)) if isinstance(table, Atoms) else []
        return kinds.ATOM, None, own_classes, []

    def _fill(self, pack: Pack) -> Any:
        items: Any = pick(self._made, pack.numbers)
        if pack.others:
            items = Call(list, items)
            put = Call(getattr, items, "__setitem__")
            items = after([for_each(put, list(pack.others), list(pack.others.values()))], items)
        return Call(operator.iadd, pack.shell, items)
