"""numpy arrays and torch tensors: copies of them, refilling them, and which are views of which."""

from __future__ import annotations

import collections
import copy
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from rla.runtime.extras import loaded
from rla.state import kinds

#: A small part of a larger tensor, such as a batch of a data set, is saved without the rest.
_WHOLE_STORAGE_BYTES = 1 << 20
#: No temporary copy is larger, on the host or on a device.
SLAB_BYTES = 8 << 20


class View(NamedTuple):
    base: Any
    #: In bytes, from the base's first item.
    offset: int
    strides: tuple[int, ...]


def is_tensor(obj: Any) -> bool:
    return kinds.kind_of_class(type(obj)) is kinds.TENSOR


def is_any_tensor(obj: Any) -> bool:
    """Also one that has a handler, such as a sharded one."""
    return bool(torch := loaded("torch")) and isinstance(obj, torch.Tensor)


def is_parameter(obj: Any) -> bool:
    return is_tensor(obj) and (isinstance(obj, loaded("torch").nn.Parameter) or (obj.requires_grad and obj.is_leaf))


def is_lazy(tensor: Any) -> bool:
    """A parameter that gets its shape from the first input."""
    return isinstance(tensor, loaded("torch").nn.parameter.UninitializedTensorMixin)


def shape_and_dtype(obj: Any) -> tuple[tuple[int, ...], str] | None:
    if is_tensor(obj) and (is_lazy(obj) or obj.is_nested):
        return None
    return tuple(obj.shape), str(obj.dtype)


def address_of(tensor: Any) -> int | None:
    return _address(tensor) if is_plain(tensor) else None


def copy_array(array: Any) -> Any:
    numpy = loaded("numpy")
    if type(array) in (numpy.ndarray, numpy.memmap) and not array.dtype.hasobject:
        return numpy.array(array, order="K")
    return copy.deepcopy(array)


def slabs(obj: Any) -> Iterator[Any]:
    """Views that cover it in C order. Where they are cut does not depend on the number of rows."""
    if obj.nbytes <= SLAB_BYTES:
        yield obj
    elif rows := SLAB_BYTES // (obj.nbytes // len(obj)) or int(obj.ndim == 1):
        for start in range(0, len(obj), rows):
            yield obj[start : start + rows]
    else:
        for row in obj:
            yield from slabs(row)


def assign(target: Any, saved: Any) -> None:
    """`saved` is an array or tensor of the same shape, or stands for one that is still on disk."""
    if not (is_any_tensor(saved) or kinds.kind_of_class(type(saved)) is kinds.ARRAY):
        saved.fill(target)
    elif not is_any_tensor(target):
        target[...] = saved
    elif is_plain(target) and is_plain(saved) and target.dtype == saved.dtype and not target.is_contiguous():
        _copy_by_slabs(target, saved)
    else:
        target.copy_(saved)


def _copy_by_slabs(target: Any, source: Any) -> None:
    """Between host and device, torch first gathers a tensor with gaps into a second one on the device."""
    for to, slab in zip(slabs(target), slabs(source), strict=True):
        to.copy_(slab)


def refill_array(array: Any, saved: Any) -> None:
    if array.size != math.prod(saved.shape):  # training has resized it
        array.resize(saved.shape, refcheck=False)
    elif array.shape != saved.shape:
        array.shape = saved.shape
    if array.flags.writeable:
        assign(array, saved)
    elif array.flags.owndata:
        array.flags.writeable = True
        assign(array, saved)
        array.flags.writeable = False


def with_strides(array: Any, strides: tuple[int, ...]) -> Any:
    """A pickle keeps only C and Fortran order, and a sum depends on the order."""
    numpy = loaded("numpy")
    made = numpy.ndarray(array.shape, array.dtype, numpy.empty(array.nbytes, numpy.uint8), strides=strides)
    made[...] = array
    return made


class TensorCopier:
    """Copies to the CPU. Tensors over the same memory, such as tied weights, stay so."""

    def __init__(self) -> None:
        self._storages: dict[tuple[Any, ...], Any] = {}

    def copy(self, tensor: Any) -> Any:
        torch = loaded("torch")
        if is_lazy(tensor):
            return torch.empty(0)
        if not is_plain(tensor):
            return tensor.detach().clone() if tensor.is_meta else tensor.detach().to("cpu", copy=True)
        storage = tensor.untyped_storage()
        key = (tensor.device, storage.data_ptr(), storage.nbytes(), tensor.dtype)
        if key not in self._storages:
            if storage.nbytes() > max(_WHOLE_STORAGE_BYTES, 2 * tensor.nbytes):
                part = torch.empty_like(tensor, device="cpu", requires_grad=False)
                _copy_by_slabs(part, tensor.detach())
                return part
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            # The original is kept too, so that nothing else gets its address meanwhile.
            self._storages[key] = whole.to("cpu", copy=True).untyped_storage(), storage
        made = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return made.set_(self._storages[key][0], tensor.storage_offset(), tensor.shape, tensor.stride())


def refill_tensor(tensor: Any, saved: Any, is_recast: bool) -> None:
    """`is_recast`: training gave it another dtype."""
    torch = loaded("torch")
    if is_lazy(tensor):
        tensor.materialize(saved.shape, dtype=saved.dtype)
    if tensor.shape != saved.shape or is_recast:
        tensor.data = copy_to(saved, tensor.device)
    # An expanded tensor cannot be written, and is a view of one that can.
    elif not (is_plain(tensor) and is_expanded(tensor)):
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            assign(tensor.detach(), saved)


def copy_to(saved: Any, device: Any) -> Any:
    return saved.to(device, copy=True) if is_any_tensor(saved) else saved.read(device)


