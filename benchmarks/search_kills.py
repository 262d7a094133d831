"""A search over DQN on CartPole is killed again and again. It must end as one that was left alone does."""

import argparse
import contextlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from report import Report

import rla

EXAMPLE = Path(__file__).parent.parent / "examples" / "dqn_resumable.py"
RLA = [sys.executable, "-m", "rla", "sweep"]


def launch(project: Path, root: str, options: argparse.Namespace) -> subprocess.Popen:
    search = ["--root", root, "--random", "lr=loguniform(1e-5,1e-1)", "--maximize", "episode/return", "--last", "10"]
    search += [f"--budget={options.budget}", f"--test-seeds={options.test_seeds}", f"--jobs={options.jobs}"]
    command = [sys.executable, EXAMPLE.name, f"--steps={options.steps}", "--checkpoint-every=250"]
    return subprocess.Popen([*RLA, *search, "--", *command], cwd=project, stdout=subprocess.DEVNULL)


def kill(launcher: subprocess.Popen, with_trials: bool) -> None:
    processes = [psutil.Process(launcher.pid)]
    if with_trials:
        processes += processes[0].children(recursive=True)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    launcher.wait()


def ask(project: Path, root: str, question: str) -> dict:
    return json.loads(subprocess.check_output([*RLA, question, "--root", root, "--json"], cwd=project))


def curves(root: Path) -> dict:
    return {
        (run.params["lr"], run.params["seed"]): run.metrics()[["episode/return", "loss"]].to_csv()
        for run in rla.runs(root)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=12)
    parser.add_argument("--test-seeds", type=int, default=4)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--jobs", type=int, default=1, help="with more, the order in which trials end steers a search")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator, count = random.Random(options.seed), options.budget + options.test_seeds
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        shutil.copy(EXAMPLE, project)
        began = time.monotonic()
        assert launch(project, "calm", options).wait() == 0
        per_trial = (time.monotonic() - began) / count
        kills = Counter()
        while True:
            launcher = launch(project, "killed", options)
            with contextlib.suppress(subprocess.TimeoutExpired):
                assert launcher.wait(generator.uniform(0, 2.5 * per_trial)) == 0
                break
            with_trials = generator.random() < 0.7
            kill(launcher, with_trials)
            kills[with_trials] += 1

        trials, runs = ask(project, "killed", "status")["trials"], rla.runs(project / "killed")
        best = ask(project, "killed", "best")
        report = Report(f"A search of {options.budget} trials and {options.test_seeds} test seeds on CartPole")
        report.figure("kills of everything, of the launcher alone", f"{kills[True]}, {kills[False]}")
        report.figure("runs that were resumed", str(sum(bool(run.resumes) for run in runs)))
        report.figure(f"winner {best['params']}", f"{best['score']:.1f} ({best['low']:.1f} to {best['high']:.1f})")
        lost = count - sum(trial["score"] is not None for trial in trials)
        report.target("trials lost", lost, at_most=0, unit="")
        report.target("trials with a second run", len(runs) - len(curves(project / "killed")), at_most=0, unit="")
        if options.jobs == 1:
            different = curves(project / "killed").items() ^ curves(project / "calm").items()
            report.target("curves that differ from the calm search's", len(different), at_most=0, unit="")
            report.target("results that differ", best != ask(project, "calm", "best"), at_most=0, unit="")
    report.exit()


if __name__ == "__main__":
    main()
