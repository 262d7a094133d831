"""Finds what inside a plain object or a torch module must keep its identity across a resume, and refills the rest.

An agent's network is also held by its optimizer and by the training loop. Replacing it with a loaded
copy would silently cut those ties, so such parts are found by their path and restored where they are.
"""

from __future__ import annotations

import array
import copy
import io
import sys
import threading
import types
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rla.checkpoints.by_position import stateful
from rla.checkpoints.by_position.stateful import Kind
from rla.runtime.extras import loaded
from rla.state import arrays, kinds

Place = tuple[Any, ...]
Memo = dict[int, Any]

#: Larger containers hold data, such as transitions, and are not searched for modules.
MAX_SEARCHED_ITEMS = 256

#: Code and handles are not state. The checkpoint holds a label, and a resume keeps the new process's own.
KEPT = Kind(lambda obj, label: None)

_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Thread, threading.Condition, threading.Event)
_SEQUENCES = (list, deque, bytearray, array.array)
_CONTAINERS = (dict, set, *_SEQUENCES)
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__deepcopy__")
_HEAP_TYPE = 1 << 9


def kind_of(obj: Any) -> Kind | None:
    """For an object tracked by name."""
    if arrays.is_any_tensor(obj):
        return stateful.TENSOR
    if stateful.is_array(obj):
        return stateful.ARRAY
    return stateful.rng_kind(obj) or kind_of_part(obj)


def kind_of_part(obj: Any) -> Kind | None:
    if arrays.is_any_tensor(obj):
        is_trained = obj.is_leaf and (obj.requires_grad or type(obj).__name__ == "Parameter")
        return stateful.TENSOR if is_trained else None
    if _is_code_or_handle(obj):
        return KEPT
    return stateful.tensorflow_kind(obj) or (stateful.STATE_DICT if stateful.has_state_dict(obj) else None)


def settings(obj: Any, depth: int = 3) -> dict[Place, Any]:
    """The numbers, texts and paths near the top of an object, and an optimizer's hyper-parameters."""
    if stateful.has_state_dict(obj):
        obj = {"param_groups": getattr(obj, "param_groups", None)}
    found = {}
    for key, item in members(obj) if depth >= 0 else ():
        if isinstance(item, int | float | str | Path):
            found[key,] = item
        else:
            found |= {(key, *place): value for place, value in settings(item, depth - 1).items()}
    return found


def label(place: Place) -> str:
    return ".".join(map(str, place))


def part_at(obj: Any, place: Place) -> Any:
    """None if there is nothing there."""
    try:
        for key in place:
            obj = member(obj, key)
    except (LookupError, TypeError):
        return None
    return obj


def _is_code_or_handle(obj: Any) -> bool:
    kind = type(obj)
    if kind is types.FunctionType:
        return "<" in obj.__qualname__ or obj.__closure__ is not None  # others are pickled by name
    if isinstance(obj, io.IOBase):
        return not isinstance(obj, io.BytesIO | io.StringIO)
    if (tf := sys.modules.get("tensorflow")) and isinstance(obj, tf.types.experimental.Callable):
        return True
    module = str(kind.__module__)
    is_ours = module.startswith("rla.") and kind.__name__ != "Histogram"
    return is_ours or module == "logging" or isinstance(obj, (types.ModuleType, *_LOCKS))


def refill(obj: Any, saved: Any, memo: Memo) -> None:
    if isinstance(obj, _CONTAINERS):
        if not any(isinstance(obj, base) and isinstance(saved, base) for base in _CONTAINERS):
            raise ValueError(f"it is a {type(obj).__name__}, but was saved as a {type(saved).__name__}")
        if getattr(obj, "maxlen", None) != getattr(saved, "maxlen", None):
            raise ValueError(f"it has another maxlen than {saved.maxlen}, with which it was saved")
        _copy_container(saved, obj, memo)
    elif isinstance(saved, _CONTAINERS) or not hasattr(saved, "__dict__"):
        raise ValueError(f"it is a {type(obj).__name__}, but was saved as a {type(saved).__name__}")
    elif hasattr(type(obj), "__setstate__") and hasattr(saved, "pickled_state"):
        if saved.pickled_state is not None:
            obj.__setstate__(copy.deepcopy(saved.pickled_state, memo))
    else:
        for name, value in copy.deepcopy(vars(saved), memo).items():
            kinds.set_attribute(obj, name, value)


