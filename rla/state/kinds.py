"""Sorts objects by how their state is reached. The names of the kinds are stored in checkpoints."""

from __future__ import annotations

import array
import collections
import enum
import types
from typing import Any

from rla.state import code, registry

ATOM = "atom"  # immutable, and holds no other object
HANDLE = "handle"  # belongs to the process
TUPLE = "tuple"
LIST = "list"
DICT = "dict"
SET = "set"
ARRAY = "array"
TENSOR = "tensor"
JAX_ARRAY = "jax_array"  # also a typed key
OBJECT = "object"  # its attributes are its state
STATE_DICT = "state_dict"
HANDLED = "handled"  # has a registered handler
MODULE = "module"
COMPILED = "compiled"  # what torch.compile puts around a module
OPTIMIZER = "optimizer"
FUNCTION = "function"
METHOD = "method"
CELL = "cell"
CLASS = "class"
NATIVE = "native"  # only its pickle shows its state

CODE = frozenset({FUNCTION, METHOD, CELL, CLASS})
CONTAINERS = frozenset({TUPLE, LIST, DICT, SET})

LOADER_ITERATOR = "torch.utils.data.dataloader._BaseDataLoaderIter"
PICKLE_HOOKS = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__new__", "__getnewargs__")
#: With these, an instance that is only a copy could not be unpickled, or would close what the original uses.
UNSAFE_IN_A_COPY = ("__del__", "__getattr__", "__getattribute__")

#: Grows as types are met, so that a whole container can be tested in one call.
ATOMS: set[type] = {type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)}


def _names(text: str, suffix: str = "") -> tuple[str, ...]:
    return tuple(name + suffix for name in text.split())


_ATOM_CLASSES = _names("""
    datetime.date datetime.time datetime.timedelta datetime.timezone decimal.Decimal fractions.Fraction
    pathlib.PurePath pathlib._local.PurePath re.Pattern uuid.UUID
    numpy.number numpy.bool numpy.bool_ numpy.character numpy.datetime64 numpy.dtype
    torch.dtype torch.device torch.Size torch.layout torch.memory_format
""")
_HANDLE_PACKAGES = _names(
    """
    __future__ _asyncio _contextvars _csv _frozen_importlib _frozen_importlib_external _socket _thread _weakrefset
    asyncio concurrent contextvars csv logging multiprocessing select selectors socket sqlite3 ssl subprocess
    tempfile threading
    IPython ipykernel ipywidgets _pytest glfw imageio loguru matplotlib pygame pyglet rich tqdm
    aim clearml comet_ml mlflow neptune stable_baselines3.common.logger tensorboard tensorboardX trackio wandb
    torch._C._distributed_c10d torch._dynamo torch.cuda.graphs torch.cuda.streams torch.distributed.device_mesh
    torch._ops h5py lmdb netCDF4 tables zarr
    torch.distributed.distributed_c10d torch.profiler torch.utils.hooks torch.utils.tensorboard
    """,
    suffix=".",
)
_HANDLE_CLASSES = _names("""
    builtins.code builtins.frame builtins.module builtins.property builtins.PyCapsule builtins.traceback
    _io._IOBase argparse._ActionsContainer argparse.Action os._Environ functools._lru_cache_wrapper
    contextlib._BaseExitStack contextlib._GeneratorContextManagerBase cv2.VideoWriter
    weakref.finalize weakref.WeakValueDictionary
    builtins.dict_keys builtins.dict_values builtins.dict_items builtins.memoryview
    ctypes.CDLL _ctypes.CFuncPtr torch.jit.torch.jit.ScriptFunction
    re.Match _struct.Struct builtins.Struct _lsprof.Profiler torch.finfo torch.iinfo
    _abc._abc_data builtins.classmethod builtins.getset_descriptor builtins.member_descriptor builtins.staticmethod
""")
#: Their objects are values, of whose insides only their own pickle knows the rules.
VALUE_PACKAGES = _names("jax jaxlib pandas PIL polars pyarrow scipy.sparse tensorflow typing", suffix=".")
_ENVIRONMENTS = _names("""
    gymnasium.core.Env gymnasium.vector.vector_env.VectorEnv gym.core.Env dm_env._environment.Environment
    stable_baselines3.common.vec_env.base_vec_env.VecEnv pettingzoo.utils.env.AECEnv pettingzoo.utils.env.ParallelEnv
""")
_BY_BASE = {
    "builtins.tuple": TUPLE,
    "builtins.frozenset": TUPLE,
    "builtins.list": LIST,
    "builtins.bytearray": LIST,
    "array.array": LIST,
    "collections.deque": LIST,
    "builtins.dict": DICT,
    "builtins.set": SET,
}
_BY_CLASS = {
    "builtins.function": FUNCTION,
    "builtins.method": METHOD,
    "builtins.cell": CELL,
    "builtins.type": CLASS,
    "numpy.ndarray": ARRAY,
    LOADER_ITERATOR: NATIVE,  # it refuses to be pickled
    "torch.Tensor": TENSOR,
    "torch._dynamo.eval_frame.OptimizedModule": COMPILED,
    "torch.nn.modules.module.Module": MODULE,
    "torch.optim.optimizer.Optimizer": OPTIMIZER,
}
_BASES = (collections.OrderedDict, dict, collections.deque, list, bytearray, array.array, set, frozenset, tuple)
_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_HEAP_TYPE = 1 << 9


