"""Whole arrays of metrics, with a value for each step: brought to the host, and checked before any row is written."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from rla.errors import ConfigError, UsageError
from rla.metrics.clock import STEP_LIMIT
from rla.metrics.rows import RESERVED_KEYS
from rla.metrics.slab import Array
from rla.metrics.values import MAX_DEPTH, as_array, children_of, clean_key, is_tracer

# Roughly, of the lines that are written at once. Memory holds about ten times as much meanwhile.
_SLAB_BYTES = 1 << 20
_CELL_BYTES = 28
_SEQUENCES = (list, tuple, range, deque)
_PLAIN_DTYPES = {float: numpy.float64, int: numpy.int64, bool: numpy.bool_}


class Series:
    """The rows of one run. Each column has a value for each step."""

    def __init__(self, columns: dict[str, Array], steps: Array) -> None:
        self.columns = columns
        self.steps = steps

    @classmethod
    def of(cls, columns: dict[str, Array], steps: Any, call: str) -> Series:
        steps = _as_steps(steps, call)
        if steps.ndim != 1:
            raise ConfigError(
                f"{call}: steps has the shape {list(steps.shape)}. Give one step for each row, such as range(100)."
            )
        for key, column in columns.items():
            if column.shape != steps.shape:
                raise _shape_error(call, key, column, steps, _remedy_for_one(column.shape, len(steps)))
        return cls(columns, steps)

    @classmethod
    def per_run(cls, columns: dict[str, Array], steps: Any, count: int, call: str) -> list[Series]:
        """From columns of the shape [run, time]. One of the shape [time] is the same for every run.

        That is refused if there are as many steps as runs, since it could as well be a value for each run.
        """
        steps = _as_steps(steps, call)
        if steps.ndim == 0 or steps.shape[:-1] not in ((), (count,)):
            advice = " Transpose it." if steps.shape[1:] == (count,) else ""
            raise ConfigError(
                f"{call}: steps has the shape {list(steps.shape)}, and must be [time], "
                f"or [run, time] with {count} runs.{advice}"
            )
        length = steps.shape[-1]
        for key, column in columns.items():
            is_shared = column.shape == (length,) and (length != count or count == 1)
            if column.shape != (count, length) and not is_shared:
                raise _shape_error(call, key, column, steps, _remedy_for_many(column.shape, count, length))
        return [
            cls({key: _part(column, index) for key, column in columns.items()}, _part(steps, index))
            for index in range(count)
        ]

    def stretches(self) -> Iterator[Series]:
        """Parts of a bounded size, in order, without the masked values: each has the same keys in all its rows."""
        row_bytes = sum(map(len, self.columns)) + _CELL_BYTES * (len(self.columns) + 2)
        length = max(_SLAB_BYTES // row_bytes, 1)
        for start in range(0, len(self.steps), length):
            part = self.select(slice(start, start + length)) if len(self.steps) > length else self
            if any(type(column) is not numpy.ndarray for column in part.columns.values()):
                yield from part._without_masks()
            elif part.columns:
                yield part

    def select(self, rows: slice | Array) -> Series:
        return Series({key: column[rows] for key, column in self.columns.items()}, self.steps[rows])

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Of a stretch."""
        columns = [column.tolist() if column.dtype.kind in "biuf" else column for column in self.columns.values()]
        for step, *values in zip(self.steps.tolist(), *columns, strict=True):
            yield step, dict(zip(self.columns, values, strict=True))

    def is_numeric(self) -> bool:
        """Whether a stretch has only what a row stores as it is. Integers from 2**63 on are stored as floats."""
        return all(
            column.dtype.kind in "fib" or (column.dtype.kind == "u" and int(column.max()) < 2**63)
            for column in self.columns.values()
        )

    def _without_masks(self) -> Iterator[Series]:
        is_masked = numpy.array([numpy.ma.getmaskarray(column) for column in self.columns.values()]).T
        has_values = ~is_masked.all(axis=1)
        if not has_values.any():
            return
        is_masked, steps = is_masked[has_values], self.steps[has_values]
        columns = [(key, numpy.asarray(column)[has_values]) for key, column in self.columns.items()]
        changes = numpy.flatnonzero((is_masked[1:] != is_masked[:-1]).any(axis=1)) + 1
        for start, end in itertools.pairwise([0, *changes.tolist(), len(steps)]):
            present = itertools.compress(columns, (~is_masked[start]).tolist())
            yield Series({key: column[start:end] for key, column in present}, steps[start:end])


