"""A sweep's YAML file. Scalars stay as typed, so `1e-3`, `no` and `010` reach the script unchanged."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from rla.config.yaml_file import check_extent, syntax_error
from rla.decoding import decode_text
from rla.errors import ConfigError
from rla.sweep.settings import read_setting

MAX_BYTES = 1 << 20

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


def read_settings_file(path: Path) -> dict[str, Any]:
    """The settings that the file gives."""
    text = _read_text(path)
    try:
        check_extent(text, path)
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.tag != _NULL]
    except yaml.YAMLError as error:
        raise syntax_error(error, path, text) from None
    if len(documents) != 1 or not isinstance(documents[0], yaml.MappingNode):
        raise ConfigError(f"{path} must hold one set of 'key: value' lines, such as 'command: python train.py'.")
    settings: dict[str, Any] = {}
    for key, node in documents[0].value:
        name = re.sub(r"[- ]", "_", str(key.value).strip()).lower()
        try:
            if name in settings:
                raise ConfigError(f"{name} is set twice. Keep one.")
            if (value := _plain(node)) is not None:
                settings[name] = read_setting(name, value)
        except RecursionError:
            raise ConfigError(f"{path}, line {key.start_mark.line + 1}: {name} contains itself.") from None
        except ConfigError as error:
            raise ConfigError(f"{path}, line {key.start_mark.line + 1}: {error}") from None
    return settings


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the sweep file {path} ({error.strerror}). Correct the path.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES >> 20} MB. Use a grid for many trials, or split it.")
    lines = re.split(r"\r\n|\r|\n", decode_text(data).rstrip("\x1a").replace("\xa0", " "))
    return "".join(re.sub(r"(?<=[:,-])\t+", " ", line.rstrip(" \t")) + "\n" for line in lines)


def _plain(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        # A dash with nothing after it is an empty row, where `null` is a value.
        return [_plain(item) for item in node.value if item.tag != _NULL or item.value]
    if isinstance(node, yaml.MappingNode):
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            if key.tag == _MERGE and isinstance(item, yaml.MappingNode):
                merged |= _plain(item)
            elif not isinstance(key, yaml.ScalarNode) or key.value in own:
                raise ConfigError(f"the name on line {key.start_mark.line + 1} is repeated, or is not a single word.")
            else:
                own[key.value] = _plain(item)
        return merged | own
    if "\ufffd" in node.value:
        raise ConfigError("a value is not UTF-8 text. Save the file as UTF-8.")
    if re.fullmatch("[\u2018\u201c].*[\u2019\u201d]", node.value) and not getattr(node, "style", None):
        raise ConfigError("a value is in curly quotes. Use straight ones.")
    return None if node.tag == _NULL else node.value
