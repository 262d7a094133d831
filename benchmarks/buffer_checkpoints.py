"""What a checkpoint of a replay buffer costs when 1% of it has changed, beside SB3's and torch's own saving.

The buffer is SB3's, full of random numbers. Each size and each resume is measured in a process of its own. Needs Linux.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
import torch
from report import Report
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import save_to_pkl

import rla

ROUNDS = 9
CHANGED = 0.01
#: Of Humanoid.
OBSERVATION, ACTION = 348, 17
ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def make_buffer(megabytes: int) -> ReplayBuffer:
    spaces = [gymnasium.spaces.Box(-1, 1, (size,), np.float32) for size in (OBSERVATION, ACTION)]
    return ReplayBuffer(megabytes * 10**6 // (4 * (2 * OBSERVATION + ACTION + 3)), *spaces, device="cpu")


def arrays_of(buffer: ReplayBuffer) -> dict[str, np.ndarray]:
    return {name: getattr(buffer, name) for name in ARRAYS}


def add_rows(buffer: ReplayBuffer, share: float, rng: np.random.Generator) -> None:
    for array in arrays_of(buffer).values():
        rng.random(dtype=np.float32, out=array[buffer.pos : buffer.pos + round(share * buffer.buffer_size)])
    buffer.pos = (buffer.pos + round(share * buffer.buffer_size)) % buffer.buffer_size


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = action()  # noqa: F841 (freeing it is not part of the time)
    return time.perf_counter() - start


def memory(field: str) -> int:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024


def reset_peak() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return memory("VmRSS")


def bytes_written() -> int:
    return int(psutil.Process().io_counters().write_chars)


def start(root: str) -> rla.Run:
    config = {"LOG_USED": [], "BACKUP_CONFIG": {"backup_code_dir": [__file__]}}
    return rla.start("benchmark", root=root, config=config, resume="auto", incremental=True)


def save(run: rla.Run) -> dict[str, float]:
    """The peak of memory is counted by the caller, over all saves."""
    run.step += 1
    before, began = bytes_written(), time.perf_counter()
    stall = seconds(run.checkpoint)
    run._open.checkpointer.wait()
    return {"stall": stall, "whole": time.perf_counter() - began, "written": bytes_written() - before}


def peer(write: Callable[[Any], object], path: Path) -> dict[str, float]:
    def write_and_fsync() -> None:
        with path.open("wb") as file:
            write(file)
        with path.open("r+b") as file:
            os.fsync(file.fileno())

    before, base = bytes_written(), reset_peak()
    taken = seconds(write_and_fsync)
    path.unlink()
    return {"stall": taken, "written": bytes_written() - before, "memory": memory("VmHWM") - base}


def measure_saving(megabytes: int, root: str) -> dict[str, Any]:
    buffer, rng = make_buffer(megabytes), np.random.default_rng(0)
    add_rows(buffer, 1, rng)
    arrays = arrays_of(buffer)
    run = start(root)
    run.track(buffer=buffer)
    base = reset_peak()
    first, later = save(run), []
    for _ in range(ROUNDS):
        add_rows(buffer, CHANGED, rng)
        later.append(save(run))
    extra = memory("VmHWM") - base
    copies = [seconds(lambda: [array.copy() for array in arrays.values()]) for _ in range(5)]
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {
        "size": sum(array.nbytes for array in arrays.values()),
        "sum": float(buffer.observations.sum()),
        "first": first,
        "later": later,
        "memory": extra,
        "copy": statistics.median(copies),
        "save_replay_buffer": peer(lambda file: save_to_pkl(file, buffer), Path(root, "buffer.pkl")),
        "torch.save": peer(lambda file: torch.save(tensors, file), Path(root, "buffer.pt")),
    }


def measure_restoring(megabytes: int, root: str) -> dict[str, Any]:
    buffer = make_buffer(megabytes)
    for array in arrays_of(buffer).values():
        array.fill(1)  # so that the buffer's own memory does not count as extra
    base = reset_peak()
    taken = seconds(lambda: start(root).track(buffer=buffer))
    return {"seconds": taken, "memory": memory("VmHWM") - base, "sum": float(buffer.observations.sum())}


def in_new_process(part: str, megabytes: int, root: str) -> dict[str, Any]:
    command = [sys.executable, __file__, "--megabytes", str(megabytes), "--part", part, "--root", root]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def report_on(megabytes: int) -> Report:
    with tempfile.TemporaryDirectory() as root:
        saving = in_new_process("saving", megabytes, root)
        restoring = in_new_process("restoring", megabytes, root)
    assert restoring["sum"] == saving["sum"], "the restored buffer differs"
    size, copy, later = saving["size"], saving["copy"], saving["later"]
    report = Report(f"A buffer of {size / 1e6:,.0f} MB, of which {CHANGED:.0%} changes")
    report.figure("one copy", f"{copy * 1000:,.0f} ms")
    for name in ("save_replay_buffer", "torch.save"):
        found = saving[name]
        costs = f"writes {found['written'] / size:.0%}, extra memory {found['memory'] / size:.0%}"
        report.figure(f"{name} and fsync", f"{found['stall'] * 1000:,.0f} ms, {costs}")
    stall, whole = (statistics.median(one[key] for one in later) for key in ("stall", "whole"))
    report.figure("run.checkpoint()", f"{stall * 1000:,.0f} ms, on disk after {whole * 1000:,.0f} ms")
    report.figure("the resume, with its check of every byte", f"{restoring['seconds'] * 1000:,.0f} ms")
    report.target("most bytes written by a save", 100 * max(one["written"] for one in later) / size, 2, "%")
    report.target("extra memory to save", 100 * saving["memory"] / size, 10, "%")
    report.target("extra memory to restore", 100 * restoring["memory"] / size, 10, "%")
    report.target("stall, against one copy", stall / copy, 1)
    report.target("stall of the first save, in which all is new", saving["first"]["stall"] / copy, 1)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[400, 4000])
    parser.add_argument("--part", choices=["saving", "restoring"], help=argparse.SUPPRESS)
    parser.add_argument("--root", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.part:
        measure = measure_saving if args.part == "saving" else measure_restoring
        print(json.dumps(measure(args.megabytes[0], args.root)), flush=True)
        os._exit(0)  # so that the run is left unfinished
    sys.exit(1 if sum(report_on(megabytes).missed for megabytes in args.megabytes) else 0)


if __name__ == "__main__":
    main()
