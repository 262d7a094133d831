"""The objects and variables that are tracked, and the way into the engine: `add`, `capture` and `restore`."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import CheckpointError, ConfigError
from rla.runtime.extras import loaded
from rla.state import arrays, code, graph, jax_arrays, jax_compiled, kinds, natives, pytrees, registry, secrets
from rla.state.capture import Capture
from rla.state.chunked import ChunkSink
from rla.state.matching import STRUCTURE, Matching, first_unknown
from rla.state.problems import Problem
from rla.state.restore import MISSING, Restore
from rla.state.snapshot import MAX_NESTING, Record, Scope, Snapshot
from rla.state.variables import Variables
from rla.text import notices

_OTHER_VALUES = "had other values at the checkpoint, and a JAX array cannot be restored in place"
_VARIABLE_REMEDY = (
    "If training depends on it, keep its position or state in something that can be, or use rla.register_state. "
    "If not, leave its variable out with exclude=."
)


class _Tracked(NamedTuple):
    """Variables, and what they were when they were tracked."""

    variables: Variables
    nodes: dict[str, int]
    constants: dict[str, Any]
    #: The nodes of JAX structures in the script's other variables.
    structures: dict[str, int]


class Tracker:
    def __init__(self, stores_secrets: bool = False) -> None:
        self._stores_secrets = stores_secrets
        #: As they were at the last `add`. A resume would not know later ones by the time that it restores.
        self.secrets: secrets.Secrets | None = None
        self.objects: dict[str, Any] = {}
        self.graph = graph.Graph()
        self.nodes: dict[str, int] = {}
        self.scopes: list[_Tracked] = []
        #: For a problem of a restore that shows only when training has gone on.
        self.report_later: Callable[[Problem], None] = lambda problem: notices.warn(str(problem))
        self._described: list[tuple[Any, ...]] = []

    @classmethod
    def without_set_up(cls, objects: Mapping[str, Any], is_incidental: bool = False) -> Tracker:
        tracker = cls(stores_secrets=True)
        tracker.add(objects, is_incidental)
        tracker.graph.constants.clear()  # these objects are not as a set-up makes them
        return tracker

    @property
    def is_empty(self) -> bool:
        return not (self.objects or self.scopes)

    def add(self, objects: Mapping[str, Any], is_incidental: bool = False) -> None:
        """`is_incidental`: the script did not ask for these, so what cannot be saved is a problem and no error."""
        if not is_incidental:
            for name, obj in objects.items():
                check_can_be_refilled(name, obj)
        self.nodes |= self.graph.add(dict(objects), is_incidental)
        self.objects |= objects
        self._find_secrets()

    def add_variables(self, variables: Variables) -> None:
        values = variables.read()
        nodes = self.graph.add(values, is_incidental=not variables.names)
        for name, index in nodes.items():
            self.graph.note_settings(index, values[name])
        constants = {name: value for name, value in values.items() if name not in nodes}
        constants |= dict.fromkeys(variables.derived & constants.keys(), MISSING)
        self.scopes.append(_Tracked(variables, nodes, constants, self._name_structures(variables)))
        self._find_secrets()

    def _name_structures(self, variables: Variables) -> dict[str, int]:
        """A state that the loop makes refers to them. With copies in its static fields, `jit` would compile again."""
        others = variables.read_others() if loaded("jax") else {}
        found = {STRUCTURE + name: value for name, value in others.items() if pytrees.is_structure(value)}
        first_new = len(self.graph.nodes)
        nodes = self.graph.add(found, is_incidental=True, is_tracked=False) if found else {}
        self.graph.private.update(range(first_new, len(self.graph.nodes)))
        return nodes

    def _find_secrets(self) -> None:
        if not self._stores_secrets:
            self.secrets = secrets.of_this_process()

    def end_set_up(self) -> None:
        """What the script has done since it tracked them, it does again at every start."""
        self.graph.end_set_up()
        for scope in self.scopes:
            values = scope.variables.read()
            for name, first in list(scope.constants.items()):
                # So a resume must bind it even if training has brought it back to its first value.
                if name in values and not kinds.is_same_constant(first, values[name]):
                    scope.constants[name] = MISSING
        self._note_compiled_later()

    def _note_compiled_later(self) -> None:
        if self.is_empty or all(map(self.tracks, jax_compiled.all_in_process())):
            return
        capture = Capture(self.graph, list(self.objects.values()), is_rehearsal=True)
        with contextlib.suppress(CheckpointError):  # a checkpoint raises it
            for values in (self.objects, *(scope.variables.read() for scope in self.scopes)):
                for name, value in values.items():
                    capture.copy(name, value)
        self.graph.compiled_later = capture.compiled

    def tracks(self, obj: Any) -> bool:
        return any(named is obj for named in self.graph.objects().values())

    def rehearse(self) -> list[Problem]:
        """Raises or returns now what the first checkpoint would, hours later, about what cannot be saved."""
        return self.capture(is_rehearsal=True).problems

    def capture(self, is_rehearsal: bool = False, chunks: ChunkSink | None = None) -> Snapshot:
        snapshot = self._capture(is_rehearsal, chunks)
        snapshot.problems += self._find_replaced_natives()
        return snapshot

    def restore(self, snapshot: Snapshot, source: str) -> list[Problem]:
        """All that is tracked, at once."""
        restorer = Restorer(self, snapshot, source)
        if mismatch := restorer.unknown(self.objects):
            raise CheckpointError(mismatch)
        restorer.restore(self.objects)
        return restorer.finish()

    def _capture(self, is_rehearsal: bool, chunks: ChunkSink | None) -> Snapshot:
        arrays.wait_for_gpus()
        jax_arrays.wait_for_callbacks()
        readings = [scope.variables.read() for scope in self.scopes]
        capture = Capture(self.graph, list(self.objects.values()), is_rehearsal, self.secrets, chunks)
        capture.find_unchanged_settings(set(self.nodes.values()))
        roots = {name: (self.nodes[name], capture.copy(name, obj)) for name, obj in self.objects.items()}
        payload = {name: _shown(capture, shell) for name, (_, shell) in roots.items()}
        scopes = []
        for tracked, values in zip(self.scopes, readings, strict=True):
            first_problem = len(capture.problems)
            scope = _capture_variables(capture, tracked, values)
            for number, problem in enumerate(capture.problems[first_problem:], first_problem):
                if problem.what.endswith("cannot be saved"):
                    capture.problems[number] = problem._replace(remedy=_VARIABLE_REMEDY)
            is_state = {name: not pytrees.is_code(values[name]) for name in scope.values}
            payload = payload | {name: shell for name, shell in scope.values.items() if is_state[name]} | payload
            scopes.append(tuple(scope))
        capture.finish()
        for name, problem in capture.refusals:
            raise CheckpointError(f"{name!r} cannot be saved: {problem}")
        self._described += map(tuple, self.graph.nodes[len(self._described) :])
        record = Record(
            list(self._described), roots, scopes, list(map(tuple, capture.entries.values())), capture.unchanged
        )
        snapshot = Snapshot(payload, record, [*self.graph.problems, *capture.problems])
        snapshot.shells = capture.shells
        snapshot.packs = capture.packs
        snapshot.is_deep = capture.deepest > MAX_NESTING
        return snapshot

    def _find_replaced_natives(self) -> list[Problem]:
        """A resume puts a copy in the place of each, which helps nothing where the script holds the original."""
        marked = [index for index in self.graph.marks if self.graph.nodes[index].kind is kinds.NATIVE]
        changed = [index for index in marked if self.graph.has_changed(index)]
        if not changed:
            return []
        edges = collections.Counter(child for node in self.graph.nodes for _, child in node.edges)
        tracked = set(self.nodes.values())
        problems = []
        for index in changed:
            # Tracked variables are bound again, but make the count of references uncertain.
            if index in tracked or (not self.scopes and self.graph.count_holders(index) > edges[index]):
                what = f"is a {self.graph.nodes[index].cls[1]}, which a resume can copy but not restore in place"
                remedy = "Use run.track_variables(), or reach it only through a tracked dict or object."
                problems.append(Problem(self.graph.path(index), what, remedy))
        return problems


class Restorer:
    """Hands one snapshot's contents to objects as they are tracked."""

    def __init__(self, tracker: Tracker, snapshot: Snapshot, source: str, data_root: Path | None = None) -> None:
        snapshot.unpack()  # one that has not been through a file
        self._tracker = tracker
        self._record = snapshot.record
        self._source = source
        self._data_root = data_root
        self._scopes = [Scope(*scope) for scope in snapshot.record.scopes]
        self._matching = Matching(tracker.graph, snapshot.record, source)
        self._restore = self._new_restore()
        self._claimed: list[str] = []
        #: Names that were restored by other means.
        self.left_out: set[str] = set()
        self._claimed_scopes = self._bound_scopes = 0

    def unknown(self, names: Iterable[str]) -> str | None:
        return first_unknown(names, self._record.roots, self._source)

    def unclaimed(self) -> str | None:
        if names := [name for name in self._record.roots if name not in {*self._claimed, *self.left_out}]:
            return f"{self._source} holds {', '.join(map(repr, names))}, which the run does not track."
        if self._claimed_scopes < len(self._scopes):
            return f"{self._source} holds variables, but run.track_variables is not called as it was."
        return None

    def restore(self, objects: Mapping[str, Any]) -> None:
        names = [name for name in objects if name in self._record.roots and name not in self.left_out]
        roots = [(name, self._record.roots[name][0], self._tracker.nodes[name]) for name in names]
        self._matching.match(list(roots), are_variables=False)
        self._claimed += names
        self._fill()

    def restore_variables(self) -> bool:
        """Those that were tracked last. False if the checkpoint has none for them."""
        number = len(self._tracker.scopes) - 1
        if number >= len(self._scopes):
            return False
        fresh, saved = self._tracker.scopes[number], self._scopes[number]
        names = [name for name in saved.nodes | fresh.nodes if fresh.variables.covers(name)]
        roots = [(name, saved.nodes.get(name), fresh.nodes.get(name)) for name in names]
        roots += [(name, saved.nodes.get(name), node) for name, node in fresh.structures.items()]
        self._matching.match(roots, are_variables=True)
        self._claimed_scopes = number + 1
        self._fill()
        return True

    def restore_again(self, snapshot: Snapshot) -> None:
        """From another reading of the same checkpoint, since the script may have changed what the first gave it."""
        self._record = snapshot.record
        self._scopes = [Scope(*scope) for scope in snapshot.record.scopes]
        self._fill(anew=True)

    def make_anew(self, name: str) -> Any:
        """With copies of the named objects that it holds."""
        return self._restore.resolve(name, self._record.roots[name][1])

    def finish(self) -> list[Problem]:
        """Nothing more will be tracked, so what was waited for is made anew."""
        if self._restore.awaited:
            self._fill(anew=True, is_last=True)
        return [*self._restore.problems, *self._restore.lacking.values()]

    def _new_restore(self) -> Restore:
        tracker = self._tracker
        return Restore(
            self._record, self._matching, self._source, self._data_root, tracker.report_later, tracker.secrets
        )

    def _fill(self, anew: bool = False, is_last: bool = False) -> None:
        if anew or not self._restore.awaited.isdisjoint(self._matching.live):
            self._restore = self._new_restore()
            self._bound_scopes = 0
        arrays.wait_for_gpus()  # or the set-up's last work could overwrite what is restored
        jax_arrays.wait_for_callbacks()
        restore = self._restore
        restore.pending = set() if is_last else self._pending()
        for name in self._claimed:
            restored = restore.resolve(name, self._record.roots[name][1])
            if kinds.kind_of(restored) is kinds.JAX_ARRAY and restored is not self._tracker.objects[name]:
                restore.lacking[id(restored)] = Problem(name, _OTHER_VALUES, "Name it in run.track_variables.")
        for number in range(self._bound_scopes, self._claimed_scopes):
            _bind_variables(restore, self._tracker.scopes[number].variables, self._scopes[number])
        self._bound_scopes = self._claimed_scopes
        restore.finish()

    def _pending(self) -> set[int]:
        later = [
            node for name, (node, _) in self._record.roots.items() if node is not None and name not in self._claimed
        ]
        later += [node for scope in self._scopes[self._claimed_scopes :] for node in scope.nodes.values()]
        if not later:
            return set()
        now = [self._record.roots[name][0] for name in self._claimed]
        now += [node for scope in self._scopes[: self._claimed_scopes] for node in scope.nodes.values()]
        return self._matching.reachable(later) - self._matching.reachable(now)