def kind_of(obj: Any) -> str:
    cls = type(obj)
    kind = kind_of_class(cls)
    if kind is OBJECT:
        own = own_dict(obj)
        if "load_state_dict" in own and "state_dict" in own:
            return STATE_DICT
        if has_own(cls, "__reduce__", "__reduce_ex__") and NATIVE in map(kind_of_class, map(type, own.values())):
            return NATIVE
    elif kind in (DICT, ARRAY, NATIVE) and _is_handle_instance(obj, kind):
        return HANDLE
    return kind


def _is_handle_instance(obj: Any, kind: str) -> bool:
    if kind is DICT:
        return type(obj) is dict and "__builtins__" in obj  # a module's globals
    if kind is ARRAY:
        return getattr(obj, "mode", None) == "r"  # a data set that is mapped from its file
    if type(obj) is types.GeneratorType:
        return obj.gi_frame is not None and _is_handle_package(obj.gi_frame.f_globals)
    return False


@registry.cached_by_class
def kind_of_class(cls: type) -> str:
    if cls in ATOMS:
        return ATOM
    if handler := registry.handler_for(cls):
        return HANDLE if handler is registry.HANDLE else HANDLED
    names = lineage(cls)
    if (issubclass(cls, enum.Enum) or any(name in _ATOM_CLASSES for name in names)) and code.is_importable(cls):
        ATOMS.add(cls)
        return ATOM
    if kind := next((_BY_CLASS[name] for name in names if name in _BY_CLASS), None):
        return kind
    if is_jax_array_class(cls.__module__, cls.__qualname__):
        return JAX_ARRAY
    is_ours = names[0].startswith("rla.") and cls.__name__ != "Histogram"
    if is_ours or any(name in _HANDLE_CLASSES or name.startswith(_HANDLE_PACKAGES) for name in names):
        return HANDLE
    has_state_dict = all(callable(getattr(cls, name, None)) for name in ("state_dict", "load_state_dict"))
    # That of a TensorDict refuses other keys than it has.
    if has_state_dict and not any(name.startswith("tensordict.") for name in names):
        return STATE_DICT
    if issubclass(cls, enum.Enum) or names[0].startswith(VALUE_PACKAGES) or hasattr(cls, "n_sequence_fields"):
        return NATIVE
    if kind := next((_BY_BASE[name] for name in names if name in _BY_BASE), None):
        return kind
    return OBJECT if is_pure_python(cls) else NATIVE


def is_jax_array_class(module: str, name: str) -> bool:
    """Their modules are private, and move between releases."""
    return module.startswith(("jax.", "jaxlib.")) and name in ("ArrayImpl", "PRNGKeyArray")


@registry.cached_by_class
def lineage(cls: type) -> tuple[str, ...]:
    """The dotted names of the class and its bases, which tell what it is without importing anything."""
    return tuple(f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__)


def is_environment(obj: Any) -> bool:
    return is_environment_class(type(obj))