def flatten(values: Any, call: str) -> dict[str, Array]:
    """The leaves as numpy arrays of any shape, by `outer/inner`. None and empty mappings have no leaves."""
    children = children_of(values)
    if children is None:
        raise ConfigError(
            f"{call} takes a dict of arrays such as {{'reward': rewards}}, a named tuple or a dataclass, "
            f"not {type(values).__name__!r}."
        )
    leaves: dict[str, Any] = {}
    paths: dict[str, tuple[str, ...]] = {}
    for path, leaf in _leaves(children, (), call):
        key = path[0] if len(path) == 1 else clean_key("/".join(path))
        stored_key = f"user/{key}" if key in RESERVED_KEYS else key
        if stored_key in paths:
            raise ConfigError(
                f"{call}: {_shown(paths[stored_key])} and {_shown(path)} would both be stored as {stored_key!r}. "
                "Rename one of them."
            )
        if type(leaf) is tuple and any(map(_is_array, leaf)):
            raise ConfigError(
                f"{call}: {key!r} is a tuple of arrays, which could be several metrics or the parts of one. "
                "Give a dict for several metrics, and a list or a stacked array for runs or steps."
            )
        paths[stored_key] = path
        leaves[key] = leaf
    others = {key: leaf for key, leaf in leaves.items() if not _is_ready(leaf)}
    fetched = zip(others, _fetch_together(list(others.values())), strict=True)
    return leaves | {key: _to_host(leaf, repr(key), call) for key, leaf in fetched}


