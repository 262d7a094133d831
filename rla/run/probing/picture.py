"""Digests of everything that a script can reach at one moment, and the differences between two such moments.

A picture is a graph, and two are compared by walking both at once. So it does not matter by which of several
paths either process first met an object.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

#: Kinds of node without members. DATA is a long container, digested as a whole.
VALUE, ARRAY, WEIGHTS, GENERATOR, DATA = "value", "array", "weights", "generator", "data"
#: A JAX array that has been deleted. Nothing can depend on it, so it differs from nothing.
DONATED = "donated"
#: Kinds with members. A CUSTOM object says itself what its state is, as with `state_dict`.
OBJECT, CUSTOM = "object", "custom"

#: Scopes of roots, beside the names of the script's functions and modules.
TRACKED, TRAINED, SAVED, GLOBAL_GENERATOR = "<tracked>", "<trained>", "<saved>", "<generator>"

#: A root as `scope:name`, then the labels of members, such as ".state" and "[0]".
Route = tuple[str, ...]


class Node(NamedTuple):
    kind: str
    #: Of the node alone, without its members.
    digest: str
    #: For the user. That of an array holds its first element.
    text: str
    #: By label, the index of each.
    members: dict[str, int]
    #: A JAX value, which `run.track` would refuse.
    is_immutable: bool = False


class Picture(NamedTuple):
    nodes: list[Node]
    roots: dict[str, int]
    #: The variables that the script will set before it reads them again.
    unread: list[str]
    #: The walk gave up before it had seen everything.
    is_cut: bool

    @classmethod
    def from_json(cls, stored: list[Any]) -> Picture:
        nodes, *rest = stored
        return cls([Node(*node) for node in nodes], *rest)

    def roots_in(self, *scopes: str) -> list[str]:
        return [root for root in self.roots if scope_of(root) in scopes]

    def index_of(self, route: Route) -> int | None:
        index = self.roots.get(route[0])
        for label in route[1:]:
            if index is None:
                break
            index = self.nodes[index].members.get(label)
        return index

    def at(self, route: Route) -> Node | None:
        index = self.index_of(route)
        return None if index is None else self.nodes[index]

    def below(self, roots: Iterable[str]) -> Iterator[Node]:
        waiting = [self.roots[root] for root in roots]
        seen = set(waiting)
        while waiting:
            node = self.nodes[waiting.pop()]
            yield node
            waiting += set(node.members.values()) - seen
            seen.update(node.members.values())


def root_key(scope: str, name: str) -> str:
    return f"{scope}:{name}"


def scope_of(root: str) -> str:
    return root.partition(":")[0]


def name_of(root: str) -> str:
    return root.partition(":")[2]


def spell(route: Route) -> str:
    """As the script would write it."""
    return name_of(route[0]) + "".join(route[1:])


def differences(one: Picture, other: Picture, *groups: Iterable[Route]) -> Iterator[Route]:
    """The shortest route to each node that differs, or that only one picture has. Earlier groups name it first."""
    seen: set[tuple[int | None, int | None]] = set()
    for starts in groups:
        waiting = deque((route, one.index_of(route), other.index_of(route)) for route in starts)
        while waiting:
            route, here, there = waiting.popleft()
            if (here, there) in seen or here is there is None:
                continue
            seen.add((here, there))
            if _is_donated(one, here) or _is_donated(other, there):
                continue
            if here is None or there is None or one.nodes[here].digest != other.nodes[there].digest:
                yield route
                continue
            ours, theirs = one.nodes[here].members, other.nodes[there].members
            waiting += (((*route, label), ours.get(label), theirs.get(label)) for label in ours | theirs)


def _is_donated(picture: Picture, index: int | None) -> bool:
    return index is not None and picture.nodes[index].kind == DONATED


def differs(one: Picture, other: Picture, route: Route) -> bool:
    return any(differences(one, other, [route]))


def routes(roots: Iterable[str]) -> list[Route]:
    return [(root,) for root in roots]
