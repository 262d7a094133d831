"""Large arrays that are stored in chunks: which ones are, and how their bytes go out and come back.

Such an array is never copied whole. Its bytes pass slab by slab to a `ChunkSink`, and return into the live array.
"""

from __future__ import annotations

import codecs
import ctypes
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from rla.runtime.extras import loaded, require
from rla.state import arrays

LARGE_BYTES = 1 << 20
#: A pickle holds `codecs.encode(label, LABEL_ENCODING)`, which any reader may call, torch's restricted one too.
LABEL_ENCODING = "ascii"
LABEL_START = "<chunked array "
#: Loads as None for the reader that puts the arrays in the place of their labels, and as bytes for any other.
PROBE_LABEL = "<are chunked arrays left out?>"


class Layout(NamedTuple):
    """The stored bytes are those of `array.transpose(axes)` in C order, which is the order that they had in memory."""

    #: As numpy's .npy files describe one. A dtype of torch's that numpy lacks is given as integers of its size.
    dtype: Any
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    #: Both only for a tensor. The strides count items.
    torch_dtype: str | None = None
    strides: tuple[int, ...] | None = None


class ChunkSink(Protocol):
    #: Whether it takes every large array that is not weights, and not only those of `as_buffer`.
    takes_all: bool

    def add(self, path: str, layout: Layout, size: int, slabs: Iterator[memoryview]) -> int:
        """Returns the array's number."""


class ChunkSource(Protocol):
    def read_into(self, memory: memoryview) -> None:
        """The array's next bytes."""


class ChunkedArray:
    """Stands for an array or tensor in a snapshot. One that was read from a checkpoint has `open_source`."""

    def __init__(self, number: int, layout: Layout, open_source: Callable[[], Any] | None = None) -> None:
        self.number, self.layout, self.shape = number, layout, layout.shape
        self._open_source = open_source
        self._loaded: Any = None

    @property
    def dtype(self) -> Any:
        if self.layout.torch_dtype:
            return getattr(require("torch"), self.layout.torch_dtype)
        return require("numpy").lib.format.descr_to_dtype(self.layout.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        label = f"{LABEL_START}{self.number} of the checkpoint's .arrays.jsonl, with the shape {self.shape}>"
        return codecs.encode, (label, LABEL_ENCODING)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.read()

    def load(self) -> Any:
        """On the host. Always the same object, as a shell that is in the pickle would be."""
        if self._loaded is None:
            self._loaded = self.read()
        return self._loaded

    def read(self, device: str = "cpu") -> Any:
        made = self.empty(device)
        self.fill(made)
        return made

    def empty(self, device: str) -> Any:
        shape, axes = self.shape, self.layout.axes
        if self.layout.torch_dtype:
            return require("torch").empty_strided(shape, self.layout.strides, dtype=self.dtype, device=device)
        # Zeros that nobody has touched take no memory.
        made = require("numpy").zeros([shape[axis] for axis in axes], self.dtype)
        is_in_order = list(axes) == sorted(axes)
        return made if is_in_order else made.transpose([axes.index(axis) for axis in range(len(axes))])

    def fill(self, target: Any) -> None:
        """`target` has this shape, and any layout, dtype and device."""
        assert self._open_source is not None
        if tuple(target.shape) != self.shape:
            raise ValueError(f"it has the shape {tuple(target.shape)}, but was saved with {self.shape}")
        dtype = self.dtype
        with self._open_source() as source:
            for slab in arrays.slabs(_transposed(target, self.layout.axes)):
                if slab.dtype == dtype and _is_plain_memory(slab):
                    source.read_into(_memory_of(slab))
                else:
                    _fill_through_copy(slab, dtype, source)


#: By id, the arrays that are known to be replay buffers.
_buffers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def as_buffer(array: Any) -> Any:
    """For an adapter: it is chunked by default, and may come back still on disk, for `arrays.assign`."""
    _buffers[id(array)] = array
    return array


def is_buffer(array: Any) -> bool:
    return id(array) in _buffers


def whole(shell: Any) -> Any:
    return shell.load() if type(shell) is ChunkedArray else shell


def number_in(label: str) -> int:
    return int(label.removeprefix(LABEL_START).partition(" ")[0])


def layout_of(obj: Any) -> Layout | None:
    """None for one that is small, or that its bytes do not describe."""
    if arrays.is_tensor(obj):
        return _layout_of_tensor(obj)
    numpy = loaded("numpy")
    if obj.nbytes < LARGE_BYTES or type(obj) not in (numpy.ndarray, numpy.memmap) or not obj.ndim:
        return None
    if obj.dtype.hasobject or obj.dtype.metadata or not _has_plain_description(obj.dtype):
        return None
    axes = tuple(range(obj.ndim)) if obj.flags.c_contiguous else _axes_by_stride(obj.strides)
    return Layout(numpy.lib.format.dtype_to_descr(obj.dtype), obj.shape, axes)


def store(obj: Any, layout: Layout, path: str, sink: ChunkSink) -> ChunkedArray:
    slabs = (_memory_of(_on_host(slab)) for slab in arrays.slabs(_transposed(obj, layout.axes)))
    return ChunkedArray(sink.add(path, layout, obj.nbytes, slabs), layout)


def _layout_of_tensor(tensor: Any) -> Layout | None:
    if not arrays.is_plain(tensor) or tensor.nbytes < LARGE_BYTES or arrays.is_expanded(tensor):
        return None
    shape, strides = tuple(tensor.shape), tuple(tensor.stride())
    axes = tuple(range(tensor.ndim)) if tensor.is_contiguous() else _axes_by_stride(strides)
    if _overlaps(shape, strides, axes):
        return None
    # A sum depends on the strides, so they are kept unless their gaps would take most of the memory.
    if 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) > 2 * tensor.numel():
        dense = {axis: math.prod(shape[later] for later in axes[place + 1 :]) for place, axis in enumerate(axes)}
        strides = tuple(dense[axis] for axis in range(tensor.ndim))
    name = str(tensor.dtype).removeprefix("torch.")
    numpy = require("numpy")
    is_numpys = name == "bool" or (name in numpy.sctypeDict and numpy.dtype(name).isbuiltin == 1)
    dtype = numpy.dtype(name if is_numpys else f"u{tensor.element_size()}")
    return Layout(dtype.str, shape, axes, name, strides)