def members(obj: Any) -> Iterator[tuple[Any, Any]]:
    """The attributes or items that a search for modules may enter, by a key that `member` accepts."""
    if isinstance(obj, dict | list | tuple):
        if len(obj) <= MAX_SEARCHED_ITEMS:
            items = obj.items() if isinstance(obj, dict) else enumerate(obj)
            yield from ((key, item) for key, item in items if type(key) in (str, int))
    elif _is_ordinary(obj):
        yield from _attributes(obj).items()


def member(obj: Any, key: Any) -> Any:
    """Raises LookupError if there is none."""
    return obj[key] if isinstance(obj, dict | list | tuple) else _attributes(obj)[key]


def _is_ordinary(obj: Any) -> bool:
    """Copies of it have the same attributes."""
    kind = type(obj)
    if kind is types.SimpleNamespace:
        return True
    if not kind.__flags__ & _HEAP_TYPE or isinstance(obj, type):
        return False
    return all(getattr(kind, hook, None) is getattr(object, hook, None) for hook in _PICKLE_HOOKS)


def _attributes(obj: Any) -> dict[str, Any]:
    own_getstate = getattr(type(obj), "__getstate__", None) is not getattr(object, "__getstate__", None)
    if own_getstate and isinstance(state := obj.__getstate__(), dict):
        return state
    return kinds.attributes(obj)


def _copy_container(source: Any, target: Any, memo: Memo) -> None:
    if isinstance(source, dict):
        _replace_items(target, [(copy.deepcopy(key, memo), copy.deepcopy(item, memo)) for key, item in source.items()])
    else:
        is_flat = isinstance(source, bytearray | array.array)
        _replace_items(target, source if is_flat else [copy.deepcopy(item, memo) for item in source])
    if getattr(source, "__dict__", None) and vars(source) is not source:
        vars(target).update(copy.deepcopy(vars(source), memo))


def _replace_items(container: Any, items: Any) -> None:
    if isinstance(container, array.array):
        del container[:]
    else:
        container.clear()
    if isinstance(container, dict):
        for key, item in items:
            container[key] = item
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def is_module(obj: Any) -> bool:
    return bool(torch := loaded("torch")) and isinstance(obj, torch.nn.Module)


def attached(module: Any) -> Iterator[tuple[str, Any, Kind]]:
    """Optimizers, schedulers and generators, also one level down in a list or dict, by dotted name."""
    for name, value in _module_attributes(module):
        inner = members(value) if isinstance(value, dict | list | tuple) else ()
        for label, item in [(name, value), *((f"{name}.{key}", item) for key, item in inner)]:
            kind = stateful.STATE_DICT if stateful.has_state_dict(item) else stateful.rng_kind(item)
            if kind:
                yield label, item, kind


def set_scalars(module: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        path, _, key = name.rpartition(".")
        vars(module.get_submodule(path))[key] = value


def _module_attributes(module: Any) -> Iterator[tuple[str, Any]]:
    """What it holds beside its `state_dict`: an agent's optimizer, its step counter, its mode."""
    torch = loaded("torch")
    internal = vars(torch.nn.Module()).keys() - {"training"}
    for path, submodule in module.named_modules():
        if isinstance(submodule, torch.jit.ScriptModule):
            continue
        # Compiled and distributed wrappers keep counters and handles of their own.
        is_users = not type(submodule).__module__.startswith("torch.")
        for key, value in vars(submodule).items():
            if key not in internal and (is_users or not key.startswith("_")):
                yield f"{path}.{key}" if path else key, value
