"""Expressions that a pickle evaluates when it is loaded. They name nothing of rla's, so any reader can."""

from __future__ import annotations

import collections
import operator
from typing import Any


class Call:
    """Loads as the result of the call."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def after(effects: list[Any], result: Any) -> Any:
    """Loads as `result`, once the effects have been loaded."""
    return Call(operator.getitem, (*effects, result), -1) if effects else result


def for_each(function: Any, *columns: Any) -> Call:
    """Calls the function on each row of the columns, for its effect."""
    return Call(collections.deque, Call(map, function, *columns), 0)


def evaluate(expression: Any, done: dict[int, Any]) -> Any:
    """What loading it would give, but with the objects that it refers to in the place of copies.

    `done` is the memo, which the caller may share between expressions that it keeps alive.
    """
    if type(expression) is tuple:
        return tuple(evaluate(part, done) for part in expression)
    if type(expression) is not Call:
        return expression
    if id(expression) not in done:
        done[id(expression)] = expression.function(*evaluate(expression.arguments, done))
    return done[id(expression)]
