"""Which attributes of a torch module or optimizer are state, and which belong to the process."""

from __future__ import annotations

from typing import Any

from rla.runtime.extras import loaded
from rla.state import kinds

#: The dicts in which a module keeps what it has registered.
REGISTERS = ("_parameters", "_buffers", "_modules")

_WRAPPERS = ("torch.nn.parallel.distributed.DistributedDataParallel", "torch.nn.parallel.data_parallel.DataParallel")
#: Only their `state_dict` reaches their tensors.
_OPAQUE = (
    "torch.jit._script.ScriptModule",
    "torch.distributed.fsdp.fully_sharded_data_parallel.",
    "torch.ao.nn.quantized.",
)


def attributes(obj: Any, is_named: bool = True) -> dict[str, Any]:
    """One that the set-up does not make needs its hooks too."""
    found = {name: value for name, value in vars(obj).items() if name not in (*REGISTERS, "_compiled_call_impl")}
    if not is_named:
        return found
    if is_opaque(obj) or any(kinds.is_instance(obj, wrapper) for wrapper in _WRAPPERS):
        return {name: value for name, value in found.items() if name == "training"}
    return {name: value for name, value in found.items() if not _is_torch_internal(name)}


def changes_order_of_sums(module: Any) -> bool:
    """DDP lays out its gradients anew after a process's first step. A sum of two does not depend on the order."""
    if not kinds.is_instance(module, _WRAPPERS[0]) or module.process_group.size() <= 2:
        return False
    return bool(module.static_graph or not module.find_unused_parameters)


def draws_inside_cudnn(module: Any) -> bool:
    """cuDNN seeds a generator of its own for the dropout between recurrent layers, and torch cannot read it."""
    torch = loaded("torch")
    if not (isinstance(module, torch.nn.RNNBase) and module.dropout and module.num_layers > 1):
        return False
    weight = next(module.parameters())
    return bool(weight.is_cuda and torch.backends.cudnn.enabled and (module.training or weight.requires_grad))


def reshard(module: Any) -> None:
    """After a forward pass, FSDP2 leaves gathered copies in the place of the parameters."""
    if hasattr(type(module), "_get_fsdp_state"):
        module.reshard()


def registered(module: Any) -> dict[str, dict[str, Any]]:
    reshard(module)
    return {} if is_opaque(module) else {name: dict(vars(module)[name]) for name in REGISTERS}


def members(module: Any) -> dict[str, Any]:
    if is_opaque(module):
        return dict(module.named_parameters())
    found = {name: value for register in registered(module).values() for name, value in register.items()}
    return found | attributes(module) | {f"<hook {position}>": hook for position, hook in enumerate(_hooks(module))}


def is_opaque(obj: Any) -> bool:
    return any(name.startswith(_OPAQUE) for name in kinds.lineage(type(obj)))


def chooses_its_tensors(module: Any) -> bool:
    """Its own `state_dict` may leave some out, such as a frozen backbone."""
    return is_opaque(module) or type(module).state_dict is not loaded("torch").nn.Module.state_dict


def has_extra_state(module: Any) -> bool:
    return type(module).get_extra_state is not loaded("torch").nn.Module.get_extra_state


def count_hooks(obj: Any) -> int:
    return len(_hooks(obj))


def _hooks(obj: Any) -> list[Any]:
    """Those of a module or tensor that can change what it computes. Those of loggers and of torch's wrappers cannot."""
    names = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
    hooks = [hook for name in names for hook in (getattr(obj, name, None) or {}).values()]
    harmless = (
        "wandb.",
        "torch._",
        "torch.distributed.",
        "torch.nn.modules.lazy",
        "torch.utils.",
        "lightning.",
        "pytorch_lightning.",
    )
    return [hook for hook in hooks if not str(getattr(hook, "__module__", "")).startswith(harmless)]


def _is_torch_internal(name: str) -> bool:
    hook_endings = ("_hook", "_hooks", "_hooks_with_kwargs", "_hooks_always_called")
    return (name.startswith("_") and name.endswith(hook_endings)) or name.startswith("__composable")
