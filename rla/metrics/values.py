"""Turns whatever is logged into values that a row can hold, at the moment it is logged.

Nothing of the original is kept: later changes to it, and its autograd graph, do not matter.
"""

from __future__ import annotations

import numbers
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rla.store.params import safe_repr
from rla.text import notices
from rla.text.redaction import MASK, is_remote_password_number, redact_key, redact_logged

MAX_DEPTH = 16
MAX_KEYS_PER_VALUE = 100_000
MAX_TEXT = 100_000
MAX_REPR = 500
HISTOGRAM_BINS = 30

# Narrower than `float`, which also takes 2026_01 and the digits of other scripts.
_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_BLANK = re.compile(r"\s*|\[\]|\(\)|(?:array|tensor|deque)\(\[\].*\)")
_warn_once = notices.WarnOnce(notices.warn)


class Histogram(NamedTuple):
    """A logged array. `edges` has one more item than `counts`. NaN and infinities are not counted."""

    size: int
    min: float
    max: float
    mean: float
    std: float
    edges: list[float]
    counts: list[int]

    def __str__(self) -> str:
        return f"histogram(n={self.size} mean={self.mean:.4g} min={self.min:.4g} max={self.max:.4g})"


Value = None | bool | int | float | str | Histogram

#: Types known to make one cell. numpy's join when they are first logged, as numpy may never be imported.
SCALAR_TYPES: set[type] = {float, int, bool}
_NUMPY_CONVERTERS: dict[type, Callable[[Any], Value]] = {}
#: Types of tensors and arrays that have been logged with a single value.
_ARRAY_TYPES: set[type] = set()
_LEAF_TYPES = frozenset({float, int, bool, str})


def to_cells(key: Any, value: Any) -> dict[str, Value]:
    """One cell, or for a nested value one per leaf, named `key/inner`. A masked value has none."""
    if type(value) in _ARRAY_TYPES and type(key) is str and (number := plain_float(value)) is not None:
        return {key: number}
    cells: dict[str, Value] = {}
    _add_cells(cells, clean_key(key), value, 0)
    return cells


def _add_cells(cells: dict[str, Value], name: str, value: Any, depth: int) -> None:
    children = None if type(value) in _LEAF_TYPES else children_of(value)
    if children is None:
        cell = to_value(value, name)
        if cell is not None or value is None:
            cells[name] = cell
    elif depth >= MAX_DEPTH or len(cells) >= MAX_KEYS_PER_VALUE or not children:
        cells[name] = f"<{type(value).__name__} of {len(children)} items>"
    else:
        for inner, child in list(children.items()):
            _add_cells(cells, f"{name}/{clean_key(inner)}", child, depth + 1)


def children_of(value: Any) -> Mapping[Any, Any] | None:
    """The parts of a mapping, a named tuple or a dataclass, by name. None for any other value."""
    if isinstance(value, Mapping):
        return value
    kind = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields") and kind is not Histogram:
        return dict(zip(kind._fields, value, strict=False))
    if hasattr(kind, "__dataclass_fields__") and not hasattr(kind, "__array__"):
        import dataclasses

        names = [field.name for field in dataclasses.fields(value) if _is_data(field)]
        return {name: getattr(value, name, None) for name in names}
    return None


def _is_data(field: Any) -> bool:
    """Not what the class keeps out of its repr, nor what Flax, Equinox or JAX keep out of a pytree's leaves."""
    return bool(field.repr and field.metadata.get("pytree_node", True) and not field.metadata.get("static"))


def is_tracer(value: Any) -> bool:
    core = sys.modules.get("jax.core")
    return core is not None and isinstance(value, core.Tracer)


def plain_float(value: Any) -> float | None:
    """For a float or a scalar tensor. A loss is logged at every step, and is spared the questions of `_convert`."""
    try:
        item = value.item() if type(value) in _ARRAY_TYPES and value.ndim == 0 else value
    except Exception:
        return None
    return item if type(item) is float else None


def to_value(value: Any, key: str = "") -> Value:
    convert = _NUMPY_CONVERTERS.get(type(value))
    if convert is float:
        return float(value)
    if convert is int:
        value = int(value)
    if type(value) is int and -(2**63) <= value < 2**63:
        return MASK if is_remote_password_number(key, value) else value
    try:
        return _convert(value, key)
    except Exception:
        return _short_repr(value)