@registry.cached_by_class
def is_environment_class(cls: type) -> bool:
    return any(name in _ENVIRONMENTS for name in lineage(cls))


def is_constant(obj: Any) -> bool:
    """An atom, or a flat tuple of atoms."""
    cls = type(obj)
    return cls in ATOMS or (cls is tuple and ATOMS.issuperset(map(type, obj))) or kind_of_class(cls) is ATOM


def is_same_constant(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second) or not is_constant(second) or first != second:
        return False
    # -0.0 equals 0.0, and (0, 0) equals (0.0, False).
    return not isinstance(first, float | tuple) or repr(first) == repr(second)


@registry.cached_by_class
def container_base(cls: type) -> Any:
    """The built-in container whose methods reach the items, whatever a subclass overrides."""
    return next(base for base in _BASES if issubclass(cls, base))


def items_of(container: Any) -> list[Any]:
    """For a dict, its pairs."""
    base = container_base(type(container))
    return list(base.items(container) if isinstance(container, dict) else base.__iter__(container))


def replace_items(container: Any, items: Any) -> None:
    base = container_base(type(container))
    if hasattr(base, "typecode"):
        base.__delitem__(container, slice(None))
    else:
        base.clear(container)
    if isinstance(container, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    elif isinstance(container, set):
        base.update(container, items)
    else:
        base.extend(container, items)


@registry.cached_by_class
def is_pure_python(cls: type) -> bool:
    """Its instances hold nothing but their attributes."""
    return all(base is types.SimpleNamespace or not _has_native_state(base) for base in cls.__mro__)


@registry.cached_by_class
def has_own(cls: type, *methods: str) -> bool:
    """Whether it overrides any of them."""
    bases = [base for base in cls.__mro__ if base.__flags__ & _HEAP_TYPE and base is not types.SimpleNamespace]
    return any(method in vars(base) for base in bases for method in methods)


def own_dict(obj: Any) -> dict[str, Any]:
    """Its `__dict__`, without the `__getattr__` through which a wrapper would answer with another's."""
    try:
        return object.__getattribute__(obj, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def keep_attributes_fast(obj: Any) -> None:
    """Once its `__dict__` has been asked for, Python 3.11 reads an object's attributes slowly: CartPole loses 15%.

    The cause is that the dict shares its keys with the class. `popitem` gives it keys of its own.
    """
    own = own_dict(obj)
    if own and type(own) is dict:
        own["_rla_spare"] = None
        name, value = own.popitem()
        if name != "_rla_spare":  # another thread has just added it
            own.setdefault(name, value)
            del own["_rla_spare"]


def attributes(obj: Any) -> dict[str, Any]:
    own = own_dict(obj)
    found = {} if own is obj else dict(own)
    for name, slot in slots(type(obj)).items():
        try:
            found[name] = slot.__get__(obj)
        except AttributeError:
            continue
    return found


def set_attribute(obj: Any, name: str, value: Any) -> None:
    """Past any `__setattr__` and property, as is `delete_attribute`."""
    if slot := slots(type(obj)).get(name):
        slot.__set__(obj, value)
    else:
        own_dict(obj)[name] = value


def delete_attribute(obj: Any, name: str) -> None:
    if slot := slots(type(obj)).get(name):
        slot.__delete__(obj)
    else:
        del own_dict(obj)[name]


@registry.cached_by_class
def slots(cls: type) -> dict[str, Any]:
    with_slots = [base for base in reversed(cls.__mro__) if "__slots__" in vars(base)]
    members = [member for base in with_slots for member in vars(base).items()]
    return {name: slot for name, slot in members if isinstance(slot, types.MemberDescriptorType)}


def _has_native_state(cls: type) -> bool:
    if cls.__basicsize__ == object.__basicsize__:
        return False
    if not cls.__flags__ & _HEAP_TYPE or isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType):
        return True
    return any(isinstance(member, _NATIVE_METHODS) and member.__objclass__ is cls for member in vars(cls).values())


def _is_handle_package(namespace: dict[str, Any]) -> bool:
    return f"{namespace.get('__name__')}.".startswith(("rla.", *_HANDLE_PACKAGES))


def is_instance(obj: Any, dotted: str) -> bool:
    return dotted in lineage(type(obj))
