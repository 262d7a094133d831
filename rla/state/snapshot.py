"""Captured state as a value, and its form on disk.

It is two pickles in one stream. The first is the dict by name that any reader gets. The second, the record, says
which of those objects stand for which objects of the script. It shares the first one's memo, so it refers to the
same objects and nothing is stored twice.
"""

from __future__ import annotations

import codecs
import collections
import copyreg
import functools
import gc
import io
import operator
import pickle
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from rla.state import chunked, code, kinds, registry
from rla.state.packing import PRIMITIVES
from rla.state.packing.calls import Call, after, evaluate
from rla.state.problems import Problem

if TYPE_CHECKING:
    from rla.state.packing.writing import Packs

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
    #: A `packing.unpacking.Description`, if any container is packed.
    packed: Any = None


class _Disguised:
    """Loads as the object that it is a copy of, if `parts` has been set, and otherwise as its plain base.

    The class's own code must not be handed the label of a chunked array. So if the parts hold one, only a reader that
    loads those arrays gets the object.
    """

    __slots__ = ()
    parts: Any
    has_chunks: bool

    def plain_parts(self) -> tuple[type, Any, Any]:
        """The base, its state and its pairs."""
        raise NotImplementedError

    def disguise(self, parts: Any, has_chunks: bool) -> bool:
        """False if one pickle cannot make both the object and its base."""
        _, own_state, own_pairs = self.plain_parts()
        _, _, state, items, pairs = parts
        if has_chunks and (items or len(pairs) != len(own_pairs) or (state is None and own_state is not None)):
            return False
        self.parts, self.has_chunks = parts, has_chunks  # type: ignore[misc]
        return True

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        base, own_state, own_pairs = self.plain_parts()
        if not getattr(self, "parts", None):
            return base, (), own_state, None, iter(own_pairs)
        call, arguments, state, items, pairs = self.parts
        if call in (copyreg.__newobj__, copyreg.__newobj_ex__):  # type: ignore[attr-defined]
            call = functools.partial(call)  # or pickle would insist that this object is of that class
        if not self.has_chunks:
            return call, arguments, state, iter(items), iter(pairs)
        is_plain = Call(bool, Call(codecs.encode, chunked.PROBE_LABEL, chunked.LABEL_ENCODING))
        make = Call(operator.getitem, (functools.partial(call, *arguments), base), is_plain)
        either_state = None if state is None else Call(operator.getitem, (state, own_state), is_plain)
        return operator.methodcaller("__call__"), (make,), either_state, None, iter(own_pairs)


class ObjectShell(_Disguised):
    __slots__ = ("__dict__", "has_chunks", "parts")

    def plain_parts(self) -> tuple[type, Any, Any]:
        return types.SimpleNamespace, vars(self), ()


class DictShell(dict[Any, Any], _Disguised):
    __slots__ = ("has_chunks", "parts")

    def plain_parts(self) -> tuple[type, Any, Any]:
        return dict, None, self.items()


def reduce_shell(shell: Any) -> Any:
    """For a pickler's `reducer_override`. pickle would run a named tuple's own `__new__` on items that it has made."""
    if isinstance(shell, tuple) and _is_named_tuple_with_own_new(type(shell)):
        return tuple.__new__, (type(shell), kinds.items_of(shell))
    return NotImplemented


@registry.cached_by_class
def _is_named_tuple_with_own_new(cls: type) -> bool:
    subclasses = [vars(base) for base in cls.__mro__[:-2] if "_fields" not in vars(base)]
    return hasattr(cls, "_fields") and any("__new__" in members for members in subclasses)


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        return reduce_shell(obj)


class _Shown(NamedTuple):
    """What a reader gets, as opposed to what only the record holds."""

    ids: set[int]
    #: False if `torch.load` with `weights_only` is sure to refuse it.
    may_be_basic: bool


def _held_by(shell: Any) -> Iterable[Any]:
    if isinstance(shell, _Disguised) and getattr(shell, "parts", None) and not shell.has_chunks:
        return [shell.parts]
    kind = kinds.kind_of_class(type(shell))
    if kind is kinds.ARRAY and shell.dtype == object:
        return shell.flat  # type: ignore[no-any-return]
    is_holder = kind in kinds.CONTAINERS or kind is kinds.OBJECT or isinstance(shell, _Disguised)
    return gc.get_referents(shell) if is_holder else ()


