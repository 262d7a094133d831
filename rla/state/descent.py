"""Recursion without Python's stack, so that a graph can be of any depth."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Generator
from typing import Any

#: A function in which `copy = yield child` stands for a recursive call.
Steps = Generator[Any, Any, Any]


def as_result(obj: Any) -> Any:
    """For `start` to return an object of the script's, which may be a generator and would then be run as steps."""
    return _returning(obj) if type(obj) is types.GeneratorType else obj


def _returning(obj: Any) -> Steps:
    yield from ()
    return obj


class Descent:
    def __init__(self) -> None:
        #: The objects on the way to the current one, each with its steps.
        self.stack: list[tuple[Any, Steps]] = []
        self.deepest = 0

    def start(self, obj: Any) -> Any:
        """Returns the result for `obj`, or the steps that lead to it."""
        raise NotImplementedError

    def run(self, obj: Any, steps: Steps) -> None:
        """Takes steps for `obj` that were put off until after its descent."""
        self.stack.append((obj, steps))
        result = None
        with contextlib.suppress(StopIteration):
            while True:
                result = self.descend(steps.send(result))
        self.stack.pop()

    def descend(self, obj: Any) -> Any:
        """An exception leaves the stack as it was, to tell where it happened."""
        stack, start, generator = self.stack, self.start, types.GeneratorType
        floor = len(stack)
        while True:
            result = start(obj)
            if type(result) is generator:
                stack.append((obj, result))
                result = None
                if len(stack) > self.deepest:
                    self.deepest = len(stack)
            while len(stack) > floor:
                try:
                    obj = stack[-1][1].send(result)
                    break
                except StopIteration as stop:
                    result = stop.value
                    stack.pop()
            else:
                return result
