"""JAX arrays and keys as numpy arrays, each with a description of all else that decides which program `jit` runs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterable
from typing import Any

from rla.runtime.extras import loaded, require
from rla.state import kinds
from rla.state.problems import Refusal, report

SPANS_PROCESSES = "is a JAX array that spans several processes, which cannot be saved"
SPANS_PROCESSES_REMEDY = "Save a numpy copy instead, from jax.experimental.multihost_utils.process_allgather."

_DEVICES_REMEDY = "Results may differ in their last digits. For an exact resume, use the same devices."

#: A platform and an id.
Device = tuple[str, int]
#: Only plain data, so that any version of JAX can read it.
Description = dict[str, Any]


def is_array(obj: Any) -> bool:
    return kinds.kind_of_class(type(obj)) is kinds.JAX_ARRAY


def is_key(array: Any) -> bool:
    jax = loaded("jax")
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def data_of(array: Any) -> Any:
    """The bits of a typed key, and any other array itself."""
    return loaded("jax").random.key_data(array) if is_key(array) else array


def view_on_host(array: Any) -> Any:
    """On the CPU it is the array's own memory, which cannot be donated while the view exists."""
    return loaded("numpy").asarray(data_of(array))


def copy_to_host(array: Any) -> Any:
    return loaded("numpy").array(data_of(array))


def wait_for_callbacks() -> None:
    """A jitted call may return while its `io_callback` is still changing objects on the host."""
    if jax := loaded("jax"):
        with contextlib.suppress(Exception):  # that of a failed callback, which the script may have caught
            jax.effects_barrier()


def describe(array: Any) -> Description:
    jax, data = loaded("jax"), data_of(array)
    sharding = data.sharding
    found = {"weak_type": data.weak_type, "committed": data.committed, "memory_kind": sharding.memory_kind}
    found["x64"] = jax.config.jax_enable_x64
    if is_key(array):
        found["key_impl"] = jax.random.key_impl(array)
    if isinstance(sharding, jax.sharding.NamedSharding):
        found["mesh"] = describe_mesh(sharding.mesh)
        found["device_count"] = jax.device_count()
        found["spec"] = tuple(sharding.spec)
    else:
        found["devices"] = tuple(sorted(map(describe_device, sharding.device_set)))
    return found


def describe_device(device: Any) -> Device:
    return device.platform, device.id


def describe_mesh(mesh: Any) -> tuple[Any, ...]:
    """The names of its axes, their sizes, their types, and its devices."""
    types = tuple(axis_type.name for axis_type in mesh.axis_types)
    return mesh.axis_names, mesh.devices.shape, types, tuple(map(describe_device, mesh.devices.flat))


def find_device(device: Device) -> Any:
    """None if this process lacks it."""
    platform, number = device
    try:
        return next((found for found in require("jax").local_devices(backend=platform) if found.id == number), None)
    except RuntimeError:  # no such platform
        return None


def meshes_in(objects: Iterable[Any]) -> set[Any]:
    jax = require("jax")
    shardings = [obj.sharding if is_array(obj) and not obj.is_deleted() else obj for obj in objects]
    meshes = [obj.mesh if type(obj) is jax.sharding.NamedSharding else obj for obj in shardings]
    return {mesh for mesh in meshes if type(mesh) is jax.sharding.Mesh}


def is_same(array: Any, host: Any, description: Description) -> bool:
    if array.is_deleted() or describe(array) != description:
        return False
    own = view_on_host(array)
    if (own.shape, own.dtype) != (host.shape, host.dtype):
        return False
    # As bits, since NaN differs from itself and -0.0 equals 0.0.
    return bool(loaded("numpy").array_equal(own.ravel().view("uint8"), host.ravel().view("uint8")))


