"""The private config's file, as entries that remember their line and the text that was typed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from rla.config.schema import Entry
from rla.config.yaml_file import YamlFile, read_lines
from rla.errors import ConfigError

MAX_BYTES = 256 * 1024

_CREDENTIAL_LINE = re.compile(r"(?i)( *(?:username|password) *: +)([^\s'\"].*)")
_COMMENT = re.compile(r"\s#(\s|$)")


def read_entries(path: Path) -> list[Entry]:
    try:
        lines = read_lines(path, MAX_BYTES, "Is it the right file?")
    except OSError as error:
        raise ConfigError(
            f"Cannot read the config file {path} ({error.strerror}). "
            "Correct the path, create the file with `rla init`, or pass no config to use the defaults."
        ) from None
    file = YamlFile("".join(_prepare(line, path, number) + "\n" for number, line in enumerate(lines, 1)), path)
    if file.root is None:
        return []
    if not isinstance(file.root, yaml.MappingNode):
        raise ConfigError(f"{file.where(file.root)}: expected 'KEY: value' lines, as `rla init` writes.")
    return _entries(file, file.root)


def _prepare(line: str, path: Path, number: int) -> str:
    """Mends what is invisible in an editor, and quotes a bare credential so YAML leaves it alone."""
    content = line.lstrip(" \t\xa0")
    if not content or content.startswith("#"):
        return ""
    indent = line[: -len(content)]
    if "\t" in indent:
        raise ConfigError(f"{path}, line {number}: the line is indented with a tab. YAML needs spaces.")
    content = re.sub(r"^(\w+ *:|-)[\t\xa0][ \t\xa0]*", r"\1 ", content.rstrip(" \t\xa0"))
    line = " " * len(indent) + content
    match = _CREDENTIAL_LINE.fullmatch(line)
    if not match:
        return line
    value = _COMMENT.split(match[2], maxsplit=1)[0].rstrip()
    if re.fullmatch(r"#(\s.*)?|~|null|Null|NULL|[|>][+-]?", value):
        return line
    if re.search(r"(^|\s)#", value):
        raise ConfigError(f"{path}, line {number}: '#' could start a comment or be part of the value. Quote the value.")
    return match[1] + "'" + value.replace("'", "''") + "'"


def _entries(file: YamlFile, mapping: yaml.MappingNode) -> list[Entry]:
    return [_entry(file, key, node) for key, node in file.pairs(mapping)]


def _entry(file: YamlFile, key: yaml.Node, node: yaml.Node) -> Entry:
    if isinstance(node, yaml.SequenceNode):
        value = [_shallow(file, item) for item in node.value]
    else:
        value = _shallow(file, node)
    return Entry(
        key=key.value,
        where=file.where(key),
        value=value,
        children=(lambda: _entries(file, node)) if isinstance(node, yaml.MappingNode) else None,
        plain=lambda: file.value(node),
    )


def _shallow(file: YamlFile, node: yaml.Node) -> Any:
    """No setting holds a collection in this place, so its type is all that the error needs."""
    if isinstance(node, yaml.ScalarNode):
        return file.as_typed(node)
    return {} if isinstance(node, yaml.MappingNode) else []
