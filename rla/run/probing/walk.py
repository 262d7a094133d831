"""Takes a picture: walks from the script's variables to everything that they lead to, tracked or not.

It is not the walk that a checkpoint makes, whose blind spots it is meant to find. It also looks into suspended
generators, and at the attributes that a `state_dict` or a handler leaves out.
"""

from __future__ import annotations

import contextlib
import enum
import gc
import io
import types
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy
import xxhash

from rla.checkpoints import rng
from rla.run.probing.picture import (
    ARRAY,
    CUSTOM,
    DATA,
    DONATED,
    GENERATOR,
    GLOBAL_GENERATOR,
    OBJECT,
    VALUE,
    WEIGHTS,
    Node,
    Picture,
    root_key,
)
from rla.run.probing.scopes import Script
from rla.runtime.extras import loaded
from rla.state import arrays, graph, jax_arrays, problems, pytrees, registry
from rla.text import notices

_SIMPLE = (type(None), bool, int, float, complex, str, bytes, bytearray, range, slice, enum.Enum, PurePath, numpy.dtype)
_EXACTLY_SIMPLE = frozenset({type(None), bool, int, float, str})
_MOST_MEMBERS = 200
_DEEPEST_DATA = 8
Members = list[tuple[str, Any]]

_MOST_NODES = 1_000_000
#: Equal objects may give different pickles.
_PICKLE_STARTS = (b"\x80\x04\x95", b"\x80\x05\x95")
_OPAQUE = Node(VALUE, "", "", {})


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
    if jax_arrays.is_array(obj) and obj.is_deleted():
        return Node(DONATED, "", "donated", {})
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


def _hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode("utf-8", "backslashreplace"))


def _is_array(obj: Any) -> bool:
    if isinstance(obj, numpy.ndarray):
        return not obj.dtype.hasobject
    library = type(obj).__module__.partition(".")[0]
    if library in ("keras", "tensorflow"):
        return hasattr(type(obj), "__array__") and hasattr(type(obj), "dtype")
    return jax_arrays.is_array(obj) or arrays.is_any_tensor(obj)


def _array(obj: Any) -> Node:
    if arrays.is_any_tensor(obj):
        is_weights = isinstance(obj, loaded("torch").nn.Parameter) and obj.requires_grad
        content, first = _tensor_content(obj)
    else:
        is_weights = getattr(obj, "trainable", False) is True
        content = numpy.ascontiguousarray(jax_arrays.data_of(obj) if jax_arrays.is_array(obj) else obj).reshape(-1)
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


def take_picture(script: Script, held: Mapping[str, Any]) -> Picture:
    """`held` has more roots: what the run was given to track or to save."""
    variables, unread = script.variables()
    walk = _Walk(script)
    with warnings.catch_warnings(), problems.reporting_to(lambda what, remedy: None):
        warnings.simplefilter("ignore")
        roots = {root: walk.add(obj) for root, obj in {**held, **variables}.items()}
        for library, state in rng.capture(notices.WarnOnce(lambda text: None)).items():
            roots[root_key(GLOBAL_GENERATOR, library)] = walk.add(generator(state))
        is_whole = walk.finish()
    return Picture(walk.nodes, roots, unread, not is_whole)


