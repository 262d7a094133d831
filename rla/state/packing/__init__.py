"""The fast path for long lists and deques of small objects, such as a replay buffer of transitions.

Their items are taken apart into tables, one for each type, without a step in Python for each object. The pickle holds
the tables, and calls of the standard library, numpy and torch that put the objects together again.

Only plain data that no set-up has named is packed, and only if all that it holds is packed too. Any other item takes
the ordinary path. Where that path meets a packed object, it copies it as usual, and the record says that the copy
stands for the packed one.

Most modules here import numpy, so they are imported when the first long container is met.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections.abc import Iterator, Sequence, Set
from typing import Any

#: For a shorter container, making the tables costs more than it saves.
MIN_ITEMS = 256

#: Their pickles are short, and name no class.
PRIMITIVES = frozenset({type(None), bool, int, float, str, bytes})


def are_flat_tuples(items: Sequence[Any], classes: Set[type]) -> bool:
    """Whether all are tuples of atoms of these classes. They cannot change, so they need no copy and no table."""
    if type(items[-1]) is not tuple or not classes >= set(map(type, items[-1])):
        return False  # most other lists are spared the two passes
    fields = itertools.chain.from_iterable(items)
    return set(map(type, items)) == {tuple} and classes >= set(map(type, fields))


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """While a million objects are made, the collector would go over them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