def _overlaps(shape: tuple[int, ...], strides: tuple[int, ...], axes: tuple[int, ...]) -> bool:
    """As the windows of `unfold` do. torch refuses to write to such a tensor."""
    span = 1
    for axis in reversed(axes):
        if shape[axis] > 1 and strides[axis] < span:
            return True
        span += (shape[axis] - 1) * strides[axis]
    return False


def _has_plain_description(dtype: Any) -> bool:
    """Not so for the dtypes of other libraries, and for fields with titles, metadata or nested shapes."""
    if dtype.subdtype:
        return not dtype.base.subdtype and _has_plain_description(dtype.base)
    if dtype.names is None:
        return bool(dtype.isbuiltin != 2 and dtype.kind != "V" and not dtype.metadata)
    ends = [0, *(dtype.fields[name][1] + dtype[name].itemsize for name in dtype.names)]
    is_in_order = all(dtype.fields[name][1] >= end for name, end in zip(dtype.names, ends, strict=False))
    is_plain = dtype.type is loaded("numpy").void and len(dtype.fields) == len(dtype.names)
    return is_in_order and is_plain and all(_has_plain_description(dtype[name]) for name in dtype.names)


def _axes_by_stride(strides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def _transposed(obj: Any, axes: tuple[int, ...]) -> Any:
    return obj.detach().permute(axes) if arrays.is_tensor(obj) else loaded("numpy").asarray(obj).transpose(axes)


def _is_plain_memory(slab: Any) -> bool:
    if arrays.is_tensor(slab):
        return bool(slab.device.type == "cpu" and slab.is_contiguous())
    return bool(slab.flags.c_contiguous)


def _on_host(slab: Any) -> Any:
    return slab.contiguous().cpu() if arrays.is_tensor(slab) else loaded("numpy").ascontiguousarray(slab)


def _memory_of(slab: Any) -> memoryview:
    if not arrays.is_tensor(slab):
        return memoryview(slab.reshape(-1).view("uint8"))
    # Not `numpy()`, which forbids for good that the tensor be resized.
    flat = slab.as_strided([slab.numel()], [1]).view(loaded("torch").uint8)
    memory = (ctypes.c_ubyte * flat.numel()).from_address(flat.data_ptr())
    memory.owner = flat
    return memoryview(memory).cast("B")


def _fill_through_copy(slab: Any, dtype: Any, source: ChunkSource) -> None:
    is_tensor = arrays.is_tensor(slab)
    if is_tensor:
        copy = loaded("torch").empty(slab.shape, dtype=dtype, device="cpu")
    else:
        copy = loaded("numpy").empty(slab.shape, dtype)
    source.read_into(_memory_of(copy))
    slab[...] = copy
