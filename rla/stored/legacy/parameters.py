"""A run's parameters from the first source that has any: a parameter file, the pickle, the folder's name."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from rla.errors import ConfigError, StorageError, UnreadableError
from rla.store import params, reader
from rla.store.manifest import PARAMETER_FILE
from rla.store.paths import ARCHIVE, LOG, RunPaths
from rla.stored.cache import cached
from rla.stored.legacy import passwords, safe_unpickle
from rla.stored.text_files import read_bounded, read_text
from rla.text.notices import warn
from rla.text.redaction import MASK

MAX_BYTES = 4 << 20
YAML_FILE = "parameter.yaml"

_DECODER = msgspec.json.Decoder()
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_params(paths: RunPaths, strict: bool = False) -> dict[str, Any]:
    """As `run.json` would store them. Unless `strict`, a bad source costs a warning, and the next one is tried."""
    archive = f"{paths.as_text(ARCHIVE)}.pkl"
    for path in _sources(paths, archive):
        try:
            status = reader.status(path)
            if status is None:
                continue
            found = _from_pickle(paths.root, path) if path == archive else _from_file(paths.root, path, status, archive)
            if found:
                return found
        except FileNotFoundError:
            continue
        except (StorageError, ConfigError) as error:
            if strict:
                raise
            warn(f"{error} The parameters are taken from the next source, at last the run's name.")
    return _without_pickled_passwords(_as_stored(_from_name(paths.name)), paths.root, archive)


def _sources(paths: RunPaths, archive: str) -> Iterator[str]:
    for name in (PARAMETER_FILE, YAML_FILE):
        for kind in (LOG, "hyperparameter"):
            yield f"{paths.as_text(kind)}{os.sep}{name}"
    yield archive


def _from_file(root: Path, path: str, status: os.stat_result, archive: str) -> dict[str, Any]:
    """One with a secret is read every time, which tells this process what to keep out of its logs."""

    def read() -> dict[str, Any]:
        found = from_yaml_file(Path(path)) if path.endswith(YAML_FILE) else from_json_file(path)
        if found and not isinstance(found, dict):
            raise StorageError(f"{path} does not map names to values. Restore the file from a copy.")
        return _as_stored(found or {})

    def unless_secret() -> bytes:
        masked = _masked_by_pickle(read(), archive)
        return b"" if MASK.encode() in masked else masked

    try:
        held = cached(root, path, "params", unless_secret, archive, status)
    except UnreadableError:
        held = b""
    return _from_cache(held) if held else _without_pickled_passwords(read(), root, archive)


def _from_pickle(root: Path, path: str) -> dict[str, Any]:
    def compute() -> bytes:
        data = read_bounded(path, safe_unpickle.MAX_BYTES)
        try:
            found = safe_unpickle.plain(safe_unpickle.state_of(data, Path(path)).get("hyper_param"))
        except ValueError as error:
            raise StorageError(f"Cannot read {path}. {error}") from None
        secrets = passwords.passwords_in_pickle(data, path)
        values = passwords.masked(found, secrets) if isinstance(found, dict) else {}
        # Again, for what has only now become text.
        return json.dumps(passwords.masked(params.to_json(values), secrets)).encode()

    return _from_cache(cached(root, path, "params", compute))


def _from_cache(held: bytes) -> dict[str, Any]:
    """Masked again, since the remote's password may have been configured since."""
    try:
        found = _DECODER.decode(held)
    except (msgspec.MsgspecError, ValueError):
        found = json.loads(held)  # slower, but takes the lone surrogates of an undecodable file name
    return params.mask_stored(found)


def _as_stored(found: dict[str, Any]) -> dict[str, Any]:
    # A mask can bare another shape, so the rule for all runs has the last word.
    return params.mask_stored(passwords.masked(params.to_json(found)))


def _without_pickled_passwords(stored: dict[str, Any], root: Path, archive: str) -> dict[str, Any]:
    if not stored or not reader.exists(archive):
        return stored
    try:
        return _from_cache(cached(root, archive, f"masked {stored!r}", lambda: _masked_by_pickle(stored, archive)))
    except UnreadableError:
        return stored  # not kept, so the pickle is tried again


def _masked_by_pickle(stored: dict[str, Any], archive: str) -> bytes:
    """Only the pickle tells a password that is part of another value, such as a URL."""
    secrets = passwords.passwords_in(archive, strict=True) if reader.exists(archive) else ()
    return json.dumps(passwords.masked(stored, secrets) if secrets else stored).encode()


def from_json_file(path: Path | str) -> Any:
    try:
        return json.loads(read_text(path, MAX_BYTES).strip() or "{}")
    except json.JSONDecodeError as error:
        raise StorageError(f"{path}, line {error.lineno}: {error.msg}. Make it plain JSON again.") from None
    except (ValueError, RecursionError):
        raise StorageError(f"{path} is nested too deeply or holds a huge number. Restore it from a copy.") from None


def from_yaml_file(path: Path) -> Any:
    text = read_text(path, MAX_BYTES)
    from rla.stored.legacy.yaml_parameters import parse

    return parse(text, path)


def _from_name(name: str) -> dict[str, Any]:
    """Of a key that repeats, the last value counts. An `&` that no `key=` follows belongs to a value."""
    _, *pairs = re.split(r"&(?=[^&=]+=)", name)
    return {key: typed(text) for key, _, text in (pair.partition("=") for pair in pairs)}


def typed(text: str) -> Any:
    # Zeros in front mark an identifier such as 007.
    if _NUMBER.fullmatch(text) and not re.match(r"0\d", text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    if text in ("True", "False", "None") or text.startswith(("[", "(")):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            pass
    return text
