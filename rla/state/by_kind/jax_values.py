"""JAX arrays and keys. They cannot be refilled, so whatever holds one gets a new one."""

from __future__ import annotations

from typing import Any

from rla.runtime.extras import loaded
from rla.state import chunked, jax_arrays, kinds, weights
from rla.state.capture import Capture, saves
from rla.state.descent import Steps
from rla.state.problems import Problem, reporting_to
from rla.state.restore import MISSING, Restore, restores
from rla.state.snapshot import Entry


@saves(kinds.JAX_ARRAY)
def save_jax_array(capture: Capture, obj: Any) -> Steps:
    capture.jax_arrays_met += 1
    if obj.is_deleted():  # it was donated, so the script cannot use it again
        return capture.label(obj, kinds.HANDLE)
    if not obj.is_fully_addressable:
        problem = Problem(capture.path(obj), jax_arrays.SPANS_PROCESSES, jax_arrays.SPANS_PROCESSES_REMEDY)
        capture.refusals.append((capture.name, problem))
    if capture.is_rehearsal or not obj.is_fully_addressable:
        return capture.label(obj, kinds.HANDLE)
    capture.memo[id(obj)] = shell = _copy(capture, obj)
    capture.stand_ins += 1
    contents = capture.contents_of(shell, obj, kinds.JAX_ARRAY)
    contents |= jax_arrays.describe(obj)
    if not isinstance(contents.get("key_impl", ""), str):  # the script has defined it
        contents["key_impl"] = yield contents["key_impl"]
        contents["key_dtype"] = str(obj.dtype)
    return shell


def _copy(capture: Capture, obj: Any) -> Any:
    sink = capture.chunks
    if sink and sink.takes_all and obj.nbytes >= chunked.LARGE_BYTES and not weights.is_jax_weight(capture, obj):
        view = jax_arrays.view_on_host(obj)
        if layout := chunked.layout_of(view):
            capture.chunks_met += 1
            return chunked.store(view, layout, capture.path(obj), sink)
    return jax_arrays.copy_to_host(obj)


@restores(kinds.JAX_ARRAY)
def restore_jax_array(restore: Restore, entry: Entry, live: Any) -> Steps:
    shell, description = entry.shell, dict(entry.contents)
    if dtype := description.pop("key_dtype", None):
        # To `jit`, a copy of the set-up's implementation is another one.
        own = next((key for key in filter(jax_arrays.is_array, restore.live.values()) if str(key.dtype) == dtype), None)
        description["key_impl"] = (yield description["key_impl"]) if own is None else loaded("jax").random.key_impl(own)
    # Not `load`, which would keep a copy on the host.
    host = shell.read() if type(shell) is chunked.ChunkedArray else shell
    if live is MISSING or not jax_arrays.is_same(live, host, description):
        with reporting_to(restore.report_once):
            live = jax_arrays.make(host, description, restore.own_meshes() if "mesh" in description else ())
    restore.memo[id(shell)] = live
    return live
