"""Which code is the script's own, and the variables that it has just now."""

from __future__ import annotations

import dis
import functools
import os
import sys
from collections.abc import Iterator
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

from rla.run.probing.picture import root_key
from rla.state.code import is_installed

_FRAMEWORKS = {"rla", "RLA", "stable_baselines3", "sb3_contrib", "lightning", "pytorch_lightning", "keras"}
_LAST_INSTRUCTIONS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_PLAIN_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD_NO_INTERRUPT")


class Script:
    """Made where the run starts: the package that starts it is the script's, even if it is installed."""

    def __init__(self) -> None:
        callers = (_package(frame.f_globals.get("__name__")) for frame, _ in walk_stack(sys._getframe()))
        self._package = next((package for package in callers if package not in _FRAMEWORKS), "__main__")

    def owns(self, module_name: Any) -> bool:
        package = _package(module_name)
        if package in ("__main__", self._package):
            return True
        file = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
        if not isinstance(file, str) or package in _FRAMEWORKS or not os.path.isabs(file):
            return False
        return not is_installed(module_name)

    def variables(self) -> tuple[dict[str, Any], list[str]]:
        """The variables by root, and those of them that will be set before they are read."""
        found: dict[str, Any] = {}
        unread: list[str] = []
        for frame in self._frames():
            is_module = frame.f_locals is frame.f_globals
            if is_module and frame.f_globals["__name__"] != "__main__":
                continue
            scope = "" if is_module else f"{frame.f_code.co_name}()"
            values = {name: value for name, value in _public(frame.f_locals) if root_key(scope, name) not in found}
            found |= {root_key(scope, name): value for name, value in values.items()}
            unread += [root_key(scope, name) for name in values if not may_be_read(frame, name)]
        for module_name, module in list(sys.modules.items()):
            is_main = module is sys.modules["__main__"]
            if self.owns(module_name):
                prefix = "" if is_main else f"{module_name}."
                found |= {root_key("", prefix + name): value for name, value in _public(vars(module))}
        return found, unread

    def _frames(self) -> list[FrameType]:
        return [frame for frame, _ in walk_stack(sys._getframe()) if self.owns(frame.f_globals.get("__name__"))]


def is_within_adapter() -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(sys._getframe()))
    return next((name for name in modules if not name.startswith("rla.run.")), "").startswith("rla.integrations.")


def _package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def _public(variables: Any) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in list(variables.items()) if not str(name).startswith("__"))


def may_be_read(frame: FrameType, name: str) -> bool:
    """Whether some way through the frame's code, from where it stands, reads the variable before it sets it."""
    code = frame.f_code
    if name in (*code.co_cellvars, *code.co_freevars) or name in _used_by_inner_code(code):
        return True
    instructions, places = _instructions(code)
    waiting = [max(index for offset, index in places.items() if offset <= frame.f_lasti) + 1]
    seen = set()
    while waiting:
        index = waiting.pop()
        if index in seen or index >= len(instructions):
            continue
        seen.add(index)
        instruction = instructions[index]
        if name in _variables_of(instruction):
            if "LOAD" in instruction.opname:
                return True
            continue
        if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
            waiting.append(places[instruction.argval])
        if instruction.opname not in (*_LAST_INSTRUCTIONS, *_PLAIN_JUMPS):
            waiting.append(index + 1)
    return False


@functools.cache
def _instructions(code: CodeType) -> tuple[list[dis.Instruction], dict[int, int]]:
    """With the index of each by its offset."""
    instructions = list(dis.get_instructions(code))
    return instructions, {instruction.offset: index for index, instruction in enumerate(instructions)}


@functools.cache
def _used_by_inner_code(code: CodeType) -> set[str]:
    """The globals that a module's functions and classes read."""
    names: set[str] = set()
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            loads = (one for one in dis.get_instructions(inner) if one.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
            names |= {load.argval for load in loads} | _used_by_inner_code(inner)
    return names


def _variables_of(instruction: dis.Instruction) -> tuple[Any, ...]:
    if instruction.opcode not in dis.haslocal and not instruction.opname.endswith(("_NAME", "_GLOBAL")):
        return ()
    # Newer Pythons join two instructions into one.
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
