"""Tables of packed objects: what each kind keeps of its objects, and the calls that make them again.

Every packed object has a number, and each table has consecutive ones. A table refers only to earlier tables.
"""

from __future__ import annotations

import inspect
import itertools
import types
from collections.abc import Iterable
from typing import Any

import numpy

from rla.state import code, kinds, registry
from rla.state.packing import PRIMITIVES, columns
from rla.state.packing.calls import Call, after, for_each
from rla.state.packing.columns import Column, Integers, Mask

#: With one of these keys or attributes, an object is more than data.
_TELLING_NAMES = frozenset({"__builtins__", "load_state_dict", "_ezpickle_args"})
_NO_NUMBERS = numpy.empty(0, numpy.int32)
#: No object lies below this address.
_FIRST_ADDRESS = 1 << 22


class Table:
    #: Whether its objects would be the same to `torch.load` with `weights_only`.
    is_basic = False
    #: The numbers of the objects that its own ones hold.
    held: Integers = _NO_NUMBERS

    def __init__(self, objects: Column) -> None:
        #: The script's own, until the capture is over.
        self.objects = objects
        self.count = len(objects)
        #: The number of its first object.
        self.first = 0

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.count)

    def rows_holding(self, is_marked: Mask) -> Integers:
        """Those that hold an object whose number is marked."""
        return _NO_NUMBERS

    def held_by(self, is_chosen: Mask) -> Integers:
        """The numbers of what these rows hold, or cannot do without."""
        return _NO_NUMBERS

    def let_go(self) -> None:
        self.objects = self.objects[:0].copy()

    def rebuild(self, made: Any, is_wanted: Mask) -> Any:
        """Loads as its objects. `made` loads as those of the earlier tables. Unwanted rows may load as anything."""
        raise NotImplementedError


def pick(objects: Any, numbers: Integers) -> Call:
    """Loads as an iterator over the objects with these numbers."""
    return Call(map, Call(getattr, objects, "__getitem__"), _integers(numbers))


def _integers(numbers: Integers) -> Call:
    # A memoryview gives Python's integers, which are much quicker to make and to use than numpy's.
    return Call(memoryview, numbers.astype(numpy.int32, copy=False))


class Atoms(Table):
    """They cannot change, so sorting them by type can wait until they are written."""

    def __init__(self, objects: Column, classes: set[type]) -> None:
        super().__init__(objects)
        self.classes = classes
        self.is_basic = not any(issubclass(cls, numpy.generic) for cls in classes)

    def let_go(self) -> None:
        pass

    def rebuild(self, made: Any, is_wanted: Mask) -> Any:
        # An unwanted one may be a secret, which the ordinary path has hidden.
        self.objects[~is_wanted] = None
        turns, classes = columns.classes_of(self.objects)
        parts = [_atoms_of_one_type(self.objects[turns == turn]) for turn in range(len(classes))]
        if len(parts) == 1:
            return parts[0]
        iterators = tuple(Call(iter, part) for part in parts)
        return Call(map, next, Call(map, Call(getattr, iterators, "__getitem__"), Call(memoryview, turns)))


def _atoms_of_one_type(atoms: Column) -> Any:
    cls = type(atoms[0])
    if cls is types.NoneType:
        return Call(itertools.repeat, None, len(atoms))
    if cls in (float, bool):
        return Call(memoryview, atoms.astype(cls))
    if cls is int and atoms.min() >= -(1 << 63) and atoms.max() < 1 << 63:
        return Call(memoryview, atoms.astype(numpy.int64))
    is_numpys = cls.__module__ == "numpy" and issubclass(cls, numpy.number | numpy.bool_)
    if is_numpys and cls is not numpy.timedelta64:
        distinct, places = columns.distinct(atoms)
        return pick(Call(list, numpy.array(distinct.tolist(), cls)), places)
    return atoms.tolist()


class Holders(Table):
    """Objects of one class that hold others. What they hold lies end to end, so each may have its own length."""

    kind: str

    def __init__(self, objects: Column) -> None:
        super().__init__(objects)
        self.cls = type(objects[0])
        #: A reader sees a list or a namespace in the place of a class that a pickle cannot name.
        self.is_importable = code.is_importable_class(self.cls)
        self.lengths: Integers = _NO_NUMBERS
        #: Rows that are more than data.
        self.refused: Integers = _NO_NUMBERS

    def take_apart(self) -> Column:
        """Returns all that they hold."""
        raise NotImplementedError

    def rows_holding(self, is_marked: Mask) -> Integers:
        return columns.rows_with(is_marked[self.held], self.lengths)

    def held_by(self, is_chosen: Mask) -> Integers:
        return self.held[is_chosen.repeat(self.lengths)]

    def _join(self, parts: Iterable[Any]) -> Column:
        held = itertools.chain.from_iterable(parts)
        column = columns.column_of(held, int(self.lengths.sum()))
        if list(itertools.islice(held, 1)):
            raise RuntimeError("an object has grown since it was measured")
        return column

    def _lengths(self) -> Call:
        if self.lengths.min() == self.lengths.max():
            return Call(itertools.repeat, int(self.lengths[0]), self.count)
        return _integers(self.lengths)

    def _in_rows(self, iterator: Call) -> Call:
        return Call(map, itertools.islice, Call(itertools.repeat, iterator), self._lengths())


