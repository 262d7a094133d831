"""dill, without the two things that must never be in a stored pickle: passwords and handles."""

from __future__ import annotations

import io
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any

import dill

from rla.text.redaction import (
    MASK,
    is_remote_password_number,
    is_secret_number,
    knows_remote_password,
    redact,
    redact_known,
    redact_parameter_key,
    redact_remote_password,
    redact_value,
)
from rla.text.redaction.names import is_secret, kind_of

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
    """For state. It masks only the remote's password, since a resume must get back what was saved."""

    def __init__(self, file: Any, protocol: int | None = 4) -> None:
        # With `recurse`, a function takes along the globals it uses instead of its whole module.
        super().__init__(file, protocol, recurse=True)
        self._last_text = ""
        #: Keys that hold no secret, though one that is a plain word may be a part of them.
        self._kept_keys: set[str] = set()

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if type(obj) is str:
            # In a dict, the text saved just before a value is its key.
            masked = redact_remote_password(self._last_text, obj)
            self._last_text = obj
            obj = obj if masked == obj or obj in self._kept_keys else masked
        elif is_remote_password_number(self._last_text, obj):
            obj = MASK
        elif is_handle(obj):
            # dill would reopen the file on load, and empty one that was open for writing.
            obj = redact(repr(obj))
        elif sys.version_info >= (3, 15) and type(obj) is types.CodeType:
            # dill 0.4.1 reads `co_lnotab`, which is gone.
            self.save_reduce(types.CodeType, tuple(getattr(obj, f"co_{name}") for name in _CODE_FIELDS.split()))
            return
        super().save(obj, save_persistent_id)

    def _batch_setitems(self, items: Iterable[tuple[Any, Any]], *owner: Any) -> None:
        """pickle writes every dict through this, an object's attributes included."""
        if knows_remote_password():
            items = list(items)
            keys = (key for key, _ in items if type(key) is str and redact_known(key) != key)
            self._kept_keys.update(key for key in keys if redact_parameter_key(key) == key)
        super()._batch_setitems(items, *owner)


class _ParameterPickler(Pickler):
    """Masks every secret, also in attributes that no repr shows."""

    def __init__(self, file: Any, secrets: Collection[str]) -> None:
        super().__init__(file)
        # The password "password" is also the name of its attribute.
        self._secrets = {secret for secret in secrets if not (secret.isidentifier() and kind_of(secret))}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if type(obj) is str and obj not in self._kept_keys:
            masked = MASK if obj in self._secrets else redact_value("", obj)
            obj = obj if masked == obj else masked
        elif type(obj) is int and 1000 <= obj < 2**64 and str(obj) in self._secrets:
            obj = MASK
        super().save(obj, save_persistent_id)

    def _batch_setitems(self, items: Iterable[tuple[Any, Any]], *owner: Any) -> None:
        super()._batch_setitems([(key, MASK if _is_secret(key, item) else item) for key, item in items], *owner)


def _is_secret(key: Any, value: Any) -> bool:
    if not isinstance(key, str) or not kind_of(key):
        return False
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    return is_secret(key, value) if isinstance(value, str) else is_secret_number(key, value)


def dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def dumps_parameter(value: Any, secrets: Collection[str]) -> bytes:
    buffer = io.BytesIO()
    _ParameterPickler(buffer, secrets).dump(value)
    return buffer.getvalue()
