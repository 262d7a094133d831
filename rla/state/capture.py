"""Copies a graph of objects at one instant.

Each object gets a shell, which is what a reader of the checkpoint sees: a copy for data, a state dict for a module,
a label for a handle. Where the shell alone does not say how to get the object back, an entry does.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rla.errors import CheckpointError, RlaError
from rla.state import arrays, code, graph, jax_compiled, kinds, modules, natives, packing, pytrees, registry
from rla.state.chunked import ChunkedArray, ChunkSink, as_buffer
from rla.state.descent import Descent, Steps
from rla.state.kinds import ATOMS
from rla.state.problems import Problem, reporting_to
from rla.state.secrets import Secrets, shown
from rla.state.snapshot import Entry

if TYPE_CHECKING:
    from rla.state.packing.packer import Packer
    from rla.state.packing.writing import Packs

SAVE_REMEDY = "Give it state_dict and load_state_dict methods, use rla.register_state, or track only its state."

_MAX_PROBLEMS = 50
#: A longer container is data, and is not searched for secrets.
_MAX_SEARCHED = 1000
#: Only so many objects in one container are. What they all share, such as the arguments, is met in the first.
_MAX_SEARCHED_WITHIN = 200

SUBMODULE = "submodule"

#: Returns the object's shell, or the steps that lead to it.
Saver = Callable[["Capture", Any], Any]
_SAVERS: dict[str, Saver] = {}


def saves(*names: str) -> Callable[[Saver], Saver]:
    """Registers the function for these kinds."""

    def register(saver: Saver) -> Saver:
        _SAVERS.update(dict.fromkeys(names, saver))
        return saver

    return register


class Submodule(NamedTuple):
    """Met within another module, whose state dict shows it."""

    module: Any
    with_tensors: bool


class Capture(Descent):
    def __init__(
        self,
        named: graph.Graph,
        roots: list[Any],
        is_rehearsal: bool = False,
        secrets: Secrets | None = None,
        chunks: ChunkSink | None = None,
    ) -> None:
        """A rehearsal only looks for what cannot be saved: it copies no array, and asks no object for its state."""
        super().__init__()
        #: Takes the large arrays, which are then not copied.
        self.chunks = chunks
        #: Those of the named modules' tensors, once a large tensor has been met.
        self.weight_shapes: set[tuple[int, ...]] | None = None
        self.objects = named.objects()
        self.entries: dict[int, Entry] = {}
        self.shells: list[Any] = []
        self.problems: list[Problem] = []
        #: What cannot be saved, though it was there when the script asked for it by name.
        self.refusals: list[tuple[str, Problem]] = []
        #: The nodes of settings that are as they were.
        self.unchanged: set[int] = set()
        #: By path: JAX's `Compiled` functions that have no name.
        self.compiled: dict[str, Any] = {}
        self.graph = named
        self.is_rehearsal = is_rehearsal
        self.nodes = {id(obj): index for index, obj in self.objects.items()}
        self.roots = set(map(id, roots))
        self.name = ""
        self._required: Any = None
        self.memo: dict[int, Any] = {}
        self.modules: dict[int, Any] = {}
        self.kept: list[Any] = []  # so that no id in the memo is used again
        self.tensors = arrays.TensorCopier()
        self.arrays: list[Any] = []
        self.is_quiet = False
        # A copy is faithful if nothing in it stands in for something else. Only then may a class's own code see it.
        self.stand_ins = 0
        self._unfaithful: set[int] = set()
        # A chunked array is a stand-in too, except to the reader that loads it.
        self.chunks_met = 0
        self._with_chunks: set[int] = set()
        # A named tuple that holds one is shown as a dict, like other pytrees.
        self.jax_arrays_met = 0
        self._with_jax_arrays: set[int] = set()
        self.secrets = secrets
        #: The atoms that need no look.
        self._plain = ATOMS - {str} if secrets else ATOMS
        self._has_met_secrets = False
        self._packer: Packer | None = None
        self.packs: Packs | None = None
        #: Each is its own shell, so the memo does not list them.
        self.flat_tuples: list[Any] = []
        #: The ids of lists whose shells a pickler reads by itself, so that they cannot be filled later.
        self._read_when_written: set[int] = set()

    def find_unchanged_settings(self, tracked: set[int]) -> None:
        for index, first in self.graph.settings.items():
            found = graph.read_settings(self.objects[index]) if index in self.objects else None
            if found and found[0] == first:
                parts = {self.nodes[id(part)] for part in found[1] if id(part) in self.nodes}
                if parts.isdisjoint(tracked):
                    self.unchanged |= parts

    def node_of(self, obj: Any) -> int | None:
        return self.nodes.get(id(obj))

    def copy(self, name: str, obj: Any, must_be_saved: bool = False) -> Any:
        """`must_be_saved`: it is an error if it cannot be, though training made it."""
        self.name = name
        self._required = obj if must_be_saved else None
        if self.secrets and type(obj) is str:
            return self.without_secrets([obj], [name])[0]
        try:
            return self.descend(obj)
        except RlaError:
            raise
        except Exception as error:
            path = self.path(self.stack[-1][0] if self.stack else obj)
            within = "" if path == name else f"{path!r} raised {type(error).__name__}: "
            cause = str(error).strip().rstrip(".")
            raise CheckpointError(f"{name!r} cannot be saved: {within}{cause}. {SAVE_REMEDY}") from error

    def finish(self) -> None:
        """Adds the named objects that training has let go of, since the script may hold them, and finds the views."""
        for index, obj in self.objects.items():
            is_met = id(obj) in self.memo or id(obj) in self.modules
            if not (is_met or index in self.graph.private or index in self.unchanged):
                with self.quietly():
                    self.copy(self.graph.path(index), obj)
        if self._packer and not self.is_rehearsal:
            self.packs = self._packer.finish()
        self._packer = None  # the cycle would keep the script's objects alive
        named = [obj for obj in self.arrays if self.has_first_memory(obj)]
        others = [obj for obj in self.arrays if not self.has_first_memory(obj)]
        if self.chunks_met:
            others += self._copy_lost_bases(named, others)
        for obj, view in arrays.find_views(named, others):
            shell = self.memo[id(obj)]
            contents = self.contents_of(shell, obj, kinds.kind_of(obj))
            contents["view"] = (self.memo[id(view.base)], view.offset, view.strides)

    def _copy_lost_bases(self, named: list[Any], others: list[Any]) -> list[Any]:
        """In a pickle, tensors that overlap share one storage. In chunks they need a base to be views of."""
        in_chunks = [obj for obj in others if arrays.is_tensor(obj) and type(self.memo[id(obj)]) is ChunkedArray]
        bases = arrays.find_lost_bases(in_chunks, named, others)
        for base in bases:
            self.copy("<the memory of overlapping tensors>", base)
        return bases

    def has_first_memory(self, array: Any) -> bool:
        """False for one that training made, and for a tensor whose `data` it has replaced."""
        index = self.node_of(array)
        if index is None:
            return False
        return index not in self.graph.marks or self.graph.marks[index] == arrays.address_of(array)

    def start(self, obj: Any) -> Any:
        cls = type(obj)
        if cls in self._plain:
            return obj
        if cls is tuple and self._plain.issuperset(map(type, obj)):
            if obj:  # Python 3.10 would unpack `()` as another object than its own
                self.flat_tuples.append(obj)
            return obj
        if self.secrets:
            if cls is str:
                return self.without_secrets([obj])[0]
            if cls is tuple and ATOMS.issuperset(map(type, obj)):
                shell = tuple(self.without_secrets(obj))
                if shell is obj:
                    self.flat_tuples.append(obj)
                return shell
        if id(obj) in self.memo:
            self.stand_ins += id(obj) in self._unfaithful
            self.chunks_met += id(obj) in self._with_chunks
            self.jax_arrays_met += id(obj) in self._with_jax_arrays
            return self.memo[id(obj)]
        if cls is Submodule:
            return _SAVERS[SUBMODULE](self, obj)
        if cls is ChunkedArray:  # an adapter saves again what it has not put back yet
            return self.start(as_buffer(obj.load()))
        kind = kinds.kind_of(obj)
        if kind is kinds.ATOM:
            return obj
        self.kept.append(obj)
        if id(obj) in self.nodes and pytrees.is_stateless(obj):
            return self._save_wrapped(obj)
        if kind is kinds.HANDLE:
            if jax_compiled.is_compiled(obj):
                return self._label_compiled(obj)
            self._unfaithful.add(id(obj))
            return self.label(obj, kinds.HANDLE)
        found = _SAVERS[kind](self, obj)
        return self._tracing_stand_ins(obj, found) if type(found) is types.GeneratorType else found

    def _save_wrapped(self, obj: Any) -> Steps:
        """The new process has its own jitted function. Only the state that it leads to is saved."""
        self._unfaithful.add(id(obj))
        shell = self.label(obj, kinds.HANDLE)
        counts = self.chunks_met, self.jax_arrays_met
        parts = [part for _, part in graph.members(obj) if id(part) in self.nodes]
        if changed := [part for part in parts if self.node_of(part) not in self.unchanged]:
            self.contents_of(shell, obj, kinds.HANDLE)["held"] = yield from self.items(changed)
        self.chunks_met, self.jax_arrays_met = counts
        return shell

    def _label_compiled(self, obj: Any) -> str:
        """For one without a name. It is right only where the set-up has put it, and only if its state has names."""
        path = self.path(obj)
        self.compiled[path] = obj
        has_lost_state = any(id(holder) not in self.nodes for holder in jax_compiled.holders_of_state(obj))
        if has_lost_state or self.graph.compiled_later.get(path) is not obj:
            self.report(obj, jax_compiled.NOT_SAVED, jax_compiled.REMEDY)
        shell = self.label(obj, kinds.HANDLE)
        del self.memo[id(obj)]  # each place that holds it is judged
        return shell

    def _tracing_stand_ins(self, obj: Any, steps: Steps) -> Steps:
        before, chunks_before, jax_arrays_before = self.stand_ins, self.chunks_met, self.jax_arrays_met
        self._unfaithful.add(id(obj))  # as it is while only half filled
        shell = yield from steps
        if self.stand_ins == before:
            self._unfaithful.discard(id(obj))
        if self.chunks_met != chunks_before:
            self._with_chunks.add(id(obj))
        if self.jax_arrays_met != jax_arrays_before:
            self._with_jax_arrays.add(id(obj))
        return shell

    # Shells, entries and problems

    def open(self, obj: Any, shell: Any, is_faithful: bool = True) -> Any:
        self.memo[id(obj)] = shell
        self.shells.append(shell)
        self.stand_ins += not is_faithful
        return shell

    def contents_of(self, shell: Any, obj: Any, kind: str) -> dict[str, Any]:
        """Those of its entry, which is made if there is none."""
        if id(shell) not in self.entries:
            cls = obj if kind is kinds.CLASS else type(obj)
            self.entries[id(shell)] = Entry(shell, kind, self.node_of(obj), code.class_name(cls), {})
        return self.entries[id(shell)].contents

    def label(self, obj: Any, kind: str) -> str:
        self.memo[id(obj)] = shell = f"<{type(obj).__name__}, not saved>"
        self.stand_ins += 1
        contents = self.contents_of(shell, obj, kind)
        if isinstance(obj, types.ModuleType) and sys.modules.get(obj.__name__) is obj:
            contents["module"] = obj.__name__  # training may have imported it
        return shell

    def label_with_import(self, obj: Any) -> str:
        """For code that has a name to be imported by, where a reader should not need its module."""
        shell = self.label(obj, kinds.HANDLE)
        self.contents_of(shell, obj, kinds.HANDLE)["import"] = f"{obj.__module__}:{obj.__qualname__}"
        return shell

    def without_secrets(self, items: Any, names: Sequence[Any] = ()) -> Any:
        """The items, with a label for each text that holds a secret. The same sequence if none does."""
        secrets = self.secrets
        if secrets is None or len(items) > _MAX_SEARCHED:
            return items
        for item in items:
            if type(item) is str and secrets.may_be_in(item):
                break
        else:
            return items
        return [self._hide(secrets, item, name) for item, name in itertools.zip_longest(items, names)]

    def _hide(self, secrets: Secrets, item: Any, name: Any) -> Any:
        recipe = type(item) is str and secrets.may_be_in(item) and secrets.recipe_for(item, name)
        if not recipe:
            return item
        self.stand_ins += 1
        self._has_met_secrets = True
        shell = shown(recipe)
        self.contents_of(shell, item, kinds.HANDLE)["secret"] = recipe
        return shell

    def _count_searched(self, items: list[Any]) -> int:
        """How many items at the start of a long container are searched for secrets."""
        if not self.secrets:
            return 0
        holders = (position for position, item in enumerate(items) if type(item) not in ATOMS)
        return next(itertools.islice(holders, _MAX_SEARCHED_WITHIN, None), len(items))

    def ids_with_secrets(self) -> Collection[int]:
        """Among others, those of all objects met so far that hold a secret."""
        return self._unfaithful if self._has_met_secrets else ()

    def parts(self, parts: natives.Parts | None) -> Steps:
        """Copies what an object's pickle is made of."""
        self._read_when_written.update(map(id, parts[3:] if parts else ()))
        return (yield parts)

    def values(self, values: dict[Any, Any]) -> Steps:
        if self.secrets and str in map(type, values.values()):
            values = dict(zip(values, self.without_secrets(list(values.values()), list(values)), strict=True))
        copies = {}
        for name, value in values.items():
            copies[name] = value if type(value) in ATOMS else (yield value)
        return copies

    def items(self, items: Any) -> Steps:
        if ATOMS.issuperset(map(type, items)):
            return list(items)
        if self.secrets and len(items) > _MAX_SEARCHED_WITHIN:
            return (yield from self._many_items(items))
        copies = []
        for item in items:
            copies.append(item if type(item) in ATOMS else (yield item))
        return copies

    def fill_sequence(self, shell: Any, obj: Any, items: list[Any]) -> Steps:
        """For a list or deque. The shell of one that is packed stays empty until it is loaded."""
        is_long = len(items) >= packing.MIN_ITEMS and id(obj) not in self._read_when_written
        if not is_long or ATOMS.issuperset(map(type, items)):
            shell.extend((yield from self.items(items)))
        elif packing.are_flat_tuples(items, packing.PRIMITIVES & self._plain):
            shell.extend(items)
            self.flat_tuples += items
        else:
            from rla.state.packing.packer import Packer  # it imports numpy

            head = yield from self.items(items[: self._count_searched(items)])
            self._packer = self._packer or Packer(self)
            yield from self._packer.pack(shell, items, head)

    def _many_items(self, items: Any) -> Steps:
        searching = self.secrets, self._plain
        copies, searched = [], 0
        for item in items:
            if type(item) in ATOMS:
                copies.append(item)
                continue
            if searched == _MAX_SEARCHED_WITHIN:
                self.secrets, self._plain = None, ATOMS
            searched += 1
            copies.append((yield item))
        self.secrets, self._plain = searching
        return copies

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        before, self.is_quiet = self.is_quiet, True
        yield
        self.is_quiet = before

    def report(self, obj: Any, what: str, remedy: str) -> None:
        if not self.is_quiet and len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(Problem(self.path(obj), what, remedy))

    @contextlib.contextmanager
    def for_handler(self, obj: Any) -> Iterator[None]:
        token = registry.known_objects.set(lambda: [*self.kept, *self.objects.values()])
        try:
            with reporting_to(lambda what, remedy: self.report(obj, what, remedy)):
                yield
        finally:
            registry.known_objects.reset(token)

    def path_if_named(self, obj: Any) -> str:
        """Cheap, unlike the way by which it was met, which is searched for in each holder."""
        index = self.node_of(obj)
        return self.name if index is None else self.graph.path(index)

    def path(self, obj: Any) -> str:
        way = [held.module if type(held) is Submodule else held for held, _ in self.stack]
        way += [] if way and way[-1] is obj else [obj]
        natives_at = [depth for depth, held in enumerate(way[:-1]) if kinds.kind_of(held) is kinds.NATIVE]
        if natives_at:  # the parts of its pickle mean nothing to the script
            return self._path_along(way[: natives_at[0] + 1]) + ".<a part of it>"
        return self._path_along(way)

    def _path_along(self, way: list[Any]) -> str:
        way = way if len(way) <= 24 else [*way[:12], *way[-12:]]
        steps = [
            next((step for step, member in graph.members(holder) if member is held), "")
            for holder, held in itertools.pairwise(way)
        ]
        return graph.join([self.name, *steps])

    def cannot_save(self, obj: Any) -> str:
        index = self.node_of(obj)
        what = f"is a {type(obj).__name__}, which cannot be saved"
        is_iterator = hasattr(type(obj), "__next__")
        remedy = "Keep its position as a number, and make it anew from that." if is_iterator else SAVE_REMEDY
        if kinds.is_instance(obj, kinds.LOADER_ITERATOR):
            what = "is a DataLoader's iterator, whose position a resume loses"
            remedy = "Make a step an epoch, without persistent workers, or derive the batches from the step."
        mark = self.graph.marks.get(index) if index in self.graph.incidental else None
        if mark is not None and mark == natives.digest(obj) and obj is not self._required:
            return self.label(obj, kinds.HANDLE)  # training has not touched it
        if obj is self._required or not (index is None or index in self.graph.incidental or self.is_quiet):
            self.refusals.append((self.name, Problem(self.path(obj), what, remedy)))
        elif is_iterator and self.stack[1:] and len(self.problems) < _MAX_PROBLEMS:
            # Even where a pickle leaves it out, its position is state.
            self.problems.append(Problem(self.path(obj), what, remedy))
        else:
            self.report(obj, what, remedy)
        return self.label(obj, kinds.HANDLE)

    def disguise(self, shell: Any, obj: Any, stand_ins_before: int) -> Steps:
        """Lets the shell load as an object of the same class, where the class's own hooks would get true copies."""
        if self.stand_ins == stand_ins_before and can_be_copied(type(obj), ("__del__",)):
            try:
                parts = natives.reduce(obj)
            except Exception:
                parts = None
            chunks_before = self.chunks_met
            with self.quietly():
                copies = yield from self.parts(parts)
            has_chunks = self.chunks_met != chunks_before
            if self.stand_ins == stand_ins_before and parts and shell.disguise(copies, has_chunks):
                return
        self.stand_ins += 1

    def check_hooks(self, obj: Any) -> None:
        first = self.graph.hooks.get(self.nodes.get(id(obj), -1))
        if first is not None and first != (count := modules.count_hooks(obj)):
            change = "was added" if count > first else "was removed"
            remedy = "Register it in the set-up for good, and let it depend on the step."
            self.report(obj, f"has a hook that {change} in training, which a resume does not repeat", remedy)

    def unchanged_names(self, obj: Any, attributes: dict[str, Any]) -> list[str]:
        first = self.graph.constants.get(self.nodes.get(id(obj), -1), {})
        return [
            name for name, value in attributes.items() if name in first and kinds.is_same_constant(first[name], value)
        ]


def can_be_copied(cls: type, unsafe: tuple[str, ...] = kinds.UNSAFE_IN_A_COPY) -> bool:
    return cls is types.SimpleNamespace or (code.is_importable_class(cls) and not kinds.has_own(cls, *unsafe))
