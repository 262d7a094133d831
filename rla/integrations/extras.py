"""Imports a framework, or says how to install it."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from rla.errors import MissingExtraError


def need(extra: str, *spellings: str) -> Any:
    """Of several names for one framework, the one that the program has imported comes first."""
    for module in sorted(spellings, key=lambda name: name not in sys.modules):
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != module.partition(".")[0]:
                raise
    package = spellings[0].partition(".")[0]
    raise MissingExtraError(
        f'rla.integrations.{extra} needs {package}. In a clone of rla, install it with: pip install ".[{extra}]"'
    )