def make(host: Any, description: Description, own_meshes: Collection[Any] = ()) -> Any:
    """A new array with memory of its own. It compiles nothing. `own_meshes` are those that the set-up has made."""
    jax = require("jax")
    if description["x64"] != jax.config.jax_enable_x64:
        was = "on" if description["x64"] else "off"
        report(f"was saved with jax_enable_x64 {was}, and keeps its dtype", f"For an exact resume, turn that {was}.")
    sharding = _find_sharding(host.shape, description, own_meshes)
    with contextlib.ExitStack() as stack:
        if jax.dtypes.canonicalize_dtype(host.dtype) != host.dtype:
            stack.enter_context(jax.enable_x64(True))
        if sharding is not None and not description["committed"] and len(sharding.device_set) == 1:
            stack.enter_context(jax.default_device(*sharding.device_set))
            sharding = None
        array = jax.device_put(host, sharding)
        if description["weak_type"]:
            # As JAX's own unpickling does. No public function makes a weak array without compiling.
            array.aval = array.aval.update(weak_type=True)
        is_own = len(array.devices()) == 1 and array.unsafe_buffer_pointer() != host.ctypes.data
        if array.weak_type or not is_own:
            array = with_own_memory(array)
    return jax.random.wrap_key_data(array, impl=description["key_impl"]) if "key_impl" in description else array


def with_own_memory(array: Any) -> Any:
    """On the CPU, JAX may borrow a numpy array's memory. And `jit` sees a changed weak type only in a copy."""
    is_on_cpu = any(device.platform == "cpu" for device in array.devices())
    return loaded("jax").device_put(array, may_alias=False) if is_on_cpu or array.weak_type else array


def _find_sharding(shape: tuple[int, ...], description: Description, own_meshes: Collection[Any]) -> Any:
    """None for the default device."""
    jax = loaded("jax")
    if "mesh" in description:
        return _find_named_sharding(shape, description, own_meshes)
    first, *others = description["devices"]
    device = find_device(first)
    if others:
        what = f"was spread over {len(others) + 1} devices without a mesh, and is now on the default device"
        report(what, "Shard it with a NamedSharding.")
    elif device is None:
        report(f"was on {first[0]}:{first[1]}, which this start lacks, and is on the default device", _DEVICES_REMEDY)
    else:
        return jax.sharding.SingleDeviceSharding(device, memory_kind=description["memory_kind"])
    return None


def _find_named_sharding(shape: tuple[int, ...], description: Description, own_meshes: Collection[Any]) -> Any:
    jax, saved = loaded("jax"), description["mesh"]
    mesh = _find_mesh(saved, own_meshes, has_other_devices=description["device_count"] != jax.device_count())
    was = f"was sharded over {_in_words(saved)}"
    if mesh is None:
        report(f"{was}, which this start lacks, and is on the default device", _DEVICES_REMEDY)
        return None
    spec = jax.sharding.PartitionSpec(*description["spec"])
    if describe_mesh(mesh) == saved:
        return jax.sharding.NamedSharding(mesh, spec, memory_kind=description["memory_kind"])
    sharding, now = jax.sharding.NamedSharding(mesh, spec), _in_words(describe_mesh(mesh))
    try:
        sharding.shard_shape(shape)
    except ValueError:
        raise Refusal(f"{was}, and its shape {shape} does not divide over {now}. Use the same devices.") from None
    report(f"{was}, and is now over {now}", _DEVICES_REMEDY)
    return sharding


def _find_mesh(saved: tuple[Any, ...], own_meshes: Collection[Any], has_other_devices: bool) -> Any:
    """The script's functions expect the mesh that its set-up has made, over whichever devices it has now."""
    jax = loaded("jax")
    names, sizes, types, devices = saved
    alike = [mesh for mesh in own_meshes if mesh.axis_names == names]
    if len(alike) == 1 and has_other_devices:
        return alike[0]
    found = list(map(find_device, devices))
    if None in found:
        return None
    grid = loaded("numpy").array(found, object).reshape(sizes)
    return jax.sharding.Mesh(grid, names, axis_types=tuple(jax.sharding.AxisType[name] for name in types))


def _in_words(mesh: tuple[Any, ...]) -> str:
    names, sizes, _, devices = mesh
    count = math.prod(sizes)
    return f"{count} {devices[0][0]} device{'' if count == 1 else 's'} as {dict(zip(names, sizes, strict=True))}"
