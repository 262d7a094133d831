"""Tables of small arrays and tensors. Those of one shape and dtype are copied into one block."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy

from rla.runtime.extras import loaded
from rla.state import kinds
from rla.state.chunked import LARGE_BYTES
from rla.state.packing import columns
from rla.state.packing.calls import Call, after, for_each
from rla.state.packing.columns import Column, Integers, Mask
from rla.state.packing.tables import Table, pick

#: torch starts each storage at a multiple of this. A kernel may add in another order where the data starts elsewhere.
_ALIGNMENT = 64


class Blocks(Table):
    """Objects over the very same memory, such as two views of one row of a batch, are twins, and stay so."""

    def __init__(self, objects: Column, addresses: Integers) -> None:
        super().__init__(objects)
        self.nbytes = int(objects[0].nbytes)
        self.addresses, self.originals, self.places = numpy.unique(addresses, return_index=True, return_inverse=True)
        self.block: Any = None

    def copy(self) -> None:
        raise NotImplementedError

    def held_by(self, is_chosen: Mask) -> Integers:
        """Their twins. The ordinary path would give one that it has met a memory of its own."""
        is_used = numpy.zeros(len(self.addresses), bool)
        is_used[self.places[is_chosen]] = True
        return self.first + numpy.flatnonzero(is_used[self.places] & ~is_chosen)

    def _copies(self) -> Call:
        """Loads as an object with memory of its own for each row of the block."""
        raise NotImplementedError

    def _twins(self, originals: Call) -> Call:
        raise NotImplementedError

    def rebuild(self, made: Any, is_wanted: Mask) -> Any:
        copies = Call(list, self._copies())
        objects = Call(list, pick(copies, self.places))
        rows = numpy.flatnonzero(self.originals[self.places] != numpy.arange(self.count))
        if not len(rows):
            return objects
        twins = self._twins(pick(copies, self.places[rows]))
        return after([for_each(Call(getattr, objects, "__setitem__"), Call(memoryview, rows), twins)], objects)


class Arrays(Blocks):
    def copy(self) -> None:
        originals = self.objects[self.originals]
        self.dtype, self.shape = originals[0].dtype, originals[0].shape
        self.is_writeable = originals[0].flags.writeable
        # As bytes, which torch can write from where they are, whatever their dtype.
        self.block = numpy.empty(len(originals) * self.nbytes, numpy.uint8)
        rows = self.block.view(self.dtype)
        if self.shape:
            numpy.concatenate(originals.tolist(), out=rows.reshape(-1, *self.shape[1:]))
        else:
            rows[:] = originals.tolist()

    def _copies(self) -> Any:
        rows = Call(numpy.ndarray, (len(self.originals), *self.shape), self.dtype, self.block)
        copies = Call(list, Call(map, numpy.ndarray.copy if self.shape else numpy.array, rows))
        if self.is_writeable:
            return copies
        return after([for_each(numpy.ndarray.setflags, copies, Call(itertools.repeat, False))], copies)

    def _twins(self, originals: Call) -> Call:
        return Call(map, numpy.ndarray.view, originals)


class Tensors(Blocks):
    is_basic = True

    def copy(self) -> None:
        torch = loaded("torch")
        originals = self.objects[self.originals]
        first = originals[0]
        self.shape, self.strides = tuple(first.shape), first.stride()
        self.offset = first.storage_offset() % (_ALIGNMENT // first.element_size())
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            self.block = torch.stack(originals.tolist()).reshape(len(originals), -1)
            if self.offset:
                self.block = torch.cat([self.block.new_zeros(len(originals), self.offset), self.block], 1)

    def _copies(self) -> Call:
        rows = Call(map, Call(getattr, self.block, "__getitem__"), range(len(self.block)))
        copies = Call(map, Call(operator.methodcaller, "clone"), rows)
        return Call(map, Call(operator.methodcaller, "as_strided_", self.shape, self.strides, self.offset), copies)

    def _twins(self, originals: Call) -> Call:
        return Call(map, Call(operator.methodcaller, "detach"), originals)


def is_array_class(cls: type) -> bool:
    torch = loaded("torch")
    is_exact = cls is numpy.ndarray or (torch is not None and cls is torch.Tensor)
    return is_exact and kinds.kind_of_class(cls) in (kinds.ARRAY, kinds.TENSOR)


def blocks_of(objects: Column) -> Iterator[tuple[Integers, Blocks]]:
    """For arrays or for tensors: a table for each layout that can be packed, with the positions of its objects."""
    return _blocks_of_arrays(objects) if type(objects[0]) is numpy.ndarray else _blocks_of_tensors(objects)


def _blocks_of_arrays(objects: Column) -> Iterator[tuple[Integers, Blocks]]:
    # Equal dtypes may differ in their metadata, or in the class of their scalars.
    describe = operator.attrgetter(
        "dtype", "dtype.num", "dtype.metadata.__class__", "shape", "flags.c_contiguous", "flags.writeable"
    )
    for group in columns.groups_of(columns.codes_of(map(describe, objects), len(objects))):
        members = columns.take(objects, group)
        first = members[0]
        is_numeric = first.dtype.kind in "biufc" and first.dtype.metadata is None
        if is_numeric and first.flags.c_contiguous and 0 < first.nbytes < LARGE_BYTES:
            addresses = map(operator.attrgetter("ctypes.data"), members)
            yield group, Arrays(members, columns.integers_of(addresses, len(members)))


def _blocks_of_tensors(tensors: Column) -> Iterator[tuple[Integers, Blocks]]:
    torch = loaded("torch")
    describe = operator.attrgetter("is_cpu", "layout", "requires_grad", "is_nested", "is_quantized")
    is_simple = columns.mask_of(map((True, torch.strided, False, False, False).__eq__, map(describe, tensors)))
    for has_more in (vars, torch.Tensor.is_conj, torch.Tensor.is_neg):
        is_simple &= ~columns.mask_of(map(bool, map(has_more, tensors)))
    positions = numpy.flatnonzero(is_simple)
    tensors = columns.take(tensors, positions)
    offsets = columns.integers_of(map(torch.Tensor.storage_offset, tensors))
    offsets *= columns.integers_of(map(torch.Tensor.element_size, tensors))
    layouts = zip(
        map(operator.attrgetter("dtype", "shape"), tensors),
        map(torch.Tensor.stride, tensors),
        (offsets % _ALIGNMENT).data,
        strict=True,
    )
    for group in columns.groups_of(columns.codes_of(layouts, len(tensors))):
        members = columns.take(tensors, group)
        if members[0].is_contiguous() and 0 < members[0].nbytes < LARGE_BYTES:
            yield positions[group], Tensors(members, columns.integers_of(map(torch.Tensor.data_ptr, members)))


def overlapping(tables: list[Blocks], spans: list[tuple[int, int]]) -> Integers:
    """The numbers of the objects that share memory with any but their twins, or with one of these spans."""
    others = numpy.array(spans, numpy.intp).reshape(-1, 2)
    starts = numpy.concatenate([*(table.addresses for table in tables), others[:, 0]])
    ends = numpy.concatenate([*(table.addresses + table.nbytes for table in tables), others[:, 1]])
    order = starts.argsort(kind="stable")
    starts, ends = starts[order], ends[order]
    is_shared = numpy.zeros(len(order), bool)
    is_shared[order[1:]] = starts[1:] < numpy.maximum.accumulate(ends)[:-1]
    is_shared[order[:-1]] |= starts[1:] < ends[:-1]
    firsts = itertools.accumulate((len(table.addresses) for table in tables), initial=0)
    rows = [numpy.flatnonzero(is_shared[at:][table.places]) for table, at in zip(tables, firsts, strict=False)]
    return numpy.concatenate([table.first + shared for table, shared in zip(tables, rows, strict=True)])
