"""Classes and functions: how to find them again in another process, and the state that they carry."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import marshal
import os
import re
import sys
import types
import weakref
from pathlib import Path
from typing import Any

from rla.state.registry import cached_by_class

#: Their closures hold caches and handles, not the script's state.
_FRAMEWORKS = frozenset(
    {"flax", "jax", "keras", "lightning", "numpy", "ray", "rla", "tensorflow", "torch", "tqdm", "wandb"}
)
#: Except for these: the function that one wraps, and the arguments of `nnx.cached_partial`.
_GIVEN_TO_A_FRAMEWORK = ("__wrapped__", "cached_args")

_made_functions: weakref.WeakSet[Any] = weakref.WeakSet()


def is_importable(obj: Any) -> bool:
    """Whether pickle can store this class or function by its name."""
    found = sys.modules.get(getattr(obj, "__module__", None) or "")
    for name in getattr(obj, "__qualname__", "?").split("."):
        found = getattr(found, name, None)
    return found is obj


is_importable_class = cached_by_class(is_importable)


@cached_by_class
def class_name(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__


def find_class(name: tuple[str, str]) -> type:
    """Also one that was defined inside a function, if this process has defined it by now."""
    module, qualified = name
    found: Any = sys.modules.get(module) or _import_if_installed(module)
    for part in qualified.split("."):
        found = getattr(found, part, None)
    if isinstance(found, type):
        return found
    seen: set[int] = set()
    classes: list[type] = [object]
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        children = [child for child in subclasses if id(child) not in seen]
        seen.update(map(id, children))
        classes += children
    for cls in reversed(classes):  # of several with one name, the last to be defined
        if cls.__qualname__ == qualified and cls.__module__ == module and not vars(cls).get("is_stand_in"):
            return cls
    raise LookupError(f"its class {qualified} of {module} is not defined by now")


def _import_if_installed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        return None


@functools.lru_cache(maxsize=4096)
def is_installed(module: str) -> bool:
    """False for the script and the rest of the user's project."""
    if _is_library(module):
        return True
    found = getattr(sys.modules.get(module), "__dict__", {})
    file = str(found.get("__file__") or found.get("__path__"))
    if "site-packages" in file or "dist-packages" in file:
        return True
    folders = [os.path.abspath(folder) for folder in sys.path]
    return any(module.partition(".")[0] in _installed_in(folder) for folder in folders if folder + os.sep in file)


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return module != "__main__" and (package in sys.stdlib_module_names or package in _FRAMEWORKS)


@functools.cache
def _installed_in(folder: str) -> set[str]:
    """The top-level names that an installer has put there, as `pip install --target` does."""
    names = set()
    with contextlib.suppress(OSError):
        for record in Path(folder).glob("*.dist-info/RECORD"):
            names.update(re.findall(r"(?m)^\w+(?=/|\.py,)", record.read_text("utf-8", "replace")))
    return names


def is_users(cls: type) -> bool:
    return not is_installed(str(cls.__module__))


def class_attributes(cls: type) -> dict[str, Any]:
    """The data kept on a class of the user's, such as a counter of its instances."""
    if not is_users(cls) or hasattr(cls, "_member_map_"):
        return {}
    return {
        name: value
        for name, value in vars(cls).items()
        if not name.startswith(("__", "_abc_", "_field")) and not hasattr(type(value), "__get__")
    }


def function_parts(function: types.FunctionType) -> dict[str, Any]:
    """Its closure's cells, its defaults and its attributes, by name."""
    module = str(function.__globals__.get("__name__"))
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if _is_library(module):
        return {name: value for name, value in (vars(function) | cells).items() if name in _GIVEN_TO_A_FRAMEWORK}
    return {**vars(function), **cells, "__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}


def function_attributes(function: types.FunctionType) -> dict[str, Any]:
    return {name: value for name, value in function_parts(function).items() if name in vars(function)}


def cell_contents(cell: types.CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def describe_function(function: types.FunctionType) -> tuple[bytes, bytes, str]:
    """For one that was made during training, so that the set-up does not make it again."""
    return importlib.util.MAGIC_NUMBER, marshal.dumps(function.__code__), str(function.__globals__.get("__name__"))


def make_function(description: tuple[bytes, bytes, str], cells: tuple[types.CellType, ...] | None) -> Any:
    version, bytecode, module = description
    if version != importlib.util.MAGIC_NUMBER:
        raise ValueError("it is a function that another version of Python made")
    function = types.FunctionType(marshal.loads(bytecode), vars(importlib.import_module(module)), closure=cells)
    _made_functions.add(function)
    return function


def prefer_own_definition(present: Any, saved: Any) -> Any:
    """If the script has defined a saved function again, only its own is tied to the variables around it."""
    if type(present) is not types.FunctionType or type(saved) is not types.FunctionType:
        return saved
    is_redefined = saved in _made_functions and present not in _made_functions and present.__code__ == saved.__code__
    if not is_redefined:
        return saved
    for own, cell in zip(present.__closure__ or (), saved.__closure__ or (), strict=True):
        for value in cell_contents(cell).values():
            own.cell_contents = present if value is saved else value
    present.__defaults__, present.__kwdefaults__ = saved.__defaults__, saved.__kwdefaults__
    return present
