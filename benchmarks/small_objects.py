"""What a replay buffer of many small objects costs to track, save and resume, against `pickle` on the same buffer.

Each measurement has a process of its own, so that none finds memory that another has freed.
"""

import argparse
import collections
import dataclasses
import gc
import json
import os
import pickle
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from report import Report

import rla

Transition = collections.namedtuple("Transition", "obs action reward next_obs done")


@dataclasses.dataclass
class Experience:
    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    done: Any


def numbers() -> Iterator[tuple[Any, ...]]:
    obs = random.random()
    while True:
        next_obs = random.random()
        yield obs, random.randrange(4), random.random(), next_obs, False
        obs = next_obs


def arrays() -> Iterator[tuple[Any, ...]]:
    draws = np.random.default_rng(0)
    obs = draws.random(4, np.float32)
    while True:
        next_obs = draws.random(4, np.float32)
        yield obs, draws.integers(4), random.random(), next_obs, False
        obs = next_obs


def rows_of_batches() -> Iterator[tuple[Any, ...]]:
    draws = np.random.default_rng(0)
    obs = draws.random((8, 4), np.float32)
    while True:
        next_obs = draws.random((8, 4), np.float32)
        yield from zip(obs, draws.integers(4, size=8), draws.random(8), next_obs, np.zeros(8, bool), strict=True)
        obs = next_obs


def tensors() -> Iterator[tuple[Any, ...]]:
    import torch

    obs = torch.rand(4).unsqueeze(0)
    while True:
        next_obs = torch.rand(4).unsqueeze(0)
        yield obs, torch.tensor([[random.randrange(4)]]), torch.rand(1), next_obs, False
        obs = next_obs


def as_dict(*fields: Any) -> dict[str, Any]:
    return dict(zip(Transition._fields, fields, strict=True))


#: The container, what makes an item of the fields, and the fields.
SHAPES: dict[str, tuple[Any, Callable[..., Any], Callable[[], Iterator[tuple[Any, ...]]]]] = {
    "tuples-of-numbers": (list, lambda *fields: fields, numbers),
    "namedtuples-of-numbers": (collections.deque, Transition, numbers),
    "lists-of-numbers": (list, lambda *fields: list(fields), numbers),
    "dicts-of-numbers": (list, as_dict, numbers),
    "tuples-of-arrays": (list, lambda *fields: fields, arrays),
    "dataclasses-of-arrays": (collections.deque, Experience, arrays),
    "dicts-of-batch-rows": (collections.deque, as_dict, rows_of_batches),
    "namedtuples-of-tensors": (collections.deque, Transition, tensors),
}
#: pickle takes minutes and many gigabytes for a million of these.
FEWER = {"namedtuples-of-tensors": 20}


class Measured:
    """The time and the peak of extra memory within a `with` block."""

    def __enter__(self) -> "Measured":
        gc.collect()
        # A thread would get no turn while the C pickler runs, so another process watches.
        command = [sys.executable, __file__, "--watch", str(os.getpid())]
        self._watcher = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._watcher.stdout.readline()
        self._start = time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        self.seconds = time.perf_counter() - self._start
        self.bytes = int(self._watcher.communicate()[0])


def watch(pid: int) -> None:
    process = psutil.Process(pid)
    first = peak = process.memory_info().rss
    print(flush=True)
    reader = threading.Thread(target=sys.stdin.read)
    reader.start()
    while reader.is_alive():
        peak = max(peak, process.memory_info().rss)
        reader.join(0.003)
    print(max(peak, process.memory_info().rss) - first)


def fill(buffer: Any, shape: str, count: int) -> Any:
    _, make, fields = SHAPES[shape]
    buffer.extend(make(*row) for _, row in zip(range(count), fields(), strict=False))
    return buffer


def start(folder: Path) -> rla.Run:
    return rla.start("benchmark", root=folder, config={"LOG_USED": "csv"}, keep=1, resume="auto")


