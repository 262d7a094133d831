"""Digests of the parameters that JSON cannot hold. Their reprs hide a lambda's body, and round a tensor's digits.

Equal contents have equal digests in every process, whatever their addresses and the order of their sets.
"""

from __future__ import annotations

import contextlib
import dis
import enum
import itertools
import os
import re
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from rla.config import hydra
from rla.state import kinds
from rla.state.code import cell_contents, class_attributes, is_importable
from rla.state.registry import handler_for
from rla.store import params
from rla.text.redaction import is_secret_number, redact_value

MAX_OBJECTS = 200_000
MAX_DEPTH = 100
MAX_BYTES = 2**30

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")
_LAYOUT_ONLY = {"NOP", "RESUME", "EXTENDED_ARG", "NOT_TAKEN"}


class Described(str):
    """A parameter that is stored as this text, and compared by the object that it describes."""

    original: Any

    @staticmethod
    def of(original: Any, text: str) -> Described:
        described = Described(text)
        described.original = original
        return described

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return str, (str(self),)


class Contents:
    def __init__(self, values: Mapping[str, Any], folders: Iterable[str] = ()) -> None:
        """Paths into `folders` count from there, so that the project may move."""
        #: By dotted key, as `params.flatten` has them.
        self.digests: dict[str, str] = {}
        #: The keys that were past a limit, and read only in part.
        self.partial: list[str] = []
        self._folders = [folder for folder in (hydra.output_dir(), *folders) if folder]
        self._add(values, "", 0)

    def _add(self, values: Mapping[Any, Any], prefix: str, depth: int) -> None:
        for name, value in values.items():
            key = f"{prefix}{name}"
            fields = params.fields_of(value) if depth < params.MAX_DEPTH and value is not values else None
            if fields:
                # SGD(lr=1) and Adam(lr=1) have the same fields.
                if hasattr(type(value), "__dataclass_fields__") or isinstance(value, tuple):
                    self.digests[key] = type(value).__name__
                self._add(fields, f"{key}.", depth + 1)
                self.add_unstored(undeclared_attributes(value), f"{key}.")
            elif not _is_json(value, depth):
                self.add_unstored({name: value}, prefix)

    def add_unstored(self, values: Mapping[Any, Any], prefix: str = "") -> None:
        for name, value in values.items():
            walk = _Walk(self._folders)
            self.digests[f"{prefix}{name}"] = walk.digest(value, name)
            if walk.is_partial:
                self.partial.append(f"{prefix}{name}")


def undeclared_attributes(config: Any) -> dict[str, Any]:
    """What a dataclass holds beside its fields, as from `__post_init__`. It is not stored, but it counts."""
    fields = getattr(type(config), "__dataclass_fields__", None)
    if fields is None:
        return {}
    held = _class_settings(type(config)) | getattr(config, "__dict__", {})
    return {name: value for name, value in held.items() if name not in fields and not name.startswith("_")}


def _class_settings(cls: type) -> dict[str, Any]:
    found = {name: value for base in reversed(cls.__mro__) for name, value in class_attributes(base).items()}
    return {name: value for name, value in found.items() if not name.startswith("_")}


