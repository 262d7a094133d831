"""wandb's inner modules, from which scripts import a few names."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from rla.wandb import _idle, _starting
from rla.wandb._config import Config, Summary
from rla.wandb._files import Artifact
from rla.wandb._run import Run
from rla.wandb._unknown import look_up
from rla.wandb._values import Histogram, Image, Table, Video

#: The release whose behaviour is followed. Libraries choose their calls by it.
VERSION = "0.32.0"

_OWN_MODULES = {
    "wandb": "rla.wandb",
    "wandb.integration": "rla.wandb.integration",
    "wandb.integration.sb3": "rla.wandb.integration.sb3",
}
_KNOWN: dict[str, Any] = {
    **{cls.__name__: cls for cls in (Artifact, Config, Histogram, Image, Run, Summary, Table, Video)},
    "Error": _idle.Error,
    "Settings": _idle.Settings,
    "RunDisabled": Run,
    "generate_id": _idle.generate_id,
    "wandb.gym.monitor": _idle.do_nothing,
    "wandb.tensorboard.patch": _starting.sync_tensorboard,
    "wandb.tensorboard.unpatch": _idle.do_nothing,
}


def unknown(path: str) -> Any:
    return look_up(path, _KNOWN)


def stand_in_for(module: ModuleType) -> ModuleType:
    """For an empty module that is named like one of wandb's."""
    path = module.__name__
    if path in _OWN_MODULES:
        return importlib.import_module(_OWN_MODULES[path])

    def attribute(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return unknown(f"{path}.{name}")

    vars(module)["__getattr__"] = attribute
    return module


class WandbDistribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: wandb\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(path)
