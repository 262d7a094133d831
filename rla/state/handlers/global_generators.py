"""The global random generators that an environment may draw from."""

from __future__ import annotations

import random
from typing import Any

from rla.runtime.extras import loaded


def capture() -> dict[str, Any]:
    np = loaded("numpy")
    torch = loaded("torch")
    return {
        "random": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch and torch.get_rng_state().numpy(),
    }


def restore(states: dict[str, Any]) -> None:
    np = loaded("numpy")
    if states["torch"] is not None:
        import torch

        torch.set_rng_state(torch.tensor(states["torch"], device="cpu"))
    random.setstate(states["random"])
    np.random.set_state(states["numpy"])
