"""Finds what inside a plain object must keep its identity across a resume.

An agent's network is also held by its optimizer and by the training loop. Replacing it with a loaded
copy would silently cut those ties, so such parts are found by their path and restored where they are.
"""

from __future__ import annotations

import contextlib
import io
import sys
import threading
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rla.checkpoints.by_position import plain, stateful, tensorflow_state
from rla.checkpoints.by_position.stateful import Kind
from rla.errors import CheckpointError, RlaError
from rla.state.matching import RESTORE_REMEDY

Place = tuple[Any, ...]

#: Code and handles are not state. The checkpoint holds a label, and a resume keeps the new process's own.
KEPT = Kind(lambda obj, label: None)

_LOCKS = (
    type(threading.Lock()),
    type(threading.RLock()),
    threading.Thread,
    threading.Condition,
    threading.Event,
)


def kind_of(obj: Any) -> Kind | None:
    """For an object tracked by name."""
    if stateful.is_tensor(obj):
        return stateful.TENSOR
    if stateful.is_array(obj):
        return stateful.ARRAY
    return stateful.rng_kind(obj) or kind_of_part(obj)


def kind_of_part(obj: Any) -> Kind | None:
    if stateful.is_tensor(obj):
        is_trained = obj.is_leaf and (obj.requires_grad or type(obj).__name__ == "Parameter")
        return stateful.TENSOR if is_trained else None
    if _is_code_or_handle(obj):
        return KEPT
    return tensorflow_state.kind_of(obj) or (stateful.STATE_DICT if stateful.has_state_dict(obj) else None)


def settings(obj: Any, depth: int = 3) -> dict[Place, Any]:
    """The numbers, texts and paths near the top of an object, and an optimizer's hyper-parameters."""
    if stateful.has_state_dict(obj):
        obj = {"param_groups": getattr(obj, "param_groups", None)}
    found = {}
    for key, item in plain.members(obj) if depth >= 0 else ():
        if isinstance(item, int | float | str | Path):
            found[key,] = item
        else:
            found |= {(key, *place): value for place, value in settings(item, depth - 1).items()}
    return found


def label(place: Place) -> str:
    return ".".join(map(str, place))


@contextlib.contextmanager
def naming(name: str, source: str) -> Iterator[None]:
    """Turns any failure into an error that names the object."""
    try:
        yield
    except RlaError:
        raise
    except Exception as error:
        cause = str(error).strip().rstrip(".")
        raise CheckpointError(f"{name!r} cannot be restored from {source}: {cause}. {RESTORE_REMEDY}") from error


def part_at(obj: Any, place: Place) -> Any:
    """None if there is nothing there."""
    try:
        for key in place:
            obj = plain.member(obj, key)
    except (LookupError, TypeError):
        return None
    return obj


def _is_code_or_handle(obj: Any) -> bool:
    kind = type(obj)
    if kind is types.FunctionType:
        return "<" in obj.__qualname__ or obj.__closure__ is not None  # others are pickled by name
    if isinstance(obj, io.IOBase):
        return not isinstance(obj, io.BytesIO | io.StringIO)
    if (tf := sys.modules.get("tensorflow")) and isinstance(obj, tf.types.experimental.Callable):
        return True
    module = str(kind.__module__)
    is_ours = module.startswith("rla.") and kind.__name__ != "Histogram"
    return is_ours or module == "logging" or isinstance(obj, (types.ModuleType, *_LOCKS))
