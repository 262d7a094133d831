"""Puts a snapshot back: refills each named object in place, and makes anew what training had made."""

from __future__ import annotations

import collections
import contextlib
import copy
import importlib
import os
import pkgutil
import re
import types
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import CheckpointError, RlaError
from rla.state import arrays, chunked, code, graph, jax_arrays, kinds, packing, pytrees, secrets, set_order
from rla.state.descent import Descent, Steps, as_result
from rla.state.matching import RESTORE_REMEDY, Matching
from rla.state.packing.unpacking import Unpacker
from rla.state.problems import Problem, Refusal, reporting_to
from rla.state.snapshot import Entry, Record

#: For what was not saved, such as a handle. The place keeps what the new process has there.
MISSING: Any = type("Missing", (), {"__slots__": ()})()

_MADE_FROM_CLASS = frozenset(
    {*kinds.CONTAINERS, kinds.OBJECT, kinds.STATE_DICT, kinds.MODULE, kinds.OPTIMIZER, kinds.CLASS}
)

#: Takes an entry and the named object that it is paired with, or MISSING. Its steps lead to the live object.
Rule = Callable[["Restore", Entry, Any], Steps]
_RESTORERS: dict[str, Rule] = {}


def restores(*names: str) -> Callable[[Rule], Rule]:
    """Registers the function for these kinds."""

    def register(rule: Rule) -> Rule:
        _RESTORERS.update(dict.fromkeys(names, rule))
        return rule

    return register


class Detached:
    """Asks for a copy of a shell's data, in which only objects are the live ones.

    A `load` may well clear a list and then extend it from the state, so that must not be the same list.
    """

    def __init__(self, shell: Any, copies: dict[int, Any]) -> None:
        self.shell, self.copies = shell, copies


class _Live(NamedTuple):
    """In the place of a shell: a packed object, which needs no restoring."""

    obj: Any


class _Filled(NamedTuple):
    """A text that was saved without its secrets."""

    text: str
    recipe: secrets.Recipe
    fillings: list[str]


