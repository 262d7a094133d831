"""The three ways to mark a region: a block, a function, an iterator."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, overload

from rla.timing.settings import settings
from rla.timing.tree import Function, Span, Tree, name_of, wrapped_in

Item = TypeVar("Item")

tree = Tree("profiler", is_hot=True)


class Region(Span):
    """A `with` block, or a decorator."""

    __slots__ = ()

    def __call__(self, function: Function) -> Function:
        return wrapped_in(lambda: region(self.name, self.parent is not None), function)


class _Untimed(contextlib.nullcontext[None]):
    def __call__(self, function: Function) -> Function:
        return function


_UNTIMED = _Untimed()


class Fetch(Span):
    """Waiting for an iterator's next item. It does not count if there is none."""

    __slots__ = ()


def region(name: str | None = None, asglobal: bool = False) -> Region | _Untimed:
    """Times a `with` block, below the enclosing region or with `asglobal` below the root."""
    if not settings.is_on:
        return _UNTIMED
    # `tree.span`, without the call.
    span = Region()
    span.is_open = False
    span.tree = tree
    span.name = _call_site() if name is None else name
    span.parent = tree.root if asglobal else None
    return span


@overload
def func(name: Function) -> Function: ...
@overload
def func(name: str | None = None, asglobal: bool = False) -> Callable[[Function], Function]: ...
def func(name: Any = None, asglobal: bool = False) -> Any:
    """A decorator: each call is the region `name()`."""
    if callable(name):
        return func()(name)

    def decorate(function: Function) -> Function:
        label = f"{name_of(function) if name is None else name}()"
        return wrapped_in(lambda: region(label, asglobal), function)

    return decorate


def iter_proxy(iterable: Iterable[Item], name: str | None = None, asglobal: bool = False) -> Iterator[Item]:
    """Yields the same items, and times the fetching of each."""
    if not settings.is_on:
        return iter(iterable)
    return _fetching(iterable, _call_site() if name is None else name, asglobal)


def _fetching(iterable: Iterable[Item], name: str, asglobal: bool) -> Iterator[Item]:
    items, root = iter(iterable), tree.root
    parent = root if asglobal else tree.current_node()
    while settings.is_on:
        if root is not tree.root:
            parent = root = tree.root
        fetch = Fetch()
        fetch.tree, fetch.name, fetch.parent, fetch.is_open = tree, name, parent, False
        with fetch:
            try:
                item = next(items)
            except StopIteration:
                fetch.counts = False
                tree.now()  # region-profiler's third reading, so that a counting clock gives the same table
                return
        yield item
    yield from items


def _call_site() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_code.co_name}() <{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}>"
