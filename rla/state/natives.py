"""Objects that are written in C, and so show their state only through the pickle protocol."""

from __future__ import annotations

import contextlib
import copyreg
import enum
import functools
import inspect
import pickle
import types
import warnings
import weakref
from typing import Any

import xxhash

from rla.state import kinds

#: The callable, its arguments, the state, the items of a list, and those of a dict.
Parts = tuple[Any, tuple[Any, ...], Any, list[Any], list[tuple[Any, Any]]]


def _reduce_generator(generator: Any) -> Any:
    return (iter, ((),)) if generator.gi_frame is None else generator.__reduce_ex__(4)


_REDUCERS: dict[type, Any] = {
    types.GeneratorType: _reduce_generator,
    weakref.ref: lambda reference: (weakref.ref, (reference(),)) if reference() is not None else (type(None), ()),
    types.MappingProxyType: lambda proxy: (types.MappingProxyType, (dict(proxy),)),
}


def reduce(obj: Any) -> Parts | None:
    """None for one that is stored by its name, such as a built-in function. Raises if it does not pickle."""
    reducer = _REDUCERS.get(type(obj)) or copyreg.dispatch_table.get(type(obj))
    if kinds.is_instance(obj, kinds.LOADER_ITERATOR) and obj._num_yielded >= len(obj) and not obj._persistent_workers:
        return iter, ((),), None, [], []
    if not reducer and (base := _scalar_base(type(obj))):
        # Its own `__new__` may take other arguments than the value.
        return copyreg._reconstructor, (type(obj), base, *base.__getnewargs__(obj)), kinds.attributes(obj), [], []  # type: ignore[attr-defined]
    if type(obj).__module__ == "itertools":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            parts = obj.__reduce_ex__(4)
    else:
        parts = reducer(obj) if reducer else obj.__reduce_ex__(4)
    if isinstance(parts, str):
        pickle.dumps(obj)
        return None
    call, arguments, state, items, pairs = (*parts, None, None, None)[:5]
    return call, tuple(arguments or ()), state, list(items or ()), list(pairs or ())


def _scalar_base(cls: type) -> Any:
    if issubclass(cls, enum.Enum) or kinds.has_own(cls, "__reduce__", "__reduce_ex__", "__getstate__"):
        return None
    return next((base for base in (int, float, str, bytes) if issubclass(cls, base)), None)


def members(obj: Any) -> list[Any]:
    if kinds.lineage(type(obj))[0].startswith(kinds.VALUE_PACKAGES) and not isinstance(obj, functools.partial):
        return []
    try:
        parts = reduce(obj)
    except Exception:
        return []
    return [*parts[1], parts[2], *parts[3], *parts[4]] if parts else []


def can_be_saved(obj: Any) -> bool:
    try:
        reduce(obj)
    except Exception:
        return False
    return True


def fill(obj: Any, parts: Parts) -> None:
    """What unpickling does after it has made the object."""
    _, _, state, items, pairs = parts
    if state is not None and hasattr(obj, "__setstate__"):
        obj.__setstate__(state)
    elif state is not None:
        for found in state if isinstance(state, tuple) else (state,):
            for name, value in (found or {}).items():
                kinds.set_attribute(obj, name, value)
    for item in items:
        obj.append(item)
    for key, value in pairs:
        obj[key] = value


def has_state(obj: Any) -> bool:
    """False for a value such as a built-in function."""
    return hasattr(type(obj), "__setstate__") or hasattr(type(obj), "__next__") or hasattr(obj, "__dict__")


def can_be_refilled(obj: Any) -> bool:
    # pybind11 and nanobind ignore `__setstate__` on an object that has been built.
    is_bound = any(name.startswith(("pybind11", "nanobind", "itertools.")) for name in kinds.lineage(type(obj)))
    return hasattr(type(obj), "__setstate__") and not is_bound and not type(type(obj)).__module__.startswith("nanobind")


def refill(obj: Any, parts: Parts) -> bool:
    """False if the object cannot be brought to that state, so that a new one must take its place."""
    wanted = _digest(parts)
    if wanted is not None and digest(obj) == wanted:
        return True
    if not can_be_refilled(obj) or parts[2] is None:
        return False
    with contextlib.suppress(Exception):
        fill(obj, (*parts[:3], [], []))
        own = reduce(obj)
        # What `__setstate__` does not cover is in the arguments.
        return own is not None and _digest((own[1], own[3:])) == _digest((parts[1], parts[3:]))
    return False


def digest(obj: Any) -> int | None:
    """Equal for equal contents, within one process. None if they cannot be seen."""
    if kinds.is_instance(obj, kinds.LOADER_ITERATOR):
        return None if obj._persistent_workers else int(obj._num_yielded)
    if type(obj) is types.GeneratorType and inspect.getgeneratorstate(obj) == inspect.GEN_CREATED:
        return 0
    if hasattr(type(obj), "hexdigest"):
        return hash(obj.hexdigest()) if obj.digest_size else None
    try:
        return _digest(reduce(obj))
    except Exception:
        return None


class _DigestPickler(pickle.Pickler):
    def persistent_id(self, obj: Any) -> int | None:
        kind = kinds.kind_of(obj)
        return None if kind in (kinds.ATOM, kinds.NATIVE, kinds.ARRAY, *kinds.CONTAINERS) else id(obj)

    def reducer_override(self, obj: Any) -> Any:
        return _REDUCERS[type(obj)](obj) if type(obj) in _REDUCERS else NotImplemented


def _digest(value: Any) -> int | None:
    hasher = xxhash.xxh3_64()
    pickler = _DigestPickler(types.SimpleNamespace(write=hasher.update), 4)
    pickler.fast = True  # without the memo, which objects happen to be shared makes no difference
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            pickler.dump(value)
    except Exception:
        return None
    return hasher.intdigest()
