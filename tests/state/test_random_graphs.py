"""Random graphs with aliases and cycles, changed at random. A resume gives the same graph, down to who is who."""

import collections
import dataclasses
import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rla.checkpoints import pickles
from rla.state.tracker import Restorer, Tracker

Pair = collections.namedtuple("Pair", "left right")
FIELDS = ("a", "b", "c")


class Box:
    pass


class Slotted:
    __slots__ = FIELDS


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: object = None


class Stack(list):
    pass


def make_closure():
    held = None
    return lambda: held


MAKERS = [
    list,
    dict,
    Box,
    Slotted,
    Frozen,
    Stack,
    SimpleNamespace,
    collections.OrderedDict,
    make_closure,
    lambda: collections.deque(maxlen=3),
    lambda: collections.defaultdict(list),
    lambda: np.zeros(3),
    lambda: np.empty(2, object),
    lambda: torch.zeros(3),
    lambda: torch.nn.Linear(1, 1),
    lambda: np.random.default_rng(0),
    lambda: random.Random(0),
]


def is_function(obj):
    return hasattr(obj, "__closure__")


def is_data(obj):
    return isinstance(obj, torch.Tensor) or (isinstance(obj, np.ndarray) and obj.dtype != object)


def children(obj):
    """(label, member) pairs, found without the engine."""
    if isinstance(obj, dict):
        return [("item", half) for pair in obj.items() for half in pair]
    if isinstance(obj, list | tuple | collections.deque) or (isinstance(obj, np.ndarray) and not is_data(obj)):
        return list(enumerate(obj))
    if is_function(obj):
        return [("cell", obj.__closure__[0].cell_contents)]
    names = (*FIELDS, "weight")
    return [(name, getattr(obj, name)) for name in names if hasattr(obj, name)]


def reachable(roots):
    found, seen = list(roots), set(map(id, roots))
    for obj in found:
        for _, child in children(obj):
            if not isinstance(child, int | str | None) and id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def describe(roots):
    """Equal only for graphs with the same contents and the same sharing. Tuples have no identity."""
    objects = [obj for obj in reachable(roots) if not isinstance(obj, tuple)]
    numbers = {id(obj): number for number, obj in enumerate(objects)}

    def refer(obj):
        if isinstance(obj, tuple):
            return type(obj).__name__, [refer(item) for item in obj]
        return ("object", numbers[id(obj)]) if id(obj) in numbers else obj

    def own(obj):
        if isinstance(obj, np.random.Generator):
            return obj.bit_generator.state
        if isinstance(obj, random.Random):
            return hash(obj.getstate()[1])
        return obj.tolist() if is_data(obj) else None

    return [(type(obj).__name__, own(obj), [(at, refer(child)) for at, child in children(obj)]) for obj in objects]


def pick_value(draws, objects):
    choice = draws.random()
    if choice < 0.15:
        return draws.choice([None, 1, "text"])
    if choice < 0.25:
        return draws.choice([tuple, lambda items: Pair(*items)])([draws.choice(objects), draws.choice(MAKERS)()])
    return draws.choice(objects) if choice < 0.55 else draws.choice(MAKERS)()


def change(draws, roots):
    """One random change, anywhere in what the roots reach."""
    objects = [obj for obj in reachable(roots) if not isinstance(obj, tuple)]
    obj, value = draws.choice(objects), pick_value(draws, objects)
    removes, field = draws.random() < 0.2, draws.choice(FIELDS)
    if isinstance(obj, dict):
        keys = [key for key in objects if type(key) in (Box, Slotted, torch.nn.Linear)]
        key = draws.choice([field, 0, ("x", 1), *keys[:3]])
        obj.pop(key, None) if removes else obj.update([(key, value)])
    elif isinstance(obj, list | collections.deque):
        obj.pop() if removes and obj else obj.append(value)
        obj.reverse()
    elif is_data(obj):
        with torch.no_grad():
            obj += 1
    elif isinstance(obj, np.ndarray):
        obj[draws.randrange(2)] = value
    elif isinstance(obj, np.random.Generator | random.Random):
        obj.random()
    elif is_function(obj):
        obj.__closure__[0].cell_contents = value
    elif removes and hasattr(obj, field) and (isinstance(obj, Slotted) or field in vars(obj)):
        object.__delattr__(obj, field)
    else:
        object.__setattr__(obj, field, value)


def set_up(seed, size):
    """The tracked objects, and those within them that the script has other names for."""
    draws, tracked = random.Random(seed), {"first": Box(), "second": [], "third": {}}
    torch.manual_seed(0)
    for _ in range(size):
        change(draws, list(tracked.values()))
    inner = [obj for obj in reachable(list(tracked.values()))[3:] if not isinstance(obj, tuple)]
    return tracked, [*tracked.values(), *(obj for obj in inner if draws.random() < 0.5)]


def train(known, seed, changes):
    draws = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(changes):
        change(draws, known)


def through_a_file(snapshot):
    with tempfile.TemporaryDirectory() as folder:
        pickles.write_torch(snapshot, Path(folder, "saved"))
        return pickles.read_torch(Path(folder, "saved.pt"), pickles.TO_RESTORE)


@given(seed=st.integers(0, 2**32), size=st.integers(0, 80), changes=st.integers(1, 60), is_one_by_one=st.booleans())
def test_a_random_graph_comes_back_with_its_aliases_and_cycles(seed, size, changes, is_one_by_one):
    expected = saved = None
    for start in range(3):
        tracked, known = set_up(seed, size)
        tracker = Tracker()
        restorer = saved and Restorer(tracker, saved, "saved")
        for objects in [{name: obj} for name, obj in tracked.items()] if is_one_by_one else [tracked]:
            tracker.add(objects)
            if restorer:
                restorer.restore(objects)
        if restorer:
            assert restorer.finish() == []
            assert describe(known) == expected
        train(known, start, changes)
        expected, snapshot = describe(known), tracker.capture()
        assert snapshot.problems == []
        assert describe(known) == expected
        train(known, seed, 5)  # the snapshot is a copy
        saved = through_a_file(snapshot)
