"""NVIDIA GPUs, through the driver's management library. It opens no CUDA context, so forking stays safe."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


def sample_gpus() -> dict[str, float]:
    """Empty without a driver. A card may lack any one sensor."""
    values: dict[str, float] = {}
    with _driver() as (nvml, cards):
        for index, card in cards.items():
            key = f"gpu/{index}"
            with contextlib.suppress(nvml.NVMLError):
                values[f"{key}/percent"] = nvml.nvmlDeviceGetUtilizationRates(card).gpu
            with contextlib.suppress(nvml.NVMLError):
                memory = nvml.nvmlDeviceGetMemoryInfo(card)
                values |= {f"{key}/memory_used_bytes": memory.used, f"{key}/memory_total_bytes": memory.total}
            with contextlib.suppress(nvml.NVMLError):
                values[f"{key}/celsius"] = nvml.nvmlDeviceGetTemperature(card, nvml.NVML_TEMPERATURE_GPU)
            with contextlib.suppress(nvml.NVMLError):
                values[f"{key}/watts"] = nvml.nvmlDeviceGetPowerUsage(card) / 1000
    return values


def gpu_name(index: int) -> str | None:
    with _driver() as (nvml, cards), contextlib.suppress(nvml.NVMLError):
        if index in cards:
            return str(nvml.nvmlDeviceGetName(cards[index]))
    return None


@contextlib.contextmanager
def _driver() -> Iterator[tuple[Any, dict[int, Any]]]:
    import pynvml

    cards = {}
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            stack.enter_context(contextlib.suppress(pynvml.NVMLError))
            stack.callback(pynvml.nvmlShutdown)
            for index in range(pynvml.nvmlDeviceGetCount()):
                # A scheduler may deny this job some of the cards.
                with contextlib.suppress(pynvml.NVMLError):
                    cards[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
        yield pynvml, cards