def to_device(saved: Any, device: str) -> Any:
    """`saved` itself, if it is a tensor and belongs on the CPU."""
    place = usable_device(device)
    if not is_any_tensor(saved):
        return saved.load() if place == "cpu" else saved.read(place)
    return saved if place == "cpu" else saved.to(place)


def usable_device(device: str) -> str:
    """The CPU where the machine lacks that kind of device."""
    torch, kind = loaded("torch"), device.partition(":")[0]
    backend = getattr(torch, kind, None)
    if kind == "cpu" or not (backend and backend.is_available()):
        return "cpu"
    return device if (torch.device(device).index or 0) < backend.device_count() else kind


def wait_for_gpus() -> None:
    """A copy waits only for its own stream: not for work on others, nor for a `non_blocking` copy into host memory."""
    torch = loaded("torch")
    if torch and torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            # Waiting for a GPU that the process has not used would take memory on it.
            if torch._C._cuda_hasPrimaryContext(device):
                torch.cuda.synchronize(device)


def find_views(named: list[Any], others: list[Any]) -> list[tuple[Any, View]]:
    """Those of `others` that lie within the memory of another array or tensor. Named ones are preferred as bases."""
    borrowers = [obj for obj in others if is_tensor(obj) or obj.base is not None]
    if not borrowers:
        return []
    # An array that owns its memory matters only if another may lie in it. Most do not, and there may be millions.
    lent = {id(obj.base) for obj in borrowers if not is_tensor(obj)}
    torch_borrows = any(is_tensor(obj) and is_plain(obj) and not obj.untyped_storage().resizable() for obj in borrowers)
    owners = [obj for obj in others if not is_tensor(obj) and obj.base is None and (torch_borrows or id(obj) in lent)]
    everything = [*named, *owners, *borrowers]
    spans = sorted((*span, index) for index, obj in enumerate(everything) if (span := span_of(obj)))
    views = []
    base, base_device, base_start, base_end = None, "", 0, 0
    for device, start, negative_end, is_sparse, index in spans:
        obj, end = everything[index], -negative_end
        if device == base_device and end <= base_end:
            if index >= len(named):
                views.append((obj, View(base, _address(obj) - base_start, _byte_strides(obj))))
        elif not is_sparse:
            base, base_device, base_start, base_end = obj, device, start, end
    return views


def find_lost_bases(tensors: list[Any], named: list[Any], others: list[Any]) -> list[Any]:
    """The storage, as bytes, of each of `tensors` that overlaps one of `others` while nothing holds them both."""
    parts = {_storage_key(obj): obj for obj in tensors if obj.untyped_storage().nbytes() != obj.nbytes}
    if parts:
        for key in map(_storage_key, named):
            parts.pop(key, None)
    if not parts:
        return []
    sharers = collections.defaultdict(list)
    views = {id(obj) for obj, _ in find_views(named, others)}
    for obj in others:
        if id(obj) not in views and _storage_key(obj) in parts and (span := span_of(obj)):
            sharers[_storage_key(obj)].append((span[1], -span[2]))
    torch, bases = loaded("torch"), []
    for key, spans in sharers.items():
        storage = parts[key].untyped_storage()
        overlaps = any(start < end for (_, end), (start, _) in itertools.pairwise(sorted(spans)))
        if overlaps and storage.nbytes() <= 2 * sum(end - start for start, end in spans):
            bases.append(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))
    return bases


def _storage_key(obj: Any) -> tuple[Any, int] | None:
    return (obj.device, obj.untyped_storage().data_ptr()) if is_tensor(obj) and is_plain(obj) else None


def make_view(like: Any, view: View) -> Any:
    """With the library, shape and dtype of `like`. Raises if the base has another layout than it had."""
    base = view.base
    span = span_of(base)
    if not span or span[3]:
        raise ValueError("it is a view of an array that is no longer contiguous")
    if not is_tensor(like):
        return loaded("numpy").ndarray(like.shape, like.dtype, _bytes_of(base), view.offset, view.strides)
    torch, size = loaded("torch"), like.element_size()
    base = base if is_tensor(base) else torch.from_numpy(_bytes_of(base))
    offset = base.storage_offset() * base.element_size() + view.offset
    made = torch.empty(0, dtype=like.dtype, device=base.device)
    return made.set_(base.untyped_storage(), offset // size, like.shape, [stride // size for stride in view.strides])


def _bytes_of(base: Any) -> Any:
    if not is_tensor(base):
        return base.ravel(order="K").view("uint8")
    return base.detach().as_strided([base.numel()], [1]).view(loaded("torch").uint8).numpy()


def is_plain(tensor: Any) -> bool:
    torch = loaded("torch")
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    return not (tensor.is_meta or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())


def is_expanded(tensor: Any) -> bool:
    return any(stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True))


def _address(obj: Any) -> int:
    return int(obj.data_ptr() if is_tensor(obj) else obj.__array_interface__["data"][0])


def _byte_strides(obj: Any) -> tuple[int, ...]:
    return tuple(stride * obj.element_size() for stride in obj.stride()) if is_tensor(obj) else tuple(obj.strides)


def span_of(obj: Any) -> tuple[str, int, int, bool] | None:
    """The device, the first address, minus the address past the last, and whether there are gaps or repeats."""
    if is_tensor(obj):
        if not is_plain(obj):
            return None
        device, size = str(obj.device), obj.element_size()
    elif type(obj) is not loaded("numpy").ndarray or obj.dtype.hasobject:
        return None
    else:
        device, size = "cpu", obj.itemsize
    if not obj.nbytes:
        return None
    first = start = _address(obj)
    end = start + size
    for length, stride in zip(obj.shape, _byte_strides(obj), strict=True):
        if stride < 0:
            start += stride * (length - 1)
        else:
            end += stride * (length - 1)
    return device, start, -end, end - start != obj.nbytes or start != first