def _may_be_basic(shell: Any) -> bool:
    cls = type(shell)
    if cls is ObjectShell:
        return bool(getattr(shell, "parts", None))
    return not (cls in (collections.deque, types.SimpleNamespace) or cls.__module__ == "numpy" or code.is_users(cls))


class Snapshot:
    def __init__(self, payload: dict[str, Any], record: Record, problems: list[Problem] | None = None) -> None:
        self.payload = payload
        self.record = record
        self.problems = problems or []
        #: Every container and object of the copy, each tuple after what it holds.
        self.shells: list[Any] = []
        self.is_deep = False
        #: The shells of packed containers are empty until they are loaded, or until `unpack`.
        self.packs: Packs | None = None
        self._flat: Call | None = None

    def dump(self, dump: Any) -> None:
        """Through one pickler's `dump`."""
        shown: list[Any] = []
        hidden: list[Any] = []
        if self.packs:
            # The first pickle of a deep graph holds every shell.
            shown, hidden = self.packs.fills(set(map(id, self.shells)) if self.is_deep else self._shown.ids)
        record = self.record._replace(packed=self.packs.describe()) if self.packs else self.record
        if self.is_deep and self._flat is None:
            self._flat = self._flatten()
        if self._flat and shown:
            shown.insert(0, self._flat)  # or the calls would reach the shells by recursion
        # Filled first, since a class's own `__setstate__` may read them.
        dump(after(shown, self._flat or self.payload))
        dump(after(hidden, tuple(record)))

    def unpack(self) -> None:
        """Fills the shells of packed containers, as loading would."""
        if self.packs:
            _, fills = self.packs.fills(set())
            description = self.packs.describe()
            done: dict[int, Any] = {}
            evaluate(tuple(fills), done)
            self.record = self.record._replace(packed=evaluate(description, done))
            self.packs = None

    def keep_loadable_with_weights_only(self) -> None:
        """With `weights_only`, `torch.load` refuses the calls that fill packed containers.

        So where it would accept all else, the objects are made now, and written one by one. The same goes for
        lists of a modest length, whose classes the reader may allow.
        """
        packs = self.packs
        if not packs or self.is_deep:
            return
        if packs.are_short_lists() or (self._shown.may_be_basic and packs.are_shown_and_basic(self._shown.ids)):
            self.unpack()

    @functools.cached_property
    def _shown(self) -> _Shown:
        ids, may_be_basic = set(), True
        others = self.packs.others_by_shell() if self.packs else {}
        waiting = [self.payload]
        while waiting:
            shell = waiting.pop()
            if id(shell) not in ids:
                ids.add(id(shell))
                may_be_basic &= _may_be_basic(shell)
                held = others.get(id(shell)) or _held_by(shell)
                waiting += [member for member in held if type(member) not in PRIMITIVES]
        return _Shown(ids, may_be_basic)

    def write(self, file: BinaryIO) -> None:
        self.dump(_Pickler(file, 5).dump)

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
        self.unpack()
        nodes = {id(entry.shell): entry.node for entry in map(Entry._make, self.record.entries)}
        roots = dict(self.record.roots)
        for scope in map(Scope._make, reversed(self.record.scopes)):
            values = {name: shell for name, shell in scope.values.items() if name in self.payload}
            roots = {name: (nodes.get(id(shell)), shell) for name, shell in values.items()} | roots
        return Snapshot(self.payload, self.record._replace(roots=roots, scopes=[], unchanged=set()))

    def _flatten(self) -> Call:
        """Empties every shell. The pickle holds them all, then the calls that fill them, then the dict by name."""
        attributes: list[Call] = []
        items: list[Call] = []
        for shell in self.shells:
            if isinstance(shell, _Disguised) and hasattr(shell, "parts"):
                del shell.parts, shell.has_chunks
            if isinstance(shell, dict):
                items += [Call(operator.setitem, shell, *pair) for pair in shell.items()]
                shell.clear()
            elif isinstance(shell, list | collections.deque | set):
                items.append(Call(set.update if type(shell) is set else operator.iadd, shell, list(shell)))
                shell.clear()
            elif not isinstance(shell, tuple):
                for name, value in kinds.attributes(shell).items():
                    attributes.append(Call(object.__setattr__, shell, name, value))
                    kinds.delete_attribute(shell, name)
        # Attributes first: the hash of a key may depend on them.
        return Call(operator.getitem, (self.shells, attributes, items, self.payload), 3)
