"""Objects with a way of their own to get and set their state: modules, optimizers, tensors, RNGs.

Other objects hold references to them, so they are restored in place wherever they are found.
"""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rla.extras import loaded


class Kind(NamedTuple):
    #: Returns a new object that shares no memory with the live one.
    capture: Callable[[Any], Any]
    #: Raises ValueError, or whatever the library raises, if the state does not fit.
    restore: Callable[[Any, Any], object]


def check_shape(label: str, live: Any, saved: Any) -> None:
    if tuple(live.shape) != tuple(saved.shape):
        raise ValueError(f"{label} has the shape {tuple(live.shape)}, but was saved with {tuple(saved.shape)}")


@contextlib.contextmanager
def copying_tensors(to_cpu: bool = False) -> Iterator[None]:
    """Lets `deepcopy` take tensors that are part of a graph, and spares the GPU a second copy."""
    if (torch := loaded("torch")) is None:
        yield
        return
    on_cpu: dict[tuple[Any, ...], Any] = {}

    class Copying(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(func, "__name__", None) == "__deepcopy__":
                tensor = args[0]
                if (
                    to_cpu
                    and type(tensor) is torch.Tensor
                    and tensor.layout == torch.strided
                    and not (tensor.is_cpu or tensor.is_meta)
                ):
                    # Tied weights are separate tensors over the same memory.
                    key = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
                    if key not in on_cpu:
                        on_cpu[key] = tensor.detach().to("cpu")
                    return on_cpu[key]
                if not tensor.is_leaf:
                    return tensor.detach().clone()
            return func(*args, **(kwargs or {}))

    with Copying():
        yield


def _capture_state_dict(obj: Any) -> Any:
    torch = loaded("torch")
    # These two move what they load back to the right device. Other objects may not.
    to_cpu = bool(torch) and isinstance(obj, torch.nn.Module | torch.optim.Optimizer)
    state = obj.state_dict()
    with copying_tensors(to_cpu):
        return copy.deepcopy(state)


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
                check_shape(f"parameter {index}", parameter, slot)


def _restore_tensor(tensor: Any, saved: Any) -> None:
    check_shape("it", tensor, saved)
    # An expanded tensor cannot be written, and is a view of one that can.
    if not any(stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True)):
        tensor.detach().copy_(saved.detach())


def _restore_array(array: Any, saved: Any) -> None:
    check_shape("it", array, saved)
    if array.dtype != saved.dtype:
        raise ValueError(f"it has the dtype {array.dtype}, but was saved with {saved.dtype}")
    if array.flags.writeable:
        array[...] = saved


def _set_bit_generator(rng: Any, state: dict[str, Any]) -> None:
    getattr(rng, "bit_generator", rng).state = state


STATE_DICT = Kind(_capture_state_dict, _restore_state_dict)
TENSOR = Kind(lambda tensor: tensor.detach().to("cpu", copy=True), _restore_tensor)
ARRAY = Kind(copy.deepcopy, _restore_array)

_PYTHON_RNG = Kind(lambda rng: rng.getstate(), lambda rng, state: rng.setstate(state))
_NUMPY_RNG = Kind(lambda rng: getattr(rng, "bit_generator", rng).state, _set_bit_generator)
_LEGACY_NUMPY_RNG = Kind(lambda rng: rng.get_state(legacy=False), lambda rng, state: rng.set_state(state))
_TORCH_RNG = Kind(lambda rng: rng.get_state(), lambda rng, state: rng.set_state(state.cpu()))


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


def is_tensor(obj: Any) -> bool:
    return bool(torch := loaded("torch")) and isinstance(obj, torch.Tensor)


def is_array(obj: Any) -> bool:
    return bool(numpy := loaded("numpy")) and isinstance(obj, numpy.ndarray)
