"""The graph of tracked objects as the set-up built it.

The set-up builds the same graph at every start. So the way to an object at that moment names it for good,
wherever training moves it. Such an object is "named" here, and is a node of the graph.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rla.state import arrays, code, kinds, modules, natives, pytrees, registry
from rla.state.problems import Problem, reporting_to

#: The step to an item of a set, whose order says nothing.
IN_SET = "{item}"

#: Larger structures are data, not settings.
_MAX_SETTINGS = 100_000
_SETTINGS_DEPTH, _SETTINGS_BREADTH = 6, 1000


class Node(NamedTuple):
    """An object as a checkpoint describes it."""

    kind: str
    cls: tuple[str, str]
    #: The names of its attributes; the shape and dtype of an array; the maxlen of a deque.
    detail: Any
    #: Only the set-up should make it, so it is an error if one start has it and another does not.
    is_essential: bool
    edges: list[tuple[str, int]]


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        #: By node: the constants in it that are saved only if they change.
        self.constants: dict[int, dict[str, Any]] = {}
        #: By node: the contents of settings that were met in passing, which a new start may change.
        self.settings: dict[int, list[Any]] = {}
        #: By node: the digest of a native object that cannot be refilled; where a tensor's memory was.
        self.marks: dict[int, int | None] = {}
        #: By node: how many hooks a module or tensor had.
        self.hooks: dict[int, int] = {}
        #: Within an object that chooses its own state, so saved only if that refers to it.
        self.private: set[int] = set()
        #: Met in passing, so that it is no error if it cannot be saved.
        self.incidental: set[int] = set()
        self.problems: list[Problem] = []
        #: Jitted functions that nothing tracked leads to, so that what they wrap has no name.
        self._unopened: set[int] = set()
        #: By path: JAX's `Compiled` functions that the set-up made after tracking, as every start does.
        self.compiled_later: dict[str, Any] = {}
        self._origins: list[tuple[int | None, str]] = []
        self._references: list[Callable[[], Any] | None] = []
        self._held: dict[int, Any] = {}

    def add(self, roots: dict[str, Any], is_incidental: bool = False, is_tracked: bool = True) -> dict[str, int]:
        """Names all that the roots reach and that has no name yet. Returns the node of each but the constants."""
        objects = self.objects()
        known = {id(obj): index for index, obj in objects.items()}
        queue: deque[int] = deque()

        def node_of(obj: Any, parent: int | None, step: str) -> int:
            if id(obj) not in known:
                known[id(obj)] = index = self._name(obj, parent, step)
                objects[index] = obj
                if is_incidental:
                    self.incidental.add(index)
                if not is_tracked and parent is None and pytrees.is_stateless(obj):
                    self._unopened.add(index)
                else:
                    queue.append(index)
            elif is_tracked and known[id(obj)] in self._unopened:
                self._unopened.remove(known[id(obj)])
                self.private.discard(known[id(obj)])
                queue.append(known[id(obj)])
            return known[id(obj)]

        found = {name: node_of(obj, None, name) for name, obj in roots.items() if not is_atom(obj)}
        while queue:
            index = queue.popleft()
            node = self.nodes[index]
            obj = objects[index]
            first_new = len(self.nodes)
            if node.kind is kinds.HANDLED:
                self._watch(index, obj)
            node.edges.extend((step, node_of(child, index, step)) for step, child in members(obj) if not is_atom(child))
            self._mark_children(index, obj, {child: objects[child] for child in range(first_new, len(self.nodes))})
        return found

    def note_settings(self, index: int, obj: Any) -> None:
        if index not in self.settings and (found := read_settings(obj)):
            self.settings[index] = found[0]

    def end_set_up(self) -> None:
        """What has changed by now is saved from now on, even if training brings it back to its first value."""
        for index, obj in self.objects().items():
            if index in self.hooks:
                self.hooks[index] = modules.count_hooks(obj)
            if first := self.constants.get(index):
                now = attributes(obj, self.nodes[index].kind)
                self.constants[index] = {k: v for k, v in first.items() if kinds.is_same_constant(v, now.get(k))}
            if index in self.settings and (read_settings(obj) or [None])[0] != self.settings[index]:
                del self.settings[index]

    def drop_unheld(self) -> None:
        """Frees what only the graph still refers to."""
        for index in list(self._held):
            if not self.count_holders(index):
                del self._held[index]

    def objects(self) -> dict[int, Any]:
        """Those that still exist, by node."""
        self.drop_unheld()
        weak = ((index, reference()) for index, reference in enumerate(self._references) if reference)
        return {index: obj for index, obj in weak if obj is not None} | self._held

    def count_holders(self, index: int) -> int:
        """References to an object in `_held`, besides the graph's own."""
        return sys.getrefcount(self._held[index]) - 2

    def has_changed(self, index: int) -> bool:
        """For a native object with a mark. One that does not pickle is reported where it is met."""
        obj = self._held.get(index)
        return obj is not None and natives.digest(obj) != self.marks[index] and natives.can_be_saved(obj)

    def path(self, index: int | None) -> str:
        steps = []
        while index is not None:
            index, step = self._origins[index]
            steps.append(step)
        return join(steps[::-1])

    def _name(self, obj: Any, parent: int | None, step: str) -> int:
        index, kind = len(self.nodes), kinds.kind_of(obj)
        self.nodes.append(Node(kind, code.class_name(type(obj)), _detail(obj, kind), _is_essential(obj, kind), []))
        self._origins.append((parent, step))
        if kind is kinds.OBJECT or kind is kinds.HANDLED:
            kinds.keep_attributes_fast(obj)
        # Weakly where it can be, so that what training drops is freed. A weak reference would forbid `array.resize`.
        if type(obj).__weakrefoffset__ and kind not in (kinds.NATIVE, kinds.ARRAY):
            self._references.append(weakref.ref(obj))
        else:
            self._references.append(None)
            self._held[index] = obj
        if kind is kinds.MODULE or kind is kinds.STATE_DICT or kind in kinds.CODE:
            found = attributes(obj, kind).items()
            self.constants[index] = {name: value for name, value in found if kinds.is_constant(value)}
        elif kind is kinds.OBJECT:
            paths = {name: value for name, value in kinds.attributes(obj).items() if _is_path(value)}
            if paths:
                self.constants[index] = paths
        if kind is kinds.MODULE or kind is kinds.TENSOR:
            self.hooks[index] = modules.count_hooks(obj)
        if kind is kinds.TENSOR:
            self.marks[index] = arrays.address_of(obj)
        elif kind is kinds.NATIVE and not natives.can_be_refilled(obj) and not pytrees.is_jax_object(obj):
            self.marks[index] = natives.digest(obj)
        return index

    def _mark_children(self, index: int, obj: Any, children: dict[int, Any]) -> None:
        if not children:
            return
        kind = self.nodes[index].kind
        if pytrees.is_stateless(obj):
            kind = kinds.FUNCTION
        is_in_passing = kind is kinds.MODULE or kind in kinds.CODE
        chooses_tensors = kind is kinds.MODULE and modules.chooses_its_tensors(obj)
        if index in self.private or kind in (kinds.STATE_DICT, kinds.NATIVE) or chooses_tensors:
            self.private.update(children)
        if index in self.incidental or index in self.private or is_in_passing or kinds.is_environment(obj):
            self.incidental.update(children)
        if is_in_passing:
            for child_index, child in children.items():
                self.note_settings(child_index, child)

    def _watch(self, index: int, obj: Any) -> None:
        handler = registry.handler_for(type(obj))
        if handler and handler.watch:
            with reporting_to(lambda what, remedy: self.problems.append(Problem(self.path(index), what, remedy))):
                handler.watch(obj)


