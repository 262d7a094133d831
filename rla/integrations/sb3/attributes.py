"""Saves the attributes of objects that a resumed script makes again, and puts them back into the new ones.

Pickling such an object whole would lose its identity, and fail on the first lambda or open file that it holds.
"""

from __future__ import annotations

import functools
import io
import pickle
import types
from collections.abc import Callable, Mapping
from typing import Any

from rla.checkpoints.tracking import parts, stateful
from rla.checkpoints.tracking.stateful import Kind

#: Whether an object's attribute, given its name and value, is state.
Chooser = Callable[[Any, str, Any], bool]
#: "pickled": bytes. "in_place": by label and name, the state of modules and generators. "lost": dotted names.
Frozen = dict[str, Any]

_CODE = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial, type)


def freeze(objects: Mapping[str, Any], is_state: Chooser, shared: Mapping[str, Any]) -> Frozen:
    """References to `objects` and to `shared` are saved as their labels."""
    labels = {id(obj): label for label, obj in {**shared, **objects}.items()}
    values: dict[str, dict[str, Any]] = {label: {} for label in objects}
    in_place = {}
    for label, obj in objects.items():
        if stateful.has_state_dict(obj):
            in_place[label, None] = stateful.STATE_DICT.capture(obj)
            continue
        for name, value in vars(obj).items():
            if id(value) in labels or isinstance(value, _CODE) or not is_state(obj, name, value):
                continue
            kind = _kind_of(value)
            if kind and kind is not parts.KEPT:
                in_place[label, name] = kind.capture(value)
            # Generators also whole, since they are often made on first use.
            if not kind or stateful.rng_kind(value):
                values[label][name] = value
    lost = []
    try:
        data = _dumps(values, labels)
    except Exception:
        for label, own in values.items():
            for name in [name for name, value in own.items() if not _pickles(value, labels)]:
                lost.append(f"{label}.{name}")
                del own[name]
        data = _dumps(values, labels)
    return {"pickled": data, "in_place": in_place, "lost": lost}


def thaw(frozen: Frozen, objects: Mapping[str, Any], shared: Mapping[str, Any]) -> None:
    """Objects that are only in one of the two are passed over."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, label: str) -> Any:
            return objects.get(label, shared.get(label))

    values = Unpickler(io.BytesIO(frozen["pickled"])).load()
    for (label, name), state in frozen["in_place"].items():
        live = objects.get(label) if name is None else getattr(objects.get(label), "__dict__", {}).get(name)
        if live is not None and (kind := _kind_of(live)):
            kind.restore(live, state)
            values[label].pop(name, None)
    for label, own in values.items():
        if label in objects:
            vars(objects[label]).update(own)


def numbered(objects: list[Any]) -> dict[str, Any]:
    """Labels that stay the same when an object of another class is added."""
    labelled: dict[str, Any] = {}
    counts: dict[str, int] = {}
    for obj in objects:
        kind = type(obj).__name__
        counts[kind] = counts.get(kind, 0) + 1
        labelled[kind if counts[kind] == 1 else f"{kind} {counts[kind]}"] = obj
    return labelled


def _kind_of(value: Any) -> Kind | None:
    return stateful.rng_kind(value) or parts.kind_of_part(value)


def _dumps(value: Any, labels: dict[int, str]) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> str | None:
            return labels.get(id(obj))

    file = io.BytesIO()
    Pickler(file, 5).dump(value)
    return file.getvalue()


def _pickles(value: Any, labels: dict[int, str]) -> bool:
    try:
        _dumps(value, labels)
    except Exception:
        return False
    return True