def is_value(obj: Any) -> bool:
    """Nothing in it can be changed in place."""
    kind = kinds.kind_of(obj)
    is_immutable = kind in (kinds.ATOM, kinds.TUPLE, kinds.HANDLE, *kinds.CODE) or isinstance(obj, int | float | str)
    return is_immutable or (kind is kinds.NATIVE and not natives.has_state(obj))


def check_can_be_refilled(name: str, obj: Any) -> None:
    # Other JAX values may be constants. One that training replaces is noticed by the first checkpoint.
    if is_value(obj) or kinds.is_instance(obj, pytrees.TRAIN_STATE):
        raise ConfigError(
            f"{name!r} is of type {type(obj).__name__}, which cannot be restored in place. "
            f"Keep it in a dict or list and track that: run.track(state={{{name!r}: ...}}). "
            "Or use run.track_variables()."
        )


def is_generator(obj: Any) -> bool:
    handler = registry.handler_for(type(obj))
    return handler is not None and handler.is_generator


def holds_generator(obj: Any) -> bool:
    """Modules and objects with a state dict are not searched: all ranks have the same."""
    seen, queue = {id(obj)}, [obj]
    for held in queue:
        if is_generator(held):
            return True
        if kinds.kind_of(held) in (kinds.OBJECT, kinds.HANDLED, *kinds.CONTAINERS):
            new = {id(member): member for _, member in graph.members(held) if id(member) not in seen}
            seen |= new.keys()
            queue += [member for member in new.values() if not graph.is_atom(member)]
    return False


