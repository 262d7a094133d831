"""The optional frameworks."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from rla.errors import MissingExtraError


def loaded(name: str) -> Any:
    """The module if the program has imported it, else None. No object of it can exist before that."""
    return sys.modules.get(name)


def require(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise MissingExtraError(f"This checkpoint needs {name}. Install it with: pip install {name}") from None
