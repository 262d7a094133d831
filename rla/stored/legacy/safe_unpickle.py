"""Reads the data in a pickle while nothing that it names is imported or called."""

from __future__ import annotations

import io
import pickle
import pickletools
import re
import struct
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from rla.checkpoints.pickles import StandIn
from rla.errors import StorageError
from rla.store.params import MAX_DEPTH, Budget, refuse_early

MAX_BYTES = 256 << 20
MAX_INSTRUCTIONS = 2_000_000

# With these dill rebuilds a class, and pickle insists on getting one back.
_CLASS_MAKERS = {"_create_type", "_load_type", "_create_namedtuple", "getattr", "_getattr"}
# By opcode, but for STOP. A negative size says how the argument gives its own.
_ARGUMENT_SIZES = {ord(op.code): op.arg.n if op.arg else 0 for op in pickletools.opcodes if op.name != "STOP"}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_COLLECTIONS = (dict, list, tuple, set, frozenset)
_NUMPY_CODES = {"f8": "d", "f4": "f", "f2": "e", "i8": "q", "i4": "i", "i2": "h", "i1": "b", "u1": "B", "b1": "?"}


class Placeholder(StandIn):
    """Takes the place of every class and function, and only remembers what it was given."""

    def __call__(self, *args: Any, **kwargs: Any) -> Placeholder:
        return Placeholder()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


def placeholder_class(name: str) -> type[Placeholder]:
    return type(name, (Placeholder,), {})


class _SafeUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _make_class if name in _CLASS_MAKERS else placeholder_class(name)


def _make_class(*args: Any) -> type[Placeholder]:
    return placeholder_class(next((arg for arg in args if isinstance(arg, str)), "object"))


def instructions(data: bytes) -> Iterator[tuple[str, Any, int]]:
    """Name, argument and offset of each. Also stops what would make the unpickler claim gigabytes."""
    too_many = ValueError(f"it holds over {MAX_INSTRUCTIONS:,} values")
    if len(data) > MAX_INSTRUCTIONS and _has_too_many_instructions(data):
        raise too_many
    for opcode, argument, offset in pickletools.genops(data):
        if opcode.name.endswith("PUT") and (argument or 0) > MAX_INSTRUCTIONS:
            raise too_many
        yield opcode.name, argument, offset or 0


def _has_too_many_instructions(data: bytes) -> bool:
    """Steps over the arguments, where pickletools would take seconds to decode them. Damage is left for it to find."""
    offset = 0
    for _ in range(MAX_INSTRUCTIONS + 1):
        if offset >= len(data) or data[offset] not in _ARGUMENT_SIZES:
            return False
        code = data[offset]
        size = _ARGUMENT_SIZES[code]
        offset += 1
        if size >= 0:
            offset += size
        elif size == pickletools.UP_TO_NEWLINE:
            offset = data.index(b"\n", offset) + 1
            if code in pickle.GLOBAL + pickle.INST:
                offset = data.index(b"\n", offset) + 1
        else:
            end = offset + _LENGTH_BYTES[size]
            offset = end + int.from_bytes(data[offset:end], "little")
    return True


def state_of(data: bytes, path: Path) -> dict[str, Any]:
    """The attributes of the pickled tester. No error quotes the file, which may hold a password."""
    try:
        for _ in instructions(data):
            pass
        return dict(vars(_SafeUnpickler(io.BytesIO(data), encoding="latin-1").load()))
    except Exception:
        raise StorageError(
            f"{path} is damaged, is not a pickled tester, or holds over {MAX_INSTRUCTIONS:,} values. "
            "Restore the file from a copy."
        ) from None


def plain(root: Any) -> Any:
    """Dicts for namespaces and mappings, numbers for numpy's, text for paths; other objects stay placeholders."""
    refuse_early(root)
    budget = Budget()

    def convert(value: Any, parents: tuple[int, ...]) -> Any:
        if id(value) in parents or len(parents) > MAX_DEPTH:
            return "<...>"
        parents = (*parents, id(value))
        value = _contents(value) if isinstance(value, Placeholder) else value
        if isinstance(value, str | bytes | bytearray):
            budget.spend_characters(len(value))
        elif isinstance(value, _COLLECTIONS):
            budget.spend_values(len(value))
        if isinstance(value, dict):
            budget.spend_characters(sum(len(key) for key in value if isinstance(key, str)))
            return {
                key if isinstance(key, str | int | float) else "<key>": convert(item, parents)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [convert(item, parents) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((convert(item, parents) for item in value), key=repr)
        if callable(value) and not isinstance(value, Placeholder):
            return f"<{getattr(value, '__name__', 'object')}>"
        return value

    return convert(root, ())


def _contents(value: Placeholder) -> Any:
    name, held = type(value).__name__, vars(value)
    arguments = held.get("args", ())
    if name.endswith("Namespace"):
        return held
    if isinstance(held.get("items"), dict | list):
        return held["items"]
    try:
        if name == "scalar":
            return struct.unpack("<" + _NUMPY_CODES[vars(arguments[0])["args"][0]], arguments[1])[0]
        if re.fullmatch(r"(Pure)?(Posix|Windows)?Path", name):
            return str(PurePosixPath(*arguments))
        if name in ("set", "frozenset"):
            return set(*arguments)
    except (LookupError, TypeError, struct.error):
        pass
    return held if held and "args" not in held and "state" not in held else value
