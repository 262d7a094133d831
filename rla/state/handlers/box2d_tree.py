"""Reads and writes the one thing that an emptied Box2D world remembers: the order of its tree's free nodes.

Box2D solves contacts in the order of their nodes' numbers. So in a world that is reused, as BipedalWalker's is,
an episode depends in its last bits on every episode before it. The bindings do not expose the tree. It is reached
through its address, after a check of its layout against what they do expose.
"""

from __future__ import annotations

import ctypes
from typing import Any

from rla.runtime.extras import loaded

_NODE_FIELDS = [("box", "f4", 4), ("user_data", "uintp"), ("next", "i4"), ("children", "i4", 2), ("height", "i4")]
_NO_NODE = -1


class _Tree(ctypes.Structure):
    _fields_ = (
        ("root", ctypes.c_int32),
        ("nodes", ctypes.c_void_p),
        ("count", ctypes.c_int32),
        ("capacity", ctypes.c_int32),
        ("first_free", ctypes.c_int32),
        ("path", ctypes.c_uint32),
        ("insertions", ctypes.c_int32),
    )


class _BroadPhase(ctypes.Structure):
    _fields_ = (("tree", _Tree), ("proxy_count", ctypes.c_int32))


def _tree(world: Any) -> _Tree | None:
    """None if this build of Box2D lays it out differently."""
    broad_phase = _BroadPhase.from_address(int(world.contactManager.broadPhase.this))
    tree: _Tree = broad_phase.tree
    leaves = world.proxyCount
    counts_agree = broad_phase.proxy_count == leaves and tree.count == max(2 * leaves - 1, 0)
    is_doubled = tree.capacity >= max(tree.count, 16) and tree.capacity.bit_count() == 1
    return tree if counts_agree and is_doubled and _NO_NODE <= tree.first_free < tree.capacity else None


def _nodes(tree: _Tree) -> Any:
    np = loaded("numpy")
    node = np.dtype(_NODE_FIELDS, align=True)
    return np.frombuffer((ctypes.c_char * (tree.capacity * node.itemsize)).from_address(tree.nodes), node)


def free_order(world: Any) -> tuple[int, bytes] | None:
    """The first free node and each node's successor. None unless the world is empty."""
    tree = _tree(world)
    if tree is None or tree.count:
        return None
    return tree.first_free, _nodes(tree)["next"].tobytes()


def set_free_order(world: Any, order: tuple[int, bytes]) -> None:
    """The world must be empty, and its tree no larger than the saved one."""
    np = loaded("numpy")
    tree = _tree(world)
    if tree is None or tree.count:
        return
    first, successors = order[0], np.frombuffer(order[1], np.int32)
    if not _visits_all(first, successors.tolist()):
        return
    # The tree only grows by filling up.
    filler = world.CreateStaticBody()
    while tree.capacity < len(successors):
        filler.CreateCircleFixture(radius=1)
    world.DestroyBody(filler)
    nodes = _nodes(tree)
    if len(nodes) == len(successors) and (nodes["height"] == _NO_NODE).all():
        nodes["next"] = successors
        tree.first_free = first


def _visits_all(node: int, successors: list[int]) -> bool:
    """Anything else would send Box2D outside its memory."""
    for _ in successors:
        if not 0 <= node < len(successors):
            return False
        node = successors[node]
    return node == _NO_NODE


def outline(world: Any) -> bytes:
    """The number and the bounding box of every shape."""
    np = loaded("numpy")
    tree = _tree(world)
    if tree is None:
        return b""
    nodes = _nodes(tree)
    leaves = np.flatnonzero(nodes["height"] == 0)
    return bytes(leaves.astype(np.int32).tobytes() + nodes["box"][leaves].tobytes())
