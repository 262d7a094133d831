"""dill, without the two things that must never be in a stored pickle: passwords and handles."""

from __future__ import annotations

import io
import pickle
import sys
import types
from typing import Any

import dill

from rla.redaction import MASK, is_secret_number, redact, redact_value

#: The arguments of `types.CodeType`, in their order.
_CODE_FIELDS = """
    argcount posonlyargcount kwonlyargcount nlocals stacksize flags code consts names varnames
    filename name qualname firstlineno linetable exceptiontable freevars cellvars
"""


def is_handle(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return not isinstance(value, io.BytesIO | io.StringIO)
    return "socket" in sys.modules and isinstance(value, sys.modules["socket"].socket)


class Pickler(dill.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, protocol: int | None = 4) -> None:
        # With `recurse`, a function takes along the globals it uses instead of its whole module.
        super().__init__(file, protocol, recurse=True)
        self._last_text = ""

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if type(obj) is str:
            # In a dict, the text saved just before a value is its key.
            masked, self._last_text = redact_value(self._last_text, obj), obj
            obj = obj if masked == obj else masked
        elif is_secret_number(self._last_text, obj):
            obj = MASK
        elif is_handle(obj):
            # dill would reopen the file on load, and empty one that was open for writing.
            obj = redact(repr(obj))
        elif sys.version_info >= (3, 15) and type(obj) is types.CodeType:
            # dill 0.4.1 reads `co_lnotab`, which is gone.
            self.save_reduce(types.CodeType, tuple(getattr(obj, f"co_{name}") for name in _CODE_FIELDS.split()))
            return
        super().save(obj, save_persistent_id)


def dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def loads(data: bytes) -> Any:
    try:
        return dill.loads(data)
    except EOFError as error:
        raise pickle.UnpicklingError(str(error)) from error