def is_atom(obj: Any) -> bool:
    return type(obj) in kinds.ATOMS or kinds.is_constant(obj)


def is_handle(obj: Any) -> bool:
    return kinds.kind_of(obj) is kinds.HANDLE


def join(steps: list[str]) -> str:
    return "".join(steps if len(steps) <= 24 else [*steps[:12], "...", *steps[-12:]])


def attributes(obj: Any, kind: str) -> dict[str, Any]:
    """Those that are state."""
    if kind is kinds.MODULE or kind is kinds.OPTIMIZER:
        return modules.attributes(obj)
    if kind is kinds.CLASS:
        return code.class_attributes(obj)
    if kind is kinds.CELL:
        return code.cell_contents(obj)
    if kind is kinds.FUNCTION:
        return code.function_attributes(obj)
    if kind is kinds.METHOD:
        return {}
    found = kinds.attributes(obj)
    if kind is kinds.HANDLED:
        handler = registry.handler_for(type(obj))
        assert handler is not None
        if not handler.leave_out:
            return {}
        left_out = handler.leave_out(obj)
        return {name: value for name, value in found.items() if name not in left_out}
    return found


def members(obj: Any) -> list[tuple[str, Any]]:
    """What the object holds, each with the step that leads to it."""
    kind = kinds.kind_of(obj)
    if kind is kinds.JAX_ARRAY:
        return []
    if pytrees.is_stateless(obj):
        return [(f".{name}", value) for name, value in pytrees.wrapped_by(obj).items()]
    found = list(_items(obj, kind))
    if kind is kinds.MODULE:
        named = modules.members(obj)
    elif kind is kinds.COMPILED:
        named = {"_orig_mod": obj._orig_mod}
    elif kind is kinds.FUNCTION:
        named = code.function_parts(obj)
    elif kind is kinds.METHOD:
        named = {"__self__": obj.__self__, "__func__": obj.__func__}
    elif kind is kinds.CELL:
        return [("", value) for value in code.cell_contents(obj).values()]
    elif kind in (kinds.ATOM, kinds.HANDLE, kinds.ARRAY, kinds.TENSOR, kinds.NATIVE):
        return found
    else:
        named = attributes(obj, kind)
    found += [(f".{name}", value) for name, value in named.items()]
    if kind in (kinds.OBJECT, kinds.MODULE, kinds.HANDLED, kinds.STATE_DICT) and code.is_users(type(obj)):
        found.append((".__class__", type(obj)))
    if kind is kinds.CLASS:
        found += [(f".__bases__[{index}]", base) for index, base in enumerate(obj.__bases__) if code.is_users(base)]
    return found


