"""Puts the data of a checkpoint into a frozen pytree, such as a TrainState, outside a resume.

The pytree that is given supplies every class and function. So the script that loads need not have the modules
and the set-up of the one that saved.
"""

from __future__ import annotations

from typing import Any

from rla.state import arrays, chunked, jax_arrays, kinds, pytrees
from rla.state.graph import Node
from rla.state.problems import Problem, reporting_to
from rla.state.snapshot import Entry, Snapshot

_ARRAYS = (kinds.ARRAY, kinds.JAX_ARRAY)
_LEAVES = (kinds.ATOM, *_ARRAYS)


def fill(name: str, pytree: Any, snapshot: Snapshot) -> list[Problem]:
    """In place, though it is frozen. What it held is replaced, not changed. Raises if the two do not fit."""
    filler = _Filler(snapshot, jax_arrays.meshes_in(pytrees.leaves(pytree)))
    made = filler.rebuild(pytree, snapshot.record.roots[name][1], name)
    for attribute, value in kinds.attributes(made).items():
        kinds.set_attribute(pytree, attribute, value)
    return list(filler.problems.values())


class _Filler:
    def __init__(self, snapshot: Snapshot, own_meshes: set[Any]) -> None:
        self._entries = {id(entry[0]): Entry(*entry) for entry in snapshot.record.entries}
        self._own_meshes = own_meshes
        #: The shapes and dtypes with which the set-up began. Training may have promoted an array since.
        self._first = {node.detail for node in map(Node._make, snapshot.record.nodes) if node.kind in _ARRAYS}
        self._made: dict[tuple[int, int], Any] = {}
        #: By what they say, since one would hold of every array.
        self.problems: dict[str, Problem] = {}

    def rebuild(self, given: Any, shell: Any, path: str) -> Any:
        if pytrees.is_code(given) and not pytrees.is_abstract(given):
            if kinds.kind_of(chunked.whole(shell)) in _ARRAYS:
                raise ValueError(f"{path!r} is a {type(given).__name__}, but an array was saved there")
            return given
        if (id(given), id(shell)) not in self._made:
            self._made[id(given), id(shell)] = self._rebuild(given, shell, path)
        return self._made[id(given), id(shell)]

    def _rebuild(self, given: Any, shell: Any, path: str) -> Any:
        entry, kind = self._entries.get(id(shell)), kinds.kind_of(given)
        contents = entry.contents if entry else {}
        if entry and entry.kind == kinds.HANDLE:
            raise ValueError(f"{path!r} was not saved, perhaps because it had been donated")
        if kind in _LEAVES or pytrees.is_abstract(given):
            return self._leaf(given, shell, entry, path)
        if kind is kinds.OBJECT:
            saved = contents.get("attributes", kinds.attributes(shell))
            # The shell of a JAX object shows which of its attributes are data.
            data = saved.keys() & shell.keys() if isinstance(shell, dict) else saved.keys()
            _check_keys(data & kinds.attributes(given).keys(), data, path)
            return self._object(given, saved, path)
        if kind is kinds.DICT and isinstance(shell, dict):
            _check_keys(given, shell, path)
            made = given.copy()
            made.update({key: self.rebuild(value, shell[key], f"{path}[{key!r}]") for key, value in given.items()})
            return made
        items = contents.get("items", shell)
        if isinstance(given, list | tuple) and isinstance(items, list | tuple):
            _check_keys(range(len(given)), range(len(items)), path)
            made = [self.rebuild(value, items[at], f"{path}[{at}]") for at, value in enumerate(given)]
            return tuple.__new__(type(given), made) if isinstance(given, tuple) else made
        raise ValueError(f"{path!r} is a {type(given).__name__}, which cannot be filled from what was saved there")

    def _object(self, given: Any, saved: dict[str, Any], path: str) -> Any:
        made = object.__new__(type(given))
        own = pytrees.saved_attributes(given)
        for name, value in own.items():
            is_data_field = pytrees.is_data_field(given, name)
            if is_data_field and (pytrees.is_abstract(value) or not pytrees.is_code(value)):
                _check_keys([name], saved.keys() & {name}, path)
            if name in saved and is_data_field:
                value = self.rebuild(value, saved[name], f"{path}.{name}")
            elif name in saved and name in pytrees.static_fields(type(given)):
                value = self._static(value, saved[name], f"{path}.{name}")
            kinds.set_attribute(made, name, value)
        return made

    def _static(self, given: Any, shell: Any, path: str) -> Any:
        """Training may change numbers and texts there. All else stays, since `jit` compares it by identity."""
        if kinds.is_constant(given) and kinds.is_constant(shell):
            return given if id(shell) in self._entries else shell  # a label has an entry
        if not all(map(kinds.is_constant, pytrees.leaves(given))):
            return given
        try:
            made = self.rebuild(given, shell, path)
        except ValueError:  # such as None in the place of a function
            return given
        return given if made == given or not all(map(kinds.is_constant, pytrees.leaves(made))) else made

    def _leaf(self, given: Any, shell: Any, entry: Entry | None, path: str) -> Any:
        is_jax_array = entry is not None and entry.kind == kinds.JAX_ARRAY
        value = chunked.whole(shell)
        if kinds.kind_of(value) not in _LEAVES or (entry and isinstance(value, str)):
            raise ValueError(f"{path!r} is a {type(given).__name__}, but more than that was saved there")
        if entry and is_jax_array:
            with reporting_to(lambda what, remedy: self._report(Problem(path, what, remedy))):
                value = jax_arrays.make(value, entry.contents, self._own_meshes)
        shape, saved_shape = (getattr(one, "shape", ()) for one in (given, value))
        if given is not None and shape != saved_shape:
            raise ValueError(f"{path!r} has the shape {shape}, but was saved with {saved_shape}")
        if value is None and pytrees.is_abstract(given):
            raise ValueError(f"{path!r} stands for an array, but None was saved there")
        self._check_dtype(given, value, path)
        return value

    def _check_dtype(self, given: Any, saved: Any, path: str) -> None:
        if not (hasattr(given, "dtype") and hasattr(saved, "dtype")) or getattr(given, "weak_type", False):
            return
        if given.dtype != saved.dtype and arrays.shape_and_dtype(given) not in self._first:
            raise ValueError(f"{path!r} has the dtype {given.dtype}, but was saved with {saved.dtype}")

    def _report(self, problem: Problem) -> None:
        self.problems.setdefault(problem.what, problem)


def _check_keys(given: Any, saved: Any, path: str) -> None:
    for key in sorted(set(given) ^ set(saved), key=repr):
        raise ValueError(f"{path!r} has {key!r} only {'here' if key in given else 'in the checkpoint'}")
