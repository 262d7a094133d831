"""Imports a framework, or says how to install it."""

from __future__ import annotations

import importlib
from typing import Any

from rla.errors import MissingExtraError


def need(module: str, extra: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise MissingExtraError(
            f'rla.integrations.{extra} needs {package}. In a clone of rla, install it with: pip install ".[{extra}]"'
        ) from None
