"""Random generators: Python's, numpy's and torch's."""

from __future__ import annotations

import copy
import random
from typing import Any

from rla.runtime.extras import loaded, require
from rla.state.registry import HANDLE, Handler, register

#: Beside numpy's own state: `spawn` draws on it.
_SEEDS = "seed_sequence"
_IS_GLOBAL = "is_global"


def _save_seeds(seeds: Any) -> dict[str, Any]:
    return dict(seeds.state)


def _load_seeds(seeds: Any, state: dict[str, Any]) -> None:
    seeds.__init__(**state)  # its attributes are read-only


def _bits(rng: Any) -> Any:
    return getattr(rng, "bit_generator", rng)


def _seeds_of(rng: Any) -> Any:
    seeds = _bits(rng)._seed_seq
    return seeds if isinstance(seeds, loaded("numpy").random.SeedSequence) else None


def _save_numpy(rng: Any) -> dict[str, Any]:
    seeds = _seeds_of(rng)
    return {**_bits(rng).state, _SEEDS: seeds and _save_seeds(seeds)}


def _load_numpy(rng: Any, state: dict[str, Any]) -> None:
    _bits(rng).state = {key: value for key, value in state.items() if key != _SEEDS}
    if state.get(_SEEDS) and (seeds := _seeds_of(rng)):
        _load_seeds(seeds, state[_SEEDS])


def _make_bits(state: dict[str, Any]) -> Any:
    return getattr(require("numpy.random"), state["bit_generator"])(0)


def _save_legacy(rng: Any) -> dict[str, Any]:
    """scikit-learn and SciPy keep numpy's global generator among their attributes."""
    is_global = rng is loaded("numpy.random").mtrand._rand
    return {**rng.get_state(legacy=False), **({_IS_GLOBAL: True} if is_global else {})}


def _make_legacy(state: dict[str, Any]) -> Any:
    numpy_random = require("numpy.random")
    return numpy_random.mtrand._rand if _IS_GLOBAL in state else numpy_random.RandomState(_make_bits(state))


def _show_torch(rng: Any) -> Any:
    return _save_torch(rng) if rng.device.type != "cpu" else loaded("torch").Generator().set_state(rng.get_state())


def _save_torch(rng: Any) -> Any:
    state = rng.get_state()
    return state if rng.device.type == "cpu" else {"device": str(rng.device), "state": state}


def _load_torch(rng: Any, state: Any) -> None:
    rng.set_state((state["state"] if isinstance(state, dict) else state).cpu())


def _make_torch(state: Any) -> Any:
    return require("torch").Generator(state["device"] if isinstance(state, dict) else "cpu")


def _register(cls: type | str, save: Any, load: Any, make: Any, show: Any = copy.deepcopy) -> None:
    register(cls, Handler(save, load, make=make, show=show, is_generator=True))


register(random.SystemRandom, HANDLE)
_register(random.Random, random.Random.getstate, random.Random.setstate, lambda state: random.Random(0), copy.copy)
_register("numpy.random.BitGenerator", _save_numpy, _load_numpy, _make_bits)
_register(
    "numpy.random.Generator",
    _save_numpy,
    _load_numpy,
    lambda state: require("numpy.random").Generator(_make_bits(state)),
)
_register(
    "numpy.random.RandomState",
    _save_legacy,
    lambda rng, state: rng.set_state(state),
    _make_legacy,
)
_register(
    "numpy.random.SeedSequence", _save_seeds, _load_seeds, lambda state: require("numpy.random").SeedSequence(**state)
)
_register("torch.Generator", _save_torch, _load_torch, _make_torch, _show_torch)


def capture_globals() -> dict[str, Any]:
    np = loaded("numpy")
    torch = loaded("torch")
    return {
        "random": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch and torch.get_rng_state().numpy(),
    }


def restore_globals(states: dict[str, Any]) -> None:
    np = loaded("numpy")
    if states["torch"] is not None:
        import torch

        torch.set_rng_state(torch.tensor(states["torch"], device="cpu"))
    random.setstate(states["random"])
    np.random.set_state(states["numpy"])