def _is_json(value: Any, depth: int) -> bool:
    if isinstance(value, Described):
        return False
    if value is None or isinstance(value, str | float | os.PathLike) or hydra.is_omegaconf(value):
        return True
    if isinstance(value, int):
        return value.bit_length() < 4096
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return _is_json(value.item(), depth + 1) if depth < params.MAX_DEPTH else False
    if depth >= params.MAX_DEPTH or type(value) not in (list, tuple, dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return all(item is not value and _is_json(item, depth + 1) for item in items)


class _Walk:
    def __init__(self, folders: list[str]) -> None:
        self.is_partial = False
        self._folders = folders
        self._objects, self._bytes, self._depth = MAX_OBJECTS, MAX_BYTES, 0
        #: With the object, so that its id stays taken.
        self._known: dict[int, tuple[Any, str]] = {}

    def digest(self, value: Any, label: Any = "") -> str:
        self._objects -= 1
        if self._objects < 0 or self._depth > MAX_DEPTH:
            self.is_partial = True
            return ""
        if isinstance(value, Described):
            return self.digest(value.original, label)
        if value is None or type(value) in (bool, int, float, complex):
            return "" if is_secret_number(label, value) else _hash(hex(value) if type(value) is int else repr(value))
        if isinstance(value, str | os.PathLike) and not isinstance(value, enum.Enum):
            return _hash(f"'{self._portable(redact_value(label, os.fsdecode(value)))}")
        if id(value) not in self._known:
            self._known[id(value)] = (value, "a cycle")
            self._depth += 1
            try:
                parts = self._parts(value, label)
            except Exception:
                parts = self._parts_without_pickle(value)
            self._depth -= 1
            self._known[id(value)] = (value, _hash("\0".join([type(value).__name__, *parts])))
        return self._known[id(value)][1]

    def _parts(self, value: Any, label: Any) -> list[str]:
        cls = type(value)
        if isinstance(value, type):
            return [_name_of(value), *self._named(_class_settings(value))]
        if isinstance(value, types.ModuleType):
            return [_module_name(value.__name__)]
        if isinstance(value, enum.Enum):
            return [str(value.name)]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.CodeType):
            return [self.digest(step) for step in _instructions(value)]
        if cls in (bytes, bytearray):
            return [self._buffer(value)]
        if cls in (list, tuple):
            return self._each(value, label)
        if cls in (set, frozenset):
            return sorted(self._each(value, label))
        if cls is dict or cls is types.MappingProxyType or hydra.is_omegaconf(value):
            plain = hydra.resolved(value) if hydra.is_omegaconf(value) else value
            return self._named(plain) if isinstance(plain, Mapping) else self._each(plain, label)
        if (array := _as_array(value)) is not None:
            return self._array(array, str(value.dtype))
        if kinds.kind_of(value) is kinds.HANDLE or cls.__module__.startswith("torch.utils.tensorboard"):
            return []
        if cls.__module__.startswith(("keras.", "tf_keras.")) and hasattr(value, "get_config"):
            return [self.digest(value.get_config())]  # its pickle is an archive with a date in it
        return self._pickle(value)

    def _each(self, items: Iterable[Any], label: Any) -> list[str]:
        found = []
        for item in items:
            found.append(self.digest(item, label))
            if self._objects < 0:
                break
        return found

    def _named(self, values: Mapping[Any, Any]) -> list[str]:
        found = []
        for name, item in list(values.items()):
            # A space or an environment seeds such a generator from the clock when it is first used.
            if not (isinstance(name, str) and name.startswith("_") and _is_generator(item)):
                found.append(self.digest(name) + self.digest(item, name))
            if self._objects < 0:
                break
        return sorted(found)

    def _function(self, function: types.FunctionType) -> list[str]:
        """One that can be found by its name is part of the source, whose text may be edited."""
        if is_importable(function):
            return [_name_of(function)]
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        bound = {name: item for name, cell in cells for item in cell_contents(cell).values()}
        used = {}
        for name, attribute in _variables_read(code):
            # Of `args.lr`, only that counts: the rest of `args` may be free to change.
            holder = bound.get(name, function.__globals__.get(name))
            members = getattr(holder, "__dict__", {})
            if attribute in members and not isinstance(holder, types.ModuleType):
                used[f"{name}.{attribute}"] = members[attribute]
            else:
                used[name] = holder
        defaults = (function.__defaults__, function.__kwdefaults__)
        return [self.digest(code), self.digest(defaults), *self._named(used)]

    def _array(self, array: Any, dtype: str) -> list[str]:
        if array.dtype.hasobject:
            return [str(array.shape), *self._each(array.flat, "")]
        items = max(self._bytes, 0) // max(array.itemsize, 1)
        self.is_partial |= array.size > items
        flat = array.ravel() if array.size <= items else array.flat[:items]
        return [dtype, str(array.shape), self._buffer(flat.view("u1"))]

    def _buffer(self, data: Any) -> str:
        import xxhash

        self._bytes -= len(data)
        return xxhash.xxh3_128_hexdigest(data)

    def _pickle(self, value: Any) -> list[str]:
        """What a pickle would hold, which leaves out caches and reaches into types written in C."""
        recipe = value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return [recipe]
        head, rest = recipe[:3], recipe[3:5]
        return [*self._each(head, ""), *(part for items in rest if items for part in self._each(items, ""))]

    def _parts_without_pickle(self, value: Any) -> list[str]:
        parts = [_ADDRESS.sub("", self._portable(params.safe_repr(value)))]
        with contextlib.suppress(Exception):
            parts += self._named(vars(value))
        return parts

    def _portable(self, text: str) -> str:
        for folder in self._folders:
            text = text.replace(folder, "")
        return text


def _hash(text: str) -> str:
    import xxhash

    return xxhash.xxh3_64_hexdigest(text.encode("utf-8", "surrogatepass"))


def _name_of(definition: Any) -> str:
    return f"{_module_name(str(definition.__module__))}:{definition.__qualname__}"


def _module_name(name: str) -> str:
    # A spawned worker has the script under another name.
    return "__main__" if name == "__mp_main__" else name


def _is_generator(value: Any) -> bool:
    handler = handler_for(type(value))
    return handler is not None and handler.is_generator


def _as_array(value: Any) -> Any:
    """As numpy has it. None if it is no array or tensor."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        tensor = value.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    is_array = hasattr(type(value), "__array__") and hasattr(value, "dtype") and not hasattr(value, "iloc")
    return sys.modules["numpy"].asarray(value) if is_array else None


def _instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    """Without what depends on where in the file it stands."""
    return [
        (step.opname, None if step.opcode in dis.hasjrel else step.argval)
        for step in dis.get_instructions(code)
        if step.opname not in _LAYOUT_ONLY
    ]


def _variables_read(code: types.CodeType) -> set[tuple[str, str | None]]:
    """The globals and closure variables, each with the attribute that is taken from it."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _LAYOUT_ONLY]
    found = {
        (step.argval, following.argval if following.opname == "LOAD_ATTR" else None)
        for step, following in itertools.pairwise(steps)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
    }
    return found.union(*(_variables_read(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))