def dumps(shape: str, count: int, folder: Path) -> dict[str, float]:
    buffer = fill(SHAPES[shape][0](), shape, count)
    with Measured() as measured:
        data = pickle.dumps(buffer)
    (folder / "plain.pkl").write_bytes(data)
    return {"dumps": measured.seconds, "dumps_memory": measured.bytes}


def loads(shape: str, count: int, folder: Path) -> dict[str, float]:
    data = (folder / "plain.pkl").read_bytes()
    with Measured() as measured:
        buffer = pickle.loads(data)
    assert len(buffer) == count
    return {"loads": measured.seconds, "loads_memory": measured.bytes}


def save(shape: str, count: int, folder: Path) -> dict[str, float]:
    buffer, run = SHAPES[shape][0](), start(folder)
    run.track(buffer=buffer)
    fill(buffer, shape, count)
    with Measured() as measured:
        before = time.perf_counter()
        run.checkpoint()
        stall = time.perf_counter() - before
        for thread in threading.enumerate():
            if thread.name == "rla-checkpoint":
                thread.join()
    return {"stall": stall, "save": measured.seconds, "save_memory": measured.bytes}


def resume(shape: str, count: int, folder: Path) -> dict[str, float]:
    buffer, run = SHAPES[shape][0](), start(folder)
    with Measured() as measured:
        run.track(buffer=buffer)
    assert len(buffer) == count
    return {"resume": measured.seconds, "resume_memory": measured.bytes}


def prefilled(shape: str, count: int, folder: Path) -> dict[str, float]:
    buffer, run = fill(SHAPES[shape][0](), shape, count), start(folder / "prefilled")
    run.track(buffer=buffer)
    before = time.perf_counter()
    run.checkpoint()
    return {"prefilled_stall": time.perf_counter() - before}


PARTS = {part.__name__: part for part in (dumps, loads, save, resume, prefilled)}


def measure(shape: str, count: int, with_torch: bool, parts: list[str]) -> dict[str, float]:
    found: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            command = [sys.executable, __file__, shape, f"--items={count}", f"--part={part}", f"--folder={folder}"]
            subprocess.run([*command, *["--torch"] * with_torch], check=True, stdout=subprocess.DEVNULL, cwd=folder)
            found |= json.loads(Path(folder, "found.json").read_text())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)}; by default all")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--torch", action="store_true", help="import torch, so that the checkpoint is a .pt")
    parser.add_argument("--prefilled", action="store_true", help="also fill before tracking, which is slow")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--watch", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.watch:
        watch(args.watch)
        return
    if args.part:
        if args.torch or "tensors" in args.shapes[0]:
            import torch  # noqa: F401
        found = PARTS[args.part](args.shapes[0], args.items, args.folder)
        (args.folder / "found.json").write_text(json.dumps(found))
        os._exit(0)  # as a kill would, so that the next start resumes
    report = Report(f"Buffers of small objects, saved as {'.pt' if args.torch else '.pkl unless they hold tensors'}")
    parts = [part for part in PARTS if args.prefilled or part != "prefilled"]
    for shape in args.shapes or SHAPES:
        count = args.items // FEWER.get(shape, 1)
        found = measure(shape, count, args.torch, parts)
        print(f"{count:,} {shape.replace('-', ' ')}")
        for name in ("dumps", "loads"):
            report.figure(f"pickle.{name}", f"{found[name]:.2f} s, {found[f'{name}_memory'] / 1e6:.0f} MB")
        report.figure("the stall; the whole save", f"{found['stall']:.2f} s; {found['save']:.2f} s")
        report.figure("the resume", f"{found['resume']:.2f} s, {found['resume_memory'] / 1e6:.0f} MB")
        if args.prefilled:
            report.figure("stall if prefilled, against dumps", f"{found['prefilled_stall'] / found['dumps']:.2f} x")
        report.target("stall, against dumps", found["stall"] / found["dumps"], at_most=1.2)
        report.target("memory of a save, against dumps", found["save_memory"] / found["dumps_memory"], at_most=2)
    report.exit()


if __name__ == "__main__":
    main()