class Sequences(Holders):
    """Lists, tuples or named tuples."""

    def take_apart(self) -> Column:
        self.kind = kinds.kind_of_class(self.cls)
        self.is_basic = self.cls in (list, tuple) or not self.is_importable
        self.lengths = columns.integers_of(map(len, self.objects), self.count)
        if self.cls not in (list, tuple):
            is_odd = self.lengths != len(self.cls._fields)
            if self.cls.__dictoffset__:
                is_odd |= columns.mask_of(map(bool, map(vars, self.objects)), self.count)
            if is_odd.any():
                raise ValueError("a named tuple has more than its fields")
        return self._join(self.objects)

    def rebuild(self, made: Any, is_wanted: Mask) -> Any:
        rows = self._in_rows(pick(made, self.held))
        if not self.is_importable:
            return Call(map, list, rows)
        return Call(map if self.cls in (list, tuple) else itertools.starmap, self.cls, rows)


class Dicts(Holders):
    kind = kinds.DICT
    is_basic = True

    def take_apart(self) -> Column:
        return self._take_apart(self.objects)

    def _take_apart(self, dicts: Column) -> Column:
        self.lengths = columns.integers_of(map(len, dicts), self.count)
        keys = self._join(dicts)
        values = self._join(map(dict.values, dicts))
        ids = columns.ids_of(keys)
        length = int(self.lengths[0])
        is_alike = (self.lengths == length).all() and (ids.reshape(self.count, length) == ids[:length]).all()
        if is_alike and all(type(key) is str and self._accepts(key) for key in keys[:length]):
            #: Over and over, they are the keys of all rows.
            self.keys = keys[:length].copy()
            return values
        _, firsts, places = numpy.unique(ids, return_index=True, return_inverse=True)
        is_refused = ~columns.mask_of(map(self._accepts, keys[firsts]))[places]
        self.refused = columns.rows_with(is_refused, self.lengths)
        keys[is_refused] = ""
        self.keys = keys
        self.is_basic &= PRIMITIVES.issuperset(map(type, keys))
        return values

    def _accepts(self, key: Any) -> bool:
        if type(key) is str:
            return key not in _TELLING_NAMES
        is_numpys = type(key).__module__ == "numpy" and isinstance(key, numpy.integer)
        return is_numpys or (type(key) in PRIMITIVES and not _may_be_id(key))

    def _keys(self) -> Any:
        keys = self.keys.tolist()
        return keys if len(keys) == len(self.held) else Call(itertools.cycle, keys)

    def rebuild(self, made: Any, is_wanted: Mask) -> Any:
        return Call(map, dict, self._in_rows(Call(zip, self._keys(), pick(made, self.held))))


def _may_be_id(key: Any) -> bool:
    """Only the ordinary path gives such a key the id that its object has in the next process."""
    return type(key) is int and key >= _FIRST_ADDRESS and key % 8 == 0


class Objects(Dicts):
    """Instances whose state is their attributes, such as those of a dataclass."""

    kind = kinds.OBJECT
    is_basic = False

    def take_apart(self) -> Column:
        slots = kinds.slots(self.cls)
        if not slots:
            return self._take_apart(columns.column_of(map(vars, self.objects), self.count))
        self.keys = columns.column_of(slots)
        self.lengths = numpy.full(self.count, len(slots))
        return self._join(zip(*(map(slot.__get__, self.objects) for slot in slots.values()), strict=True))

    def _accepts(self, key: Any) -> bool:
        is_name = type(key) is str and key not in _TELLING_NAMES
        return is_name and not inspect.isdatadescriptor(inspect.getattr_static(self.cls, key, None))

    def rebuild(self, made: Any, is_wanted: Mask) -> Any:
        cls = self.cls if self.is_importable else types.SimpleNamespace
        objects = Call(list, Call(map, Call(getattr, cls, "__new__"), Call(itertools.repeat, cls, self.count)))
        owners = Call(itertools.chain.from_iterable, Call(map, itertools.repeat, objects, self._lengths()))
        return after([for_each(object.__setattr__, owners, self._keys(), pick(made, self.held))], objects)


@registry.cached_by_class
def holders_for(cls: type) -> type[Holders] | None:
    """None for a class that has a say in how its objects are read or made."""
    kind = kinds.kind_of_class(cls)
    if kind is kinds.HANDLED or kind is kinds.HANDLE:
        return None
    if cls in (list, tuple) or (kind is kinds.TUPLE and _is_plain_named_tuple(cls)):
        return Sequences
    if cls is dict:
        return Dicts
    return Objects if kind is kinds.OBJECT and _is_plain_class(cls) else None


def _is_plain_named_tuple(cls: type) -> bool:
    origin = next((base for base in cls.__mro__ if "_fields" in vars(base) and "_make" in vars(base)), None)
    if origin is None or type(cls) is not type or not issubclass(cls, tuple):
        return False
    hooks = ("__new__", "__getnewargs__")
    is_as_made = all(inspect.getattr_static(cls, name) is vars(origin).get(name) for name in hooks)
    others = (*set(kinds.PICKLE_HOOKS).difference(hooks), "__init__", "__iter__", "__len__", *kinds.UNSAFE_IN_A_COPY)
    return is_as_made and not kinds.has_own(cls, *others)


def _is_plain_class(cls: type) -> bool:
    if cls is object or kinds.has_own(cls, *kinds.UNSAFE_IN_A_COPY) or kinds.is_environment_class(cls):
        return False
    slots = kinds.slots(cls)
    if bool(slots) == bool(cls.__dictoffset__) or any(getattr(cls, name) is not slot for name, slot in slots.items()):
        return False
    # A frozen dataclass with slots gets hooks that do no more than read and set its fields.
    hooks = [name for name in kinds.PICKLE_HOOKS if kinds.has_own(cls, name)]
    return all(getattr(getattr(cls, name), "__module__", None) == "dataclasses" for name in hooks)
