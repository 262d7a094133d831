"""Checkpoints that are one pickle: `.pt` through torch, `.pkl` without it.

The standard pickler comes first, so that plain `torch.load` and `pickle.load` read the file. dill takes
over for what that cannot store, such as a lambda given to `save_checkpoint`.

The pickle of a simulator holds only the arguments that it was made with. So if `save_checkpoint` is given one, the
pickle is followed by a snapshot of the same objects, from which a reader restores them.
"""

from __future__ import annotations

import codecs
import contextlib
import functools
import importlib.util
import inspect
import operator
import pickle
import pkgutil
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from rla.errors import CheckpointError
from rla.runtime.extras import loaded, require
from rla.state import chunked, code, graph, jax_arrays, kinds, problems, pytrees
from rla.state.packing.calls import Call
from rla.state.problems import Problem
from rla.state.snapshot import Record, Snapshot, reduce_shell
from rla.state.tracker import Tracker
from rla.text import notices

_CANNOT_PICKLE = (pickle.PicklingError, AttributeError, TypeError)
_STREAMED_ARRAY_BYTES = 1 << 20
#: A JAX array is `getattr_static(description, _JAX_ARRAY, array)`, so any other reader gets the numpy array.
_JAX_ARRAY = "<JAX array>"
_WITHOUT_STATE = ("gymnasium.utils.ezpickle.EzPickle", "gym.utils.ezpickle.EzPickle")


def _reduce(obj: Any) -> Any:
    # pickle looks a method up on its owner by name, but a captured owner is only its state.
    if type(obj) is types.MethodType and not hasattr(obj.__self__, obj.__name__):
        return obj.__func__.__get__, (obj.__self__,)
    return _reduce_jax_array(obj) if jax_arrays.is_array(obj) else NotImplemented


def _reduce_jax_array(array: Any) -> Any:
    """For `save_checkpoint`. JAX's own pickle loses the sharding, and the weak type as far as `jit` can see."""
    if array.is_deleted():
        raise CheckpointError("A JAX array cannot be saved, since it has been donated. Save what that call returned.")
    if array.is_fully_addressable:
        return inspect.getattr_static, (jax_arrays.describe(array), _JAX_ARRAY, jax_arrays.copy_to_host(array))
    if array.is_fully_replicated:
        return NotImplemented
    raise CheckpointError(f"What is to be saved {jax_arrays.SPANS_PROCESSES}. {jax_arrays.SPANS_PROCESSES_REMEDY}")


def _on_host(tensor: Any) -> Call:
    """Loads as the tensor, back from any device that `map_location` has moved it to. "meta" has no way back."""
    method = Call(operator.getitem, ("cpu", "detach"), Call(getattr, tensor, "is_meta"))
    return Call(next, Call(map, Call(operator.methodcaller, method), (tensor,)))


def _reduce_for_torch(obj: Any) -> Any:
    # torch streams tensors to the file, but would hold several copies of an array in memory.
    numpy = loaded("numpy")
    if numpy and type(obj) is numpy.ndarray and obj.nbytes >= _STREAMED_ARRAY_BYTES and obj.flags.carray:
        with contextlib.suppress(TypeError, ValueError):
            return numpy.asarray, (_on_host(loaded("torch").from_numpy(obj)),)
    # torch's pickle protocol is Python 2's, which would store a TimeoutError as an OSError.
    if isinstance(obj, type) and issubclass(obj, OSError | ImportError) and obj.__module__ == "builtins":
        return pkgutil.resolve_name, (f"builtins:{obj.__name__}",)
    return _reduce(obj)


def _make_jax_array(said: set[str], description: Any, name: str, *default: Any) -> Any:
    """`said` are the warnings so far, each of which would hold of every array."""
    if name != _JAX_ARRAY or not importlib.util.find_spec("jax"):
        return inspect.getattr_static(description, name, *default)

    def warn_once(what: str, remedy: str) -> None:
        if what not in said:
            said.add(what)
            notices.warn(f"an array of the checkpoint {what}. {remedy}")

    with problems.reporting_to(warn_once):
        return jax_arrays.make(default[0], description)