def _shown(capture: Capture, shell: Any) -> Any:
    """Under its name, an object that gives its own state is just that state."""
    entry = capture.entries.get(id(shell))
    has_state = entry and entry.kind in (kinds.HANDLED, kinds.STATE_DICT) and "attributes" not in entry.contents
    return entry.contents["state"] if entry and has_state else shell


def _capture_variables(capture: Capture, tracked: _Tracked, values: dict[str, Any]) -> Scope:
    deleted = [name for name in tracked.nodes | tracked.constants if name not in values]
    scope = Scope(tracked.nodes | tracked.structures, {}, deleted)
    for name, value in values.items():
        if name in tracked.constants and kinds.is_same_constant(tracked.constants[name], value):
            continue
        is_rebound = capture.node_of(value) != tracked.nodes.get(name, -1)
        if is_rebound or tracked.nodes[name] not in capture.unchanged:
            scope.values[name] = capture.copy(name, value, must_be_saved=name in tracked.variables.names)
    return scope


def _bind_variables(restore: Restore, variables: Variables, saved: Scope) -> None:
    present = variables.read()
    values = {}
    for name, shell in saved.values.items():
        if variables.covers(name):
            restore.is_lenient = not variables.names
            value = restore.choose(present.get(name, MISSING), restore.resolve(name, shell))
            if name not in saved.nodes:
                value = code.prefer_own_definition(present.get(name), value)
            if value is not present.get(name, MISSING):
                values[name] = value
    restore.is_lenient = False
    variables.bind(values, [name for name in saved.deleted if name in present])
