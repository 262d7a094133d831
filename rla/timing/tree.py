"""A tree of named blocks, each thread's and task's place in it, and functions that run each call in a block."""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

from rla.errors import UsageError
from rla.timing import totals
from rla.timing.settings import Clock, reading_from_outside, settings, wall_clock
from rla.timing.totals import Place, Stats, Totals

Function = TypeVar("Function", bound=Callable[..., Any])


class Node(Stats):
    __slots__ = ("children", "latest", "name")

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.children: dict[str, Node] = {}
        #: Shows the time of a block that is still running.
        self.latest: Span | None = None

    @property
    def stats(self) -> Stats:
        return self

    def child(self, name: object) -> Node:
        text = str(name)
        return self.children.get(text) or self.children.setdefault(text, Node(text))

    def seconds_until(self, now: float | None) -> float:
        span = self.latest
        return self.total + (max(now - span.start, 0.0) if now is not None and span and span.is_open else 0.0)


class Listener(Protocol):
    def entered(self, span: Span) -> None: ...

    def left(self, span: Span, end: float) -> None: ...


class Span:
    """One pass through a block. Comes from `Tree.span`, which fills it in: an `__init__` would cost a tenth more."""

    __slots__ = ("counts", "has_jumped", "is_open", "name", "node", "outer", "parent", "seconds", "start", "tree")

    tree: Tree
    name: str
    #: The node to hang on, if not that of the enclosing block.
    parent: Node | None
    node: Node
    outer: Span
    start: float
    seconds: float
    is_open: bool
    counts: bool
    #: It, or a block around it, hangs elsewhere than it runs. Only then can a node be entered twice.
    has_jumped: bool

    def __enter__(self) -> Node:
        if self.is_open:
            raise UsageError(f"The block {self.name!r} is already open. Make a new one for each `with`.")
        tree = self.tree
        outer = tree.innermost.get()
        # Leaving only marks a span, which is cheaper than setting the variable and works from any context.
        while not outer.is_open:
            outer = outer.outer
        self.outer = outer
        parent = self.parent or outer.node
        try:
            node = parent.children[self.name]
        except KeyError:
            node = parent.child(self.name)
        self.node = node
        self.has_jumped = has_jumped = outer.has_jumped or parent is not outer.node
        self.counts = counts = not (has_jumped and outer.is_inside(node))
        now = tree.now  # `tree.now()` would be looked up as a method, the slow way
        self.start = now()
        self.is_open = True
        if counts:
            node.latest = self
        tree.innermost.set(self)
        if tree.listeners:
            for listener in tree.listeners:
                listener.entered(self)
        return node

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        self.is_open = False  # first: the sync may raise
        tree = self.tree
        now = tree.now
        end = now()
        self.seconds = seconds = end - self.start
        if self.counts:
            self.node.add(seconds)
        innermost = tree.innermost.get()
        if innermost is not self and (innermost.outer is self or self in innermost.chain()):
            tree.innermost.set(self)  # past any block that a suspended generator holds open
        if tree.listeners:
            for listener in tree.listeners:
                listener.left(self, end)

    def is_inside(self, node: Node) -> bool:
        return any(span.node is node and span.is_open for span in self.chain())

    def chain(self) -> Iterator[Span]:
        span = self
        while span.outer is not span:
            yield span
            span = span.outer


class Tree:
    """A thread starts at the root, and an asyncio task in the block that created it."""

    def __init__(self, api: str, is_hot: bool = False) -> None:
        """A hot tree calls `time.perf_counter` directly, a tenth cheaper, and misses a later patch of it."""
        self._is_hot = is_hot
        self.listeners: tuple[Listener, ...] = ()
        self._retired: Totals = {}
        self._start(None)
        totals.sources[api] = self.totals
        settings.on_change.append(self._follow_settings)

    def span(self, name: Any) -> Span:
        span = Span()
        span.tree, span.name, span.parent = self, name, None
        span.is_open = False
        return span

    def current_node(self) -> Node:
        return next((span.node for span in self.innermost.get().chain() if span.is_open), self.root)

    def reset(self, clock: Clock | None = None) -> None:
        """Starts afresh, with a clock of its own if one is given."""
        self._retired = self.totals()
        self._start(clock)

    def walk(self) -> Iterator[tuple[Place, Node]]:
        waiting: list[tuple[Place, Node]] = [((), self.root)]
        while waiting:
            place, node = waiting.pop()
            if place:
                yield place, node
            if len(place) < totals.MAX_DEPTH:
                waiting += [((*place, child.name), child) for child in reversed(list(node.children.values()))]

    def totals(self) -> Totals:
        now, result = reading_from_outside(self.clock), dict(self._retired)
        for place, node in self.walk():
            totals.add(result, place, node.count, node.seconds_until(now))
        return result

    def _start(self, clock: Clock | None) -> None:
        self._own_clock = clock
        self._choose_clock()
        base = self.span("<main>")
        base.node, base.outer, base.is_open, base.has_jumped = Node(base.name), base, True, False
        self.root = base.node
        # A new variable, so that no thread goes on in the old tree.
        self.innermost = ContextVar("rla span", default=base)

    def _choose_clock(self) -> None:
        self.clock = self._own_clock or settings.clock
        self.now = settings.synced(time.perf_counter if self._is_hot and self.clock is wall_clock else self.clock)

    def _follow_settings(self, is_new_clock: bool) -> None:
        if is_new_clock and self._own_clock is None:
            self.reset()
        self._choose_clock()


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
