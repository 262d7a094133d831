"""A sweep's YAML file. Scalars stay as typed, so `1e-3`, `no` and `010` reach the script unchanged."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from rla.config.yaml_file import MERGE, NULL, YamlFile, read_lines
from rla.errors import ConfigError
from rla.sweep.settings import read_setting

MAX_BYTES = 1 << 20


def read_settings_file(path: Path) -> dict[str, Any]:
    """The settings that the file gives."""
    try:
        lines = read_lines(path, MAX_BYTES, "Use a grid for many trials, or split it.")
    except OSError as error:
        raise ConfigError(f"Cannot read the sweep file {path} ({error.strerror}). Correct the path.") from None
    file = YamlFile("".join(map(_prepare, lines)), path)
    if not isinstance(file.root, yaml.MappingNode):
        raise ConfigError(f"{path} must hold one set of 'key: value' lines, such as 'command: python train.py'.")
    settings: dict[str, Any] = {}
    for key, node in file.root.value:
        if not isinstance(key, yaml.ScalarNode):
            raise ConfigError(f"{file.where(key)}: a key must be a single word.")
        name = re.sub(r"[- ]", "_", key.value.strip()).lower()
        if name in settings:
            raise ConfigError(f"{file.where(key)}: {name} is set twice. Keep one.")
        try:
            value = _as_typed(file, node, (file.root,))
        except RecursionError:
            raise ConfigError(f"{file.where(key)}: {name} contains itself.") from None
        if value is None:
            continue
        try:
            settings[name] = read_setting(name, value)
        except ConfigError as error:
            raise ConfigError(f"{file.where(key)}: {error}") from None
    return settings


def _prepare(line: str) -> str:
    """Mends what is invisible in an editor."""
    return re.sub(r"(?<=[:,-])\t+", " ", line.replace("\xa0", " ").rstrip(" \t")) + "\n"


def _as_typed(file: YamlFile, node: yaml.Node, parents: tuple[yaml.Node, ...]) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return file.as_typed(node)
    if node in parents:
        raise RecursionError
    parents = (*parents, node)
    if isinstance(node, yaml.SequenceNode):
        # A dash with nothing after it is an empty row, where `null` is a value.
        return [_as_typed(file, item, parents) for item in node.value if item.tag != NULL or item.value]
    # Merged keys keep their place, because the order of a grid's keys numbers the trials.
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, item in node.value:
        if key.tag == MERGE and isinstance(item, yaml.MappingNode):
            merged |= _as_typed(file, item, parents)
        elif not isinstance(key, yaml.ScalarNode) or key.value in own:
            line = key.start_mark.line + 1
            raise ConfigError(f"{file.path}: the name on line {line} is repeated, or is not a single word.")
        else:
            own[key.value] = _as_typed(file, item, parents)
    return merged | own