class Restore(Descent):
    def __init__(
        self,
        record: Record,
        matching: Matching,
        source: str,
        data_root: Path | None,
        report_later: Callable[[Problem], None],
        own_secrets: secrets.Secrets | None,
    ) -> None:
        super().__init__()
        self._secrets = own_secrets
        #: Both by the id of the text. It lacks a secret until its place turns out to have one.
        self._filled: dict[int, _Filled] = {}
        self.lacking: dict[int, Problem] = {}
        self.report_later = report_later
        self.problems: list[Problem] = []
        #: The nodes that only later `track` calls will pair, and those of them that something referred to.
        self.pending: set[int] = set()
        self.awaited: set[int] = set()
        #: The ids of lists and dicts that training made of nothing but handles, such as the sprites of a renderer.
        self.handles_only: set[int] = set()
        self.entries = {id(entry[0]): Entry(*entry) for entry in record.entries}
        self._unchanged = record.unchanged
        self.matching = matching
        self._source = source
        self.live = matching.live
        self._data_root = os.path.join(data_root, "") if data_root else None
        self.memo: dict[int, Any] = {}
        self._name = ""
        self.optimizers: list[tuple[Any, dict[str, Any]]] = []
        #: Each fills a dict or set once more, when its keys are whole.
        self.refills: list[Callable[[], None]] = []
        #: An object whose class is not defined is a problem, and no error.
        self.is_lenient = False
        self._classes: dict[tuple[str, str], type | None] = {}
        #: After the number of live objects among which they were found.
        self._meshes: tuple[int, set[Any]] = 0, set()
        # A label is a text too.
        self._atoms = kinds.ATOMS - {str}
        # A cycle would keep the script's objects and the checkpoint's alive.
        this = weakref.proxy(self)
        self._unpacker = Unpacker(record.packed, lambda name: this._find_class_of_packed(name))
        #: Arrays to be made so at the end, since a view would inherit it.
        self.read_only: list[Any] = []

    def resolve(self, name: str, shell: Any) -> Any:
        """The live object for a shell, restored."""
        self._name = name
        try:
            live = self.descend(shell)
            while self.refills:
                self.refills.pop()()
            return live
        except RlaError:
            raise
        except Refusal as error:
            raise CheckpointError(f"{self.path()!r} {error}") from error
        except Exception as error:
            path = self.path()
            name = re.split(r"[.\[]", path)[0] if not path.startswith(name) else name
            within = "" if path == name else f"in {path!r}, "
            cause = str(error).strip().rstrip(".")
            self.stack.clear()
            raise CheckpointError(
                f"{name!r} cannot be restored from {self._source}: {within}{cause}. {RESTORE_REMEDY}"
            ) from error

    def finish(self) -> None:
        """Refills the named objects that no tracked one refers to any more."""
        for entry in self.entries.values():
            if entry.node in self.live and id(entry.shell) not in self.memo:
                self.resolve(self.matching.root(entry.node) or "", entry.shell)
        # The `load_state_dict` of their holder may have put copies in them since.
        for optimizer, attributes in self.optimizers:
            vars(optimizer).update(attributes)
        self.optimizers.clear()
        while self.read_only:
            self.read_only.pop().setflags(write=False)

    def choose(self, present: Any, saved: Any) -> Any:
        """What a place gets that holds `present` in this process."""
        if saved is MISSING or (present is None and id(saved) in self.handles_only):
            return present
        if id(saved) in self._filled:
            return self._choose_secret(present, self._filled[id(saved)])
        if kinds.kind_of_class(type(present)) is kinds.COMPILED and present._orig_mod is saved:
            return present
        if self._data_root and isinstance(present, str | Path) and isinstance(saved, str | Path):
            # A saved path into the data root may lead to the parent of a fork, or to where the root used to be.
            is_ours = os.fspath(present).startswith(self._data_root) and os.path.isabs(saved)
            if is_ours and (Path(saved).name == Path(present).name or os.path.isdir(present)):
                return present
        return saved

    def _choose_secret(self, present: Any, filled: _Filled) -> Any:
        if filled.fillings:
            return present if type(present) is str and present in filled.fillings else filled.text
        if secrets.fits(filled.recipe, present):
            self.lacking.pop(id(filled.text), None)
        return filled.text if present is MISSING else present

    def _fill_in_secrets(self, shell: str, recipe: secrets.Recipe) -> str:
        fillings = self._secrets.fillings(recipe) if self._secrets else []
        text = self.memo[id(shell)] = fillings[0] if fillings else shell
        self._filled[id(text)] = _Filled(text, recipe, fillings)
        if not fillings:
            what = f"held {secrets.origins_in(recipe)}, which was not saved and which this start lacks"
            self.lacking[id(text)] = Problem(self.path(), what, "Give it again, if the script needs it.")
        return text

    def start(self, shell: Any) -> Any:
        cls = type(shell)
        if cls in self._atoms:
            return shell
        if cls is Detached:
            return self._detached(shell.shell, shell.copies)
        if cls is _Live:
            return shell.obj
        if id(shell) in self.memo:
            return as_result(self.memo[id(shell)])
        if id(shell) in self._unpacker.originals:
            return self._unpacker.original_of(shell)
        entry = self.entries.get(id(shell))
        if entry is None:
            return self._without_entry(shell)
        if "secret" in entry.contents:
            return self._fill_in_secrets(shell, entry.contents["secret"])
        live = self.live.get(entry.node, MISSING)  # type: ignore[arg-type]
        if entry.node in self.pending and live is MISSING:
            self.awaited.add(entry.node)
            return MISSING
        is_kept = entry.node in self._unchanged or (live is not MISSING and kinds.kind_of(live) != entry.kind)
        is_kept = is_kept or pytrees.is_stateless(live)  # earlier releases stored its insides
        if live is MISSING and entry.kind == kinds.HANDLE and "module" in entry.contents:
            with contextlib.suppress(ImportError):
                return importlib.import_module(entry.contents["module"])
        if live is MISSING and entry.kind == kinds.HANDLE and "import" in entry.contents:
            return pkgutil.resolve_name(entry.contents["import"])
        if live is MISSING and self.is_lenient and entry.kind in _MADE_FROM_CLASS and not self._find_class(entry):
            return self._skip_undefined(shell, entry.cls[1], is_class=entry.kind == kinds.CLASS)
        if entry.kind == kinds.HANDLE or (is_kept and live is not MISSING):
            self.memo[id(shell)] = live
            is_wrapper = entry.kind == kinds.HANDLE and "held" in entry.contents and live is not MISSING
            return self._restore_wrapped(entry, live) if is_wrapper else as_result(live)
        return _RESTORERS[entry.kind](self, entry, live)

    def _restore_wrapped(self, entry: Entry, live: Any) -> Steps:
        yield from self.items(entry.contents["held"])
        return live

    def _without_entry(self, shell: Any) -> Any:
        """Data that training made, whose shell is a true copy."""
        cls = type(shell)
        if cls is str or (cls is tuple and self._atoms.issuperset(map(type, shell))):
            return shell
        if vars(cls).get("is_stand_in"):
            if self.is_lenient:
                return self._skip_undefined(shell, cls.__name__, is_class=False)
            raise LookupError(f"its class {cls.__name__} is not defined by now")
        kind = kinds.kind_of_class(cls)
        if kind is kinds.OBJECT:
            contents = {"attributes": kinds.attributes(shell)}
        elif kind in kinds.CONTAINERS:
            contents = {}
        else:
            return shell
        return _RESTORERS[kind](self, Entry(shell, kind, None, code.class_name(cls), contents), MISSING)

    def _skip_undefined(self, shell: Any, name: str, is_class: bool) -> Any:
        if not is_class:
            self._report_undefined(name)
        self.memo[id(shell)] = MISSING
        return MISSING

    def _report_undefined(self, name: str) -> None:
        remedy = "If training depends on it, define the class in the set-up, outside any function."
        self.report(f"held a {name}, whose class is not defined by now, so it is not restored", remedy)

    def _find_class(self, entry: Entry) -> type | None:
        cls = type(entry.shell)
        if code.class_name(cls) == entry.cls and not vars(cls).get("is_stand_in"):
            return cls
        return self._class_named(entry.cls)

    def _class_named(self, name: tuple[str, str]) -> type | None:
        if name not in self._classes:
            try:
                self._classes[name] = code.find_class(name)
            except LookupError:
                self._classes[name] = None
        return self._classes[name]

    # Packed containers

    def is_packed(self, shell: Any) -> bool:
        """Also true of a long list of flat tuples, whose items need no restoring either."""
        if id(shell) in self._unpacker.containers:
            return True
        is_long = type(shell) in (list, collections.deque) and len(shell) >= packing.MIN_ITEMS
        is_flat = is_long and packing.are_flat_tuples(shell, packing.PRIMITIVES & self._atoms)
        return is_flat and self._unpacker.originals.keys().isdisjoint(map(id, shell))

    def packed_items(self, shell: Any, live: Any) -> Steps:
        items, positions = self._unpacker.items_of(shell)
        present = [] if live is MISSING else kinds.items_of(live)
        for position in positions:
            item = yield items[position]
            items[position] = self.choose(present[position] if position < len(present) else None, item)
        return items

    def _detached_packed_items(self, shell: Any, copies: dict[int, Any]) -> Steps:
        items, positions = self._unpacker.items_of(shell)
        others = set(positions)
        for position, item in enumerate(items):
            items[position] = (yield Detached(item, copies)) if position in others else _detach(item, copies)
        return items

    def _find_class_of_packed(self, name: tuple[str, str]) -> type | None:
        cls = self._class_named(name)
        if cls is None and self.is_lenient:
            self._report_undefined(name[1])
            return None
        return cls or code.find_class(name)  # which raises

    # Parts

    def path(self) -> str:
        """That of the innermost named object."""
        entries = [self.entries.get(id(shell)) for shell, _ in reversed(self.stack)]
        paths = (self.matching.path(entry.node) for entry in entries if entry and entry.node is not None)
        return next(filter(None, paths), self._name)

    def report(self, what: str, remedy: str) -> None:
        self.problems.append(Problem(self.path(), what, remedy))

    def report_once(self, what: str, remedy: str) -> None:
        """For what holds of many objects alike."""
        if all(problem.what != what for problem in self.problems):
            self.report(what, remedy)

    def own_meshes(self) -> set[Any]:
        """The JAX meshes that this start's set-up has made. Each `track` may bring more."""
        if self._meshes[0] != len(self.live):
            self._meshes = len(self.live), jax_arrays.meshes_in(self.live.values())
        return self._meshes[1]

    def class_of(self, entry: Entry) -> Any:
        return self._find_class(entry) or code.find_class(entry.cls)  # which raises

    def values(self, shells: dict[str, Any]) -> Steps:
        values, atoms = {}, self._atoms
        for name, shell in shells.items():
            values[name] = shell if type(shell) in atoms else (yield shell)
        return values

    def items(self, shells: Any) -> Steps:
        atoms = self._atoms
        if atoms.issuperset(map(type, shells)):
            return list(shells)
        items = []
        for shell in shells:
            items.append(shell if type(shell) in atoms else (yield shell))
        return items

    def set_attributes(self, obj: Any, entry: Entry, values: dict[str, Any]) -> dict[str, Any]:
        """Returns what was set. An attribute that the script has gained since the checkpoint stays."""
        is_named = entry.node in self.live
        present = graph.attributes(obj, entry.kind) if entry.kind in kinds.CODE else kinds.attributes(obj)
        unchanged = entry.contents.get("unchanged", ()) if is_named else ()
        chosen = {name: self.choose(present.get(name, MISSING), value) for name, value in values.items()}
        chosen = {name: value for name, value in chosen.items() if not (name in unchanged and name in present)}
        if is_named:
            chosen = {name: value for name, value in chosen.items() if value is not MISSING}
        put, delete = (setattr, delattr) if entry.kind in kinds.CODE else (kinds.set_attribute, kinds.delete_attribute)
        for name, value in chosen.items():
            put(obj, name, None if value is MISSING else value)
        if is_named and entry.kind not in kinds.CONTAINERS and entry.kind not in (kinds.ARRAY, kinds.TENSOR):
            for name in self.matching.saved[entry.node].detail:  # type: ignore[index]
                if name in present and name not in values and name not in unchanged:
                    delete(obj, name)
        return chosen

    def restore_attributes(self, obj: Any, entry: Entry) -> Steps:
        if "attributes" in entry.contents:
            self.set_attributes(obj, entry, (yield from self.values(entry.contents["attributes"])))

    def _detached(self, shell: Any, copies: dict[int, Any]) -> Steps:
        if id(shell) in copies:
            return copies[id(shell)][1]
        if id(shell) in self._unpacker.originals:
            return _detach(self._unpacker.original_of(shell), copies)
        entry = self.entries.get(id(shell))
        kind = entry.kind if entry else kinds.kind_of(shell)
        contents = entry.contents if entry else {}
        is_plain = not entry or (entry.cls == code.class_name(type(shell)) and "items" not in contents)
        if kind == kinds.TENSOR and not contents.get("requires_grad"):
            made = arrays.to_device(shell, contents.get("device", "cpu"))
        elif kind == kinds.ARRAY and shell.dtype != object:
            made = shell if contents.get("is_buffer") else chunked.whole(shell)
        elif kind == kinds.SET and type(shell) is set and len(shell) == len(contents.get("items", shell)):
            made = set()
            set_order.refill(made, (yield from self.items(contents.get("items", shell))), contents.get("layout"))
        elif kind == kinds.TUPLE and type(shell) is tuple:
            made = tuple((yield from self._detached_items(shell, copies)))
        elif kind in (kinds.LIST, kinds.DICT) and is_plain:
            copies[id(shell)] = shell, (made := copy.copy(shell))
            if isinstance(shell, dict):
                keys = yield from self.items(list(shell))
                values = yield from self._detached_items(list(shell.values()), copies)
                kinds.replace_items(made, zip(keys, values, strict=True))
            elif self.is_packed(shell):
                kinds.replace_items(made, (yield from self._detached_packed_items(shell, copies)))
            elif isinstance(shell, list | collections.deque):
                kinds.replace_items(made, (yield from self._detached_items(shell, copies)))
            if contents.get("factory") is not None and (factory := (yield contents["factory"])) is not MISSING:
                made.default_factory = factory
        else:
            return or_none((yield shell))
        copies[id(shell)] = shell, made
        return made

    def _detached_items(self, shells: Any, copies: dict[int, Any]) -> Steps:
        return (yield from self.items([s if type(s) in self._atoms else Detached(s, copies) for s in shells]))

    def load(self, obj: Any, load: Callable[[Any], object], shell: Any) -> Steps:
        """Gives `load` a copy of the state. Attributes that it binds to parts of the copy get the live objects."""
        copies: dict[int, Any] = {}
        state = yield Detached(shell, copies)
        with reporting_to(self.report):
            load(state)
        shells = {id(made): saved for saved, made in copies.values() if saved is not shell}
        for name, value in kinds.attributes(obj).items():
            if id(value) in shells and (live := (yield shells[id(value)])) is not MISSING:
                kinds.set_attribute(obj, name, live)

    def new_object(self, entry: Entry) -> Any:
        cls = self.class_of(entry)
        return types.SimpleNamespace.__new__(cls) if issubclass(cls, types.SimpleNamespace) else object.__new__(cls)


def _detach(obj: Any, copies: dict[int, Any]) -> Any:
    """As `Detached` asks, for a packed object. Those are never deep, and have no cycles."""
    cls = type(obj)
    if cls not in (list, dict, tuple) or kinds.is_constant(obj):
        return obj
    if id(obj) not in copies:
        held = [_detach(item, copies) for item in (obj.values() if cls is dict else obj)]
        copies[id(obj)] = _Live(obj), cls(zip(obj, held, strict=True) if cls is dict else held)
    return copies[id(obj)][1]


def or_none(value: Any) -> Any:
    return None if value is MISSING else value
