"""Reads and binds the variables of a module, or of a function while it runs."""

from __future__ import annotations

import ctypes
import dis
import inspect
import re
import sys
import traceback
import types
from collections.abc import Collection
from typing import Any

from rla.state.code import is_installed

#: What IPython and the interactive prompt keep among the user's variables.
_INTERACTIVE = re.compile(r"_+|_\d+|_i+\d*|_[dio]h|_exit_code|In|Out|exit|quit|get_ipython|open")


class Variables:
    def __init__(
        self,
        frame: types.FrameType,
        names: Collection[str],
        exclude: Collection[str],
        earlier: Collection[Variables] = (),
    ) -> None:
        """Without `names`, all of them. What `earlier` ones of the same frame cover is left to those."""
        self._earlier = earlier
        self.frame = frame
        self.names = frozenset(names)
        self.exclude = frozenset(exclude)
        self._is_function = bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)
        #: Numbers that may have been computed from restored state, and so are saved even if they never change.
        self.derived: set[str] = set()
        self._line = frame.f_lineno
        self._locals = _locals_of(frame.f_code)
        self._globals = self._find_globals() if self._is_function else set()
        #: Their globals go by names such as `utils.rng`.
        self._modules = {} if names else _project_modules_used_by(frame.f_globals, dict(frame.f_locals))

    def for_callee(self, frame: types.FrameType) -> Variables:
        """Those of a function that was called after these had been tracked."""
        callee = Variables(frame, (), self.exclude)
        numbers = {name for name, value in frame.f_locals.items() if isinstance(value, int | float)}
        callee.derived = numbers - set(inspect.getargvalues(frame).args)
        return callee

    @property
    def has_returned(self) -> bool:
        """For those of a function."""
        frames = sys._current_frames().values()
        return self._is_function and all(self.frame not in dict(traceback.walk_stack(top)) for top in frames)

    def known_names(self) -> set[str]:
        """With those that are not bound yet."""
        elsewhere = {*self._modules, *self._read_modules()}
        if self._is_function:
            return elsewhere | self._locals | self._globals | self.frame.f_globals.keys()
        return {*elsewhere, *self.frame.f_locals, *_names_in(self.frame.f_code)}

    def has_statements_until(self, frame: types.FrameType) -> bool:
        """Whether the script may have done more between tracking them and the line that `frame` is at."""
        lines = {line for _, line in dis.findlinestarts(frame.f_code) if line}
        return frame is not self.frame or any(self._line < line < frame.f_lineno for line in lines)

    def covers(self, name: str) -> bool:
        if any(earlier.covers(name) for earlier in self._earlier):
            return False
        if self.names:
            return name in self.names and name not in self.exclude
        module, _, last = name.rpartition(".")
        if module and (module not in self._modules or module in self.exclude):
            return False
        is_ours = last.isidentifier() and not (last.startswith("__") and last.endswith("__"))
        is_interactive = "get_ipython" in self.frame.f_globals and _INTERACTIVE.fullmatch(name)
        return is_ours and not is_interactive and name not in self.exclude

    def reaches(self, frame: types.FrameType, name: str) -> bool:
        """Whether the variable that `frame` knows by this name is among these."""
        is_global = frame.f_globals is self.frame.f_globals and name not in _locals_of(frame.f_code) | self._locals
        return (frame is self.frame or is_global) and name in self.read()

    def read(self) -> dict[str, Any]:
        shared = self.frame.f_globals
        used = [name for name in (self.names or self._globals) if name in shared and name not in self._locals]
        values = {name: shared[name] for name in sorted(used)} | dict(self.frame.f_locals) | self._read_modules()
        return {name: value for name, value in values.items() if self.covers(name)}

    def read_others(self) -> dict[str, Any]:
        """Those of the frame and its module that are not tracked."""
        values = self.frame.f_globals | dict(self.frame.f_locals)
        return {name: value for name, value in values.items() if not self.covers(name)}

    def bind(self, values: dict[str, Any], deleted: list[str]) -> None:
        own = self.frame.f_locals
        for name, value in values.items():
            (own if name in self._locals else self._namespace_of(name))[name.rpartition(".")[2]] = value
        for name in set(deleted) - self._locals:
            self._namespace_of(name).pop(name.rpartition(".")[2], None)
        if self._is_function and sys.version_info < (3, 13):
            # Until 3.13, `f_locals` is a copy.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.frame), ctypes.c_int(0))

    def _namespace_of(self, name: str) -> dict[str, Any]:
        if module := name.rpartition(".")[0]:
            return self._modules[module]
        return self.frame.f_globals if self._is_function else self.frame.f_locals

    def _read_modules(self) -> dict[str, Any]:
        return {f"{module}.{name}": value for module, own in self._modules.items() for name, value in dict(own).items()}

    def _find_globals(self) -> set[str]:
        """The names that the functions of its module use. Any of them may be called, by ways that no search finds."""
        shared = self.frame.f_globals
        codes = [code for obj in list(shared.values()) for code in _code_of(obj, shared)]
        for frame, _ in traceback.walk_stack(self.frame):
            if frame.f_globals is shared:
                is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
                codes += [frame.f_code] if is_function else _nested_in(frame.f_code)
        return set().union(*map(_names_in, set(codes)))


def is_users_function(frame: types.FrameType) -> bool:
    """A generator that passes the steps on is not the function with the loop."""
    flags = frame.f_code.co_flags
    is_plain = flags & inspect.CO_OPTIMIZED and not flags & inspect.CO_GENERATOR
    return bool(is_plain) and not is_installed(str(frame.f_globals.get("__name__")))


def _locals_of(code: types.CodeType) -> set[str]:
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    return {*code.co_varnames, *code.co_cellvars, *code.co_freevars} if is_function else set()


def _names_in(code: types.CodeType) -> set[str]:
    """The globals that it reads or writes, in nested functions too."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME"))}
    return names.union(*map(_names_in, _nested_in(code)))


def _nested_in(code: types.CodeType) -> list[types.CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


def _code_of(obj: Any, module: dict[str, Any]) -> list[types.CodeType]:
    classes = [cls for cls in obj.__mro__ if cls.__module__ == module.get("__name__")] if isinstance(obj, type) else ()
    members = [obj, *(member for cls in classes for member in vars(cls).values())]
    plain = [member.fget if isinstance(member, property) else member for member in members]
    wrappers = (types.FunctionType, staticmethod, classmethod)
    functions = [inspect.unwrap(member) for member in plain if isinstance(member, wrappers)]  # type: ignore[arg-type]
    return [function.__code__ for function in functions if getattr(function, "__globals__", None) is module]


def _project_modules_used_by(namespace: dict[str, Any], variables: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Their globals are state too. By name, those of each module that this one imports from, however indirectly."""
    found: dict[str, dict[str, Any]] = {}
    seen = {namespace.get("__name__"), "__main__"}
    queue = [namespace, variables]
    for importer in queue:
        for name in sorted({_home_of(obj) for obj in importer.values()} - seen):
            seen.add(name)
            if name in sys.modules and not is_installed(name) and _is_python(sys.modules[name]):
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
