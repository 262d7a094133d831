"""torch's sharded objects: the tensors of FSDP2, and ZeroRedundancyOptimizer.

Each rank saves its own shard, with no collective. A shard goes back only to the same place among the same ranks.
"""

from __future__ import annotations

import pickle
from typing import Any

from rla.runtime.extras import loaded
from rla.state.problems import report
from rla.state.registry import Handler, handler_for, register

#: The device meshes of tracked tensors. The tensors that training made, such as Adam's, lie on the same ones.
_meshes: dict[str, Any] = {}


def is_sharded(obj: Any) -> bool:
    return handler_for(type(obj)) in (_TENSOR, _ZERO)


def _check_place(saved: dict[str, Any], rank: int, ranks: int) -> None:
    if saved["ranks"] != ranks:
        raise ValueError(
            f"it is sharded over {ranks} rank{'s' * (ranks > 1)}, but was saved over {saved['ranks']}. "
            f"rla does not reshard, so resume with {saved['ranks']}"
        )
    if saved["rank"] != rank:
        raise ValueError(f"this is rank {rank}, but the shard that was saved is that of rank {saved['rank']}")


def _mesh_name(mesh: Any) -> str:
    return f"{mesh.device_type} {mesh.mesh.tolist()} {mesh.mesh_dim_names}"


def _note_mesh(tensor: Any) -> None:
    _meshes[_mesh_name(tensor.device_mesh)] = tensor.device_mesh


def _layout(tensor: Any) -> dict[str, Any]:
    return {"shape": tuple(tensor.shape), "mesh": _mesh_name(tensor.device_mesh), "placements": repr(tensor.placements)}


def _save_tensor(tensor: Any) -> dict[str, Any]:
    distributed = loaded("torch.distributed")
    return _layout(tensor) | {
        "shard": tensor._local_tensor.detach(),
        "rank": distributed.get_rank(),
        "ranks": distributed.get_world_size(),
        "stride": tensor.stride(),
        "placed_by": pickle.dumps(tensor.placements),
        "requires_grad": tensor.requires_grad,
        "grad": tensor.grad if tensor.is_leaf else None,
    }


def _make_tensor(state: dict[str, Any]) -> Any:
    distributed = loaded("torch.distributed")
    _check_place(state, distributed.get_rank(), distributed.get_world_size())
    if state["mesh"] not in _meshes:
        raise ValueError(f"it held a tensor on the device mesh {state['mesh']}, on which nothing tracked lies")
    placements, shape = pickle.loads(state["placed_by"]), loaded("torch").Size(state["shape"])
    return loaded("torch.distributed.tensor").DTensor.from_local(
        state["shard"].clone(), _meshes[state["mesh"]], placements, shape=shape, stride=state["stride"]
    )


def _load_tensor(tensor: Any, state: dict[str, Any]) -> None:
    distributed = loaded("torch.distributed")
    _check_place(state, distributed.get_rank(), distributed.get_world_size())
    for name, value in _layout(tensor).items():
        if state[name] != value:
            raise ValueError(f"it was saved with the {name} {state[name]}, and now has {value}")
    tensor._local_tensor.detach().copy_(state["shard"])
    if tensor.is_leaf:
        tensor.requires_grad_(state["requires_grad"])
        tensor.grad = state["grad"]


def _save_zero(optimizer: Any) -> dict[str, Any]:
    """Its shard is the ordinary optimizer in `optim`, which is saved with its other attributes."""
    if optimizer._overlap_with_ddp:
        what = "is a ZeroRedundancyOptimizer that overlaps with DDP, so a resume starts its state afresh"
        report(what, "Build it without overlap_with_ddp.")
    return {"rank": optimizer.rank, "ranks": optimizer.world_size}


def _load_zero(optimizer: Any, state: dict[str, Any]) -> None:
    _check_place(state, optimizer.rank, optimizer.world_size)


def _not_state(optimizer: Any) -> set[str]:
    """The private attributes are caches of how the parameters are shared out."""
    lazy = {"optim", "initialized"} if optimizer._overlap_with_ddp else set()
    return {name for name in vars(optimizer) if name.startswith("_")} | lazy


_TENSOR = Handler(_save_tensor, _load_tensor, watch=_note_mesh, make=_make_tensor)
_ZERO = Handler(_save_zero, _load_zero, leave_out=_not_state)
register("torch.distributed.tensor.DTensor", _TENSOR)
register("torch.distributed.optim.ZeroRedundancyOptimizer", _ZERO)
