"""SIGKILLs RL scripts on real simulators at random instants, restarts them with the same command, and checks that
each ends with the weights and metric history of an uninterrupted run, without a warning.

A third of the kills fall anywhere in a process's life, a third in its set-up and resume, and a third in a save.
What the output and the disk show afterwards is what gets counted.
"""

import argparse
import collections
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from kill_campaign import EXAMPLES, leaves
from kills.forks import ForkServer

import rla

SCRIPTS = Path(__file__).parent / "kills"
#: The first is what torch's optimizers import when one is made.
IMPORTS = ["torch._dynamo", "gymnasium.envs.mujoco", "ale_py", "cv2", "rla.run.starting"]
AIMS = ("anywhere", "save", "resume")
#: The first table of metrics shows that a start is past its set-up.
TRAINING = "| time-step"
PATIENCE_SECONDS = 300


class Workload(NamedTuple):
    script: Path
    arguments: str
    #: What is compared of the last checkpoint. Environments also hold wall times, and show in the metrics.
    weights: tuple[str, ...]


WORKLOADS = {
    "ppo": Workload(
        EXAMPLES / "ppo_mujoco.py",
        "--steps 2560 --envs 2 --horizon 32 --epochs 2 --minibatch 32 --checkpoint-every 2",
        ("agent", "optimizer"),
    ),
    "sac": Workload(SCRIPTS / "sac.py", "500", ("actor", "critics", "targets", "log_temperature", "replay")),
    "dqn": Workload(SCRIPTS / "dqn.py", "800", ("net", "target", "optimizer")),
    "sb3-pendulum": Workload(SCRIPTS / "sb3.py", "Pendulum-v1 800", ("trained",)),
    "sb3-hopper": Workload(SCRIPTS / "sb3.py", "Hopper-v5 1600", ("trained",)),
}


class Trial:
    """One run, through all its kills."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        folder.mkdir()
        shutil.copy(workload.script, folder)
        self.workload, self.folder = workload, folder
        self.command = [workload.script.name, *workload.arguments.split()]
        self.root = folder / "runs"
        self.starts = 0

    @property
    def output(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}-start-{self.starts}.txt")

    def run_plainly(self) -> None:
        with self.output.open("wb") as output:
            process = subprocess.run([sys.executable, *self.command], cwd=self.folder, stdout=output, stderr=output)
        self.check(process.returncode)

    def finish(self, server: ForkServer) -> None:
        if not self.is_finished():
            self.start(server)
            self.check(server.wait(PATIENCE_SECONDS))

    def kill_once(self, server: ForkServer, aim: str, rng: random.Random, pace: "Pace") -> str | None:
        """Where the kill landed, or None if the run was finished first."""
        self.start(server)
        began = time.monotonic()
        if aim == "resume":
            server.wait(rng.uniform(0, pace.set_up))
        elif aim == "anywhere":
            server.wait(rng.uniform(0, pace.set_up + pace.stretch))
        else:
            wait_for(self.is_training, server, 0.005)
            pace.set_up = time.monotonic() - began
            server.wait(rng.uniform(0, pace.stretch))
            wait_for(self.is_saving, server, 0.001)
            server.wait(rng.uniform(0, 0.004))
        server.kill()
        status = server.wait()
        self.check(status)
        if status != -signal.SIGKILL or self.is_finished():
            return None
        if not self.is_training():
            return "before the first row"
        return "while saving" if self.is_saving() else "while training"

    def start(self, server: ForkServer) -> None:
        self.starts += 1
        server.start(self.command, self.folder, self.output)

    def check(self, status: int | None) -> None:
        text = self.output.read_text()
        if status not in (0, -signal.SIGKILL) or "rla: warning" in text:
            sys.exit(f"{text[-5000:]}\nA start warned, hung or failed (status {status}). Its output: {self.output}")

    def is_training(self) -> bool:
        return TRAINING in self.output.read_text()

    def is_saving(self) -> bool:
        return any(self.root.glob("checkpoint/*/*/*/*/*/.[sc]*-*"))

    def is_finished(self) -> bool:
        return self.root.exists() and "finished" in [run.status for run in rla.runs(self.root)]

    def outcome(self) -> tuple[Any, ...]:
        (run,) = rla.runs(self.root)
        step, state = run.load_checkpoint()
        weights = {name: state[name] for name in self.workload.weights}
        if "trained" in weights:
            weights["trained"] = weights["trained"]["parameters"]
        metrics = run.metrics().drop(columns=["timestamp", "time/fps", "time/time_elapsed"], errors="ignore")
        return metrics.to_csv(), step, list(leaves(weights))


class Pace:
    """Seconds, as measured, so that kills spread alike on a slow machine and a fast one."""

    def __init__(self, reference: Trial) -> None:
        times = rla.runs(reference.root)[0].metrics()["timestamp"]
        #: The longest that a start trains before its kill.
        self.stretch = float(times.max() - times.min()) / 5
        #: From a start to its first row.
        self.set_up = 1.0


def wait_for(condition: Callable[[], bool], server: ForkServer, interval: float) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.wait(interval) is None and not condition():
        if time.monotonic() > deadline:
            sys.exit(f"A start made no progress in {PATIENCE_SECONDS} s.")


def campaign(name: str, kills: int, servers: list[ForkServer], rng: random.Random, folder: Path) -> bool:
    reference = Trial(WORKLOADS[name], folder / "reference")
    reference.run_plainly()
    expected, pace = reference.outcome(), Pace(reference)
    landed: collections.Counter[str] = collections.Counter()
    identical: list[bool] = []
    resumes = 0
    while landed.total() < kills:
        trial = Trial(WORKLOADS[name], folder / f"trial-{len(identical)}")
        while landed.total() < kills:
            aim = AIMS[(landed.total() + 1) % len(AIMS)]
            place = trial.kill_once(rng.choice(servers), aim, rng, pace)
            if place is None:
                break
            landed[place] += 1
        trial.finish(rng.choice(servers))
        identical.append(trial.outcome() == expected)
        resumes += len(rla.runs(trial.root)[0].resumes)
    places = ", ".join(f"{count} {place}" for place, count in sorted(landed.items()))
    result = f"{resumes} resumes from a checkpoint; {sum(identical)} of {len(identical)} runs identical"
    print(f"{name}: {kills} kills ({places}); {result}", flush=True)
    return all(identical)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="in all, shared among the scripts")
    parser.add_argument("--scripts", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--parents", type=int, default=2, help="to fork from; each has its own hash seed and addresses")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    imports = IMPORTS + ["stable_baselines3" for name in args.scripts if name.startswith("sb3")]
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(contextlib.closing(ForkServer(imports))) for _ in range(args.parents)]
        for number, name in enumerate(args.scripts):
            kills = len(range(number, args.kills, len(args.scripts)))
            folder = Path(tempfile.mkdtemp(prefix="rla-kills-"))
            if not campaign(name, kills, servers, random.Random(f"{name} {args.seed}"), folder):
                sys.exit(f"A run differs. The runs are kept in {folder}")
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
