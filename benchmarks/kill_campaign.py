"""SIGKILLs the resumable examples at random instants, restarts them with the same command, and checks that
each ends with the weights and metric history of an uninterrupted run.

Importing a framework takes most of a short run's life, so kills are aimed: at a resume in progress, at a
save in progress, or at a random moment of training. What the disk shows afterwards is what gets counted.
"""

import argparse
import collections
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import rla

EXAMPLES = Path(__file__).parent.parent / "examples"
COMMANDS = {
    "torch": ["dqn_resumable.py", "--steps", "1000", "--checkpoint-every", "40"],
    "keras": ["keras_resumable.py", "--steps", "1000", "--checkpoint-every", "40"],
    "tf1": ["tf1_session.py", "--steps", "5000"],
}
AIMS = ("resume", "save", "training")


class Trial:
    """One run, through all its kills."""

    def __init__(self, example: str, root: Path) -> None:
        script, *arguments = COMMANDS[example]
        self.command = [sys.executable, str(root.parent / script), *arguments, "--root", str(root)]
        self.root = root
        self.output = root.with_suffix(".txt")

    def start(self) -> subprocess.Popen[bytes]:
        with self.output.open("wb") as output:
            return subprocess.Popen(self.command, stdout=output, stderr=subprocess.STDOUT, cwd=self.root.parent)

    def finish(self) -> None:
        if not self.is_finished() and self.start().wait():
            sys.exit(self.output.read_text())

    def is_finished(self) -> bool:
        return self.root.exists() and [run.status for run in rla.runs(self.root)] == ["finished"]

    def is_saving(self) -> bool:
        return any(self.root.glob("checkpoint/*/*/*/*/*/.[sc]*-*"))

    def starts(self) -> int:
        return sum(1 for pattern in ("log/*/*/*/*/*", "log/*/*/*/*/*/attempts/*") for _ in self.root.glob(pattern))

    def kill_once(self, aim: str, rng: random.Random) -> str | None:
        """Where the kill landed, or None if the run ended first."""

        def wait_for(condition: Callable[[], bool]) -> None:
            while process.poll() is None and not condition():
                time.sleep(0.0005)

        def is_training() -> bool:
            return "| time-step" in self.output.read_text()

        starts = self.starts()
        process = self.start()
        while process.poll() is None and self.starts() == starts:
            time.sleep(0.005)
        if aim == "resume":
            time.sleep(rng.uniform(0, 0.15))
        else:
            wait_for(is_training)
            time.sleep(rng.uniform(0, 0.4))
            if aim == "save":
                wait_for(self.is_saving)
                time.sleep(rng.uniform(0, 0.004))
        process.kill()
        if process.wait() > 0:
            sys.exit(self.output.read_text())
        if self.is_finished():
            return None
        if not is_training():
            return "while resuming" if starts else "while starting"
        return "while saving" if self.is_saving() else "while training"

    def outcome(self) -> tuple[str, int, list[tuple[str, bytes]]]:
        (run,) = rla.runs(self.root)
        step, state = run.load_checkpoint()
        state.pop("env", None)  # its effect is in the history and the replay buffer
        return run.metrics().drop(columns="timestamp").to_csv(), step, list(leaves(state))


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, bytes]]:
    if hasattr(value, "get_state"):  # a torch.Generator
        value = value.get_state()
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # numpy lacks it
        value = value.float()
    if hasattr(value, "__array__"):
        yield path, np.asarray(value).tobytes()
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    elif hasattr(value, "__dict__"):
        yield from leaves(vars(value), path)
    else:
        yield path, repr(value).encode()


def campaign(example: str, kills: int, rng: random.Random, folder: Path) -> bool:
    shutil.copy(EXAMPLES / COMMANDS[example][0], folder)
    reference = Trial(example, folder / "reference")
    reference.finish()
    expected = reference.outcome()
    landed: collections.Counter[str] = collections.Counter()
    identical: list[bool] = []
    while landed.total() < kills:
        trial = Trial(example, folder / f"trial-{len(identical)}")
        while landed.total() < kills and (place := trial.kill_once(AIMS[(landed.total() + 1) % len(AIMS)], rng)):
            landed[place] += 1
        trial.finish()
        identical.append(trial.outcome() == expected)
    places = ", ".join(f"{count} {place}" for place, count in sorted(landed.items()))
    print(f"{example}: {kills} kills ({places}); {sum(identical)} of {len(identical)} runs identical", flush=True)
    return all(identical)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="in all, shared among the examples")
    parser.add_argument("--examples", nargs="+", choices=list(COMMANDS), default=["torch", "keras"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for example in args.examples:
        folder = Path(tempfile.mkdtemp(prefix="rla-kills-"))
        if not campaign(example, args.kills // len(args.examples), random.Random(args.seed), folder):
            sys.exit(f"A run differs. The runs are kept in {folder}")
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
