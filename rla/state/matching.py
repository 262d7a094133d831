"""Pairs the named objects of a checkpoint with those of this start, by following the same steps in both graphs."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from rla.errors import CheckpointError, RlaError, did_you_mean
from rla.state import code, graph, kinds, pytrees
from rla.state.graph import Graph, Node
from rla.state.snapshot import Record

RESTORE_REMEDY = "Build it as it was built when the checkpoint was saved, before tracking it."
_VARIABLE_REMEDY = f"{RESTORE_REMEDY[:-1]}, or leave its variable out with exclude=."

#: Before the name of a variable that is not tracked, but that tracked ones may refer to.
STRUCTURE = "<not tracked> "

_KEPT = frozenset({kinds.HANDLE, *kinds.CODE})
_WITH_ATTRIBUTES = (kinds.OBJECT, kinds.STATE_DICT, kinds.HANDLED, kinds.MODULE, kinds.OPTIMIZER)


class _Way(NamedTuple):
    """How a pair was reached."""

    root: str
    before: _Way | None
    step: str
    #: Through code, or an object that chooses its own state. What differs there is not the checkpoint's concern.
    is_loose: bool = False
    #: Lists of data may well differ in their items from one start to the next.
    is_in_list: bool = False
    #: Within a JAX object, such as a TrainState. A resume replaces that whole, so it would undo a change in silence.
    is_in_pytree: bool = False

    @property
    def path(self) -> str:
        steps, way = [], self
        while way.before:
            steps.append(way.step)
            way = way.before
        return graph.join([self.root, *reversed(steps)])


class Matching:
    def __init__(self, fresh: Graph, record: Record, source: str) -> None:
        self.saved = [Node(*node) for node in record.nodes]
        #: By saved node. It keeps them alive while references to them are taken apart and put together.
        self.live: dict[int, Any] = {}
        self._graph, self._source = fresh, source
        self._with_entry = {entry[2] for entry in record.entries}
        self._remedy = RESTORE_REMEDY
        self._pairs: dict[int, int] = {}
        self._taken: set[int] = set()
        self._ways: dict[int, _Way] = {}
        #: False once JAX arrays have been restored: what is tracked later may hold those, and not the set-up's.
        self._compares_jax_arrays = True

    def path(self, index: int) -> str | None:
        return self._ways[index].path if index in self._ways else None

    def root(self, index: int) -> str | None:
        return self._ways[index].root if index in self._ways else None

    def match(self, roots: list[tuple[str, int | None, int | None]], are_variables: bool) -> None:
        """Each root is a name, its saved node and its fresh one. Raises where the set-up has changed."""
        objects = self._graph.objects()
        self._remedy = _VARIABLE_REMEDY if are_variables else RESTORE_REMEDY
        # Later variables were bound after a restore, and so perhaps to something that training had made.
        is_after_restore = are_variables and bool(self._pairs)
        self._compares_jax_arrays = all(self.saved[index].kind != kinds.JAX_ARRAY for index in self._pairs)
        queue = deque((saved, fresh, _Way(name, None, "", name.startswith(STRUCTURE))) for name, saved, fresh in roots)
        in_sets: list[tuple[list[int], list[int], _Way]] = []
        alone: list[tuple[int | None, int | None, _Way]] = []
        while queue or in_sets:
            if not queue:
                # Last, since an item of a set is better known by any other way that leads to it.
                queue.extend(self._pair_items(*in_sets.pop()))
                continue
            saved, fresh, way = queue.popleft()
            is_tracked = way.before is None and not are_variables
            saved, fresh = self._past_compilation(saved, fresh)
            if saved is not None and fresh is not None and self._is_tracked_only_now(saved, fresh, way):
                self._ways[saved] = way
                self._follow(saved, fresh, way, queue, in_sets)
            elif saved is None or fresh is None or saved in self._pairs or fresh in self._taken:
                alone.append((saved, fresh, way))
            elif self._is_same_object(saved, fresh, way, is_tracked):
                self._pairs[saved], self._ways[saved] = fresh, way
                self._taken.add(fresh)
                if fresh in objects:
                    self.live[saved] = objects[fresh]
                self._follow(saved, fresh, way, queue, in_sets)
        for saved, fresh, way in alone:
            if not (is_after_restore and saved in self._pairs):
                self._check_unpaired(saved, fresh, way, are_variables)

    def reachable(self, roots: list[int]) -> set[int]:
        """In the saved graph."""
        return _reachable(self.saved, roots)

    def error(self, way: _Way, what: str, remedy: str = RESTORE_REMEDY) -> CheckpointError:
        subject = "it" if way.before is None else repr(way.path)
        return CheckpointError(f"{way.root!r} cannot be restored from {self._source}: {subject} {what}. {remedy}")

    def _is_tracked_only_now(self, saved: int, fresh: int, way: _Way) -> bool:
        """For a jitted function that was paired while it was not tracked, and so without what it wraps."""
        if self._pairs.get(saved) != fresh or way.root.startswith(STRUCTURE):
            return False
        return self._ways[saved].root.startswith(STRUCTURE) and pytrees.is_stateless(self.live.get(saved))

    def _past_compilation(self, saved: int | None, fresh: int | None) -> tuple[int | None, int | None]:
        """torch.compile may be on in one start and off in the next."""
        if saved is not None and fresh is not None:
            old, new = self.saved[saved], self._graph.nodes[fresh]
            if old.kind == kinds.COMPILED != new.kind:
                return old.edges[0][1], fresh
            if new.kind == kinds.COMPILED != old.kind:
                return saved, new.edges[0][1]
        return saved, fresh

    def _follow(self, saved: int, fresh: int, way: _Way, queue: deque[Any], in_sets: list[Any]) -> None:
        old, new = self.saved[saved], self._graph.nodes[fresh]
        is_loose = way.is_loose or old.kind in (*_KEPT, kinds.STATE_DICT, kinds.NATIVE)
        is_loose = is_loose or pytrees.is_stateless(self.live.get(saved))
        is_in_list = way.is_in_list or old.kind in (kinds.LIST, kinds.SET)
        is_in_pytree = way.is_in_pytree or pytrees.is_jax_object(self.live.get(saved))
        old_edges, new_edges = dict(old.edges), dict(new.edges)
        for step in old_edges | new_edges:
            onward = _Way(way.root, way, step, is_loose, is_in_list, is_in_pytree)
            if step == graph.IN_SET:
                items = [[child for step, child in node.edges if step == graph.IN_SET] for node in (old, new)]
                in_sets.append((*items, onward))
            else:
                queue.append((old_edges.get(step), new_edges.get(step), onward))

    def _pair_items(self, saved: list[int], fresh: list[int], way: _Way) -> list[tuple[int, int, _Way]]:
        free: dict[tuple[str, str], list[int]] = {}
        for index in reversed(fresh):
            if index not in self._taken:
                free.setdefault(self._graph.nodes[index].cls, []).append(index)
        unpaired = [(index, free.get(self.saved[index].cls)) for index in saved if index not in self._pairs]
        return [(index, candidates.pop(), way) for index, candidates in unpaired if candidates]

    def _is_same_object(self, saved: int, fresh: int, way: _Way, is_tracked: bool) -> bool:
        """False where the saved object is simply made anew. Raises where that would hide a change."""
        old, new = self.saved[saved], self._graph.nodes[fresh]
        if old.kind in _KEPT and new.kind in (*_KEPT, kinds.NATIVE, kinds.OBJECT):
            return True
        if old.kind == kinds.JAX_ARRAY and new.cls[1] == "ShapeDtypeStruct":
            new = new._replace(kind=old.kind)
            if not way.is_loose and (difference := _difference(old, new)):
                raise self.error(way, difference, self._remedy)
            return False
        difference = _difference(old, new)
        if difference is None:
            return True
        if old.kind == new.kind == kinds.JAX_ARRAY:
            # Training has let go of the set-up's arrays, so they have no entries.
            if self._compares_jax_arrays and not way.is_loose and (old.detail[0] or new.detail[0]):
                raise self.error(way, difference, self._remedy)
            return False
        is_data = old.kind != new.kind or way.is_in_list or old.kind == kinds.NATIVE
        matters = is_tracked or old.is_essential or new.is_essential or not is_data
        if matters and not way.is_loose and saved in self._with_entry:
            raise self.error(way, difference, self._remedy)
        return False

    def _check_unpaired(self, saved: int | None, fresh: int | None, way: _Way, are_variables: bool) -> None:
        """An object that the other start does not have at this place, and perhaps not at all."""
        if way.is_loose:
            return
        is_variable = are_variables and way.before is None
        remedy = _VARIABLE_REMEDY if is_variable else RESTORE_REMEDY
        if way.is_in_pytree and self._compares_jax_arrays:
            if fresh is None and saved is not None and _holds_jax_arrays(self.saved, saved):
                raise self.error(way, "was saved with arrays, but does not exist now", remedy)
            if saved is None and fresh is not None and _holds_jax_arrays(self._graph.nodes, fresh):
                raise self.error(way, "holds arrays, which the checkpoint does not have", remedy)
        if saved is not None and saved not in self._pairs and saved in self._with_entry:
            old = self.saved[saved]
            if old.is_essential and fresh is None:
                raise self.error(way, f"was saved as a {old.cls[1]}, but does not exist now", remedy)
            if old.is_essential or (way.before is None and not are_variables):
                raise self.error(way, "was an object of its own, but is another tracked object now", remedy)
        if fresh is None or fresh in self._taken:
            return
        new = self._graph.nodes[fresh]
        if new.is_essential and saved is None:
            raise self.error(way, f"is a {new.cls[1]}, which the checkpoint does not have", remedy)
        if new.is_essential and way.before is None:
            raise self.error(way, "is an object of its own, but was another tracked object", remedy)


def _reachable(nodes: list[Node], roots: list[int]) -> set[int]:
    found, queue = set(roots), list(roots)
    for index in queue:
        children = {child for _, child in nodes[index].edges} - found
        found |= children
        queue += children
    return found


def _holds_jax_arrays(nodes: list[Node], index: int) -> bool:
    """A scalar does not count, since a number becomes one in the first jitted call."""
    held = (nodes[child] for child in _reachable(nodes, [index]))
    return any(node.kind == kinds.JAX_ARRAY and node.detail[0] for node in held)


def _difference(old: Node, new: Node) -> str | None:
    another_class = f"is a {new.cls[1]}, but was saved as a {old.cls[1]}"
    if old.kind != new.kind:
        return another_class
    if old.kind in kinds.CONTAINERS:
        if old.detail[0] != new.detail[0] and old.kind != kinds.DICT:
            return another_class
        return None if old.detail[1] == new.detail[1] else f"has another maxlen than {old.detail[1]}, as it was saved"
    if old.kind in (kinds.ARRAY, kinds.TENSOR, kinds.JAX_ARRAY):
        return _array_difference(old, new)
    if old.cls[1] == new.cls[1] or old.kind == kinds.COMPILED:
        return None
    # A class of the user's may be renamed. Those of a library, such as ReLU and Tanh, differ by more than a name.
    is_users = not (code.is_installed(old.cls[0]) and code.is_installed(new.cls[0]))
    is_renamed = old.kind in _WITH_ATTRIBUTES and is_users and set(old.detail) == set(new.detail)
    return None if is_renamed else another_class


def _array_difference(old: Node, new: Node) -> str | None:
    if old.detail is None or new.detail is None:
        return None
    (old_shape, old_dtype), (new_shape, new_dtype) = old.detail, new.detail
    if old_shape != new_shape:
        return f"has a size mismatch: it has the shape {new_shape}, but was saved with {old_shape}"
    if old_dtype != new_dtype and old.kind != kinds.TENSOR:
        return f"has the dtype {new_dtype}, but was saved with {old_dtype}"
    return None


def first_unknown(names: Iterable[str], saved: Collection[Any], source: str) -> str | None:
    """A sentence on the first name that the checkpoint lacks."""
    for name in names:
        if name not in saved:
            return f"{name!r} is tracked, but {source} has no such name.{did_you_mean(name, map(str, saved))}"
    return None


@contextlib.contextmanager
def restoring(name: str, source: str = "the checkpoint") -> Iterator[None]:
    """Turns any failure into an error that names the object."""
    try:
        yield
    except RlaError:
        raise
    except Exception as error:
        cause = str(error).strip().rstrip(".")
        raise CheckpointError(f"{name!r} cannot be restored from {source}: {cause}. {RESTORE_REMEDY}") from error