class StandIn:
    """Holds the contents of an object whose class lives in a script other than the one loading it."""

    def __new__(cls, *args: Any, **kwargs: Any) -> StandIn:
        self = super().__new__(cls)
        if args:
            self.__dict__["args"] = args
        return self

    def __setstate__(self, state: Any) -> None:
        parts = state if isinstance(state, tuple) and len(state) == 2 else (state,)
        for part in filter(lambda part: part is not None, parts):
            self.__dict__.update(part if isinstance(part, dict) else {"state": part})

    def __setitem__(self, key: Any, value: Any) -> None:
        self.__dict__.setdefault("items", {})[key] = value

    def extend(self, items: Any) -> None:
        self.__dict__.setdefault("items", []).extend(items)


class _Unpickler(pickle.Unpickler):
    _has_simulator = False
    #: What to give in place of a class or function that the pickle names.
    substitutes: ClassVar[Mapping[Any, Any]] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in self.substitutes:
            return self.substitutes[module, name]
        if (module, name) == ("inspect", "getattr_static"):
            return functools.partial(_make_jax_array, self._said)
        found = super().find_class(module, name)
        self._has_simulator |= _loses_its_state(found)
        return found

    @functools.cached_property
    def _said(self) -> set[str]:
        return set()

    def load(self) -> Any:
        payload = super().load()
        if self._has_simulator:
            self._restore_simulators(payload, self._read_the_rest())
        return payload

    def _read_the_rest(self) -> list[Any]:
        """After the payload comes its record, or the two parts of a snapshot, or nothing."""
        rest = []
        with contextlib.suppress(EOFError):
            while True:
                rest.append(super().load())
        return rest

    def _restore_simulators(self, payload: Any, rest: list[Any]) -> None:
        if not rest:
            notices.warn(
                "the checkpoint holds a simulator without its state, so that comes back as a new one. Reset it."
            )
        elif len(rest) > 1:
            snapshot = Snapshot(rest[0], Record(*rest[1]))
            _warn(_tracker_of(payload).restore(snapshot, "the checkpoint"))


