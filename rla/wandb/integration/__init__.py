"""wandb's callbacks for frameworks."""

from __future__ import annotations

import importlib
from typing import Any

from rla.wandb._modules import unknown


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.sb3") if name == "sb3" else unknown(f"wandb.integration.{name}")
