"""Adapters for other libraries. The modules `sb3`, `lightning` and `keras` each import their framework."""

import importlib as _importlib
from types import ModuleType as _Module

from rla.integrations.python_logging import capture_logging

__all__ = ["capture_logging"]


def __getattr__(name: str) -> _Module:
    if name in ("keras", "lightning", "sb3"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
