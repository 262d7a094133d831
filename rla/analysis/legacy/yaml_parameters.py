"""`parameter.yaml`, as `yaml.dump` wrote it: Python tags included, none of them obeyed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from rla.config.yaml_file import check_extent, syntax_error
from rla.errors import ConfigError, StorageError


class _Loader(yaml.SafeLoader):
    pass


def _tagged(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        held = loader.construct_mapping(node, deep=True)
        return held.get("dictitems", held)
    if isinstance(node, yaml.SequenceNode) and tag.endswith("/tuple"):
        return loader.construct_sequence(node, deep=True)
    if isinstance(node, yaml.SequenceNode) and tag.endswith("OrderedDict"):
        return dict(*loader.construct_sequence(node, deep=True))
    return (isinstance(node, yaml.ScalarNode) and node.value) or f"<{tag.rpartition(':')[2]}>"


_Loader.add_multi_constructor("", _tagged)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
# YAML 1.1 takes 1e-3 for text, and nobody who types it means that.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def parse(text: str, path: Path) -> Any:
    text = text.replace("\xa0", " ")
    try:
        check_extent(text, path)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.YAMLError as error:
        raise syntax_error(error, path, text) from None
    except ConfigError:
        raise
    except (TypeError, ValueError, LookupError, RecursionError):
        raise StorageError(f"{path} holds a value that is not plain YAML. Put it in quotes.") from None
    if len(documents) > 1:
        raise StorageError(f"{path} holds several YAML documents. Remove the '---' between them.")
    return documents[0] if documents else None
