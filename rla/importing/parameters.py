"""An imported run's parameters: from files beside its logs, from its folder's name, and from the command line."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rla.errors import ConfigError, RlaError
from rla.importing.folders import describe
from rla.store import params
from rla.stored.legacy.parameters import from_json_file, from_yaml_file, typed

_FIELD = re.compile(r"(\{[^{}]*\}|\*)")
_KEY = re.compile(r"\w[\w.@-]*")
_EXAMPLE = "'{env}__{algo}__{seed}__*'"
_MAX_NUMBER_LENGTH = 100


class NamePattern:
    """Each `{key}` and `*` takes as little as it can, within one folder's name."""

    def __init__(self, text: str) -> None:
        self.text = text
        #: Per folder, from the top: plain text and fields by turns.
        self._levels = [_FIELD.split(level) for level in text.strip("/").split("/")]
        keys = [field[1:-1] for level in self._levels for field in level[1::2] if field != "*"]
        if any(brace in plain for level in self._levels for plain in level[::2] for brace in "{}"):
            raise ConfigError(f"The pattern {text!r} has a brace without its partner. Write one such as {_EXAMPLE}.")
        if not keys or not all(map(_KEY.fullmatch, keys)):
            raise ConfigError(
                f"The pattern {text!r} needs a parameter's name in each pair of braces, as in {_EXAMPLE}."
            )
        if len(set(keys)) < len(keys):
            raise ConfigError(f"The pattern {text!r} names a parameter twice. Put * in place of one.")
        if any(not plain for level in self._levels for plain in level[2:-1:2]):
            raise ConfigError(f"The pattern {text!r} does not say where a value ends. Put the text between two there.")

    def read(self, folder: Path, name: str) -> dict[str, Any] | None:
        """None if it does not fit. `name` is the run's: the folder's own, or that of a file in it."""
        names = Path(os.path.abspath(folder)).parts
        if names[-1] != name:
            names = (*names, name)
        if len(names) < len(self._levels):
            return None
        found: dict[str, Any] = {}
        for level, text in zip(self._levels, names[-len(self._levels) :], strict=True):
            values = _match(level, text)
            if values is None:
                return None
            found |= {field[1:-1]: _typed(value) for field, value in values if field != "*"}
        return found


def _match(level: list[str], text: str) -> list[tuple[str, str]] | None:
    """Without a regular expression, whose search could take very long."""
    if not text.startswith(level[0]):
        return None
    values, at = [], len(level[0])
    for index in range(1, len(level), 2):
        field, following = level[index : index + 2]
        earliest = at + (field != "*")
        is_last = index == len(level) - 2
        end = text.rfind(following, earliest) if is_last else text.find(following, earliest)
        if end < 0:
            return None
        values.append((field, text[at:end]))
        at = end + len(following)
    return values if at == len(text) else None


def _typed(text: str) -> Any:
    if text in ("true", "false"):
        return text == "true"
    if len(text) > _MAX_NUMBER_LENGTH and not text.startswith(("[", "(")):
        return text
    value = typed(text)
    # Such as a commit's hash, 123e456.
    return text if isinstance(value, float) and not math.isfinite(value) else value


def read_settings(pairs: Sequence[str]) -> dict[str, Any]:
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"--set takes KEY=VALUE, such as algo=ppo, not {pair[:80]!r}.")
        settings[key.strip()] = _typed(value)
    return settings


def read_files(paths: Sequence[Path], report: Callable[[str], None]) -> dict[str, Any]:
    """Masked. Where a later file gives a key another value, that is kept as `<file>.<key>`."""
    found: dict[str, Any] = {}
    for path in paths:
        try:
            held = from_json_file(path) if path.suffix.lower() == ".json" else from_yaml_file(path)
        except (RlaError, OSError) as error:
            report(describe(error))
            continue
        try:
            values = params.to_json(params.as_dict(held))
        except ConfigError as error:
            report(f"{path} is left out. {error}")
            continue
        for key, value in values.items():
            if found.setdefault(key, value) != value:
                found[f"{path.stem}.{key}"] = value
    return found


def with_given(found: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A dotted key reaches into nested parameters."""
    merged = dict(found)
    for key, value in given.items():
        outer, dot, inner = key.partition(".")
        if dot and key not in merged and isinstance(merged.get(outer), dict):
            merged[outer] = with_given(merged[outer], {inner: value})
        else:
            merged[key] = value
    return merged
