"""The live objects for packed ones.

Loading has made true copies of them, which the script gets as they are. They are made once more only where loading
gave something else than their class, as for one that is defined inside a function.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from rla.state import code, kinds
from rla.state.packing import without_garbage_collection

#: Takes the name of a class. Raises if it is not defined, or returns None if its objects may be left out.
FindClass = Callable[[tuple[str, str]], "type | None"]


class Description(NamedTuple):
    """What the record says about packed objects. Stored as plain tuples."""

    #: By index. Those that hold no objects have the kind of an atom, and list the user's classes among their own.
    tables: dict[int, Any]
    #: For each container: its shell, the positions of the items that are not packed, and the tables of the others.
    containers: list[tuple[Any, list[int], list[int]]]
    #: Shells that the ordinary path made of packed objects; those objects; and their tables.
    copies: list[Any]
    originals: list[Any]
    tables_of_originals: list[int]


class _Table(NamedTuple):
    kind: str
    cls: tuple[str, str]
    objects: list[Any]
    held_tables: list[int]


class Unpacker:
    def __init__(self, packed: Any, find_class: FindClass) -> None:
        """`packed` is the record's `Description`, or None."""
        description = Description(*packed) if packed else Description({}, [], [], [], [])
        self._tables = description.tables
        self._find_class = find_class
        #: By the id of a shell: the positions of its items that are not packed, and the tables of the others.
        self.containers = {id(shell): (positions, tables) for shell, positions, tables in description.containers}
        originals = zip(description.originals, description.tables_of_originals, strict=True)
        #: By the id of a shell: the packed object that it is a copy of, and its table.
        self.originals = dict(zip(map(id, description.copies), originals, strict=True))
        #: By the id of each object that was made once more.
        self._made: dict[int, Any] = {}
        #: By table that has been seen to: whether its objects were.
        self._is_remade: dict[int, bool] = {}

    def items_of(self, shell: Any) -> tuple[list[Any], list[int]]:
        """The live items, and the positions of those that are still shells."""
        positions, tables = self.containers.get(id(shell), ([], []))
        return self._live(shell, tables), positions

    def original_of(self, shell: Any) -> Any:
        original, table = self.originals[id(shell)]
        return self._live([original], [table])[0]

    def _live(self, objects: Iterable[Any], tables: list[int]) -> list[Any]:
        """They are of these tables, or of none."""
        return list(self._swap(objects) if self._see_to(tables) else objects)

    def _swap(self, objects: Any) -> Iterator[Any]:
        return map(self._made.get, map(id, objects), objects)

    def _see_to(self, tables: list[int]) -> bool:
        """Returns whether the objects of any of them were made once more."""
        for index in tables:
            if index not in self._is_remade:
                with without_garbage_collection():
                    self._is_remade[index] = self._remake(_Table(*self._tables[index]))
        return any(self._is_remade[index] for index in tables)

    def _remake(self, table: _Table) -> bool:
        if table.kind == kinds.ATOM:
            for stand_in in filter(_is_stand_in, table.objects):
                raise LookupError(f"its class {stand_in.__name__} is not defined by now")
            return False
        holds_remade = self._see_to(table.held_tables)
        cls: Any = type(table.objects[0])
        if code.class_name(cls) != table.cls or _is_stand_in(cls):
            cls = self._find_class(table.cls)
        elif not holds_remade:
            return False
        made = [None] * len(table.objects) if cls is None else self._make(cls, table)
        self._made.update(zip(map(id, table.objects), made, strict=True))
        return True

    def _make(self, cls: Any, table: _Table) -> list[Any]:
        swap, objects = self._swap, table.objects
        if table.kind == kinds.OBJECT:
            return [self._make_object(cls, kinds.attributes(obj)) for obj in objects]
        if table.kind == kinds.DICT:
            return [dict(zip(obj, swap(obj.values()), strict=True)) for obj in objects]
        if table.kind == kinds.LIST:
            return [list(swap(obj)) for obj in objects]
        if _is_stand_in(type(objects[0])):
            objects = [getattr(obj, "args", ()) for obj in objects]
        return [tuple.__new__(cls, swap(obj)) for obj in objects]

    def _make_object(self, cls: Any, attributes: dict[str, Any]) -> Any:
        obj = types.SimpleNamespace.__new__(cls) if issubclass(cls, types.SimpleNamespace) else object.__new__(cls)
        for name, value in zip(attributes, self._swap(attributes.values()), strict=True):
            kinds.set_attribute(obj, name, value)
        return obj


def _is_stand_in(cls: type) -> bool:
    return bool(vars(cls).get("is_stand_in"))
