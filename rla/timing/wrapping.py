"""Runs each call of a function inside a block."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", None) or type(function).__name__)


def wrapped_in(block: Callable[[], AbstractContextManager[object]], function: Function) -> Function:
    """A coroutine is timed until it finishes, not until it is created."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with block():
            return function(*args, **kwargs)

    async def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        with block():
            return await function(*args, **kwargs)

    return cast(Function, functools.wraps(function)(call_and_wait if inspect.iscoroutinefunction(function) else call))
