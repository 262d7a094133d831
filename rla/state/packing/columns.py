"""Questions about many objects at once. A column is a numpy array of objects, which keeps them alive."""

from __future__ import annotations

import collections
import ctypes
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
from numpy.typing import NDArray

Column = NDArray[Any]
Integers = NDArray[Any]
Mask = NDArray[numpy.bool_]

#: So many groups are split off one by one. Sorting is quicker for more.
_FEW_GROUPS = 8


def column_of(objects: Iterable[Any], count: int = -1) -> Column:
    return numpy.fromiter(objects, object, count)


def integers_of(numbers: Iterable[int], count: int = -1) -> Integers:
    return numpy.fromiter(numbers, numpy.intp, count)


def mask_of(truths: Iterable[Any], count: int = -1) -> Mask:
    return numpy.fromiter(truths, bool, count)


def ids_of(column: Column) -> Integers:
    """A view of the column's own pointers."""
    assert column.flags.c_contiguous
    pointers: Any = (ctypes.c_ssize_t * len(column)).from_address(column.ctypes.data)
    pointers.column = column
    return numpy.frombuffer(pointers, numpy.intp) if len(column) else numpy.empty(0, numpy.intp)


def classes_of(column: Column) -> tuple[Integers, list[type]]:
    """The place of each object's class among the classes."""
    places = {cls: place for place, cls in enumerate(dict.fromkeys(map(type, column)))}
    found = map(places.__getitem__, map(type, column))
    return numpy.fromiter(found, numpy.min_scalar_type(len(places)), len(column)), list(places)


def codes_of(keys: Iterable[Any], count: int) -> Integers:
    """A number for each key, the same for equal ones."""
    numbers: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    return integers_of(map(numbers.__getitem__, keys), count)


def groups_of(codes: Integers) -> Iterator[Integers]:
    """The positions of each code, in ascending order."""
    is_left = numpy.ones(len(codes), bool)
    for _ in range(_FEW_GROUPS):
        if not is_left.any():
            return
        is_same = codes == codes[is_left.argmax()]
        is_left &= ~is_same
        yield numpy.flatnonzero(is_same)
    if is_left.any():
        rest = numpy.flatnonzero(is_left)
        rest = rest[codes[rest].argsort(kind="stable")]
        yield from numpy.split(rest, numpy.flatnonzero(numpy.diff(codes[rest])) + 1)


def take(values: Any, positions: Integers) -> Any:
    """For distinct positions in ascending order, so that all of them are the array itself."""
    return values if len(positions) == len(values) else values[positions]


def find(sorted_values: Integers, wanted: Integers) -> tuple[Mask, Integers]:
    """Which of the wanted are among the values, and where."""
    if not len(sorted_values):
        return numpy.zeros(len(wanted), bool), numpy.zeros(len(wanted), numpy.intp)
    places = sorted_values.searchsorted(wanted)
    numpy.minimum(places, len(sorted_values) - 1, out=places)
    return sorted_values[places] == wanted, places


def rows_with(is_marked: Mask, lengths: Integers) -> Integers:
    """For rows of these lengths that lie end to end: the row of each marked place."""
    places = numpy.flatnonzero(is_marked)
    return lengths.cumsum().searchsorted(places, "right") if len(places) else places


def distinct(column: Column) -> tuple[Column, Integers]:
    """Each object once, in the order of their ids, and the place among these of each item of the column."""
    ids = ids_of(column)
    order = ids.argsort(kind="stable")
    ids = ids[order]
    is_first = numpy.ones(len(ids), bool)
    is_first[1:] = ids[1:] != ids[:-1]
    places = numpy.empty(len(ids), numpy.int32)
    places[order] = is_first.cumsum(dtype=numpy.int32) - 1
    return column[order[is_first]], places
