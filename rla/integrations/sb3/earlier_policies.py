"""For checkpoints that have no "policy_set_up": finds the same facts in their state and in the run's parameters."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Mapping
from typing import Any

import torch
from stable_baselines3.common import torch_layers
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from rla.errors import CheckpointError
from rla.integrations.sb3 import format_1
from rla.integrations.sb3.state import unpack
from rla.integrations.sb3.wrappers import Wrapper
from rla.state.graph import Node

#: The parameters hold only the names of these classes.
_WHERE_TO_FIND = {"activation_fn": torch.nn, "features_extractor_class": torch_layers}
_FOR_TRAINING = ("optimizer_class", "optimizer_kwargs")


def find_recipe(params: Mapping[str, Any]) -> tuple[type, dict[str, Any]]:
    """The policy's class and arguments. Raises LookupError with what is not known."""
    algorithm = _find_algorithm(str(params.get("algorithm")))
    by_name = {cls.__name__: cls for cls in algorithm.policy_aliases.values()} | algorithm.policy_aliases
    name, given = str(params.get("policy")), params.get("policy_kwargs")
    if name not in by_name or not isinstance(given, Mapping):
        raise LookupError(f"the run has only the name of {name}")
    arguments = {key: value for key, value in given.items() if key not in _FOR_TRAINING}
    for key in arguments.keys() & _WHERE_TO_FIND.keys():
        if not hasattr(_WHERE_TO_FIND[key], str(arguments[key])):
            raise LookupError(f"the run has only the name of {arguments[key]}")
        arguments[key] = getattr(_WHERE_TO_FIND[key], arguments[key])
    if issubclass(algorithm, OnPolicyAlgorithm) and params.get("use_sde"):
        arguments["use_sde"] = True
    return by_name[name], arguments


def find_wrappers(saved: Mapping[str, Any]) -> list[Wrapper]:
    """The innermost first."""
    is_format_1 = format_1.is_format_1(saved)
    layers = format_1.vec_env_layers(saved) if is_format_1 else _vec_env_layers(saved)
    normalizers = [name for name, attributes in layers if "ret_rms" in attributes]
    if len(normalizers) != bool(saved["vec_normalize"]):
        raise CheckpointError(
            f"The policy was trained under {len(normalizers)} VecNormalize, and an earlier version of rla stored it "
            "without the statistics of each. Fork the run with its script, and take them from the model's environment."
        )
    wrappers = [(name, saved["vec_normalize"] if name in normalizers else None) for name, _ in layers[:-1]]
    return wrappers[::-1]


def _vec_env_layers(saved: Mapping[str, Any]) -> list[tuple[str, list[str]]]:
    """The class and the attributes of each, the outermost first."""
    record = unpack(saved["objects"]).record
    # Each environment that `set_env` brought has a label of its own.
    envs = [index for label, (index, _) in record.roots.items() if label.startswith("model.env")]
    index = envs[-1]
    layers = []
    while index is not None:
        node = Node(*record.nodes[index])
        layers.append((node.cls[1].rpartition(".")[2], list(node.detail or ())))
        index = dict(node.edges).get(".venv")
    return layers


def _find_algorithm(name: str) -> Any:
    for package in filter(importlib.util.find_spec, ("stable_baselines3", "sb3_contrib")):
        found = getattr(importlib.import_module(package), name, None)
        if hasattr(found, "policy_aliases"):
            return found
    raise LookupError(f"the run has only the name of {name}")
