"""200 short trials under `rla sweep`, against `xargs -P` on the same commands."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import Report

import rla

TRAINING = """
import argparse, random
import rla

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
args = parser.parse_args()
random.seed(args.seed)
state = {"x": 0.0}
with rla.start("short", args) as run:
    run.track(state=state)
    for step in run.steps(100):
        state["x"] += random.gauss(0, 1)
        run.log(state)
"""


def seconds(script: str, trials: int, jobs: int, is_sweep: bool) -> float:
    """From typing the command to getting the prompt back, in a new project."""
    command = [sys.executable, "train.py"]
    if is_sweep:
        command = [sys.executable, "-m", "rla", "sweep", f"--seeds={trials}", f"--jobs={jobs}", "--", *command]
    else:
        command = ["xargs", "-P", str(jobs), "-n", "1", *command, "--seed"]
    with tempfile.TemporaryDirectory() as project, Path(project, "output.log").open("wb") as output:
        Path(project, "train.py").write_text(script)
        seeds = " ".join(map(str, range(trials))).encode()
        began = time.perf_counter()
        subprocess.run(command, input=seeds, cwd=project, stdout=output, stderr=output, check=True)
        taken = time.perf_counter() - began
        assert not script or len(rla.runs(Path(project, "runs"), where="status == 'finished'")) == trials
    return taken


def medians(script: str, trials: int, jobs: int, rounds: int) -> tuple[float, float]:
    pairs = [[seconds(script, trials, jobs, is_sweep) for is_sweep in (False, True)] for _ in range(rounds)]
    baseline, swept = map(statistics.median, zip(*pairs, strict=True))
    return baseline, swept


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    report = Report(f"{args.trials} trials, {args.jobs} at a time")
    baseline, swept = medians(TRAINING, **vars(args))
    report.figure("100 rows and a checkpoint: xargs, rla sweep", f"{baseline:.1f} s, {swept:.1f} s")
    report.target("rla sweep against xargs", swept / baseline, at_most=1.15)
    baseline, swept = medians("", **vars(args))
    report.figure("An empty script: xargs, rla sweep", f"{baseline:.1f} s, {swept:.1f} s")
    report.figure(
        "Added per trial, the launch included", f"{(swept - baseline) * args.jobs / args.trials * 1e3:.0f} ms"
    )
    report.exit()
