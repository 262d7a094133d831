"""Acts on a module once the script has imported it. Importing it for the script would take seconds."""

from __future__ import annotations

import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rla.text import notices

Action = Callable[[Any], object]


def when_imported(name: str, action: Action) -> None:
    if name in sys.modules:
        _act(action, sys.modules[name])
        return
    _finder.actions[name] = action
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _act(action: Action, module: ModuleType) -> None:
    try:
        action(module)
    except AttributeError as error:
        notices.warn(f"what goes through {module.__name__} is not recorded: rla does not know this version ({error}).")


class _Finder(threading.local):
    #: Shared by all threads.
    actions: dict[str, Action] = {}  # noqa: RUF012
    _is_asking_others = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.actions or self._is_asking_others:
            return None
        self._is_asking_others = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking_others = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self.actions[name])  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, action: Action) -> None:
        self._loader, self._action = loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _act(self._action, module)


_finder = _Finder()
