"""Digests of the objects that a picture does not look into: numbers, arrays, generators and long containers."""

from __future__ import annotations

import enum
from collections import deque
from pathlib import PurePath
from typing import Any

import numpy
import xxhash

from rla.run.probing.picture import ARRAY, DATA, GENERATOR, VALUE, WEIGHTS, Node
from rla.runtime.extras import loaded
from rla.state import registry

_SIMPLE = (type(None), bool, int, float, complex, str, bytes, bytearray, range, slice, enum.Enum, PurePath, numpy.dtype)
_EXACTLY_SIMPLE = frozenset({type(None), bool, int, float, str})
_MOST_MEMBERS = 200
_DEEPEST_DATA = 8


class _NotData(Exception):
    pass


def leaf(obj: Any) -> Node | None:
    """None for an object whose members have to be looked at."""
    if isinstance(obj, numpy.generic):
        obj = obj.item()
    if isinstance(obj, _SIMPLE):
        text = hex(obj) if isinstance(obj, int) and obj.bit_length() > 1000 else repr(obj)
        return Node(VALUE, text if len(text) < 40 else _hash(text), text[:60], {})
    handler = registry.handler_for(type(obj))
    if handler and handler.is_generator and handler.save:
        return generator(handler.save(obj))
    if _is_array(obj):
        return _array(obj)
    if isinstance(obj, set | frozenset) or (isinstance(obj, list | tuple | deque | dict) and len(obj) > _MOST_MEMBERS):
        try:
            return Node(DATA, _hash(_data(obj, 0)), count_items(obj), {})
        except _NotData:
            return None
    return None


def generator(state: Any) -> Node:
    return Node(GENERATOR, _hash(_data(state, 0)), "", {})


def count_items(container: Any) -> str:
    return f"{len(container):,} item{'' if len(container) == 1 else 's'}"


def is_tensor(obj: Any) -> bool:
    torch = loaded("torch")
    return bool(torch) and isinstance(obj, torch.Tensor)


def _hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode("utf-8", "backslashreplace"))


def _is_array(obj: Any) -> bool:
    if isinstance(obj, numpy.ndarray):
        return not obj.dtype.hasobject
    library = type(obj).__module__.partition(".")[0]
    if library in ("jax", "jaxlib", "keras", "tensorflow"):
        return hasattr(type(obj), "__array__") and hasattr(type(obj), "dtype")
    return is_tensor(obj)


def _array(obj: Any) -> Node:
    if is_tensor(obj):
        is_weights = isinstance(obj, loaded("torch").nn.Parameter) and obj.requires_grad
        content, first = _tensor_content(obj)
    else:
        is_weights = getattr(obj, "trainable", False) is True
        is_key = str(obj.dtype).startswith("key<")
        content = numpy.ascontiguousarray(loaded("jax").random.key_data(obj) if is_key else obj).reshape(-1)
        first = content[:1].tolist()
    shape = list(obj.shape)
    text = f"{first[0]!r:.40}" if first else "empty"
    if shape:
        text = f"[{text}, ...] of shape {shape}"
    digest = f"{shape} {xxhash.xxh3_64_hexdigest(content.view(numpy.uint8).data)}"
    return Node(WEIGHTS if is_weights else ARRAY, digest, text, {})


def _tensor_content(tensor: Any) -> tuple[Any, list[Any]]:
    """Its bytes, since numpy lacks some of torch's types, and its first element."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):  # the whole of a sharded tensor would need the other ranks
        tensor = tensor.to_local()
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    flat = tensor.cpu().reshape(-1).contiguous()
    if len(flat) < 2:  # may have any stride, which `view` refuses
        flat = flat.new_empty(len(flat)).copy_(flat)
    return flat.view(loaded("torch").uint8).numpy(), flat[:1].tolist()


def _data(obj: Any, depth: int) -> str:
    """Text that stands for nested containers of leaves."""
    if type(obj) in _EXACTLY_SIMPLE:
        return repr(obj)
    if depth > _DEEPEST_DATA:
        raise _NotData
    if isinstance(obj, dict):
        obj = list(obj.items())
    if isinstance(obj, list | tuple | deque):
        return f"[{','.join([_data(item, depth + 1) for item in obj])}]"
    if isinstance(obj, set | frozenset):
        return f"[{','.join(sorted(_data(item, depth + 1) for item in obj))}]"
    node = leaf(obj)
    if node is None:
        raise _NotData
    return node.digest
