"""The objects of JAX and its libraries: which of them are state, and what a reader of a checkpoint finds for them.

A pytree is saved and restored like any other object, by its attributes. That keeps what `jax.tree.flatten` would
lose, such as a Variable that two modules share. Its static fields lead to objects that the set-up has made, so they
are stored as names and come back as the new process's own. Only the copy differs: it is a dict, free of classes.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from rla.runtime.extras import loaded
from rla.state import jax_compiled, kinds, registry

_PACKAGES = ("jax.", "jaxlib.", "chex.", "equinox.", "flax.", "gymnax.", "optax.")
#: Pytrees that describe a computation.
_STRUCTURES = ("optax._src.base.GradientTransformation", "flax.nnx.graphlib.GraphDef", "flax.linen.module.Module")
#: What a transformation returns. Its attributes are caches and signatures.
_WRAPPERS = ("flax.nnx.transforms.compilation.JitWrapped", "equinox._jit._JitWrapper", jax_compiled.CLASS)
#: The attributes in which a transformation keeps the functions that it was given.
_WRAPPED = ("__wrapped__", "fwd", "bwd", "jvp", "_dynamic_fun", "_static_fun")
_LAYERS = ("flax.nnx.variablelib.Param", "equinox.nn._linear.Linear", "equinox.nn._conv.Conv")
_FROZEN_DICT = "flax.core.frozen_dict.FrozenDict"
#: By class, the attribute with the dict of its items.
_MAPPINGS = {_FROZEN_DICT: "_dict", "flax.nnx.statelib.State": "_mapping"}
_BOOKKEEPING = ("__", "_pytree__", "_trace_state", "_var_metadata", "_hash")
TRAIN_STATE = "flax.training.train_state.TrainState"
VARIABLE = "flax.nnx.variablelib.Variable"


def is_from_jax(module: Any) -> bool:
    return f"{module}.".startswith(_PACKAGES)


@registry.cached_by_class
def is_library_class(cls: type) -> bool:
    """Also a subclass of one."""
    return any(name.startswith(_PACKAGES) for name in kinds.lineage(cls))


def is_jax_object(obj: Any) -> bool:
    """Its class belongs to one of these libraries, or has been registered as a pytree."""
    if not loaded("jax"):
        return False
    if is_library_class(type(obj)):
        return True
    return kinds.kind_of_class(type(obj)) in (kinds.OBJECT, kinds.NATIVE) and is_node(obj)


def is_node(obj: Any) -> bool:
    return not loaded("jax").tree_util.all_leaves([obj])


def is_stateless(obj: Any) -> bool:
    """Such as a jitted function, a mesh or a treedef. If the set-up has made it, a resume keeps its own."""
    cls = type(obj)
    if not is_library_class(cls):
        return False
    if kinds.kind_of_class(cls) is kinds.NATIVE:
        return not is_node(obj)
    return any(name in _WRAPPERS for name in kinds.lineage(cls))


def wrapped_by(obj: Any) -> dict[str, Any]:
    """What a stateless object calls, by attribute. That may lead to state, as any closure may."""
    if jax_compiled.is_compiled(obj):
        return jax_compiled.parts(obj)
    own = kinds.own_dict(obj)
    return {name: own[name] for name in _WRAPPED if name in own}


def is_structure(obj: Any) -> bool:
    """Such as an Optax transformation or a Linen module. Static fields hold these, and compare them by identity."""
    cls = type(obj)
    if not is_library_class(cls):
        return False
    return is_stateless(obj) or kinds.kind_of_class(cls) is kinds.ATOM or _has_base(cls, _STRUCTURES)


def _has_base(cls: type, names: tuple[str, ...]) -> bool:
    return any(name in names for name in kinds.lineage(cls))


def is_immutable(obj: Any) -> bool:
    """Training makes a new one at each step."""
    kind = kinds.kind_of(obj)
    if kind not in (kinds.JAX_ARRAY, kinds.OBJECT, kinds.NATIVE) or not is_jax_object(obj):
        return False
    if kind is not kinds.OBJECT or _has_base(type(obj), (_FROZEN_DICT, "equinox._module._module.Module")):
        return True
    return dataclasses.is_dataclass(obj) and type(obj).__dataclass_params__.frozen  # type: ignore[union-attr]


def saved_attributes(obj: Any) -> dict[str, Any]:
    found = kinds.attributes(obj)
    if kinds.is_instance(obj, _FROZEN_DICT):
        found["_hash"] = None  # the hash of a text differs between processes
    return found


def show(obj: Any, attributes: dict[str, Any], copies: dict[str, Any]) -> dict[Any, Any]:
    """What a reader finds in its place: its data by name."""
    lineage = kinds.lineage(type(obj))
    if VARIABLE in lineage and "_raw_value" in copies:
        return {"value": copies["_raw_value"]}
    for name in lineage:
        if isinstance(items := copies.get(_MAPPINGS.get(name, "")), dict):
            return items
    return {name: copies[name] for name, value in attributes.items() if is_data(obj, name, value)}


def is_data(obj: Any, name: str, value: Any) -> bool:
    """For one of its attributes."""
    return not is_code(value) and is_data_field(obj, name)


def is_data_field(obj: Any, name: str) -> bool:
    return not (name in static_fields(type(obj)) or name.startswith(_BOOKKEEPING))


def is_code(obj: Any) -> bool:
    """Or like code, in that it has nothing for a reader."""
    return kinds.kind_of(obj) in (kinds.HANDLE, *kinds.CODE) or is_structure(obj)


def is_abstract(obj: Any) -> bool:
    """What `jax.eval_shape` gives in the place of an array."""
    return kinds.is_instance(obj, "jax.ShapeDtypeStruct")


def leaves(obj: Any) -> list[Any]:
    return list(loaded("jax").tree.leaves(obj))


def weights_of(obj: Any) -> list[Any]:
    """The arrays that this holder marks as trained, if any."""
    if not is_library_class(type(obj)):
        return []
    if kinds.is_instance(obj, TRAIN_STATE):
        return leaves(obj.params)
    return leaves(obj) if _has_base(type(obj), _LAYERS) else []


@registry.cached_by_class
def static_fields(cls: type) -> frozenset[str]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return frozenset(f.name for f in fields if f.metadata.get("static") or not f.metadata.get("pytree_node", True))
