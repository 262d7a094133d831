"""What the engine knows that it cannot save or restore."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rla.text import notices


class Problem(NamedTuple):
    #: As the script would write it, such as `agent.envs[0]`.
    path: str
    #: Follows the path in a sentence, such as "holds a generator, which cannot be saved".
    what: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.path!r} {self.what}. {self.remedy}"


class Refusal(Exception):
    """For a handler's `load` to raise. Its text follows the object's path."""


def describe(problems: list[Problem]) -> list[str]:
    """One text for all that have the same remedy."""
    by_remedy: dict[str, dict[str, None]] = {}
    for problem in problems:
        by_remedy.setdefault(problem.remedy, {})[f"{problem.path!r} {problem.what}"] = None
    return [f"{'; '.join(found)}. {remedy}" for remedy, found in by_remedy.items()]


_listener: contextvars.ContextVar[Callable[[str, str], None] | None] = contextvars.ContextVar("listener", default=None)


def report(what: str, remedy: str) -> None:
    """For a handler's `watch`, `save` or `load`. The engine adds the path of the object."""
    listener = _listener.get()
    if listener:
        listener(what, remedy)
    else:
        notices.warn(f"an object {what}. {remedy}")


@contextlib.contextmanager
def reporting_to(listener: Callable[[str, str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
