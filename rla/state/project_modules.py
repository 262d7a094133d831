"""The modules of the user's project that a script uses. Their globals are state as much as the script's own."""

from __future__ import annotations

import sys
import types
from typing import Any

from rla.state import code


def used_by(namespace: dict[str, Any], variables: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By name, the globals of each module that this one imports from, directly or through the others."""
    found: dict[str, dict[str, Any]] = {}
    seen = {namespace.get("__name__"), "__main__"}
    queue = [namespace, variables]
    for importer in queue:
        for name in sorted({_home_of(obj) for obj in importer.values()} - seen):
            seen.add(name)
            if name in sys.modules and not code.is_installed(name) and _is_python(sys.modules[name]):
                found[name] = vars(sys.modules[name])
                queue.append(found[name])
    return found


def _is_python(module: Any) -> bool:
    """A package without an `__init__.py` has no file."""
    return (
        str(getattr(module, "__file__", None) or ".py").endswith(".py")
        and getattr(module, "__spec__", None) is not None
    )


def _home_of(obj: Any) -> str:
    if isinstance(obj, types.ModuleType):
        return obj.__name__
    return str(obj.__module__ if isinstance(obj, type | types.FunctionType) else type(obj).__module__)
