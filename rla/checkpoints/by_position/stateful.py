"""Objects with a way of their own to get and set their state: modules, optimizers, tensors, RNGs, Keras objects.

Other objects hold references to them, so they are restored in place wherever they are found.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rla.runtime.extras import loaded
from rla.state.arrays import is_expanded
from rla.state.handlers import tensorflow
from rla.state.registry import Handler, handler_for


class Kind(NamedTuple):
    #: Raises ValueError, or whatever the library raises, if the state does not fit.
    restore: Callable[[Any, Any], object]


@contextlib.contextmanager
def copying_tensors() -> Iterator[None]:
    """Lets `deepcopy` take tensors that are part of a graph."""
    if (torch := loaded("torch")) is None:
        yield
        return

    class Copying(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(func, "__name__", None) == "__deepcopy__" and not args[0].is_leaf:
                return args[0].detach().clone()
            return func(*args, **(kwargs or {}))

    with Copying():
        yield


def _restore_state_dict(obj: Any, state: Any) -> None:
    if (torch := loaded("torch")) and isinstance(obj, torch.optim.Optimizer):
        _check_optimizer(obj, state)
    obj.load_state_dict(state)


def _check_optimizer(optimizer: Any, state: dict[str, Any]) -> None:
    """torch compares only the number of parameters, and would fail at the next step."""
    live = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    indices = [index for group in state["param_groups"] for index in group["params"]]
    for index, parameter in zip(indices, live, strict=False):
        for name in ("exp_avg", "momentum_buffer", "square_avg", "sum"):
            if hasattr(slot := state["state"].get(index, {}).get(name), "shape"):
                tensorflow.check_shape(f"parameter {index}", parameter, slot)


def _restore_tensor(tensor: Any, saved: Any) -> None:
    tensorflow.check_shape("it", tensor, saved)
    # An expanded tensor cannot be written, and is a view of one that can.
    if not is_expanded(tensor):
        tensor.detach().copy_(saved.detach())


def _restore_array(array: Any, saved: Any) -> None:
    tensorflow.check_shape("it", array, saved)
    if array.dtype != saved.dtype:
        raise ValueError(f"it has the dtype {array.dtype}, but was saved with {saved.dtype}")
    if array.flags.writeable:
        array[...] = saved


def _set_bit_generator(rng: Any, state: dict[str, Any]) -> None:
    getattr(rng, "bit_generator", rng).state = state


STATE_DICT = Kind(_restore_state_dict)
TENSOR = Kind(_restore_tensor)
ARRAY = Kind(_restore_array)

_PYTHON_RNG = Kind(lambda rng, state: rng.setstate(state))
_NUMPY_RNG = Kind(_set_bit_generator)
_LEGACY_NUMPY_RNG = Kind(lambda rng, state: rng.set_state(state))
_TORCH_RNG = Kind(lambda rng, state: rng.set_state(state.cpu()))


def copy_generator(rng: Any, saved: Any) -> None:
    handler = handler_for(type(rng))
    assert handler and handler.save and handler.load
    handler.load(rng, handler.save(saved))


def rng_kind(obj: Any) -> Kind | None:
    if isinstance(obj, random.Random) and not isinstance(obj, random.SystemRandom):
        return _PYTHON_RNG
    if numpy_random := loaded("numpy.random"):
        if isinstance(obj, numpy_random.Generator | numpy_random.BitGenerator):
            return _NUMPY_RNG
        if isinstance(obj, numpy_random.RandomState):
            return _LEGACY_NUMPY_RNG
    return _TORCH_RNG if (torch := loaded("torch")) and isinstance(obj, torch.Generator) else None


def has_state_dict(obj: Any) -> bool:
    return all(callable(getattr(type(obj), name, None)) for name in ("state_dict", "load_state_dict")) or (
        not isinstance(obj, type) and {"state_dict", "load_state_dict"} <= getattr(obj, "__dict__", {}).keys()
    )


def is_array(obj: Any) -> bool:
    return bool(numpy := loaded("numpy")) and isinstance(obj, numpy.ndarray)


def _kind_of_handler(handler: Handler | None) -> Kind:
    assert handler and handler.load
    return Kind(handler.load)


KERAS_OPTIMIZER = _kind_of_handler(tensorflow.KERAS_OPTIMIZER)


def tensorflow_kind(obj: Any) -> Kind | None:
    """In a checkpoint of format 1, the state of TensorFlow's and Keras's objects is what the handlers still save."""
    if isinstance(obj, dict | list) or not tensorflow.is_tensorflows(obj):
        return None
    handler = handler_for(type(obj))
    return KERAS_OPTIMIZER if handler is tensorflow.KERAS_OPTIMIZER else _kind_of_handler(handler)


def build_optimizer(optimizer: Any, state: dict[str, Any], objects: dict[Any, Any]) -> bool:
    """False while the variables it trains are not among `objects`. The state names their owners by place."""
    if optimizer.built or not state["built"]:
        return True
    places = state[tensorflow.TRAINS]
    if not all(place and place[0] in objects for place in places):
        return False
    optimizer.build([tensorflow.trainable_variables(objects[owner])[position] for owner, position in places])
    return True