def _leaves(children: Mapping[Any, Any], path: tuple[str, ...], call: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    if len(path) > MAX_DEPTH:
        raise ConfigError(f"{call}: {_shown(path)} is over {MAX_DEPTH} levels deep. Log a flatter dict.")
    for name, child in list(children.items()):
        inner = (*path, clean_key(name))
        grandchildren = None if type(child) is numpy.ndarray else children_of(child)
        if grandchildren is not None:
            yield from _leaves(grandchildren, inner, call)
        elif child is not None:
            yield inner, child


def _shown(path: tuple[str, ...]) -> str:
    return "values" + "".join(f"[{name!r}]" for name in path)


def _is_array(item: Any) -> bool:
    return hasattr(item, "__array__") and not isinstance(item, numpy.generic)


def _is_ready(leaf: Any) -> bool:
    return type(leaf) is numpy.ndarray and leaf.dtype.isbuiltin == 1


def _fetch_together(items: list[Any]) -> list[Any]:
    """Spares a wait for each array on a device. JAX's copies all start now, and torch's tensors travel as one."""
    torch = sys.modules.get("torch")
    groups: dict[tuple[Any, Any], list[int]] = {}
    for index, item in enumerate(items):
        if hasattr(type(item), "copy_to_host_async") and not is_tracer(item):
            # What cannot be read is reported with its key, when it is converted.
            with contextlib.suppress(Exception):
                item.copy_to_host_async()
        elif torch and type(item) is torch.Tensor:
            groups.setdefault((item.device, item.dtype), []).append(index)
    fetched = items.copy()
    for places in groups.values():
        tensors = [items[place].detach() for place in places]
        with contextlib.suppress(Exception):
            joined = as_array(sys.modules["torch"].cat([tensor.reshape(-1) for tensor in tensors]))
            ends = itertools.accumulate(tensor.numel() for tensor in tensors)
            for place, tensor, end in zip(places, tensors, ends, strict=True):
                fetched[place] = joined[end - tensor.numel() : end].reshape(tuple(tensor.shape))
    return fetched


def _to_host(leaf: Any, name: str, call: str) -> Array:
    try:
        return _as_array(leaf)
    except _TracerError:
        raise UsageError(
            f"{call}: {name} is a JAX tracer, which has no values yet. Return the metrics from the function "
            "under jit, vmap or scan, and log them outside it."
        ) from None
    except Exception as error:
        raise ConfigError(f"{call}: {name} cannot be read as an array. {error}") from error


class _TracerError(Exception):
    pass


def _as_array(leaf: Any) -> Array:
    if isinstance(leaf, numpy.ma.MaskedArray):
        return numpy.ma.MaskedArray(as_array(leaf.data), numpy.ma.getmaskarray(leaf))
    if type(leaf) is not numpy.ndarray and is_tracer(leaf):
        raise _TracerError
    if hasattr(leaf, "__array__"):
        array: Array = as_array(leaf)
        return array
    if isinstance(leaf, range) and max(abs(leaf.start), abs(leaf.stop), abs(leaf.step)) < STEP_LIMIT:
        # `arange(start, stop, step)` works out its length in floats.
        return leaf.start + leaf.step * numpy.arange(len(leaf), dtype=numpy.int64)
    if isinstance(leaf, _SEQUENCES) and children_of(leaf) is None:
        return _from_items(list(leaf))
    return _from_items([leaf], is_scalar=True).reshape(())


def _from_items(items: list[Any], is_scalar: bool = False) -> Array:
    """Each item keeps its type: numpy would make floats of the integers in [1, 2.5], and text of those in [1, "a"]."""
    kinds = set(map(type, items))
    if len(kinds) == 1:
        (kind,) = kinds
        is_too_large = kind is int and not -(2**63) <= min(items) <= max(items) < 2**63
        if kind in _PLAIN_DTYPES and not is_too_large:
            return numpy.array(items, _PLAIN_DTYPES[kind])
        if issubclass(kind, numpy.floating):
            return numpy.array(items)
    if is_scalar or not any(issubclass(kind, _SEQUENCES) or hasattr(kind, "__array__") for kind in kinds):
        return numpy.fromiter(items, object, len(items))
    parts = [_as_array(item) for item in _fetch_together(items)]
    for part in parts:
        if part.shape != parts[0].shape:
            raise ValueError(
                f"It has items of the shapes {list(parts[0].shape)} and {list(part.shape)}. Make them equally long."
            )
    if len({part.dtype for part in parts}) > 1:
        parts = [part.astype(object) for part in parts]
    is_masked = any(isinstance(part, numpy.ma.MaskedArray) for part in parts)
    stacked: Array = numpy.ma.stack(parts) if is_masked else numpy.stack(parts)
    return stacked


def _as_steps(steps: Any, call: str) -> Array:
    given = _to_host(steps, "steps", call)
    if isinstance(given, numpy.ma.MaskedArray) and given.mask.any():
        raise ConfigError(f"{call}: some steps are masked. Give each row a step, and mask its values instead.")
    array = numpy.asarray(given)
    if array.dtype.kind in "iu" and (not array.size or -STEP_LIMIT < int(array.min()) <= int(array.max()) < STEP_LIMIT):
        return array.astype(numpy.int64, copy=False)
    if array.dtype.kind == "f":
        with numpy.errstate(all="ignore"):
            whole = array.astype(numpy.int64)
        if ((whole == array) & (whole > -STEP_LIMIT) & (whole < STEP_LIMIT)).all():
            return whole
    for step in array.flat:
        if not _is_step(step):
            raise ConfigError(
                f"{call}: steps holds {step!s:.80}, which cannot be a step. "
                "Give a whole number below 2**62 for each row, such as range(100)."
            )
    return array.astype(numpy.int64)


def _is_step(value: Any) -> bool:
    number = value.item() if isinstance(value, numpy.number) else value
    return type(number) in (int, float) and abs(number) < STEP_LIMIT and number % 1 == 0


def _part(array: Array, run: int) -> Array:
    return array[run] if array.ndim == 2 else array


def _shape_error(call: str, key: str, column: Array, steps: Array, remedy: str) -> ConfigError:
    found = f"has the shape {list(column.shape)}" if column.ndim else "is a single value"
    return ConfigError(f"{call}: {key!r} {found}, and steps has the shape {list(steps.shape)}. {remedy}")


def _remedy_for_one(shape: tuple[int, ...], length: int) -> str:
    if not shape:
        return f"Repeat it, as with numpy.full({length}, value), or give it to log."
    if len(shape) == 1:
        return "Give each key one value for each step. Series of another length need a call of their own."
    return (
        f"Reduce it to [{length}], as with a mean over the other axes, or give each part a key of its own. "
        "For an axis of seeds, use rla.start_many."
    )


def _remedy_for_many(shape: tuple[int, ...], count: int, length: int) -> str:
    wanted = f"It must be [run, time], which is {[count, length]}."
    if shape == (length, count):
        return f"{wanted} It looks like [time, run]: transpose it."
    if shape == (length,):
        return (
            f"{wanted} With as many steps as runs, it could hold a value for either. "
            f"Repeat it along the other axis, as with numpy.broadcast_to(value, {(count, length)}) for one per step."
        )
    if shape in ((), (count,)):
        return f"{wanted} Repeat it for each step, or give it to log."
    if len(shape) > 2:
        return f"{wanted} Reduce it, as with a mean over the other axes, or reshape it if several axes are runs."
    return f"{wanted} Series of another length need a call of their own."
