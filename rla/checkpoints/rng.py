"""The global random generators of Python, numpy, torch, TensorFlow and Keras.

A library that the program has not imported is left unimported.
"""

from __future__ import annotations

import importlib
import random
from collections.abc import Callable
from typing import Any

from rla.runtime.extras import loaded
from rla.text.notices import WarnOnce


def capture(warn_once: WarnOnce) -> dict[str, Any]:
    states = {}
    for name, (get, _) in _LIBRARIES.items():
        try:
            if (module := loaded(name)) and (state := get(module)) is not None:
                states[name] = state
        except Exception as error:
            warn_once(
                ("rng", name),
                f"the random state of {name} cannot be saved ({error!r}). A resume will not be exact.",
            )
    return states


def restore(states: dict[str, Any], warn_once: WarnOnce) -> None:
    # Importing a library may draw from another's generator, so all imports come first.
    for apply in (False, True):
        for name, state in states.items():
            try:
                module = importlib.import_module(name)
                if apply:
                    _LIBRARIES[name][1](module, state)
            except Exception as error:
                warn_once(
                    ("rng", name),
                    f"the random state of {name} cannot be restored ({error}). This resume is not exact.",
                )


def _get_torch(torch: Any) -> dict[str, Any]:
    devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return {
        "cpu": bytes(torch.get_rng_state().tolist()),
        "cuda": [bytes(state.tolist()) for state in devices],
    }


def _set_torch(torch: Any, state: dict[str, Any]) -> None:
    def as_tensor(data: bytes) -> Any:
        return torch.tensor(list(data), dtype=torch.uint8, device="cpu")

    torch.set_rng_state(as_tensor(state["cpu"]))
    available = torch.cuda.device_count() if state["cuda"] and torch.cuda.is_available() else 0
    if available:
        # Before CUDA is initialised torch queues these calls, and runs a queued `manual_seed` after them.
        torch.cuda.init()
    for device, data in enumerate(state["cuda"][:available]):
        torch.cuda.set_rng_state(as_tensor(data), device)
    if available < len(state["cuda"]):
        raise RuntimeError(f"it was saved with {len(state['cuda'])} GPUs and there are {available} now")


def _eager_context() -> Any:
    return importlib.import_module("tensorflow.python.eager.context").context()


def _get_tensorflow(tf: Any) -> dict[str, Any] | None:
    if not tf.executing_eagerly():
        return None
    # Neither has a public reader that does not also create it. After `tf.random.set_seed`, each eager
    # random operation takes its seed from the context's `_rng`.
    context = _eager_context()
    generator = importlib.import_module("tensorflow.python.ops.stateful_random_ops").global_generator
    if context._seed is None and generator is None:
        return None
    return {
        "seed": context._seed,
        "operation_seeds": None if context._seed is None else context._rng.getstate(),
        "generator": None if generator is None else generator.state.numpy().tolist(),
    }


def _set_tensorflow(tf: Any, state: dict[str, Any]) -> None:
    if state["seed"] is not None:
        tf.random.set_seed(state["seed"])
        _eager_context()._rng.setstate(state["operation_seeds"])
    if state["generator"] is not None:
        tf.random.get_global_generator().reset(state["generator"])


def _get_keras(keras: Any) -> list[int] | None:
    if not hasattr(keras, "ops"):
        return None  # Keras 2 draws from Python's and TensorFlow's generators
    generator = keras.src.backend.common.global_state.get_global_attribute("global_seed_generator")
    return None if generator is None else list(map(int, generator.state.numpy()))


def _set_keras(keras: Any, state: list[int]) -> None:
    variable = keras.src.random.seed_generator.global_seed_generator().state
    variable.assign(loaded("numpy").array(state, variable.dtype))


_LIBRARIES: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    "keras": (_get_keras, _set_keras),
    "tensorflow": (_get_tensorflow, _set_tensorflow),
    "torch": (_get_torch, _set_torch),
    "numpy.random": (
        lambda module: module.get_state(legacy=False),
        lambda module, state: module.set_state(state),
    ),
    # Last, because creating Keras's generator draws from this one.
    "random": (lambda _: random.getstate(), lambda _, state: random.setstate(state)),
}
