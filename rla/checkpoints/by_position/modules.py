"""What a torch module holds beside its `state_dict`: an agent's optimizer, its step counter, its mode."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rla.checkpoints.by_position import plain, stateful
from rla.checkpoints.by_position.stateful import Kind
from rla.runtime.extras import loaded


def is_module(obj: Any) -> bool:
    return bool(torch := loaded("torch")) and isinstance(obj, torch.nn.Module)


def attached(module: Any) -> Iterator[tuple[str, Any, Kind]]:
    """Optimizers, schedulers and generators, also one level down in a list or dict, by dotted name."""
    for name, value in _attributes(module):
        inner = plain.members(value) if isinstance(value, dict | list | tuple) else ()
        for label, item in [(name, value), *((f"{name}.{key}", item) for key, item in inner)]:
            if kind := stateful.STATE_DICT if stateful.has_state_dict(item) else stateful.rng_kind(item):
                yield label, item, kind


def set_scalars(module: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        path, _, key = name.rpartition(".")
        vars(module.get_submodule(path))[key] = value


def _attributes(module: Any) -> Iterator[tuple[str, Any]]:
    torch = loaded("torch")
    internal = vars(torch.nn.Module()).keys() - {"training"}
    for path, submodule in module.named_modules():
        # Compiled and distributed wrappers keep counters and handles of their own.
        is_users = not type(submodule).__module__.startswith("torch.")
        for key, value in vars(submodule).items():
            if (
                key not in internal
                and (is_users or not key.startswith("_"))
                and not isinstance(submodule, torch.jit.ScriptModule)
            ):
                yield f"{path}.{key}" if path else key, value
