"""How long a checkpoint of 400 MB of tensors holds up the training loop, and the memory it takes."""

import copy
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import torch
from report import Report

import rla

ROUNDS = 7


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = action()  # noqa: F841 (freeing it is not part of the time)
    return time.perf_counter() - start


def save_and_fsync(net: torch.nn.Module, path: Path) -> None:
    with path.open("wb") as file:
        torch.save(net.state_dict(), file)
        file.flush()
        os.fsync(file.fileno())


def longest_pause_while_saving() -> float:
    """Spins like a busy training loop until the background write is over."""
    longest, before = 0.0, time.perf_counter()
    while any(thread.name == "rla-checkpoint" for thread in threading.enumerate()):
        now = time.perf_counter()
        longest, before = max(longest, now - before), now
    return longest


def extra_memory(run: rla.Run) -> int:
    """The peak over checkpoints that follow each other at once."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    for is_last in (False, False, True):
        run.step += 1
        run.checkpoint(wait=is_last)
    done.set()
    sampler.join()
    return max(samples) - samples[0]


def main() -> None:
    net = torch.nn.Sequential(*(torch.nn.Linear(2000, 2000, bias=False) for _ in range(25)))
    size = sum(parameter.nbytes for parameter in net.parameters())
    rounds = []
    with (
        tempfile.TemporaryDirectory() as folder,
        rla.start("benchmark", root=folder, config={"LOG_USED": "csv"}, keep=1) as run,
    ):
        run.track(net=net)
        memory = extra_memory(run)
        target = Path(folder, "plain.pt")
        for _ in range(ROUNDS):
            run.step += 1
            plain = seconds(lambda: save_and_fsync(net, target))
            target.unlink()
            deepcopy = seconds(lambda: copy.deepcopy(net.state_dict()))
            rounds.append((plain, deepcopy, seconds(run.checkpoint), longest_pause_while_saving()))
    plain, deepcopy, stall, pause = map(statistics.median, zip(*rounds, strict=True))
    report = Report(f"A checkpoint of {size / 1e6:.0f} MB")
    report.figure("torch.save and fsync", f"{plain * 1000:.0f} ms")
    report.figure("copy.deepcopy", f"{deepcopy * 1000:.0f} ms")
    report.figure("run.checkpoint()", f"{stall * 1000:.0f} ms")
    report.figure("longest pause of a busy loop during the write", f"{pause * 1000:.0f} ms")
    report.target("both together, against torch.save and fsync", (stall + pause) / plain, at_most=1 / 3)
    report.target("extra memory, against the state", memory / size, at_most=1.2)
    report.exit()


if __name__ == "__main__":
    main()
