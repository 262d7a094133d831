"""Puts a snapshot back: refills each named object in place, and makes anew what training had made."""

from __future__ import annotations

import collections
import contextlib
import copy
import os
import pickle
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rla.errors import CheckpointError, RlaError
from rla.extras import loaded
from rla.state import arrays, code, graph, kinds, modules, natives, registry
from rla.state.descent import Descent, Steps
from rla.state.matching import RESTORE_REMEDY, Matching
from rla.state.problems import Problem, reporting_to
from rla.state.snapshot import Entry, Record

#: For what was not saved, such as a handle. The place keeps what the new process has there.
MISSING: Any = type("Missing", (), {"__slots__": ()})()


class _Detached:
    """Asks for a copy of a shell's data, in which only objects are the live ones.

    A `load` may well clear a list and then extend it from the state, so that must not be the same list.
    """

    def __init__(self, shell: Any, copies: dict[int, Any]) -> None:
        self.shell, self.copies = shell, copies


class Restore(Descent):
    def __init__(self, record: Record, matching: Matching, source: str, data_root: Path | None) -> None:
        super().__init__()
        self.problems: list[Problem] = []
        #: The nodes that only later `track` calls will pair, and those of them that something referred to.
        self.pending: set[int] = set()
        self.awaited: set[int] = set()
        self._entries = {id(entry[0]): Entry(*entry) for entry in record.entries}
        self._unchanged, self._matching, self._source = record.unchanged, matching, source
        self._live = matching.live
        self._data_root = os.path.join(data_root, "") if data_root else None
        self._memo: dict[int, Any] = {}
        self._name = ""
        self._optimizers: list[tuple[Any, dict[str, Any]]] = []
        # A label is a text too.
        self._atoms = kinds.ATOMS - {str}

    def resolve(self, name: str, shell: Any) -> Any:
        """The live object for a shell, restored."""
        self._name = name
        try:
            return self.descend(shell)
        except RlaError:
            raise
        except Exception as error:
            path = self._path()
            within = "" if path == name else f"in {path!r}, "
            cause = str(error).strip().rstrip(".")
            self.stack.clear()
            raise CheckpointError(
                f"{name!r} cannot be restored from {self._source}: {within}{cause}. {RESTORE_REMEDY}"
            ) from error

    def finish(self) -> None:
        """Refills the named objects that no tracked one refers to any more."""
        for entry in self._entries.values():
            if entry.node in self._live and id(entry.shell) not in self._memo:
                self.resolve(self._matching.root(entry.node) or "", entry.shell)
        # The `load_state_dict` of their holder may have put copies in them since.
        for optimizer, attributes in self._optimizers:
            vars(optimizer).update(attributes)
        self._optimizers.clear()

    def choose(self, present: Any, saved: Any) -> Any:
        """What a place gets that holds `present` in this process."""
        if saved is MISSING:
            return present
        if kinds.kind_of_class(type(present)) is kinds.COMPILED and present._orig_mod is saved:
            return present
        if self._data_root and isinstance(present, str | Path) and isinstance(saved, str | Path):
            # A saved path into the data root may lead to the parent of a fork, or to where the root used to be.
            is_ours = os.fspath(present).startswith(self._data_root) and os.path.isabs(saved)
            if is_ours and (Path(saved).name == Path(present).name or os.path.isdir(present)):
                return present
        return saved

    def start(self, shell: Any) -> Any:
        cls = type(shell)
        if cls in self._atoms:
            return shell
        if cls is _Detached:
            return self._detached(shell.shell, shell.copies)
        if id(shell) in self._memo:
            return self._memo[id(shell)]
        entry = self._entries.get(id(shell))
        if entry is None:
            return self._without_entry(shell)
        live = self._live.get(entry.node, MISSING)  # type: ignore[arg-type]
        if entry.node in self.pending and live is MISSING:
            self.awaited.add(entry.node)
            return MISSING
        is_kept = entry.node in self._unchanged or (live is not MISSING and kinds.kind_of(live) != entry.kind)
        if entry.kind == kinds.HANDLE or (is_kept and live is not MISSING):
            self._memo[id(shell)] = live
            return live
        return _METHODS[entry.kind](self, entry, live)

    def _without_entry(self, shell: Any) -> Any:
        """Data that training made, whose shell is a true copy."""
        cls = type(shell)
        if cls is str or (cls is tuple and self._atoms.issuperset(map(type, shell))):
            return shell
        if vars(cls).get("is_stand_in"):
            raise LookupError(f"its class {cls.__name__} is not defined by now")
        kind = kinds.kind_of_class(cls)
        if kind is kinds.OBJECT:
            contents = {"attributes": kinds.attributes(shell)}
        elif kind in kinds.CONTAINERS:
            contents = {}
        else:
            return shell
        return _METHODS[kind](self, Entry(shell, kind, None, code.class_name(cls), contents), MISSING)

    # Parts

    def _path(self) -> str:
        """That of the innermost named object."""
        entries = [self._entries.get(id(shell)) for shell, _ in reversed(self.stack)]
        paths = (self._matching.path(entry.node) for entry in entries if entry and entry.node is not None)
        return next(filter(None, paths), self._name)

    def _report(self, what: str, remedy: str) -> None:
        self.problems.append(Problem(self._path(), what, remedy))

    def _class_of(self, entry: Entry) -> Any:
        cls = type(entry.shell)
        is_real = code.class_name(cls) == entry.cls and not vars(cls).get("is_stand_in")
        return cls if is_real else code.find_class(entry.cls)

    def _values(self, shells: dict[str, Any]) -> Steps:
        values, atoms = {}, self._atoms
        for name, shell in shells.items():
            values[name] = shell if type(shell) in atoms else (yield shell)
        return values

    def _items(self, shells: Any) -> Steps:
        atoms = self._atoms
        if atoms.issuperset(map(type, shells)):
            return list(shells)
        items = []
        for shell in shells:
            items.append(shell if type(shell) in atoms else (yield shell))
        return items

    def _set_attributes(self, obj: Any, entry: Entry, values: dict[str, Any]) -> dict[str, Any]:
        """Returns what was set. An attribute that the script has gained since the checkpoint stays."""
        is_named = entry.node in self._live
        present = graph.attributes(obj, entry.kind) if entry.kind in kinds.CODE else kinds.attributes(obj)
        unchanged = entry.contents.get("unchanged", ()) if is_named else ()
        chosen = {name: self.choose(present.get(name, MISSING), value) for name, value in values.items()}
        chosen = {name: value for name, value in chosen.items() if not (name in unchanged and name in present)}
        if is_named:
            chosen = {name: value for name, value in chosen.items() if value is not MISSING}
        put, delete = (setattr, delattr) if entry.kind in kinds.CODE else (kinds.set_attribute, kinds.delete_attribute)
        for name, value in chosen.items():
            put(obj, name, None if value is MISSING else value)  # type: ignore[operator]
        if is_named and entry.kind not in kinds.CONTAINERS and entry.kind != kinds.TENSOR:
            for name in self._matching.saved[entry.node].detail:  # type: ignore[index]
                if name in present and name not in values and name not in unchanged:
                    delete(obj, name)  # type: ignore[operator]
        return chosen

    def _restore_attributes(self, obj: Any, entry: Entry) -> Steps:
        if "attributes" in entry.contents:
            self._set_attributes(obj, entry, (yield from self._values(entry.contents["attributes"])))

    def _detached(self, shell: Any, copies: dict[int, Any]) -> Steps:
        if id(shell) in copies:
            return copies[id(shell)][1]
        entry = self._entries.get(id(shell))
        kind = entry.kind if entry else kinds.kind_of(shell)
        contents = entry.contents if entry else {}
        is_plain = not entry or (entry.cls == code.class_name(type(shell)) and "items" not in contents)
        if kind == kinds.TENSOR and not contents.get("requires_grad"):
            made = arrays.to_device(shell, contents.get("device", "cpu"))
        elif kind == kinds.ARRAY and shell.dtype != object:
            made = shell
        elif kind == kinds.SET and type(shell) is set and len(shell) == len(contents.get("items", shell)):
            made = set((yield from self._items(contents.get("items", shell))))
        elif kind == kinds.TUPLE and type(shell) is tuple:
            made = tuple((yield from self._detached_items(shell, copies)))
        elif kind in (kinds.LIST, kinds.DICT) and is_plain:
            copies[id(shell)] = shell, (made := copy.copy(shell))
            if isinstance(shell, dict):
                keys = yield from self._items(list(shell))
                values = yield from self._detached_items(list(shell.values()), copies)
                _replace_items(made, zip(keys, values, strict=True))
            elif isinstance(shell, list | collections.deque):
                _replace_items(made, (yield from self._detached_items(shell, copies)))
            if contents.get("factory") is not None and (factory := (yield contents["factory"])) is not MISSING:
                made.default_factory = factory
        else:
            return _or_none((yield shell))
        copies[id(shell)] = shell, made
        return made

    def _detached_items(self, shells: Any, copies: dict[int, Any]) -> Steps:
        return (yield from self._items([s if type(s) in self._atoms else _Detached(s, copies) for s in shells]))

    def _load(self, obj: Any, load: Callable[[Any], object], shell: Any) -> Steps:
        """Gives `load` a copy of the state. Attributes that it binds to parts of the copy get the live objects."""
        copies: dict[int, Any] = {}
        state = yield _Detached(shell, copies)
        with reporting_to(self._report):
            load(state)
        shells = {id(made): saved for saved, made in copies.values() if saved is not shell}
        for name, value in kinds.attributes(obj).items():
            if id(value) in shells and (live := (yield shells[id(value)])) is not MISSING:
                kinds.set_attribute(obj, name, live)

    # Data

    def _tuple(self, entry: Entry, live: Any) -> Steps:
        items = yield from self._items(entry.shell)
        if id(entry.shell) in self._memo:  # it holds something that holds it
            return self._memo[id(entry.shell)]
        items = self._keeping_handles(live, items)
        if live is MISSING or list(map(id, kinds.items_of(live))) != list(map(id, items)):
            cls = self._class_of(entry)
            live = kinds.container_base(cls).__new__(cls, items)
        self._memo[id(entry.shell)] = live
        yield from self._restore_attributes(live, entry)
        return live

    def _keeping_handles(self, live: Any, items: list[Any]) -> list[Any]:
        if live is MISSING and not any(item is MISSING for item in items):
            return items
        present = [] if live is MISSING else kinds.items_of(live)
        present += [None] * (len(items) - len(present))
        return [self.choose(old, new) for old, new in zip(present, items, strict=False)]

    def _container(self, entry: Entry, live: Any) -> Steps:
        shell, contents = entry.shell, entry.contents
        obj = self._memo[id(shell)] = self._new_container(entry) if live is MISSING else live
        if entry.kind == kinds.DICT:
            pairs = contents["items"] if "items" in contents else kinds.items_of(shell)
            keys = yield from self._items([key for key, _ in pairs])
            values = yield from self._items([value for _, value in pairs])
            present = {} if live is MISSING else dict(kinds.items_of(live))
            if present or any(value is MISSING for value in values):
                values = [self.choose(present.get(key), value) for key, value in zip(keys, values, strict=True)]
            _replace_items(obj, [pair for pair in zip(keys, values, strict=True) if pair[0] is not MISSING])
        elif entry.kind == kinds.SET:
            items = yield from self._items(contents.get("items", shell))
            _replace_items(obj, [item for item in items if item is not MISSING])
        elif isinstance(shell, list | collections.deque):
            _replace_items(obj, self._keeping_handles(live, (yield from self._items(shell))))
        else:
            _replace_items(obj, shell)
        if "factory" in contents and (factory := (yield contents["factory"])) is not MISSING:
            obj.default_factory = factory
        yield from self._restore_attributes(obj, entry)
        return obj

    def _new_container(self, entry: Entry) -> Any:
        cls = self._class_of(entry)
        base = kinds.container_base(cls)
        made = base.__new__(cls, entry.shell.typecode) if hasattr(base, "typecode") else base.__new__(cls)
        if base is collections.deque:
            base.__init__(made, (), entry.shell.maxlen)
        if entry.contents.get("is_own_dict"):
            object.__setattr__(made, "__dict__", made)
        return made

    def _array(self, entry: Entry, live: Any) -> Steps:
        saved = entry.shell
        if saved.dtype == object:
            self._memo[id(saved)] = made = loaded("numpy").empty(saved.shape, object) if live is MISSING else live
            items = yield from self._items(list(saved.flat))
            for position, item in zip(loaded("numpy").ndindex(saved.shape), items, strict=True):
                made[position] = self.choose(made[position], item)
            return made
        if live is not MISSING:
            arrays.refill_array(live, saved)
        elif "view" in entry.contents:
            live = yield from self._view(entry)
        else:
            strides = entry.contents.get("strides")
            live = arrays.with_strides(saved, strides) if strides else saved
        self._memo[id(saved)] = live
        return live

    def _view(self, entry: Entry) -> Steps:
        shell, offset, strides = entry.contents["view"]
        base = yield shell
        try:
            return entry.shell if base is MISSING else arrays.make_view(entry.shell, arrays.View(base, offset, strides))
        except (ValueError, TypeError, RuntimeError):
            self._report("holds a view of an array whose layout has changed, and gets a copy", RESTORE_REMEDY)
            return entry.shell

    def _tensor(self, entry: Entry, live: Any) -> Steps:
        saved, contents, torch = entry.shell, entry.contents, loaded("torch")
        if live is MISSING:
            live = (yield from self._view(entry)) if "view" in contents else saved
            live = arrays.to_device(live, contents.get("device", "cpu"))
            if entry.cls[1] == "Parameter":
                live = torch.nn.Parameter(live, requires_grad=False)
        elif not contents["is_lazy"]:
            self._refill_tensor(entry, live)
        self._memo[id(saved)] = live
        if "requires_grad" in contents and live.is_leaf and not contents["is_lazy"]:
            if live.requires_grad != contents["requires_grad"]:
                live.requires_grad_(contents["requires_grad"])
            grad = _or_none((yield contents["grad"]))
            live.grad = None if grad is None else grad.to(live.device, live.dtype)
        yield from self._restore_attributes(live, entry)
        return live

    def _refill_tensor(self, entry: Entry, live: Any) -> None:
        first, dtype = self._matching.saved[entry.node].detail, str(entry.shell.dtype)  # type: ignore[index]
        is_recast = first is not None and first[1] != dtype
        if not is_recast and str(live.dtype) != dtype:
            self._report(f"has the dtype {live.dtype}, but was saved with {dtype}, so it is converted", RESTORE_REMEDY)
        arrays.refill_tensor(live, entry.shell, is_recast)

    # Objects

    def _new_object(self, entry: Entry) -> Any:
        cls = self._class_of(entry)
        return types.SimpleNamespace.__new__(cls) if issubclass(cls, types.SimpleNamespace) else object.__new__(cls)

    def _object(self, entry: Entry, live: Any) -> Steps:
        obj = self._memo[id(entry.shell)] = self._new_object(entry) if live is MISSING else live
        if live is not MISSING:
            self._follow_change_of_class(obj, entry)
        shells = entry.contents["attributes"]
        values = yield from self._values(shells)
        if "state" in entry.contents and hasattr(type(obj), "__setstate__"):
            before = kinds.attributes(obj)
            obj.__setstate__((yield entry.contents["state"]))
            # What it has made anew, such as a connection, stays. Named objects are put back, for their other holders.
            for name, value in kinds.attributes(obj).items():
                held = self._entries.get(id(shells.get(name)))
                is_named = held is not None and held.node in self._live and held.kind != kinds.HANDLE
                if value is not before.get(name, MISSING) and not is_named:
                    values[name] = value
        self._set_attributes(obj, entry, values)
        return obj

    def _follow_change_of_class(self, obj: Any, entry: Entry) -> None:
        if entry.cls != self._matching.saved[entry.node].cls:  # type: ignore[index]
            object.__setattr__(obj, "__class__", code.find_class(entry.cls))

    def _native(self, entry: Entry, live: Any) -> Steps:
        if "parts" not in entry.contents:
            self._memo[id(entry.shell)] = entry.shell
            return entry.shell
        call, arguments, *rest = entry.contents["parts"]
        call, arguments = (yield call), (yield arguments)
        if id(entry.shell) in self._memo:
            return self._memo[id(entry.shell)]
        if live is not MISSING:
            self._memo[id(entry.shell)] = live
            if natives.refill(live, (call, arguments, *(yield from self._items(rest)))):
                return live
        if call is MISSING:
            self._memo[id(entry.shell)] = MISSING
            return MISSING
        self._memo[id(entry.shell)] = made = call(*arguments)
        natives.fill(made, (call, arguments, *map(_or_none, (yield from self._items(rest)))))
        return made

    def _with_state_dict(self, entry: Entry, live: Any) -> Steps:
        obj = self._memo[id(entry.shell)] = self._new_object(entry) if live is MISSING else live
        if live is MISSING and "attributes" not in entry.contents:
            self._memo[id(entry.shell)] = MISSING
            self._report(f"held a {entry.cls[1]} that the set-up no longer makes", RESTORE_REMEDY)
            return MISSING
        yield from self._restore_attributes(obj, entry)
        yield from self._load(obj, obj.load_state_dict, entry.contents["state"])
        yield from self._items(entry.contents.get("held", ()))
        return obj

    def _handled(self, entry: Entry, live: Any) -> Steps:
        contents = entry.contents
        cls = self._class_of(entry) if live is MISSING else type(live)
        handler = registry.handler_for(cls)
        if handler is None:
            raise LookupError(f"it was saved by a handler for {entry.cls[1]}, so call rla.register_state first")
        obj = self._memo[id(entry.shell)] = (yield from self._make(entry, cls, handler)) if live is MISSING else live
        if obj is MISSING:
            return MISSING
        if handler.load and handler.members:
            state = yield contents["state"]
            with reporting_to(self._report):
                handler.load(obj, state)
        elif load := handler.load:
            yield from self._load(obj, lambda state: load(obj, state), contents["state"])
        yield from self._restore_attributes(obj, entry)
        return obj

    def _make(self, entry: Entry, cls: type, handler: registry.Handler) -> Steps:
        contents = entry.contents
        if handler.make:
            state = yield _Detached(contents["state"], {})
            with reporting_to(self._report):
                made = handler.make(state)
            if made is None:
                return MISSING
        elif "arguments" in contents:
            arguments, keywords = yield contents["arguments"]
            made = cls(*arguments, **keywords)
        elif "pickled" in contents:
            made = pickle.loads(contents["pickled"])
        elif "first_attributes" in contents or (handler.leave_out and not handler.load):
            self._memo[id(entry.shell)] = made = self._new_object(entry)
            self._set_attributes(made, entry, (yield from self._values(contents.get("first_attributes", {}))))
        else:
            if handler.load:
                self._report(f"held a {cls.__name__}, which cannot be made again", "Make it before it is tracked.")
            return MISSING
        if handler.watch:
            with reporting_to(self._report):
                handler.watch(made)
        return made

    # torch

    def _module(self, entry: Entry, live: Any) -> Steps:
        contents = entry.contents
        obj = self._memo[id(entry.shell)] = self._new_object(entry) if live is MISSING else live
        if live is MISSING and modules.is_opaque(obj):
            self._memo[id(entry.shell)] = MISSING
            return MISSING
        if live is MISSING:
            loaded("torch").nn.Module.__init__(obj)
        for name, shells in contents["registers"].items():
            register = vars(obj)[name]
            values = yield from self._values(shells)
            _replace_items(register, [(key, self.choose(register.get(key), value)) for key, value in values.items()])
        values = yield from self._values(contents["attributes"])
        self._set_attributes(obj, entry, values)
        if "state" in contents and live is not MISSING:
            obj.load_state_dict((yield _Detached(contents["state"], {})))
        if "extra_state" in contents:
            yield from self._load(obj, obj.set_extra_state, contents["extra_state"])
        return obj

    def _compiled(self, entry: Entry, live: Any) -> Steps:
        if live is not MISSING:
            self._memo[id(entry.shell)] = live
        module = yield entry.contents["module"]
        return self._memo.setdefault(id(entry.shell), module)

    def _optimizer(self, entry: Entry, live: Any) -> Steps:
        obj = self._memo[id(entry.shell)] = self._new_object(entry) if live is MISSING else live
        values = yield from self._values(entry.contents["attributes"])
        self._optimizers.append((obj, self._set_attributes(obj, entry, values)))
        if live is MISSING:
            with contextlib.suppress(AttributeError):
                obj.__setstate__({})  # adds the hooks that it lacks
        return obj

    # Code

    def _code(self, entry: Entry, live: Any) -> Steps:
        contents, is_label = entry.contents, type(entry.shell) is str
        if live is not MISSING:
            obj = live
        elif entry.kind == kinds.CLASS:
            obj = code.find_class(entry.cls)
        elif not is_label:
            obj = entry.shell
        elif entry.kind == kinds.CELL:
            obj = types.CellType()
        elif entry.node is not None:
            obj = MISSING
        else:
            obj = yield from self._new_code(entry)
        self._memo[id(entry.shell)] = obj
        if live is not MISSING or (entry.node is None and obj is not MISSING) or entry.kind == kinds.CELL:
            yield from self._restore_attributes(obj, entry)
            yield from self._items(contents.get("held", ()))
        return obj

    def _new_code(self, entry: Entry) -> Steps:
        contents = entry.contents
        if entry.kind == kinds.METHOD:
            function, owner = yield contents["parts"]
            return MISSING if function is None or owner is None else types.MethodType(function, owner)
        cells = yield contents["cells"]
        if id(entry.shell) in self._memo:  # it calls itself
            return self._memo[id(entry.shell)]
        try:
            self._memo[id(entry.shell)] = function = code.make_function(contents["code"], cells)
        except (ValueError, TypeError, ImportError):
            self._report("held a function that training made, which cannot be made again", "Resume on the same Python.")
            return MISSING
        function.__defaults__, function.__kwdefaults__ = yield contents["defaults"]
        return function


_METHODS: dict[str, Callable[[Restore, Entry, Any], Steps]] = {
    kinds.TUPLE: Restore._tuple,
    kinds.LIST: Restore._container,
    kinds.DICT: Restore._container,
    kinds.SET: Restore._container,
    kinds.ARRAY: Restore._array,
    kinds.TENSOR: Restore._tensor,
    kinds.OBJECT: Restore._object,
    kinds.NATIVE: Restore._native,
    kinds.STATE_DICT: Restore._with_state_dict,
    kinds.HANDLED: Restore._handled,
    kinds.MODULE: Restore._module,
    kinds.COMPILED: Restore._compiled,
    kinds.OPTIMIZER: Restore._optimizer,
    **dict.fromkeys(kinds.CODE, Restore._code),
}


def _or_none(value: Any) -> Any:
    return None if value is MISSING else value


def _replace_items(container: Any, items: Any) -> None:
    base = kinds.container_base(type(container))
    if hasattr(base, "typecode"):
        base.__delitem__(container, slice(None))
    else:
        base.clear(container)
    if isinstance(container, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    elif isinstance(container, set):
        base.update(container, items)
    else:
        base.extend(container, items)
