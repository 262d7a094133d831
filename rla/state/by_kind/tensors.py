"""numpy arrays and torch tensors."""

from __future__ import annotations

from typing import Any

from rla.runtime.extras import loaded
from rla.state import arrays, chunked, code, kinds, weights
from rla.state.capture import Capture, saves
from rla.state.chunked import ChunkedArray, Layout
from rla.state.descent import Steps
from rla.state.matching import RESTORE_REMEDY
from rla.state.problems import Problem
from rla.state.restore import MISSING, Restore, or_none, restores
from rla.state.snapshot import Entry


@saves(kinds.ARRAY)
def save_array(capture: Capture, obj: Any) -> Any:
    if obj.dtype == object:
        return _save_array_of_objects(capture, obj)
    if obj.nbytes >= chunked.LARGE_BYTES and (layout := _layout_in_chunks(capture, obj)):
        return _save_array_in_chunks(capture, obj, layout)
    capture.memo[id(obj)] = shell = obj if capture.is_rehearsal else arrays.copy_array(obj)
    capture.arrays.append(obj)
    if id(obj) in capture.nodes:
        capture.contents_of(shell, obj, kinds.ARRAY)
    if not shell.flags.forc:
        capture.contents_of(shell, obj, kinds.ARRAY)["strides"] = shell.strides
    _note_if_read_only(capture, obj, shell)
    if hasattr(obj, "__dict__") and code.is_users(type(obj)):
        return _save_attributes_of_array(capture, obj, shell)
    return shell


def _note_if_read_only(capture: Capture, obj: Any, shell: Any) -> None:
    """Not in an object's own state, which may be a read-only view of what the object writes to."""
    if obj.flags.writeable:
        return
    holders = {kinds.kind_of(holder) for holder, _ in capture.stack}
    if holders.isdisjoint((kinds.STATE_DICT, kinds.HANDLED, kinds.NATIVE)):
        capture.contents_of(shell, obj, kinds.ARRAY)["is_read_only"] = True


def _layout_in_chunks(capture: Capture, obj: Any) -> Layout | None:
    """None if it stays in the pickle."""
    if capture.chunks is None or not (capture.chunks.takes_all or chunked.is_buffer(obj)):
        return None
    layout = chunked.layout_of(obj)
    return layout if layout and (chunked.is_buffer(obj) or not weights.stays_in_pickle(capture, obj)) else None


def _store_in_chunks(capture: Capture, obj: Any, layout: Layout) -> ChunkedArray:
    assert capture.chunks is not None
    shell = chunked.store(obj, layout, capture.path_if_named(obj), capture.chunks)
    capture.chunks_met += 1
    capture.contents_of(shell, obj, kinds.kind_of(obj))["is_buffer"] = chunked.is_buffer(obj)
    return shell


def _save_array_in_chunks(capture: Capture, obj: Any, layout: Layout) -> Steps:
    yield from ()  # as steps, it is counted when it is met again
    capture.memo[id(obj)] = shell = _store_in_chunks(capture, obj, layout)
    capture.arrays.append(obj)
    _note_if_read_only(capture, obj, shell)
    return shell


def _save_attributes_of_array(capture: Capture, obj: Any, shell: Any) -> Steps:
    capture.contents_of(shell, obj, kinds.ARRAY)["attributes"] = yield from capture.values(vars(obj))
    return shell


def _save_array_of_objects(capture: Capture, obj: Any) -> Steps:
    capture.memo[id(obj)] = shell = loaded("numpy").empty(obj.shape, object)
    capture.contents_of(shell, obj, kinds.ARRAY)
    flat = shell.reshape(-1)
    for position, item in enumerate((yield from capture.items(list(obj.flat)))):
        flat[position] = item
    return shell


@saves(kinds.TENSOR)
def save_tensor(capture: Capture, obj: Any) -> Steps:
    if layout := _layout_in_chunks(capture, obj):
        shell = _store_in_chunks(capture, obj, layout)
    else:
        shell = obj if capture.is_rehearsal else capture.tensors.copy(obj)
    capture.memo[id(obj)] = shell
    capture.arrays.append(obj)
    own = {name: value for name, value in kinds.own_dict(obj).items() if not name.startswith("_")}
    is_special = own or layout or obj.requires_grad or arrays.is_parameter(obj) or obj.device.type != "cpu"
    if id(obj) in capture.nodes or is_special:
        contents = capture.contents_of(shell, obj, kinds.TENSOR)
        contents |= {"device": str(obj.device), "is_lazy": arrays.is_lazy(obj)}
        contents["attributes"] = yield from capture.values(own)
        if obj.is_leaf:
            contents["requires_grad"] = obj.requires_grad
            contents["grad"] = yield obj.grad
        else:
            contents["had_graph"] = True
        if id(obj) in capture.nodes and not capture.has_first_memory(obj):
            contents["is_moved"] = True
        capture.check_hooks(obj)
    return shell


