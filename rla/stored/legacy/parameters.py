"""A run's parameters from the first source that has any: a parameter file, the pickle, the folder's name."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rla.errors import ConfigError, StorageError
from rla.store import params, reader
from rla.store.manifest import PARAMETER_FILE
from rla.store.paths import LOG, RunPaths
from rla.stored.cache import cached
from rla.stored.legacy import passwords, safe_unpickle
from rla.stored.text_files import read_text
from rla.text.notices import warn

MAX_BYTES = 4 << 20
YAML_FILE = "parameter.yaml"

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_params(paths: RunPaths, strict: bool = False) -> dict[str, Any]:
    """As `run.json` would store them. Unless `strict`, a bad source costs a warning, and the next one is tried."""
    for path, read in _sources(paths):
        try:
            found = read(path)
            if found and not isinstance(found, dict):
                raise StorageError(f"{path} does not map names to values. Restore the file from a copy.")
            if found:
                return _masked(found, paths)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (StorageError, ConfigError) as error:
            if strict:
                raise
            warn(f"{error} The parameters are taken from the next source, at last the run's name.")
    return _masked(_from_name(paths.name), paths)


def _masked(found: dict[str, Any], paths: RunPaths) -> dict[str, Any]:
    """Only the pickle tells a password that is part of another value, such as a URL."""
    stored: dict[str, Any] = passwords.masked(params.to_json(found))
    archive = paths.archive
    if reader.exists(archive):

        def compute() -> bytes:
            return json.dumps(passwords.masked(stored, passwords.passwords_in(archive))).encode()

        stored = json.loads(cached(paths.root, archive, f"masked {stored!r}", compute))
    return stored


def _sources(paths: RunPaths) -> Iterator[tuple[Path, Callable[[Path], Any]]]:
    for name, read in ((PARAMETER_FILE, from_json_file), (YAML_FILE, from_yaml_file)):
        for kind in (LOG, "hyperparameter"):
            yield paths.root.joinpath(kind, paths.task_folder, paths.day, paths.name, name), read
    # Slow enough to be worth caching, and free of passwords by then.
    yield paths.archive, lambda path: json.loads(cached(paths.root, path, "params", lambda: _from_pickle(path)))


def from_json_file(path: Path) -> Any:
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


def _from_pickle(path: Path) -> bytes:
    try:
        found = safe_unpickle.plain(safe_unpickle.read_state(path).get("hyper_param"))
    except ValueError as error:
        raise StorageError(f"Cannot read {path}. {error}") from None
    values = passwords.masked(found, passwords.passwords_in(path)) if isinstance(found, dict) else {}
    return json.dumps(params.to_json(values)).encode()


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