class _Walk:
    def __init__(self, script: Script) -> None:
        self.nodes: list[Node] = []
        self._script = script
        #: Holds each object too, or another could take its id.
        self._met: dict[int, tuple[int, Any]] = {}
        self._waiting: deque[tuple[int, Any]] = deque()
        #: By id. Only its holder tells that a JAX array is trained.
        self._jax_weights: set[int] = set()

    def add(self, obj: Any) -> int:
        if id(obj) not in self._met:
            self._met[id(obj)] = entry = (len(self.nodes), obj)
            self._waiting.append(entry)
            self.nodes.append(_OPAQUE)
        return self._met[id(obj)][0]

    def finish(self) -> bool:
        """False if there were too many objects."""
        while self._waiting and len(self.nodes) < _MOST_NODES:
            index, obj = self._waiting.popleft()
            # Any object may refuse to be read, and looking must not end the script.
            with contextlib.suppress(Exception):
                node = self._node(obj)
                self.nodes[index] = node._replace(is_immutable=True) if _is_jax_value(obj, node) else node
        for key in self._jax_weights & self._met.keys():
            index = self._met[key][0]
            if self.nodes[index].kind == ARRAY:
                self.nodes[index] = self.nodes[index]._replace(kind=WEIGHTS)
        return not self._waiting

    def _node(self, obj: Any) -> Node:
        if isinstance(obj, Node):
            return obj
        if isinstance(obj, bytes) and obj.startswith(_PICKLE_STARTS):
            return _OPAQUE
        if isinstance(obj, numpy.memmap) and graph.is_handle(obj):  # a data set, which may be huge
            return _OPAQUE
        node = leaf(obj)
        if node is not None:
            return node
        if isinstance(obj, io.IOBase):
            # How far a log is written changes nothing. How far data are read does.
            return _OPAQUE if obj.writable() else Node(VALUE, str(_position(obj)), f"at byte {_position(obj)}", {})
        self._jax_weights.update(map(id, pytrees.weights_of(obj)))
        members = {label: self.add(member) for label, member in self._members(obj)}
        if isinstance(obj, list | tuple | deque | set | frozenset):
            return Node(OBJECT, str(len(obj)), count_items(obj), members)
        is_custom = registry.handler_for(type(obj)) is not None or hasattr(type(obj), "state_dict")
        return Node(CUSTOM if is_custom else OBJECT, "", f"<{type(obj).__name__}>", members)

    def _members(self, obj: Any) -> Members:
        if isinstance(obj, types.ModuleType | types.FrameType | types.CodeType | types.TracebackType):
            return []
        if isinstance(obj, type):
            own = vars(obj).items() if self._script.owns(obj.__module__) else ()
            return [(f".{name}", value) for name, value in own if not name.startswith("__")]
        if isinstance(obj, types.FunctionType):
            module = obj.__globals__.get("__name__")
            if self._script.owns(module):
                return _of_function(obj)
            return _of_transformed(obj) if pytrees.is_from_jax(module) else []
        if isinstance(obj, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
            return [(".__self__", obj.__self__)]
        if isinstance(obj, types.GeneratorType):
            return _of_generator(obj)
        if pytrees.is_stateless(obj):  # its caches depend on what this process has compiled
            return graph.members(obj)
        if graph.is_handle(obj):
            return []
        members = _items(obj) + _attributes(obj)
        handler = registry.handler_for(type(obj))
        # A framework's handler would give what its attributes have already given.
        if handler and handler.save and not hasattr(type(obj), "state_dict"):
            with contextlib.suppress(Exception):
                return [("<state>", handler.save(obj)), *members]
        if members or hasattr(obj, "__dict__") or isinstance(obj, dict | list | tuple | deque | set | frozenset):
            return members
        return [("<state>", obj.__reduce_ex__(2)[1:3])]


def _is_jax_value(obj: Any, node: Node) -> bool:
    if not loaded("jax") or node.kind == VALUE:
        return False
    return any(map(pytrees.is_immutable, pytrees.leaves(obj) if isinstance(obj, tuple) else [obj]))


def _position(file: Any) -> int:
    # A text file refuses `tell` while it is iterated over.
    return int(getattr(file, "buffer", file).tell())


def _items(obj: Any) -> Members:
    if isinstance(obj, dict):
        return [(f"[{_key(key, place)}]", value) for place, (key, value) in enumerate(dict.items(obj))]
    if isinstance(obj, numpy.ndarray):
        obj = list(obj.flat)
    if isinstance(obj, tuple) and (fields := getattr(type(obj), "_fields", None)):
        return [(f".{field}", item) for field, item in zip(fields, obj, strict=False)]
    if isinstance(obj, list | tuple | deque):
        return [(f"[{place}]", item) for place, item in enumerate(obj)]
    return []


def _key(key: Any, place: int) -> str:
    """An object's repr may hold its address, so its place in the dict stands for it."""
    parts = key if isinstance(key, tuple) else (key,)
    plain = [part.item() if isinstance(part, numpy.generic) else part for part in parts]
    if all(isinstance(part, str | int | float | bytes | None) for part in plain):
        return ", ".join(map(repr, plain))
    return f"<key {place}>"


def _attributes(obj: Any) -> Members:
    found = pytrees.saved_attributes(obj)
    if "_parameters" in found and "_modules" in found:  # a torch module, which shows these as attributes
        for name in ("_parameters", "_buffers", "_modules"):
            found |= found.pop(name, {})
    return [(f".{name}", value) for name, value in found.items()]


def _of_function(function: types.FunctionType) -> Members:
    members: Members = [(".__defaults__", function.__defaults__), (".__kwdefaults__", function.__kwdefaults__)]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not set yet
            members.append((f"<{name}>", cell.cell_contents))
    return members + [(f".{name}", value) for name, value in vars(function).items()]


def _of_transformed(function: types.FunctionType) -> Members:
    """What the script gave to a transformation such as `vmap` or `nnx.cached_partial`."""
    return [(label, value) for label, value in _of_function(function) if label in (".__wrapped__", "<cached_args>")]


def _of_generator(generator: types.GeneratorType[Any, Any, Any]) -> Members:
    frame = generator.gi_frame
    if frame is None or generator.gi_running or str(frame.f_globals.get("__name__")).startswith("rla."):
        return []
    members: Members = [(f"<{name}>", value) for name, value in frame.f_locals.items()]
    # The iterators of its `for` loops have no names.
    loops = [held for held in (*gc.get_referents(generator), *gc.get_referents(frame)) if isinstance(held, Iterator)]
    return [("<line>", frame.f_lineno), *members, ("<loops>", loops)]
