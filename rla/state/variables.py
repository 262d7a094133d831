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
        self.frame, self.names, self.exclude = frame, frozenset(names), frozenset(exclude)
        self._is_function = bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)
        self._line = frame.f_lineno
        self._locals = _locals_of(frame.f_code)
        self._globals = self._find_globals() if self._is_function else set()

    @property
    def has_returned(self) -> bool:
        """For those of a function."""
        frames = sys._current_frames().values()
        return self._is_function and all(self.frame not in dict(traceback.walk_stack(top)) for top in frames)

    def known_names(self) -> set[str]:
        """With those that are not bound yet."""
        if self._is_function:
            return self._locals | self._globals | self.frame.f_globals.keys()
        return {*self.frame.f_locals, *_names_in(self.frame.f_code)}

    def has_statements_until(self, frame: types.FrameType) -> bool:
        """Whether the script may have done more between tracking them and the line that `frame` is at."""
        lines = {line for _, line in dis.findlinestarts(frame.f_code) if line}
        return frame is not self.frame or any(self._line < line < frame.f_lineno for line in lines)

    def covers(self, name: str) -> bool:
        if any(earlier.covers(name) for earlier in self._earlier):
            return False
        if self.names:
            return name in self.names and name not in self.exclude
        is_ours = name.isidentifier() and not (name.startswith("__") and name.endswith("__"))
        is_interactive = "get_ipython" in self.frame.f_globals and _INTERACTIVE.fullmatch(name)
        return is_ours and not is_interactive and name not in self.exclude

    def reaches(self, frame: types.FrameType, name: str) -> bool:
        """Whether the variable that `frame` knows by this name is among these."""
        is_global = frame.f_globals is self.frame.f_globals and name not in _locals_of(frame.f_code) | self._locals
        return (frame is self.frame or is_global) and name in self.read()

    def read(self) -> dict[str, Any]:
        shared = self.frame.f_globals
        used = [name for name in (self.names or self._globals) if name in shared and name not in self._locals]
        values = {name: shared[name] for name in sorted(used)} | dict(self.frame.f_locals)
        return {name: value for name, value in values.items() if self.covers(name)}

    def bind(self, values: dict[str, Any], deleted: list[str]) -> None:
        own = self.frame.f_locals
        for name, value in values.items():
            (own if name in self._locals or not self._is_function else self.frame.f_globals)[name] = value
        for name in deleted:
            if not self._is_function:
                own.pop(name, None)
            elif name not in self._locals:
                self.frame.f_globals.pop(name, None)
        if self._is_function and sys.version_info < (3, 13):
            # Until 3.13, `f_locals` is a copy.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.frame), ctypes.c_int(0))

    def _find_globals(self) -> set[str]:
        """The names that the function uses, itself or through the functions and classes of its module."""
        shared = self.frame.f_globals
        found: set[str] = set()
        queue = [self.frame.f_code]
        for code in queue:
            for name in _names_in(code) - found:
                found.add(name)
                queue += _code_of(shared.get(name), shared)
        return found


def _locals_of(code: types.CodeType) -> set[str]:
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    return {*code.co_varnames, *code.co_cellvars, *code.co_freevars} if is_function else set()


def _names_in(code: types.CodeType) -> set[str]:
    """The globals that it reads or writes, in nested functions too."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME"))}
    nested = [_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return names.union(*nested)


def _code_of(obj: Any, module: dict[str, Any]) -> list[types.CodeType]:
    classes = obj.__mro__ if isinstance(obj, type) else ()
    members = [obj, *(member for cls in classes for member in vars(cls).values())]
    plain = [member.fget if isinstance(member, property) else member for member in members]
    wrappers = (types.FunctionType, staticmethod, classmethod)
    functions = [inspect.unwrap(member) for member in plain if isinstance(member, wrappers)]  # type: ignore[arg-type]
    return [function.__code__ for function in functions if getattr(function, "__globals__", None) is module]
