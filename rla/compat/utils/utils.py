"""Reading YAML."""

from typing import Any

from rla.analysis.legacy.parameters import MAX_BYTES
from rla.analysis.legacy.yaml_parameters import parse
from rla.analysis.reading.text_files import read_text
from rla.store.paths import PathLike, absolute

__all__ = ["load_yaml"]


def load_yaml(path: PathLike) -> Any:
    """The file's contents as plain values. Python tags are read as data, and nothing is run."""
    file = absolute(path)
    return parse(read_text(file, MAX_BYTES), file)
