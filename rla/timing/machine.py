"""Readings of the CPU, memory, disk and NVIDIA GPUs."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Machine:
    """Rates cover the time since the previous sample. psutil's own percentages would share state with the program."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._moment = time.monotonic()
        self._cpu_seconds = sum(os.times()[:4])
        self._machine_seconds: tuple[float, float] | None = None

    def sample(self) -> dict[str, float]:
        import psutil

        values: dict[str, float] = {}
        for read in (self._process, self._cpu, self._memory, _peak_memory, self._disk):
            # Containers and sandboxes hide all sorts of things.
            with contextlib.suppress(psutil.Error, OSError):
                values |= read()
        return values

    def _process(self) -> dict[str, float]:
        import psutil

        process, now = psutil.Process(), time.monotonic()
        cpu_seconds, children_bytes = sum(os.times()[:4]), 0
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                cpu_seconds += sum(child.cpu_times()[:4])
                children_bytes += child.memory_info().rss
        busy = max(cpu_seconds - self._cpu_seconds, 0.0) / max(now - self._moment, 0.01)
        self._moment, self._cpu_seconds = now, cpu_seconds
        return {
            "cpu/process_percent": round(100 * busy, 1),
            "memory/process_bytes": process.memory_info().rss,
            "memory/children_bytes": children_bytes,
        }

    def _cpu(self) -> dict[str, float]:
        import psutil

        times = psutil.cpu_times()._asdict()
        # Linux counts a guest's time under `user` as well.
        total = sum(seconds for kind, seconds in times.items() if not kind.startswith("guest"))
        idle = times["idle"] + times.get("iowait", 0.0)
        before, self._machine_seconds = self._machine_seconds, (total, idle)
        if before is None or total <= before[0]:
            return {}
        return {"cpu/machine_percent": round(100 * max(1 - (idle - before[1]) / (total - before[0]), 0.0), 1)}

    def _memory(self) -> dict[str, float]:
        import psutil

        memory = psutil.virtual_memory()
        return {"memory/available_bytes": memory.available, "memory/machine_percent": memory.percent}

    def _disk(self) -> dict[str, float]:
        import psutil

        usage = psutil.disk_usage(str(self._folder))
        values = {"disk/free_bytes": usage.free, "disk/percent": usage.percent}
        with contextlib.suppress(AttributeError, psutil.Error, OSError):  # macOS has no such counters
            counters = psutil.Process().io_counters()
            values |= {"disk/read_bytes": counters.read_bytes, "disk/written_bytes": counters.write_bytes}
        return values


def _peak_memory() -> dict[str, float]:
    """The most that the process has held so far. The system keeps count, so no peak falls between two samples."""
    if sys.platform == "win32":
        import psutil

        return {"memory/peak_bytes": psutil.Process().memory_info().peak_wset}
    if sys.platform == "linux":
        # getrusage would also count what the parent held when it started this process.
        for line in Path("/proc/self/status").read_bytes().splitlines():
            if line.startswith(b"VmHWM:"):
                return {"memory/peak_bytes": int(line.split()[1]) * 1024}
        return {}
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return {"memory/peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}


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
    """NVIDIA's management library opens no CUDA context, so forking stays safe."""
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
