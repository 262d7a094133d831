"""Functions, methods, closure cells and classes."""

from __future__ import annotations

import types
from typing import Any

from rla.state import code, graph, kinds, pytrees
from rla.state.capture import Capture, saves
from rla.state.descent import Steps
from rla.state.restore import MISSING, Restore, restores
from rla.state.snapshot import Entry


@saves(*kinds.CODE)
def save_code(capture: Capture, obj: Any) -> Steps:
    """The new process has its own code. Only what training changed in it is saved."""
    kind, index = kinds.kind_of(obj), capture.node_of(obj)
    is_importable = kind in (kinds.CLASS, kinds.FUNCTION) and code.is_importable(obj)
    if is_importable and pytrees.is_from_jax(obj.__module__):
        return capture.label_with_import(obj)
    if is_importable:
        capture.memo[id(obj)] = shell = obj
        if index is None:
            return shell
    elif index is not None or kind is kinds.CLASS:
        shell = capture.label(obj, kind)
    else:
        return (yield from _save_new_code(capture, obj, kind))
    contents = capture.contents_of(shell, obj, kind)
    counts = capture.stand_ins, capture.chunks_met
    if index is None:
        return shell
    attributes = graph.attributes(obj, kind)
    unchanged = capture.unchanged_names(obj, attributes)
    edges = {step[1:] or "cell_contents": child for step, child in capture.graph.nodes[index].edges}
    unchanged += [
        name for name, value in attributes.items() if capture.node_of(value) == edges.get(name, -1) in capture.unchanged
    ]
    contents["unchanged"] = unchanged
    contents["attributes"] = yield from capture.values({k: v for k, v in attributes.items() if k not in unchanged})
    if kind is not kinds.CELL:
        parts = [part for _, part in graph.members(obj) if id(part) in capture.nodes]
        changed = [part for part in parts if capture.node_of(part) not in capture.unchanged]
        contents["held"] = yield from capture.items(changed)
    capture.stand_ins, capture.chunks_met = counts
    return shell


def _save_new_code(capture: Capture, obj: Any, kind: str) -> Steps:
    shell = capture.label(obj, kind)
    contents = capture.contents_of(shell, obj, kind)
    if kind is kinds.METHOD:
        contents["parts"] = yield (obj.__func__, obj.__self__)
    elif kind is kinds.FUNCTION:
        contents["code"] = code.describe_function(obj)
        contents["cells"] = yield obj.__closure__
        contents["defaults"] = yield (obj.__defaults__, obj.__kwdefaults__)
        contents["attributes"] = yield from capture.values(vars(obj))
    else:
        contents["attributes"] = yield from capture.values(code.cell_contents(obj))
    return shell


@restores(*kinds.CODE)
def restore_code(restore: Restore, entry: Entry, live: Any) -> Steps:
    contents, is_label = entry.contents, type(entry.shell) is str
    if live is not MISSING:
        obj = live
    elif entry.kind == kinds.CLASS:
        obj = code.find_class(entry.cls)
    elif not is_label:
        obj = entry.shell
    elif entry.kind == kinds.CELL:
        obj = types.CellType()
    elif entry.node is not None:
        obj = MISSING
    else:
        obj = yield from _restore_new_code(restore, entry)
    restore.memo[id(entry.shell)] = obj
    if live is not MISSING or (entry.node is None and obj is not MISSING) or entry.kind == kinds.CELL:
        yield from restore.restore_attributes(obj, entry)
        yield from restore.items(contents.get("held", ()))
    return obj


def _restore_new_code(restore: Restore, entry: Entry) -> Steps:
    contents = entry.contents
    if entry.kind == kinds.METHOD:
        function, owner = yield contents["parts"]
        return MISSING if function is None or owner is None else types.MethodType(function, owner)
    cells = yield contents["cells"]
    if id(entry.shell) in restore.memo:  # it calls itself
        return restore.memo[id(entry.shell)]
    try:
        restore.memo[id(entry.shell)] = function = code.make_function(contents["code"], cells)
    except (ValueError, TypeError, ImportError):
        restore.report("held a function that training made, which cannot be made again", "Resume on the same Python.")
        return MISSING
    function.__defaults__, function.__kwdefaults__ = yield contents["defaults"]
    return function
