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
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rla.checkpoints.tracking import plain, stateful, tensorflow_state
from rla.checkpoints.tracking.stateful import Kind
from rla.errors import CheckpointError, RlaError

MAX_DEPTH = 12

Place = tuple[Any, ...]

#: Code and handles are not state. The checkpoint holds a label, and a resume keeps the new process's own.
KEPT = Kind(lambda obj: f"<{type(obj).__name__}, not saved>", lambda obj, label: None)

_LEAVES = frozenset({type(None), bool, int, float, str, bytes})
_LOCKS = (
    type(threading.Lock()),
    type(threading.RLock()),
    threading.Thread,
    threading.Condition,
    threading.Event,
)


class Parts(NamedTuple):
    #: Those with a Kind, and other tracked objects.
    in_place: dict[Place, Any]
    #: These are often made lazily, so the checkpoint holds whole copies.
    generators: dict[Place, Any]
    #: Arrays and containers, which the script may also know under another name.
    data: dict[Place, Any]
    #: Simulators whose pickle holds only the arguments they were made with.
    stateless: list[Any]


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


def find_parts(obj: Any, tracked: Collection[int]) -> Parts:
    parts = Parts({}, {}, {}, [])
    seen = {id(obj): obj}
    queue: deque[tuple[Place, Any]] = deque([((), obj)])
    while queue:
        place, holder = queue.popleft()
        if "_ezpickle_args" in getattr(holder, "__dict__", ()):
            parts.stateless.append(holder)
        for key, item in plain.members(holder):
            if type(item) in _LEAVES or id(item) in seen:
                continue
            seen[id(item)] = item
            if id(item) in tracked or kind_of_part(item):
                parts.in_place[(*place, key)] = item
            elif stateful.rng_kind(item):
                parts.generators[(*place, key)] = item
            else:
                # A dict on an object is usually its settings, which the script's own copy must keep.
                is_inner_dict = isinstance(item, dict) and isinstance(holder, dict | list)
                if (
                    is_inner_dict
                    or isinstance(item, list | deque | set)
                    or stateful.is_array(item)
                    or stateful.is_tensor(item)
                ):
                    parts.data[(*place, key)] = item
                if len(place) < MAX_DEPTH:
                    queue.append(((*place, key), item))
    return parts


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
def naming(name: str, action: str) -> Iterator[None]:
    """Turns any failure into an error that names the object."""
    try:
        yield
    except RlaError:
        raise
    except Exception as error:
        remedy = (
            "Give it state_dict and load_state_dict methods, or track only its state."
            if action == "saved"
            else "Build it as it was built when the checkpoint was saved, before tracking it."
        )
        raise CheckpointError(f"{name!r} cannot be {action}: {str(error).strip().rstrip('.')}. {remedy}") from error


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
