"""Captured state as a value, and its form on disk.

It is two pickles in one stream. The first is the dict by name that any reader gets. The second, the record, says
which of those objects stand for which objects of the script. It shares the first one's memo, so it refers to the
same objects and nothing is stored twice.
"""

from __future__ import annotations

import collections
import copyreg
import functools
import io
import operator
import pickle
import types
from typing import Any, BinaryIO, NamedTuple

from rla.state import kinds
from rla.state.problems import Problem

#: pickle recurses, so a deeper graph is written flat.
MAX_NESTING = 100


class Entry(NamedTuple):
    """How to get an object back. Plain data that training made needs none."""

    #: What stands for the object in the copy.
    shell: Any
    kind: str
    #: None for an object that training made.
    node: int | None
    cls: tuple[str, str]
    contents: dict[str, Any]


class Scope(NamedTuple):
    """The variables of one module or function."""

    #: The node that each was bound to when it was tracked.
    nodes: dict[str, int]
    #: The shells of those that were saved.
    values: dict[str, Any]
    deleted: list[str]


class Record(NamedTuple):
    """Stored as plain tuples, as are its parts, so that the file depends on no class of rla's."""

    nodes: list[Any]
    #: By tracked name: the node and the shell.
    roots: dict[str, tuple[Any, Any]]
    scopes: list[Any]
    entries: list[Any]
    #: The nodes of settings that training left alone.
    unchanged: set[int]


class _Disguised:
    """Loads as the object that it is a copy of, if `parts` has been set, and otherwise as its plain base."""

    __slots__ = ()
    parts: Any

    def real_parts(self) -> tuple[Any, ...] | None:
        if not getattr(self, "parts", None):
            return None
        call, arguments, state, items, pairs = self.parts
        if call in (copyreg.__newobj__, copyreg.__newobj_ex__):  # type: ignore[attr-defined]
            call = functools.partial(call)  # or pickle would insist that this object is of that class
        return call, arguments, state, iter(items), iter(pairs)


class ObjectShell(_Disguised):
    __slots__ = ("__dict__", "parts")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.real_parts() or (types.SimpleNamespace, (), vars(self))


class DictShell(dict[Any, Any], _Disguised):
    __slots__ = ("parts",)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.real_parts() or (dict, (), None, None, iter(self.items()))


class _Call:
    """Loads as the result of the call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._parts = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._parts


class Snapshot:
    def __init__(self, payload: dict[str, Any], record: Record, problems: list[Problem] | None = None) -> None:
        self.payload = payload
        self.record = record
        self.problems = problems or []
        #: Every container and object of the copy, each tuple after what it holds.
        self.shells: list[Any] = []
        self.is_deep = False
        self._flat: _Call | None = None

    def dump(self, dump: Any) -> None:
        """Through one pickler's `dump`."""
        if self.is_deep and self._flat is None:
            self._flat = self._flatten()
        dump(self._flat or self.payload)
        dump(tuple(self.record))

    def write(self, file: BinaryIO) -> None:
        self.dump(pickle.Pickler(file, 5).dump)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        try:
            self.write(file)
        except RecursionError:
            self.is_deep, file = True, io.BytesIO()
            self.write(file)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Snapshot:
        load = pickle.Unpickler(io.BytesIO(data)).load
        return cls(load(), Record(*load()))

    def with_variables_as_roots(self) -> Snapshot:
        """So that an object can be restored from the variable of its name. One that training made has no node."""
        nodes = {id(entry.shell): entry.node for entry in map(Entry._make, self.record.entries)}
        roots = dict(self.record.roots)
        for scope in map(Scope._make, reversed(self.record.scopes)):
            values = {name: shell for name, shell in scope.values.items() if name in self.payload}
            roots = {name: (nodes.get(id(shell)), shell) for name, shell in values.items()} | roots
        return Snapshot(self.payload, self.record._replace(roots=roots, scopes=[], unchanged=set()))

    def _flatten(self) -> _Call:
        """Empties every shell. The pickle holds them all, then the calls that fill them, then the dict by name."""
        attributes: list[_Call] = []
        items: list[_Call] = []
        for shell in self.shells:
            if isinstance(shell, _Disguised):
                shell.parts = None
            if isinstance(shell, dict):
                items += [_Call(operator.setitem, shell, *pair) for pair in shell.items()]
                shell.clear()
            elif isinstance(shell, list | collections.deque | set):
                items.append(_Call(set.update if type(shell) is set else operator.iadd, shell, list(shell)))
                shell.clear()
            elif not isinstance(shell, tuple):
                for name, value in kinds.attributes(shell).items():
                    attributes.append(_Call(object.__setattr__, shell, name, value))
                    kinds.delete_attribute(shell, name)
        # Attributes first: the hash of a key may depend on them.
        return _Call(operator.getitem, (self.shells, attributes, items, self.payload), 3)
