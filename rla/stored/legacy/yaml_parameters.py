"""`parameter.yaml`, as `yaml.dump` wrote it: Python tags included, none of them obeyed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from rla.config.yaml_file import YamlFile


class _ParameterFile(YamlFile):
    pass


def _tagged(file: _ParameterFile, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        held = file.construct_mapping(node, deep=True)
        return held.get("dictitems", held)
    if isinstance(node, yaml.SequenceNode) and tag.endswith("/tuple"):
        return file.construct_sequence(node, deep=True)
    if isinstance(node, yaml.SequenceNode) and tag.endswith("OrderedDict"):
        return dict(*file.construct_sequence(node, deep=True))
    return (isinstance(node, yaml.ScalarNode) and node.value) or f"<{tag.rpartition(':')[2]}>"


_ParameterFile.add_multi_constructor("", _tagged)
_ParameterFile.add_constructor("tag:yaml.org,2002:timestamp", lambda file, node: node.value)
# YAML 1.1 takes 1e-3 for text, and nobody who types it means that.
_ParameterFile.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def parse(text: str, path: Path) -> Any:
    file = _ParameterFile(text.replace("\xa0", " "), path)
    return None if file.root is None else file.value(file.root)