@restores(kinds.ARRAY)
def restore_array(restore: Restore, entry: Entry, live: Any) -> Steps:
    saved = entry.shell
    if saved.dtype == object:
        restore.memo[id(saved)] = made = loaded("numpy").empty(saved.shape, object) if live is MISSING else live
        items = yield from restore.items(list(saved.flat))
        for position, item in zip(loaded("numpy").ndindex(saved.shape), items, strict=True):
            made[position] = restore.choose(made[position], item)
        return made
    if live is not MISSING:
        arrays.refill_array(live, saved)
    elif "view" in entry.contents:
        live = yield from _restore_view(restore, entry)
    else:
        strides = entry.contents.get("strides")
        live = arrays.with_strides(saved, strides) if strides else chunked.whole(saved)
    if entry.contents.get("is_read_only"):
        restore.read_only.append(live)
    restore.memo[id(saved)] = live
    yield from restore.restore_attributes(live, entry)
    return live


@restores(kinds.TENSOR)
def restore_tensor(restore: Restore, entry: Entry, live: Any) -> Steps:
    saved, contents, torch = entry.shell, entry.contents, loaded("torch")
    if live is MISSING:
        live = (yield from _restore_view(restore, entry)) if "view" in contents else saved
        live = arrays.to_device(live, contents.get("device", "cpu"))
        if entry.cls[1] == "Parameter":
            live = torch.nn.Parameter(live, requires_grad=False)
        elif contents.get("had_graph") and "view" not in contents:
            live = _with_graph(restore, live)
    elif not contents["is_lazy"]:
        if contents.get("is_moved") and arrays.address_of(live) is not None:
            yield from _move_tensor(restore, entry, live)
        else:
            _refill_tensor(restore, entry, live)
    restore.memo[id(saved)] = live
    if "requires_grad" in contents and live.is_leaf and not contents["is_lazy"]:
        if live.requires_grad != contents["requires_grad"]:
            live.requires_grad_(contents["requires_grad"])
        grad = or_none((yield contents["grad"]))
        live.grad = None if grad is None else grad.to(live.device, live.dtype)
    yield from restore.restore_attributes(live, entry)
    return live


def _restore_view(restore: Restore, entry: Entry) -> Steps:
    shell, offset, strides = entry.contents["view"]
    base = yield shell
    if base is MISSING:
        return chunked.whole(entry.shell)
    is_on_disk = type(entry.shell) is ChunkedArray and entry.kind == kinds.TENSOR
    like = entry.shell.empty("meta") if is_on_disk else entry.shell
    try:
        return arrays.make_view(like, arrays.View(base, offset, strides))
    except (ValueError, TypeError, RuntimeError):
        restore.report("holds a view of an array whose layout has changed, and gets a copy", RESTORE_REMEDY)
        return chunked.whole(entry.shell)


def _with_graph(restore: Restore, tensor: Any) -> Any:
    """How it was computed is lost. Most are left over, like the last loss, so only a gradient that arrives tells."""
    what = "held a tensor whose gradient was still to be computed at the checkpoint, and that gradient is lost"
    problem = Problem(restore.path(), what, "Let a step of run.steps end with the update.")
    report = restore.report_later
    start = tensor.detach().requires_grad_()
    start.register_hook(lambda gradient: report(problem))
    with loaded("torch").enable_grad():
        return start.clone()


def _move_tensor(restore: Restore, entry: Entry, live: Any) -> Steps:
    """Training replaced its `data`. Its first memory may be another tensor's, and its present one too."""
    data = (yield from _restore_view(restore, entry)) if "view" in entry.contents else entry.shell
    live.data = arrays.copy_to(data, live.device) if data is entry.shell else data.to(live.device)


def _refill_tensor(restore: Restore, entry: Entry, live: Any) -> None:
    first, dtype = restore.matching.saved[entry.node].detail, str(entry.shell.dtype)  # type: ignore[index]
    is_recast = first is not None and first[1] != dtype
    if not is_recast and str(live.dtype) != dtype:
        restore.report(f"has the dtype {live.dtype}, but was saved with {dtype}, so it is converted", RESTORE_REMEDY)
    arrays.refill_tensor(live, entry.shell, is_recast)
