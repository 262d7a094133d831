"""Tells weights from data. However large they are, weights stay in the file that `torch.load` reads."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from rla.state import arrays, graph, kinds, modules, pytrees
from rla.state.capture import Capture, Submodule
from rla.state.handlers.tensorflow import is_tensorflows

#: An object with this attribute gives a framework's own checkpoint as its state.
HOLDS_WEIGHTS = "_rla_holds_weights"

_WEIGHTS_NAME = re.compile(
    r"param|weight|kernel|embed|opt_?state|model|net|actor|critic|policy|theta|\bw\d*\b", re.IGNORECASE
)
_DATA_NAME = re.compile(r"buffer|replay|memory|experience|transition|traj|rollout|dataset", re.IGNORECASE)
_WEIGHTS_HOLDERS = ("equinox.", "flax.nnx.module.Module", "flax.nnx.variablelib.Param", "optax.")


def is_jax_weight(capture: Capture, array: Any) -> bool:
    """Nothing marks a JAX array as trained, so this goes by the nearest telling name, and then by its holders."""
    for name in _names_outward(capture, array):
        if _DATA_NAME.search(name):
            return False
        if _WEIGHTS_NAME.search(name):
            return True
    lineages = (kinds.lineage(type(holder)) for holder, _ in capture.stack if pytrees.is_jax_object(holder))
    return any(name.startswith(_WEIGHTS_HOLDERS) for lineage in lineages for name in lineage)


def _names_outward(capture: Capture, obj: Any) -> Iterator[str]:
    """The attributes, keys and fields that lead to it, from the last to the tracked name."""
    for holder, _ in reversed(capture.stack):
        is_named_tuple = isinstance(holder, tuple) and hasattr(holder, "_fields")
        members = zip(holder._fields, holder, strict=False) if is_named_tuple else graph.members(holder)
        yield from (name for name, member in members if member is obj)
        obj = holder
    yield capture.name


def stays_in_pickle(capture: Capture, obj: Any) -> bool:
    """For the array or tensor that is being saved."""
    holder = _nearest_holder(capture, obj)
    kind = kinds.kind_of(holder)
    # A native object, such as a data frame, would load as a mere namespace.
    if kind in (kinds.OPTIMIZER, kinds.TENSOR, kinds.NATIVE) or is_tensorflows(holder):
        return True
    if HOLDS_WEIGHTS in kinds.own_dict(holder):
        return True
    if not arrays.is_tensor(obj):
        return False
    if obj.requires_grad or arrays.is_parameter(obj) or _is_in_state_dict(capture):
        return True
    if capture.weight_shapes is None:
        capture.weight_shapes = set().union(*map(_weight_shapes, capture.objects.values()))
    # Only its shape gives away a copy, as in a moving average.
    return tuple(obj.shape) in capture.weight_shapes | _weight_shapes(holder)


def _is_in_state_dict(capture: Capture) -> bool:
    """torch marks a module's state dict, and `deepcopy` keeps the mark."""
    return any(type(holder) is OrderedDict and "_metadata" in vars(holder) for holder, _ in capture.stack[-2:])


def _nearest_holder(capture: Capture, obj: Any) -> Any:
    """The innermost object on the way to it that is no container."""
    for holder, _ in reversed(capture.stack):
        if type(holder) is Submodule:
            return holder.module
        if holder is not obj and kinds.kind_of(holder) not in kinds.CONTAINERS:
            return holder
    return None


def _weight_shapes(obj: Any) -> set[tuple[int, ...]]:
    tensors = [obj] if arrays.is_parameter(obj) else []
    if kinds.kind_of(obj) is kinds.MODULE:
        tensors = [member for register in modules.registered(obj).values() for member in register.values()]
    described = (arrays.shape_and_dtype(tensor) for tensor in tensors if arrays.is_tensor(tensor))
    return {description[0] for description in described if description}