def read_settings(obj: Any) -> tuple[list[Any], list[Any]] | None:
    """For a structure of nothing but constants, such as parsed arguments: its contents, and its mutable parts."""
    contents: list[Any] = []
    parts, seen = [obj], {id(obj)}
    for part in parts:
        kind = kinds.kind_of(part)
        if (kind not in kinds.CONTAINERS and kind is not kinds.OBJECT) or kinds.is_environment(part):
            return None
        if kind is not kinds.OBJECT and len(part) > _MAX_SETTINGS:
            return None
        values = [] if kind is kinds.OBJECT else kinds.items_of(part)
        values = [half for pair in values for half in pair] if kind is kinds.DICT else values
        values += [half for pair in kinds.attributes(part).items() for half in pair]
        contents.append(len(values))
        for value in values:
            if kinds.is_constant(value):
                contents += (type(value), value)
                continue
            contents.append(id(value))
            if id(value) not in seen and kinds.kind_of(value) not in (kinds.HANDLE, kinds.CLASS, kinds.FUNCTION):
                seen.add(id(value))
                parts.append(value)
        if len(contents) > _MAX_SETTINGS:
            return None
    return contents, parts


def find_constants(roots: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers, texts and paths near the top of these objects, by path. An optimizer's rates are among them."""
    found: dict[str, Any] = {}
    level = list(roots.items())
    for _ in range(_SETTINGS_DEPTH):
        found |= {path: value for path, value in level if isinstance(value, int | float | str | Path)}
        holders = [(path, obj) for path, obj in level if not (is_atom(obj) or _is_long(obj))][:_SETTINGS_BREADTH]
        level = [(path + step, member) for path, obj in holders for step, member in members(obj)[:_SETTINGS_BREADTH]]
    return {path: value for path, value in found.items() if ".defaults." not in path}


def _items(obj: Any, kind: str) -> Iterator[tuple[str, Any]]:
    if kind is kinds.DICT:
        for position, (key, value) in enumerate(kinds.items_of(obj)):
            if isinstance(key, str) and key.isidentifier():
                yield f".{key}", value
            elif is_atom(key):
                yield f"[{key!r}]", value
            else:
                yield f".keys()[{position}]", key
                yield f".values()[{position}]", value
    elif kind in kinds.CONTAINERS:
        is_set = isinstance(obj, set | frozenset)
        items = kinds.items_of(obj) if isinstance(obj, list | tuple | deque | set | frozenset) else []
        yield from ((IN_SET if is_set else f"[{position}]", item) for position, item in enumerate(items))
    elif kind is kinds.ARRAY and obj.dtype == object:
        yield from ((f".flat[{position}]", item) for position, item in enumerate(obj.flat))
    elif kind is kinds.NATIVE:
        yield from ((f".<part {position}>", part) for position, part in enumerate(natives.members(obj)))
    elif kind is kinds.HANDLED and (handler := registry.handler_for(type(obj))) and handler.members:
        yield from ((f".{key}", value) for key, value in handler.members(obj))


def _is_long(obj: Any) -> bool:
    return isinstance(obj, list | tuple | dict | set | deque) and len(obj) > _SETTINGS_BREADTH


def _is_path(value: Any) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and os.sep in value)


def _detail(obj: Any, kind: str) -> Any:
    if kind is kinds.ARRAY or kind is kinds.TENSOR or kind is kinds.JAX_ARRAY or pytrees.is_abstract(obj):
        return arrays.shape_and_dtype(obj)
    if kind in kinds.CONTAINERS:
        return kinds.container_base(type(obj)).__name__, obj.maxlen if isinstance(obj, deque) else None
    if kind in (kinds.HANDLE, kinds.NATIVE, kinds.COMPILED):
        return ()
    return tuple(attributes(obj, kind))


def _is_essential(obj: Any, kind: str) -> bool:
    if kind is kinds.HANDLED:
        handler = registry.handler_for(type(obj))
        return bool(handler and handler.load and not handler.make) or kinds.is_environment(obj)
    if kind is kinds.TENSOR:
        return arrays.is_parameter(obj)
    return kind in (kinds.MODULE, kinds.OPTIMIZER, kinds.STATE_DICT) or kinds.is_environment(obj)