class _LenientUnpickler(_Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except AttributeError:
            if module not in ("__main__", "__mp_main__"):
                raise
        notices.warn(f"the checkpoint refers to {name} in the training script. A stand-in holds its contents.")
        return type(name, (StandIn,), {})


class _SnapshotUnpickler(_Unpickler):
    """Reads the record too, if there is one. A class that is gone is an error only where an object must be made."""

    _failure: Exception | None = None

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (AttributeError, ImportError) as error:
            self._failure = self._failure or error
        return type(name, (StandIn,), {"__module__": module, "is_stand_in": True})

    def load(self) -> Any:
        payload = pickle.Unpickler.load(self)
        rest = self._read_the_rest()
        if len(rest) == 1:
            return Snapshot(payload, Record(*rest[0]))
        if self._failure:
            raise self._failure
        if rest:
            self._restore_simulators(payload, rest)
        return payload


#: How to read a pickle: with stand-ins for the classes of another script, or in order to restore from it.
LENIENT, TO_RESTORE = _LenientUnpickler, _SnapshotUnpickler
Reading = type[pickle.Unpickler]


def substituting(reading: Reading, module: str, name: str, substitute: Any) -> Reading:
    substitutes = {**getattr(reading, "substitutes", {}), (module, name): substitute}
    return type(reading.__name__, (reading,), {"substitutes": substitutes})


def with_chunked_arrays(reading: Reading, find_array: Callable[[int], Any], is_lazy: bool) -> Reading:
    """Each label of a chunked array loads as what `find_array` gives for its number: if `is_lazy`, a stand-in."""

    def encode_or_find(text: Any, *arguments: Any) -> Any:
        if arguments == (chunked.LABEL_ENCODING,) and text.startswith(chunked.LABEL_START):
            return find_array(chunked.number_in(text))
        if text == chunked.PROBE_LABEL and not is_lazy:
            return None
        return codecs.encode(text, *arguments)

    return substituting(reading, "_codecs", "encode", encode_or_find)


def _as_module(**members: Any) -> Any:
    return types.SimpleNamespace(**{**vars(pickle), **members})


def write_torch(payload: Any, prefix: Path) -> str:
    torch = require("torch")
    if isinstance(payload, Snapshot):
        payload.keep_loadable_with_weights_only()
    _write(
        Path(f"{prefix}.pt"),
        payload,
        _reduce_for_torch,
        lambda file, pickler: torch.save(payload, file, _as_module(Pickler=pickler)),
    )
    return "torch"


def write_pickle(payload: Any, prefix: Path) -> str:
    # Protocol 5 writes an array straight from its buffer.
    _write(Path(f"{prefix}.pkl"), payload, _reduce, lambda file, pickler: pickler(file, 5).dump(payload))
    return "pickle"


def _write(path: Path, payload: Any, reduce: Callable[[Any], Any], dump: Callable[[BinaryIO, Any], None]) -> None:
    classes: set[type] = set()
    pytree_classes: set[type] = set()
    # The pickler's class lives until a collection, so it must not hold the payload.
    is_snapshot = isinstance(payload, Snapshot)

    def note_and_reduce(pickler: Any, obj: Any) -> Any:
        if not is_snapshot and type(obj) not in classes and loaded("jax") and pytrees.is_node(obj):
            pytree_classes.add(type(obj))
        classes.add(type(obj))
        # dill would store the script's class by value, and JAX would not know the copy.
        if isinstance(obj, type) and obj in pytree_classes and code.is_importable(obj):
            return obj.__qualname__
        if is_snapshot and isinstance(obj, tuple):
            return reduce_shell(obj)
        return reduce(obj)

    def write_with(base: Any) -> None:
        def dump_whole(pickler: Any, obj: Any) -> None:
            dump_one = functools.partial(base.dump, pickler)
            if isinstance(obj, Snapshot):
                obj.dump(dump_one)
                return
            dump_one(obj)
            if any(map(_loses_its_state, classes)):
                snapshot = _tracker_of(obj).capture()
                _warn(snapshot.problems)
                snapshot.dump(dump_one)

        with path.open("wb") as file:
            dump(file, type("Pickler", (base,), {"reducer_override": note_and_reduce, "dump": dump_whole}))

    try:
        write_with(pickle.Pickler)
    except RecursionError:
        if not isinstance(payload, Snapshot):
            raise
        payload.is_deep = True
        write_with(pickle.Pickler)
    except _CANNOT_PICKLE:
        from rla.store import safe_dill

        write_with(safe_dill.Pickler)


def read_torch(path: Path, reading: Reading, map_location: Any = None) -> Any:
    torch = require("torch")
    # torch's restricted loader rejects numpy values, namespaces and much else that users save.
    with path.open("rb") as file:
        if map_location is None:
            map_location = None if torch.cuda.is_available() else "cpu"
        return torch.load(file, map_location, _as_module(Unpickler=reading), weights_only=False)


def read_pickle(path: Path, reading: Reading) -> Any:
    with path.open("rb") as file:
        return reading(file).load()


def _loses_its_state(cls: Any) -> bool:
    return isinstance(cls, type) and any(name in _WITHOUT_STATE for name in kinds.lineage(cls))


def _tracker_of(saved: Any) -> Tracker:
    by_name = saved if isinstance(saved, Mapping) else {"model_dict": saved}
    objects = {str(name): obj for name, obj in by_name.items() if not graph.is_atom(obj)}
    return Tracker.without_set_up(objects, is_incidental=True)


def _warn(found: list[Problem]) -> None:
    for text in problems.describe(found):
        notices.warn(text)
