"""Notices a restore that puts back the old value of a parameter which a fork or `may_change` has changed."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rla.run.mistakes import search
from rla.runtime.extras import loaded
from rla.state import graph, jax_arrays, kinds
from rla.store import params
from rla.store.batches import OVER

#: Enough for one value for each run of the largest batch.
_LARGEST_ARRAY = 100_000

Read = Callable[[], Mapping[str, Any]]


class Change(NamedTuple):
    key: str
    old: Any
    new: Any
    #: The old and the new value of each run of a batch, or else just one pair.
    pairs: list[tuple[Any, Any]]


class Undone(NamedTuple):
    change: Change
    path: str
    #: What the set-up had put there, and what gives the objects that the path starts from.
    wanted: Any
    read: Read


class UndoneChanges:
    def __init__(self) -> None:
        self._undone: list[Undone] = []

    @contextlib.contextmanager
    def restoring(self, changes: list[Change], read: Read) -> Iterator[None]:
        before = _read_settings(read()) if changes else {}
        yield
        after = _read_settings(read()) if before else {}
        paths = [path for path in before if path in after and not _is_same(before[path], after[path])]
        for change, path in itertools.product(changes, paths):
            if _is_undone(change, path, before[path], after[path]):
                self._undone.append(Undone(change, path, before[path], read))

    def take(self) -> list[Undone]:
        """One for each parameter, unless the script has set it again by now."""
        now = {read: _read_settings(read()) for read in {undone.read for undone in self._undone}}
        by_key: dict[str, Undone] = {}
        for undone in self._undone:
            if not _is_same(undone.wanted, now[undone.read].get(undone.path)):
                by_key.setdefault(undone.change.key, undone)
        self._undone = []
        return list(by_key.values())


def list_changes(changed: Mapping[str, tuple[Any, Any]], current: Mapping[str, Any]) -> list[Change]:
    """`changed` has the old and the new value by dotted key. `current` are the stored parameters."""
    new_shared = params.flatten(current)
    old_shared = new_shared | {key: old for key, (old, _) in changed.items()}
    old_runs, new_runs = _own_params(old_shared.get(OVER)), _own_params(new_shared.get(OVER))
    own_keys = dict.fromkeys(key for run in (*old_runs, *new_runs) for key in run)
    changes = [Change(key, *pair, [pair]) for key, pair in changed.items() if key != OVER and key not in own_keys]
    for key in own_keys:
        old = [run.get(key, old_shared.get(key)) for run in old_runs]
        new = [run.get(key, new_shared.get(key)) for run in new_runs]
        if old != new:
            changes.append(Change(key, _distinct(old), _distinct(new), list(zip(old, new, strict=False))))
    return changes


def _own_params(over: Any) -> list[dict[str, Any]]:
    """For each run of a batch."""
    axes = {key: values for axis in over or () for key, values in axis.items()}
    return [params.flatten(dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


def _read_settings(objects: Mapping[str, Any]) -> dict[str, Any]:
    """By path. Arrays are copied, because a restore may refill them."""
    settings = graph.find_constants(objects)
    for path, array in search.find(objects, _is_small_array).items():
        copy = loaded("numpy").array(array)
        if loaded("numpy").can_cast(copy.dtype, "float64"):
            settings.setdefault(path, copy)
    return settings


def _is_small_array(obj: Any) -> bool:
    if jax_arrays.is_array(obj):
        is_readable = not (jax_arrays.is_key(obj) or obj.is_deleted()) and obj.is_fully_addressable
    else:
        is_readable = kinds.kind_of(obj) is kinds.ARRAY or kinds.is_instance(obj, "numpy.generic")
        is_readable = is_readable and not isinstance(obj, float)  # find_constants has numpy's float64
    return bool(is_readable and 0 < obj.size <= _LARGEST_ARRAY)


def _is_array(setting: Any) -> bool:
    return kinds.kind_of(setting) is kinds.ARRAY


def _is_same(wanted: Any, found: Any) -> bool:
    if not (_is_array(wanted) or _is_array(found)):
        return bool(wanted == found)
    # A script may set an array again with a plain number.
    if isinstance(found, int | float) and _is_array(wanted):
        return bool((_rounded(wanted, wanted.dtype) == _rounded(found, wanted.dtype)).all())
    return bool(loaded("numpy").array_equal(wanted, found))


def _is_undone(change: Change, path: str, before: Any, after: Any) -> bool:
    if not (_is_array(before) or _is_array(after)):
        is_found = (after, before) in change.pairs
        return is_found and (len(change.pairs) == 1 or not _may_be_a_count(change, path, before, after))
    numpy = loaded("numpy")
    pairs = [pair for old, new in change.pairs for pair in _numbers(old, new)]
    if not (pairs and _is_array(before) and _is_array(after) and before.shape == after.shape):
        return False
    old, new = _rounded(pairs, before.dtype).T
    before, after = _rounded(before, before.dtype), _rounded(after, before.dtype)
    # As complex numbers, so that the two values of an element are looked up together.
    with numpy.errstate(all="ignore"):
        is_found = numpy.isin(after + 1j * before, old + 1j * new).all() and (before != after).any()
    return bool(is_found) and not _may_be_a_count(change, path, before, after)


def _may_be_a_count(change: Change, path: str, before: Any, after: Any) -> bool:
    """Counts and flags start at 0 or 1, and reach any whole number. So only its name shows a parameter among them."""
    starts, ends = (values.ravel().tolist() if _is_array(values) else [values] for values in (before, after))
    is_alike = set(starts) in ({0}, {1}) and all(isinstance(end, int | float) and end % 1 == 0 for end in ends)
    return is_alike and change.key.rpartition(".")[2].lower() not in path.lower()


def _numbers(old: Any, new: Any) -> Iterator[tuple[float, float]]:
    if isinstance(old, list) and isinstance(new, list):
        for pair in zip(old, new, strict=False):
            yield from _numbers(*pair)
    elif all(isinstance(value, int | float) and abs(value) < 1e300 for value in (old, new)):
        yield old, new


def _rounded(values: Any, dtype: Any) -> Any:
    """As an array of that dtype holds them. A float64 may have been a float32 on its way."""
    numpy = loaded("numpy")
    exact = numpy.asarray(values, "float64")
    with numpy.errstate(all="ignore"):
        return exact if dtype.kind in "biu" else exact.astype(dtype).astype("float32").astype("float64")
