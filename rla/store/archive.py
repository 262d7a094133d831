"""The archive: a pickle that loads as a Tester, built from a small versioned state.

Each of the user's values is pickled by itself beside its repr. One that cannot be pickled, or whose
class is gone a year later, then costs that value and not the archive.
"""

from __future__ import annotations

import pickle
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rla.errors import RunNotFoundError, StorageError
from rla.store import reader
from rla.store.atomic import write_atomically
from rla.store.manifest import FORMAT_VERSION
from rla.store.params import mask_and_learn, safe_repr, unmasked_json
from rla.store.paths import RunPaths
from rla.text import notices
from rla.text.redaction import (
    IN_THE_CLEAR,
    MASK,
    is_remote_password_number,
    redact_parameter_key,
    redact_remote_password,
    redact_value,
    secrets_in_state,
)
from rla.text.redaction.values import secrets_within

_TESTER_CLASS = "rla.tester:Tester"
_MAX_REPR = 2000

#: By key: a plain value as it is, or else `(pickle or None, repr)`.
Packed = dict[Any, Any]


def pack(values: Mapping[Any, Any], warn_once: notices.WarnOnce | None = None) -> Packed:
    """For state, which must come back as it was. Only the remote's password is masked."""
    packed = {key: _pack_value(key, value, warn_once) for key, value in list(values.items())}
    for key, item in packed.items():
        saved = item[0] if type(item) is tuple else item
        if warn_once and isinstance(saved, bytes | str) and secrets_in_state(saved):
            warn_once(("stored secret", key), f"the custom data {key!r} holds a secret. {IN_THE_CLEAR}")
    return packed


def _pack_value(key: Any, value: Any, warn_once: notices.WarnOnce | None) -> Any:
    if value is None or type(value) in (bool, int, float):
        return MASK if is_remote_password_number(key, value) else value
    if type(value) is str:
        return redact_remote_password(key, value)
    if type(value) is list and set(map(type, value)) <= {bool, int, float}:
        return value.copy()
    from rla.store import safe_dill

    try:
        return safe_dill.dumps(value), safe_repr(value)[:_MAX_REPR]
    except Exception as error:
        if warn_once:
            warn_once(("archive", key), f"{key!r} cannot be pickled ({error}), so the archive keeps its repr.")
        return None, safe_repr(value)[:_MAX_REPR]


def pack_params(values: Mapping[Any, Any]) -> Packed:
    """With every secret masked."""
    items = list(values.items())
    clear = unmasked_json(dict(items))
    # First, since a secret may recur in an earlier value.
    mask_and_learn(clear)
    packed = {}
    for key, value in items:
        # The keys 1 and "1" are one key in JSON.
        own = {str(key): clear[str(key)]} if len(clear) == len(items) else unmasked_json({key: value})
        name = redact_parameter_key(key) if type(key) is str else key
        packed[name] = _pack_param(key, value, own)
    return packed


def _pack_param(key: Any, value: Any, clear: dict[str, Any]) -> Any:
    """`clear` is this one parameter as unmasked JSON."""
    (stored,) = mask_and_learn(clear).values()
    if stored == MASK:
        return MASK
    if value is None or type(value) in (bool, int, float):
        return value
    if type(value) is str:
        return redact_value(key, value)
    secrets = set(secrets_within(clear))
    if not secrets and type(value) is list and set(map(type, value)) <= {bool, int, float}:
        return value.copy()
    from rla.store import safe_dill

    text = safe_repr(stored if secrets else value)[:_MAX_REPR]
    try:
        return safe_dill.dumps_parameter(value, secrets), text
    except Exception:
        return None, text


def unpack(packed: Packed) -> dict[Any, Any]:
    return {key: _unpack_value(key, *item) if type(item) is tuple else item for key, item in packed.items()}


def _unpack_value(key: Any, data: bytes | None, text: str) -> Any:
    import dill

    try:
        return text if data is None else dill.loads(data)
    except Exception as error:
        notices.warn(f"{key!r} cannot be unpickled here ({error}), so its repr stands in.")
        return text


def tester_state(
    paths: RunPaths | None,
    task: str | None,
    step: int,
    hyper_param: Packed,
    record_params: Sequence[str],
    custom_data: Packed,
    framework: str | None,
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "task": task,
        # The root serves a bare `dill.load`; `load_tester` puts the root it was given in its place.
        "location": paths and (str(paths.root), paths.task_folder, paths.day, paths.name),
        "step": step,
        "hyper_param": hyper_param,
        "record_params": list(record_params),
        "custom_data": custom_data,
        "framework": framework,
    }


class _Call:
    """Pickles as a call, so that the archive can name the Tester class without importing it."""

    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced

    def __call__(self) -> None:
        """pickle accepts only a callable as the function of another call."""


def write_archive(path: Path, state: dict[str, Any]) -> None:
    tester = _Call(_Call(pkgutil.resolve_name, (_TESTER_CLASS,)), (), state)
    write_atomically(path, pickle.dumps(tester, protocol=4))


def read_archive(path: Path) -> Any:
    """Runs the pickle."""
    try:
        return pickle.loads(reader.read_bytes(path))
    except FileNotFoundError:
        raise RunNotFoundError(f"The run has no archive at {path}. rla.runs() reads it without one.") from None
    except StorageError:
        raise
    except Exception as error:
        raise StorageError(
            f"Cannot load the archive {path} ({type(error).__name__}: {error}). "
            "rla.runs() reads the run's parameters, metrics and checkpoints without it."
        ) from error
