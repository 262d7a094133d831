"""Copies a graph of objects at one instant.

Each object gets a shell, which is what a reader of the checkpoint sees: a copy for data, a state dict for a module,
a label for a handle. Where the shell alone does not say how to get the object back, an entry does.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import itertools
import pickle
import types
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from rla.errors import CheckpointError, RlaError
from rla.extras import loaded
from rla.state import arrays, code, graph, kinds, modules, natives, registry
from rla.state.descent import Descent, Steps
from rla.state.kinds import ATOMS
from rla.state.problems import Problem, reporting_to
from rla.state.snapshot import DictShell, Entry, ObjectShell

SAVE_REMEDY = "Give it state_dict and load_state_dict methods, use rla.register_state, or track only its state."

_PLAIN = (list, dict, set, collections.deque, collections.OrderedDict, collections.Counter, collections.defaultdict)
_PICKLE_HOOKS = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__new__", "__getnewargs__")
#: With these, an instance that is only a copy could not be unpickled, or would close what the original uses.
_UNSAFE_IN_A_COPY = ("__del__", "__getattr__", "__getattribute__")
_MAX_PROBLEMS = 50


class _Submodule(NamedTuple):
    """Met within another module, whose state dict shows it."""

    module: Any
    with_tensors: bool


class Capture(Descent):
    def __init__(self, named: graph.Graph, roots: list[Any], is_rehearsal: bool = False) -> None:
        """A rehearsal only looks for what cannot be saved: it copies no array, and asks no object for its state."""
        super().__init__()
        self.objects = named.objects()
        self.entries: dict[int, Entry] = {}
        self.shells: list[Any] = []
        self.problems: list[Problem] = []
        #: What cannot be saved, though it was there when the script asked for it by name.
        self.refusals: list[tuple[str, Problem]] = []
        #: The nodes of settings that are as they were.
        self.unchanged: set[int] = set()
        self._graph, self._is_rehearsal = named, is_rehearsal
        self._nodes = {id(obj): index for index, obj in self.objects.items()}
        self._roots = set(map(id, roots))
        self._name = ""
        self._required: Any = None
        self._memo: dict[int, Any] = {}
        self._modules: dict[int, Any] = {}
        self._kept: list[Any] = []  # so that no id in the memo is used again
        self._tensors = arrays.TensorCopier()
        self._arrays: list[Any] = []
        self._is_quiet = False
        # A copy is faithful if nothing in it stands in for something else. Only then may a class's own code see it.
        self._stand_ins = 0
        self._unfaithful: set[int] = set()

    def find_unchanged_settings(self, tracked: set[int]) -> None:
        for index, first in self._graph.settings.items():
            found = graph.read_settings(self.objects[index]) if index in self.objects else None
            if found and found[0] == first:
                parts = {self._nodes[id(part)] for part in found[1] if id(part) in self._nodes}
                if parts.isdisjoint(tracked):
                    self.unchanged |= parts

    def node_of(self, obj: Any) -> int | None:
        return self._nodes.get(id(obj))

    def copy(self, name: str, obj: Any, must_be_saved: bool = False) -> Any:
        """`must_be_saved`: it is an error if it cannot be, though training made it."""
        self._name, self._required = name, obj if must_be_saved else None
        try:
            return self.descend(obj)
        except RlaError:
            raise
        except Exception as error:
            path = self._path(self.stack[-1][0] if self.stack else obj)
            within = "" if path == name else f"{path!r} raised {type(error).__name__}: "
            cause = str(error).strip().rstrip(".")
            raise CheckpointError(f"{name!r} cannot be saved: {within}{cause}. {SAVE_REMEDY}") from error

    def finish(self) -> None:
        """Adds the named objects that training has let go of, since the script may hold them, and finds the views."""
        for index, obj in self.objects.items():
            is_met = id(obj) in self._memo or id(obj) in self._modules
            if not (is_met or index in self._graph.private or index in self.unchanged):
                with self._quietly():
                    self.copy(self._graph.path(index), obj)
        named = [obj for obj in self._arrays if id(obj) in self._nodes]
        others = [obj for obj in self._arrays if id(obj) not in self._nodes]
        for obj, view in arrays.find_views(named, others):
            shell = self._memo[id(obj)]
            contents = self._contents_of(shell, obj, kinds.kind_of(obj))
            contents["view"] = (self._memo[id(view.base)], view.offset, view.strides)

    def start(self, obj: Any) -> Any:
        cls = type(obj)
        if cls in ATOMS or (cls is tuple and ATOMS.issuperset(map(type, obj))):
            return obj
        if id(obj) in self._memo:
            self._stand_ins += id(obj) in self._unfaithful
            return self._memo[id(obj)]
        if cls is _Submodule:
            return self._modules[id(obj.module)] if id(obj.module) in self._modules else self._module(*obj)
        kind = kinds.kind_of(obj)
        if kind is kinds.ATOM:
            return obj
        self._kept.append(obj)
        if kind is kinds.ARRAY and obj.dtype != object:
            return self._array(obj)
        if kind is kinds.HANDLE:
            self._unfaithful.add(id(obj))
            return self._label(obj, kind)
        return self._tracing_stand_ins(obj, _METHODS[kind](self, obj))

    def _tracing_stand_ins(self, obj: Any, steps: Steps) -> Steps:
        before = self._stand_ins
        self._unfaithful.add(id(obj))  # as it is while only half filled
        shell = yield from steps
        if self._stand_ins == before:
            self._unfaithful.discard(id(obj))
        return shell

    # Shells, entries and problems

    def _open(self, obj: Any, shell: Any, is_faithful: bool = True) -> Any:
        self._memo[id(obj)] = shell
        self.shells.append(shell)
        self._stand_ins += not is_faithful
        return shell

    def _contents_of(self, shell: Any, obj: Any, kind: str) -> dict[str, Any]:
        """Those of its entry, which is made if there is none."""
        if id(shell) not in self.entries:
            cls = obj if kind is kinds.CLASS else type(obj)
            self.entries[id(shell)] = Entry(shell, kind, self.node_of(obj), code.class_name(cls), {})
        return self.entries[id(shell)].contents

    def _label(self, obj: Any, kind: str) -> str:
        self._memo[id(obj)] = shell = f"<{type(obj).__name__}, not saved>"
        self._stand_ins += 1
        self._contents_of(shell, obj, kind)
        return shell

    def _values(self, values: dict[str, Any]) -> Steps:
        copies = {}
        for name, value in values.items():
            copies[name] = value if type(value) in ATOMS else (yield value)
        return copies

    def _items(self, items: Any) -> Steps:
        if ATOMS.issuperset(map(type, items)):
            return list(items)
        copies = []
        for item in items:
            copies.append(item if type(item) in ATOMS else (yield item))
        return copies

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        before, self._is_quiet = self._is_quiet, True
        yield
        self._is_quiet = before

    def _report(self, obj: Any, what: str, remedy: str) -> None:
        if not self._is_quiet and len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(Problem(self._path(obj), what, remedy))

    def _reporting(self, obj: Any) -> contextlib.AbstractContextManager[None]:
        return reporting_to(lambda what, remedy: self._report(obj, what, remedy))

    def _path(self, obj: Any) -> str:
        way = [held.module if type(held) is _Submodule else held for held, _ in self.stack]
        way += [] if way and way[-1] is obj else [obj]
        way = way if len(way) <= 24 else [*way[:12], *way[-12:]]
        steps = [
            next((step for step, member in graph.members(holder) if member is held), "")
            for holder, held in itertools.pairwise(way)
        ]
        return graph.join([self._name, *steps])

    def _cannot_save(self, obj: Any) -> str:
        index = self.node_of(obj)
        what = f"is a {type(obj).__name__}, which cannot be saved"
        is_iterator = hasattr(type(obj), "__next__")
        remedy = "Keep its position as a number, and make it anew from that." if is_iterator else SAVE_REMEDY
        if obj is self._required or not (index is None or index in self._graph.incidental or self._is_quiet):
            self.refusals.append((self._name, Problem(self._path(obj), what, remedy)))
        elif is_iterator and self.stack[1:] and len(self.problems) < _MAX_PROBLEMS:
            # Even where a pickle leaves it out, its position is state.
            self.problems.append(Problem(self._path(obj), what, remedy))
        else:
            self._report(obj, what, remedy)
        return self._label(obj, kinds.HANDLE)

    # Data

    def _tuple(self, obj: Any) -> Steps:
        cls = type(obj)
        items = yield from self._items(obj if cls is tuple else kinds.items_of(obj))
        if id(obj) in self._memo:  # it holds something that holds it
            return self._memo[id(obj)]
        is_real = cls is tuple or (
            hasattr(cls, "_fields") and code.is_importable_class(cls) and not kinds.own_dict(obj)
        )
        if is_real:
            shell = self._open(obj, tuple.__new__(cls, items))
        elif cls is frozenset and all(map(kinds.is_constant, obj)):
            shell = self._memo[id(obj)] = obj
            return shell
        else:
            shell = self._open(obj, items, is_faithful=False)
        if not is_real or id(obj) in self._nodes:
            self._contents_of(shell, obj, kinds.TUPLE)["attributes"] = yield from self._values(kinds.attributes(obj))
        return shell

    def _list(self, obj: Any) -> Steps:
        base = kinds.container_base(type(obj))
        if base in (list, collections.deque):
            shell = self._open(obj, [] if base is list else base(maxlen=obj.maxlen), type(obj) is base)
            shell.extend((yield from self._items(kinds.items_of(obj))))
        else:
            shell = self._memo[id(obj)] = bytearray(obj) if base is bytearray else base(obj.typecode, obj)
        yield from self._note_container(shell, obj, kinds.LIST)
        return shell

    def _set(self, obj: Any) -> Steps:
        shell, before = self._open(obj, set(), type(obj) is set), self._stand_ins
        items = yield from self._items(kinds.items_of(obj))
        shell.update(items if self._stand_ins == before else ())
        # The order of a set depends on the order in which it was filled.
        self._contents_of(shell, obj, kinds.SET)["items"] = items
        yield from self._note_container(shell, obj, kinds.SET)
        return shell

    def _dict(self, obj: Any) -> Steps:
        cls = type(obj)
        shell = self._open(obj, cls() if cls in _PLAIN else DictShell())
        before_all = self._stand_ins
        keys, values = list(kinds.container_base(cls).keys(obj)), list(kinds.container_base(cls).values(obj))
        keys = yield from self._items(keys)
        has_faithful_keys = self._stand_ins == before_all
        values = yield from self._items(values)
        if not has_faithful_keys:
            self._contents_of(shell, obj, kinds.DICT)["items"] = list(zip(keys, values, strict=True))
            keys = [key if kinds.is_constant(key) else f"<key {index}>" for index, key in enumerate(keys)]
        kinds.container_base(type(shell)).update(shell, zip(keys, values, strict=True))
        if isinstance(obj, collections.defaultdict):
            factory = self._contents_of(shell, obj, kinds.DICT)["factory"] = yield obj.default_factory
            if cls in _PLAIN and factory is obj.default_factory:
                shell.default_factory = factory
        yield from self._note_container(shell, obj, kinds.DICT)
        if cls not in _PLAIN:
            yield from self._disguise(shell, obj, before_all)
        return shell

    def _note_container(self, shell: Any, obj: Any, kind: str) -> Steps:
        if id(obj) in self._nodes or type(shell) is not type(obj) or kinds.own_dict(obj):
            contents = self._contents_of(shell, obj, kind)
            contents["attributes"] = yield from self._values(kinds.attributes(obj))
            if kinds.own_dict(obj) is obj:
                contents["is_own_dict"] = True
            if type(shell) is collections.OrderedDict:
                vars(shell).update(contents["attributes"])

    def _array(self, obj: Any) -> Any:
        self._memo[id(obj)] = shell = obj if self._is_rehearsal else arrays.copy_array(obj)
        self._arrays.append(obj)
        if id(obj) in self._nodes:
            self._contents_of(shell, obj, kinds.ARRAY)
        if not shell.flags.forc:
            self._contents_of(shell, obj, kinds.ARRAY)["strides"] = shell.strides
        return shell

    def _array_of_objects(self, obj: Any) -> Steps:
        self._memo[id(obj)] = shell = loaded("numpy").empty(obj.shape, object)
        self._contents_of(shell, obj, kinds.ARRAY)
        flat = shell.reshape(-1)
        for position, item in enumerate((yield from self._items(list(obj.flat)))):
            flat[position] = item
        return shell

    def _tensor(self, obj: Any) -> Steps:
        self._memo[id(obj)] = shell = obj if self._is_rehearsal else self._tensors.copy(obj)
        self._arrays.append(obj)
        own = {name: value for name, value in kinds.own_dict(obj).items() if not name.startswith("_")}
        if id(obj) in self._nodes or own or arrays.is_parameter(obj) or obj.device.type != "cpu":
            contents = self._contents_of(shell, obj, kinds.TENSOR)
            contents |= {"device": str(obj.device), "is_lazy": arrays.is_lazy(obj)}
            contents["attributes"] = yield from self._values(own)
            if obj.is_leaf:
                contents["requires_grad"] = obj.requires_grad
                contents["grad"] = yield obj.grad
        return shell

    # Objects

    def _object(self, obj: Any) -> Steps:
        cls, attributes = type(obj), kinds.attributes(obj)
        is_environment = kinds.is_environment(obj) or "_ezpickle_args" in attributes
        may_be_real = id(obj) not in self._roots and not is_environment and _can_be_copied(cls)
        if may_be_real and not kinds.has_own(cls, *_PICKLE_HOOKS):
            shell = self._open(obj, cls.__new__(cls))
            copies = yield from self._values(attributes)
            for name, value in copies.items():
                kinds.set_attribute(shell, name, value)
            if id(obj) in self._nodes:
                self._contents_of(shell, obj, kinds.OBJECT)["attributes"] = copies
            return shell
        shell, before = self._open(obj, ObjectShell()), self._stand_ins
        contents = self._contents_of(shell, obj, kinds.OBJECT)
        dropped = {}
        if "_ezpickle_args" in attributes:
            self._check_simulator(obj, attributes)
        elif kinds.has_own(cls, "__getstate__") and (state := _pickled_state(obj)) is not None:
            kept = state if isinstance(state, dict) else {}
            dropped = {name: value for name, value in attributes.items() if kept.get(name) is not value}
            if kinds.has_own(cls, "__setstate__"):
                contents["state"] = yield state
        # What its pickle leaves out may be state all the same, or may be left out because it cannot be saved.
        with self._quietly():
            yield from self._values(dropped)
        contents["attributes"] = yield from self._values(attributes)
        vars(shell).update(contents["attributes"])
        if may_be_real:
            yield from self._disguise(shell, obj, before)
        else:
            self._stand_ins += 1
        return shell

    def _check_simulator(self, obj: Any, attributes: dict[str, Any]) -> None:
        own = [value for name, value in attributes.items() if not name.startswith("_ezpickle")]
        if all(map(kinds.is_constant, own)) and not self._is_quiet:
            what = f"holds a {type(obj).__name__}, whose pickle leaves out its state, as do its attributes"
            self.problems.append(Problem(self._name, what, "Tell rla how to save it, with rla.register_state."))

    def _disguise(self, shell: Any, obj: Any, stand_ins_before: int) -> Steps:
        """Lets the shell load as an object of the same class, where the class's own hooks would get true copies."""
        if self._stand_ins == stand_ins_before and _can_be_copied(type(obj), ("__del__",)):
            try:
                parts = natives.reduce(obj)
            except Exception:
                parts = None
            with self._quietly():
                copies = yield parts
            if self._stand_ins == stand_ins_before and parts:
                shell.parts = copies
                return
        self._stand_ins += 1

    def _native(self, obj: Any) -> Steps:
        try:
            parts = natives.reduce(obj)
        except Exception:
            return self._cannot_save(obj)
        if parts is None:
            self._memo[id(obj)] = obj
            self._contents_of(obj, obj, kinds.NATIVE)
            return obj
        shell, before = self._open(obj, ObjectShell()), self._stand_ins
        copies = self._contents_of(shell, obj, kinds.NATIVE)["parts"] = yield parts
        vars(shell).update(arguments=copies[1], state=copies[2])
        if self._stand_ins == before and not kinds.has_own(type(obj), "__del__"):
            shell.parts = copies
        else:
            self._stand_ins += 1
        return shell

    def _with_state_dict(self, obj: Any) -> Steps:
        state = {} if self._is_rehearsal else obj.state_dict()
        shell, contents = yield from self._state(obj, kinds.STATE_DICT, state)
        attributes = kinds.attributes(obj)
        with self._quietly():
            if id(obj) in self._nodes:
                # A wrapper's state dict seldom covers the wrappers below it, nor a scheduler's its optimizer.
                contents["held"] = yield from self._items(list(filter(_is_always_state, attributes.values())))
            else:
                contents["attributes"] = yield from self._values(attributes)
        return shell

    def _state(self, obj: Any, kind: str, state: Any) -> Generator[Any, Any, tuple[Any, dict[str, Any]]]:
        """The state is shown in the object's place if it is a dict."""
        is_shown = type(state) in (dict, collections.OrderedDict)
        shell = self._open(obj, type(state)() if is_shown else ObjectShell(), is_faithful=False)
        contents = self._contents_of(shell, obj, kind)
        contents["state"] = copied = yield copy.copy(state) if is_shown else state
        if is_shown:
            shell.update(copied)
            kinds.own_dict(shell).update(kinds.own_dict(copied))
        else:
            shell.state = copied
        return shell, contents

    def _handled(self, obj: Any) -> Steps:
        handler, is_named = registry.handler_for(type(obj)), id(obj) in self._nodes
        assert handler is not None
        with self._reporting(obj):
            if handler.watch and not is_named:
                handler.watch(obj)
            state = handler.save(obj) if handler.save and not self._is_rehearsal else None
        if handler.show and id(obj) not in self._roots:
            self._memo[id(obj)] = shell = handler.show(obj)
            self._stand_ins += type(shell) is not type(obj)
            contents = self._contents_of(shell, obj, kinds.HANDLED)
            contents["state"] = yield state
        elif handler.leave_out:
            shell = self._open(obj, ObjectShell(), is_faithful=False)
            contents = self._contents_of(shell, obj, kinds.HANDLED)
            contents["state"] = yield state
        else:
            shell, contents = yield from self._state(obj, kinds.HANDLED, state)
        if handler.leave_out:
            contents["attributes"] = yield from self._values(graph.attributes(obj, kinds.HANDLED))
            if isinstance(shell, ObjectShell):
                vars(shell).update(contents["attributes"])
        if not is_named and handler.load and not handler.make:
            yield from self._note_how_to_make(obj, contents)
        return shell

    def _note_how_to_make(self, obj: Any, contents: dict[str, Any]) -> Steps:
        """`load` expects an object that has been built."""
        attributes = kinds.attributes(obj)
        if "_ezpickle_args" in attributes:
            contents["arguments"] = yield (attributes["_ezpickle_args"], attributes["_ezpickle_kwargs"])
        elif kinds.is_pure_python(type(obj)) and not kinds.has_own(type(obj), *_PICKLE_HOOKS):
            with self._quietly():
                contents["first_attributes"] = yield from self._values(attributes)
        elif not self._is_rehearsal:
            try:
                contents["pickled"] = pickle.dumps(obj, 4)
            except Exception:
                what = f"is a {type(obj).__name__} that training made, which a resume cannot make again"
                self._report(obj, what, "Make it before it is tracked.")

    # torch

    def _whole_module(self, obj: Any) -> Steps:
        shell = self._modules.get(id(obj))
        self._stand_ins += 1
        if shell is None:
            shell = yield from self._module(obj, True, is_shown=True)
        else:
            self._memo[id(obj)] = shell
            yield from self._show_state_dict(shell, obj)
        return shell

    def _module(self, obj: Any, with_tensors: bool, is_shown: bool = False) -> Steps:
        self._modules[id(obj)] = shell = collections.OrderedDict()
        self.shells.append(shell)
        self._kept.append(obj)
        if is_shown:
            self._memo[id(obj)] = shell
        index, contents = self.node_of(obj), self._contents_of(shell, obj, kinds.MODULE)
        has_own_way = modules.chooses_its_tensors(obj)
        if is_shown or has_own_way:
            yield from self._show_state_dict(shell, obj)
        if has_own_way:
            contents["state"] = copy.copy(shell)
        elif modules.has_extra_state(obj) and not self._is_rehearsal:
            contents["extra_state"] = yield obj.get_extra_state()
        with_tensors = (with_tensors and not has_own_way) or index is None
        contents["registers"] = registers = {}
        for name, register in modules.registered(obj).items():
            if name == "_modules":
                inner = {key: _as_submodule(child, with_tensors) for key, child in register.items()}
                registers[name] = yield from self._values(inner)
            elif with_tensors:
                registers[name] = yield from self._values(register)
        attributes = modules.attributes(obj, is_named=index is not None)
        contents["attributes"] = yield from self._values(attributes)
        contents["unchanged"] = self._unchanged_names(obj, attributes)
        self._check_module(obj, index)
        return shell

    def _check_module(self, obj: Any, index: int | None) -> None:
        if index is None and modules.is_opaque(obj):
            self._report(obj, "is a module that training made, which a resume cannot", "Make it before it is tracked.")
        if index is not None and modules.count_hooks(obj) > (self._graph.marks[index] or 0):
            remedy = "Register it before the module is tracked, and let it depend on the step."
            self._report(obj, "has a hook that was added after it was tracked, which a resume does not bring", remedy)

    def _show_state_dict(self, shell: Any, obj: Any) -> Steps:
        state = {} if self._is_rehearsal else obj.state_dict()
        for key, value in state.items():
            shell[key] = self._tensors.copy(value) if arrays.is_tensor(value) else (yield value)
        if hasattr(state, "_metadata"):
            shell._metadata = copy.deepcopy(state._metadata)

    def _compiled(self, obj: Any) -> Steps:
        shell = self._open(obj, collections.OrderedDict(), is_faithful=False)
        self._contents_of(shell, obj, kinds.COMPILED)["module"] = yield _as_submodule(obj._orig_mod, True)
        yield from self._show_state_dict(shell, obj)
        return shell

    def _optimizer(self, obj: Any) -> Steps:
        shell = self._open(obj, {}, is_faithful=False)
        attributes = modules.attributes(obj, is_named=id(obj) in self._nodes)
        self._contents_of(shell, obj, kinds.OPTIMIZER)["attributes"] = yield from self._values(attributes)
        shell.update((yield {} if self._is_rehearsal else obj.state_dict()))
        return shell

    # Code

    def _unchanged_names(self, obj: Any, attributes: dict[str, Any]) -> list[str]:
        first = self._graph.constants.get(self._nodes.get(id(obj), -1), {})
        return [
            name for name, value in attributes.items() if name in first and kinds.is_same_constant(first[name], value)
        ]

    def _code(self, obj: Any) -> Steps:
        """The new process has its own code. Only what training changed in it is saved."""
        kind, index = kinds.kind_of(obj), self.node_of(obj)
        if kind in (kinds.CLASS, kinds.FUNCTION) and code.is_importable(obj):
            self._memo[id(obj)] = shell = obj
            if index is None:
                return shell
        elif index is not None or kind is kinds.CLASS:
            shell = self._label(obj, kind)
        else:
            return (yield from self._new_code(obj, kind))
        contents, stand_ins = self._contents_of(shell, obj, kind), self._stand_ins
        if index is None:
            return shell
        attributes = graph.attributes(obj, kind)
        unchanged = self._unchanged_names(obj, attributes)
        edges = {step[1:] or "cell_contents": child for step, child in self._graph.nodes[index].edges}
        unchanged += [
            name for name, value in attributes.items() if self.node_of(value) == edges.get(name, -1) in self.unchanged
        ]
        contents["unchanged"] = unchanged
        contents["attributes"] = yield from self._values({k: v for k, v in attributes.items() if k not in unchanged})
        if kind is not kinds.CELL:
            parts = [part for _, part in graph.members(obj) if id(part) in self._nodes]
            changed = [part for part in parts if self.node_of(part) not in self.unchanged]
            contents["held"] = yield from self._items(changed)
        self._stand_ins = stand_ins
        return shell

    def _new_code(self, obj: Any, kind: str) -> Steps:
        shell = self._label(obj, kind)
        contents = self._contents_of(shell, obj, kind)
        if kind is kinds.METHOD:
            contents["parts"] = yield (obj.__func__, obj.__self__)
        elif kind is kinds.FUNCTION:
            contents["code"] = code.describe_function(obj)
            contents["cells"] = yield obj.__closure__
            contents["defaults"] = yield (obj.__defaults__, obj.__kwdefaults__)
            contents["attributes"] = yield from self._values(vars(obj))
        else:
            contents["attributes"] = yield from self._values(code.cell_contents(obj))
        return shell


