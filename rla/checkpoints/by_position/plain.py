"""Puts saved contents back into containers and ordinary objects."""

from __future__ import annotations

import array
import copy
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

Memo = dict[int, Any]

#: Larger containers hold data, such as transitions, and are not searched for modules.
MAX_SEARCHED_ITEMS = 256

_SEQUENCES = (list, deque, bytearray, array.array)
_CONTAINERS = (dict, set, *_SEQUENCES)
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__deepcopy__")
_HEAP_TYPE = 1 << 9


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
        _set_attributes(obj, copy.deepcopy(vars(saved), memo))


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
    return {
        **getattr(obj, "__dict__", {}),
        **{name: getattr(obj, name) for name in _slots(obj) if hasattr(obj, name)},
    }


def _slots(obj: Any) -> list[str]:
    classes = [cls for cls in type(obj).__mro__ if "__slots__" in vars(cls)]
    return [
        name for cls in classes for name, value in vars(cls).items() if isinstance(value, types.MemberDescriptorType)
    ]


def _set_attributes(obj: Any, attributes: dict[str, Any]) -> None:
    slots = _slots(obj)
    for name, value in attributes.items():
        if name in slots:
            object.__setattr__(obj, name, value)
        else:
            vars(obj)[name] = value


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
