"""Reading YAML."""

from typing import Any

from rla.store.paths import PathLike, absolute
from rla.stored.legacy.parameters import MAX_BYTES
from rla.stored.legacy.yaml_parameters import parse
from rla.stored.text_files import read_text

__all__ = ["load_yaml"]


def load_yaml(path: PathLike) -> Any:
    """The file's contents as plain values. Python tags are read as data, and nothing is run."""
    file = absolute(path)
    return parse(read_text(file, MAX_BYTES), file)