_METHODS: dict[str, Callable[[Capture, Any], Steps]] = {
    kinds.TUPLE: Capture._tuple,
    kinds.LIST: Capture._list,
    kinds.DICT: Capture._dict,
    kinds.SET: Capture._set,
    kinds.ARRAY: Capture._array_of_objects,
    kinds.TENSOR: Capture._tensor,
    kinds.OBJECT: Capture._object,
    kinds.NATIVE: Capture._native,
    kinds.STATE_DICT: Capture._with_state_dict,
    kinds.HANDLED: Capture._handled,
    kinds.MODULE: Capture._whole_module,
    kinds.COMPILED: Capture._compiled,
    kinds.OPTIMIZER: Capture._optimizer,
    **dict.fromkeys(kinds.CODE, Capture._code),
}


def _as_submodule(child: Any, with_tensors: bool) -> Any:
    return _Submodule(child, with_tensors) if kinds.kind_of(child) is kinds.MODULE else child


def _can_be_copied(cls: type, unsafe: tuple[str, ...] = _UNSAFE_IN_A_COPY) -> bool:
    return cls is types.SimpleNamespace or (code.is_importable_class(cls) and not kinds.has_own(cls, *unsafe))


def _pickled_state(obj: Any) -> Any:
    """None if its `__getstate__` refuses, as those of objects that hold a lock often do."""
    try:
        return obj.__getstate__()
    except Exception:
        return None


def _is_always_state(obj: Any) -> bool:
    handler = registry.handler_for(type(obj))
    return kinds.is_environment(obj) or kinds.kind_of(obj) is kinds.OPTIMIZER or bool(handler and handler.is_generator)
