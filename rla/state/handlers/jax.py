"""The objects of JAX and Flax that their attributes do not describe. For arrays see `by_kind/jax_values.py`."""

from __future__ import annotations

from typing import Any

from rla.runtime.extras import require
from rla.state import jax_arrays
from rla.state.registry import HANDLE, Handler, register


def _load_ref(ref: Any, value: Any) -> None:
    ref[...] = value


def _make_device(device: jax_arrays.Device) -> Any:
    return jax_arrays.find_device(device) or require("jax").local_devices()[0]


def _show_device(device: Any) -> str:
    return f"<{device}>"


register("jax.Ref", Handler(lambda ref: ref[...], _load_ref, make=lambda value: require("jax").new_ref(value)))
register("jax.Device", Handler(jax_arrays.describe_device, make=_make_device, show=_show_device))
# It tells within which transformation an NNX object was made. A checkpoint is saved outside of any.
register("flax.nnx.tracers.TraceState", Handler(make=lambda state: require("flax.nnx.tracers").TraceState()))
register("jax.core.Tracer", HANDLE)
register("jax.stages.Compiled", HANDLE)
register("jax.stages.Lowered", HANDLE)
register("jax.stages.Traced", HANDLE)