def _convert(value: Any, key: str) -> Value:
    if value is None or isinstance(value, bool | Histogram):
        return value
    if is_remote_password_number(key, value):
        return MASK
    if type(value).__module__ == "numpy" and isinstance(value, numbers.Real):
        _remember_numpy_scalar(value)
        if isinstance(value, numbers.Integral):
            return _convert(int(value), key)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, str):
        if len(value) > MAX_TEXT:
            _warn_once("text", f"text under {key[:80]!r} is cut to {MAX_TEXT:,} characters. Save it as a file.")
        return clean_text(redact_logged(key, value)[:MAX_TEXT])
    if isinstance(value, numbers.Integral):
        return int(value) if -(2**63) <= int(value) < 2**63 else float(value)
    if isinstance(value, numbers.Number):
        return _short_repr(value) if isinstance(value, numbers.Complex) and value.imag else float(value.real)  # type: ignore[attr-defined]
    if hasattr(value, "columns") and hasattr(value, "shape"):
        columns = ", ".join(map(str, list(value.columns)[:50]))
        return clean_text(f"<{type(value).__name__} of {value.shape[0]} rows: {columns}>"[:MAX_REPR])
    if _is_masked_array(value):
        present = value.compressed()
        return _convert(present if value.ndim else present[0], key) if present.size else None
    if is_tracer(value):
        _warn_once("tracer", f"{key[:80]!r} is a JAX tracer, which has no value yet. Log outside jit, vmap and scan.")
        return _short_repr(value)
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        item = value.item()
        _ARRAY_TYPES.add(type(value))
        return _convert(item, key) if isinstance(item, int | float | str) else _short_repr(value)
    if hasattr(value, "__array__") or isinstance(value, list | tuple | range) or hasattr(value, "popleft"):
        array = as_array(value)
        if array.dtype.kind in "biuf":
            if array.size == 1:
                return _convert(array.item(), key)
            return histogram_of(array) or _short_repr(value)
    return _short_repr(value)


def _is_masked_array(value: Any) -> bool:
    return hasattr(type(value), "compressed") and hasattr(type(value), "mask")


def _remember_numpy_scalar(value: Any) -> None:
    kind, size = value.dtype.kind, value.dtype.itemsize
    # Not uint64, which may be too large for an integer cell, nor timedelta64, which numpy counts as one.
    if kind in "fi" or (kind == "u" and size < 8):
        _NUMPY_CONVERTERS[type(value)] = float if kind == "f" else int
        SCALAR_TYPES.add(type(value))


def as_array(value: Any) -> Any:
    """A numpy array from a tensor of any framework, on any device, or from a sequence of them."""
    import numpy

    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # numpy has no bfloat16.
        return (value.double() if value.is_floating_point() else value).numpy()
    is_sequence = not hasattr(value, "__array__") and len(value)
    if is_sequence and any(hasattr(kind, "detach") for kind in set(map(type, value))):
        value = [as_array(item) if hasattr(item, "detach") else item for item in value]
    # TensorFlow's own `__array__` fails on a bfloat16 scalar.
    array = numpy.asarray(value.numpy() if hasattr(type(value), "numpy") else value)
    # Such as bfloat16, float8 and int4, which numpy does not count as numbers.
    if array.dtype.type.__module__ != "numpy" and array.dtype.kind in "Vf":
        return array.astype(numpy.int8 if "int" in array.dtype.name else float)
    return array


def histogram_of(array: Any, bins: int = HISTOGRAM_BINS) -> Histogram | None:
    import numpy

    finite = array[numpy.isfinite(array)].astype(float)
    if not finite.size:
        return None
    low, high = float(finite.min()), float(finite.max())
    with numpy.errstate(all="ignore"):
        mean, std = float(finite.mean()), float(finite.std())
        edges = numpy.unique(numpy.linspace(low, high, bins + 1))
    if not numpy.isfinite([mean, std, *edges]).all():
        return None
    edges = edges if len(edges) > 1 else numpy.array([low, high])
    counts = numpy.histogram(finite, edges)[0]
    return Histogram(int(finite.size), low, high, mean, std, edges.tolist(), counts.tolist())


def as_number(value: object) -> float | None:
    """What a stored value counts as in a curve: a number itself, a histogram its mean, text the number it spells."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, Histogram):
        return value.mean
    if not isinstance(value, str) or not _NUMBER.fullmatch(text := value.strip()):
        return None
    is_integer = text.lstrip("+-").isdigit() and len(text) < 19
    return int(text) if is_integer else float(text)


def is_blank(value: object) -> bool:
    """Whether a stored value says that there was nothing to log: None, no text, or an empty list or array."""
    return value is None or (isinstance(value, str) and bool(_BLANK.fullmatch(value)))


def clean_key(key: Any) -> str:
    return clean_text(redact_key(str(key)))


def clean_text(text: str) -> str:
    """A plain str that UTF-8 can encode: undecodable file names carry lone surrogates."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def _short_repr(value: Any) -> str:
    return clean_text(" ".join(safe_repr(value)[:MAX_REPR].split()))
