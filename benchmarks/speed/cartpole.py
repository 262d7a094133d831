"""The CartPole example with everything on, against the same training with rla replaced by calls that do nothing.

One per cent is less than a shared machine's speed drifts between two runs. So the two train at once on one core,
where they take turns many times a second, and each counts its CPU time plus the time it spent blocked.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import Report

REPOSITORY = Path(__file__).absolute().parents[2]
ROUNDS = 5


class Nothing:
    def __getattr__(self, name: str) -> "Nothing":
        setattr(self, name, self)
        return self

    def __call__(self, *arguments: object, **options: object) -> None:
        pass

    def __format__(self, style: str) -> str:
        return ""

    def __bool__(self) -> bool:
        return False

    @staticmethod
    def time_used_wrap(name, function, *arguments):
        return function(*arguments)


def seconds_used() -> float:
    """All threads' CPU time, plus the time that this one was neither running nor waiting for the core."""
    waiting = int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return time.process_time() + time.perf_counter() - time.thread_time() - waiting


def train(is_logged: bool, folder: Path) -> None:
    import gymnasium  # noqa: F401
    import torch

    torch.optim.Adam(torch.nn.Linear(1, 1).parameters())  # imports much of torch, with or without rla
    began = seconds_used()
    if is_logged:
        import rla

        remote = {"file_transfer_protocol": "local", "remote_data_root": str(folder / "remote")}
        config = {"LOG_USED": ["stdout", "log", "csv", "json", "tensorboard"], "SEND_LOG_FILE": True}
        configure = functools.partial(rla.tester.configure, rla_config=config | {"REMOTE_SETTING": remote})
        rla.tester.configure = lambda task, _=None, **options: configure(task, **options)
    else:
        sys.modules["rla"] = Nothing()
    sys.path.append(str(REPOSITORY / "examples"))
    import cartpole

    cartpole.train(str(folder / "runs"))
    (folder / f"seconds-{is_logged}").write_text(repr(seconds_used() - began))


def measure(report: Report) -> None:
    pairs = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            core = str(min(os.sched_getaffinity(0)))
            command = ["taskset", "-c", core, sys.executable, "-m", "speed.cartpole", folder]
            options = {"cwd": REPOSITORY / "benchmarks", "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            for process in [subprocess.Popen([*command, flag], **options) for flag in ("logged", "bare")]:
                errors = process.communicate()[1].decode()
                assert process.returncode == 0, errors
            assert list(Path(folder).glob("remote/checkpoint/**/*.pt")), "the run was not sent"
            pairs.append([float(Path(folder, f"seconds-{flag}").read_text()) for flag in (True, False)])
    extra = sorted(100 * (logged / bare - 1) for logged, bare in pairs)
    report.figure("CartPole without logging", f"{statistics.median(bare for _, bare in pairs):.1f} s")
    report.figure("  slower with everything on, in each round", ", ".join(f"{percent:.2f} %" for percent in extra))
    report.target("  their median", statistics.median(extra), at_most=1, unit="%")


if __name__ == "__main__":
    train(sys.argv[2] == "logged", Path(sys.argv[1]))
