"""Starts runs under an earlier commit, SIGKILLs them after a checkpoint, finishes them under the present code with
the same command, and checks that each ends with the weights and metric history of an uninterrupted run.

The present code is the rla that this script imports. Only public API is used, so any two versions can be compared.
"""

import argparse
import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from kill_campaign import leaves

import rla

REPOSITORY = Path(__file__).resolve().parent.parent
PRESENT_CODE = Path(rla.__file__).resolve().parent.parent
LAST_RELEASE = "23add21"
#: Rows follow the checkpoint, so a resume has some to supersede.
STEPS, CHECKPOINT_EVERY, KILLED_AT, RESUMED_AT = 200, 50, 130, 100
TIMINGS = ["timestamp", "time/fps", "time/time_elapsed"]
CHECKS = ["one run", "finished", "resumed", "metrics", "checkpoints", "weights"]
PATIENCE_SECONDS = 120

#: A restart also ends like an uninterrupted run. So each process notes, outside rla, which steps it took.
PRELUDE = f"""
import os, pickle, random, sys, time
from pathlib import Path
import numpy as np
import rla

STEPS, CHECKPOINT_EVERY = {STEPS}, {CHECKPOINT_EVERY}
assert Path(rla.__file__).is_relative_to(os.environ["CAMPAIGN_CODE"]), rla.__file__

def note_step(step, worker=0, may_halt=True):
    notes = Path(os.environ["CAMPAIGN_NOTES"])
    with open(notes / f"{{worker}}.steps", "a") as file:
        print(step, file=file)
    if step == {KILLED_AT} and may_halt and "CAMPAIGN_HALT" in os.environ:
        (notes / f"{{worker}}.halted").touch()
        time.sleep({PATIENCE_SECONDS})

def note_weights(weights, worker=0):
    Path(os.environ["CAMPAIGN_NOTES"], f"{{worker}}.weights").write_bytes(pickle.dumps(weights))

random.seed(0)
np.random.seed(0)
"""

PLAIN = """
weights, rng = np.zeros(4), np.random.default_rng(1)
with rla.start("plain", {"lr": 0.1}, resume="auto") as run:
    run.track(weights=weights, rng=rng)
    for step in run.steps(int(sys.argv[1]), checkpoint_every=CHECKPOINT_EVERY):
        note_step(step)
        weights += rng.normal(size=4) + random.random()
        run.log({"warm-up": weights.sum()})
    for step in run.steps(STEPS, checkpoint_every=CHECKPOINT_EVERY):
        note_step(step)
        weights += rng.normal(size=4) * np.random.rand()
        run.log({"sum": weights.sum()})
note_weights(weights)
"""

SINGLETON = """
from rla import logger, tester

tester.set_hyper_param(lr=0.1, layers=[4, 4])
tester.add_record_param(["lr"])
tester.configure("singleton", data_root="runs")
tester.log_files_gen(resume="auto")
tester.new_saver(max_to_keep=3)
last, state = -1, {"weights": np.zeros(4)}
if tester.resumed_from is not None:
    last, state = tester.load_checkpoint()
for step in range(last + 1, STEPS):
    note_step(step)
    tester.time_step_holder.set_time(step)
    state["weights"] += np.random.normal(size=4) + random.random()
    logger.record_tabular("sum", state["weights"].sum())
    logger.ma_record_tabular("average", state["weights"][0], 20)
    logger.dump_tabular()
    if (step + 1) % CHECKPOINT_EVERY == 0:
        tester.save_checkpoint(state)
note_weights(state)
"""

SB3 = """
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from rla.integrations.sb3 import RlaCallback

class NoteSteps(BaseCallback):
    def _on_step(self):
        note_step(self.num_timesteps - 1)
        return True

model = PPO("MlpPolicy", "CartPole-v1", n_steps=10, batch_size=5, n_epochs=2, policy_kwargs={"net_arch": [8]}, seed=0)
model.learn(STEPS, callback=[RlaCallback("sb3", checkpoint_every=CHECKPOINT_EVERY), NoteSteps()])
note_weights(model.policy.parameters_to_vector())
"""

RANKS = """
rank = int(os.environ["RANK"])
random.seed(rank)
weights, env = np.zeros(4), {"position": 0.0}
with rla.start("ranks", {"lr": 0.1}, resume="auto", ranks="together") as run:
    run.track(weights=weights)
    run.track_per_rank(env=env)
    for step in run.steps(STEPS, checkpoint_every=CHECKPOINT_EVERY):
        note_step(step, rank)
        weights += np.random.normal(size=4)
        env["position"] += random.random()
        run.log_mean({"position": env["position"]})
        run.log({"sum": weights.sum()})
note_weights([weights, env], rank)
"""

#: Two at a time, so the kill finds seed 0 finished, 1 and 2 running, and 3 queued.
TRIAL = """
seed = int(sys.argv[-1])
weights, rng = np.zeros(4), np.random.default_rng(seed)
with rla.start("trial", {"seed": seed}) as run:
    run.track(weights=weights, rng=rng)
    for step in run.steps(STEPS, checkpoint_every=CHECKPOINT_EVERY):
        note_step(step, seed, may_halt=seed > 0)
        weights += rng.normal(size=4)
        run.log({"sum": weights.sum()})
note_weights(weights, seed)
"""

VARIABLES = """
from rla import logger

run = rla.start("variables", {"lr": 0.1}, resume="auto")
weights, rng, total = np.zeros(4), np.random.default_rng(1), 0.0
handles = {"run": run, "logger": logger, "uses": 0}
run.track_variables()
for step in run.steps(STEPS, checkpoint_every=CHECKPOINT_EVERY):
    note_step(step)
    weights = weights + rng.normal(size=4)
    total += random.random()
    handles["uses"] += 1
    handles["run"].log({"sum": weights.sum(), "uses": handles["uses"]})
    logger.record_tabular("total", total)
    logger.dump_tabular()
note_weights([weights, total])
"""


class Scenario(NamedTuple):
    script: str
    arguments: tuple[str, ...] = ("train.py",)
    ranks: int = 1
    runs: int = 1
    #: How many processes are in mid-training at the kill.
    halts: int = 1
    #: A method of `rla.Run` that the earlier commit must have.
    needs: str = "steps"


SWEEP = ("-m", "rla", "sweep", "--root=runs", "--seeds=4", "--jobs=2", "--", sys.executable, "train.py")
SCENARIOS = {
    "plain-loop-1": Scenario(PLAIN, ("train.py", "150")),
    "plain-loop-2": Scenario(PLAIN, ("train.py", "50")),
    "singleton": Scenario(SINGLETON),
    "sb3": Scenario(SB3),
    "ranks": Scenario(RANKS, ranks=2, halts=2),
    "sweep": Scenario(TRIAL, SWEEP, runs=4, halts=2),
    "variables": Scenario(VARIABLES, needs="track_variables"),
}


class Start:
    """One typing of a scenario's command, under the rla in the folder `code`."""

    def __init__(self, scenario: Scenario, project: Path, code: Path, halt: bool = False) -> None:
        self.scenario, self.root = scenario, project / "runs"
        self.notes = Path(tempfile.mkdtemp(prefix=f"{project.name}-notes-", dir=project.parent))
        self.output = self.notes / "output.txt"
        environment = environment_for(code) | {"CAMPAIGN_NOTES": str(self.notes)}
        if halt:
            environment["CAMPAIGN_HALT"] = "1"
        command = [sys.executable, *scenario.arguments]
        self.processes: list[psutil.Popen] = []
        for rank in range(scenario.ranks):
            if scenario.ranks > 1:
                environment |= {"RANK": str(rank), "WORLD_SIZE": str(scenario.ranks)}
            with self.output.open("ab") as output:
                self.processes.append(psutil.Popen(command, cwd=project, env=environment, stdout=output, stderr=output))

    def finish(self) -> bool:
        """Whether every process exited with 0 in time. If not, their output is shown."""
        try:
            psutil.wait_procs(self.processes, PATIENCE_SECONDS)
            succeeded = all(process.returncode == 0 for process in self.processes)
        finally:
            self.kill()
        if not succeeded:
            print(self.output.read_text()[-3000:], file=sys.stderr)
        return succeeded

    def kill_in_training(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            while not self.is_halted_and_saved():
                has_ended = any(process.poll() is not None for process in self.processes)
                if has_ended or time.monotonic() > deadline:
                    sys.exit(f"{self.output.read_text()[-3000:]}\nThe earlier commit failed or hung: {self.output}")
                time.sleep(0.05)
        finally:
            self.kill()

    def is_halted_and_saved(self) -> bool:
        if len(list(self.notes.glob("*.halted"))) < self.scenario.halts:
            return False
        return all(max(run.checkpoints(), default=0) >= RESUMED_AT - 1 for run in rla.runs(self.root))

    def kill(self) -> None:
        """Parents go first, or a sweep's launcher would start its trials again."""
        parents = [process for process in self.processes if process.poll() is None]
        victims = parents + [child for parent in parents for child in parent.children(recursive=True)]
        for victim in victims:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
        psutil.wait_procs(victims, timeout=2)

    def steps(self, worker: str) -> list[int]:
        path = self.notes / f"{worker}.steps"
        if not path.exists():
            return []
        return [int(line) for line in path.read_text().split()]

    def steps_left(self, worker: str) -> list[int]:
        """Those that the next start must take, no more and no fewer."""
        if (self.notes / f"{worker}.halted").exists():
            return list(range(RESUMED_AT, STEPS))
        return list(range(len(self.steps(worker)), STEPS))

    def weights(self) -> dict[str, Any]:
        return {path.stem: list(leaves(pickle.loads(path.read_bytes()))) for path in self.notes.glob("*.weights")}


def environment_for(code: Path) -> dict[str, str]:
    return os.environ | {"PYTHONPATH": str(code), "CAMPAIGN_CODE": str(code), "OMP_NUM_THREADS": "1"}


def export(commit: str, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", commit, "rla"], cwd=REPOSITORY, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"Cannot export {commit}. A shallow clone needs `git fetch --unshallow`.")
    folder.mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)


def has_method(code: Path, name: str) -> bool:
    command = [sys.executable, "-c", "import rla; print(*dir(rla.Run))"]
    return name in subprocess.check_output(command, cwd=code, env=environment_for(code), text=True).split()


def stored_runs(start: Start) -> list[rla.StoredRun]:
    return sorted(rla.runs(start.root), key=lambda run: run.params.get("seed", 0))


def history(run: rla.StoredRun, scenario: Scenario) -> list[str]:
    metrics = run.metrics().drop(columns=TIMINGS, errors="ignore")
    if scenario.ranks == 1:
        return [metrics.to_csv()]
    # A mean over ranks is written when the slowest has given its value, so only each key's rows have a fixed order.
    by_step = metrics.set_index("time-step")
    return [by_step[key].dropna().to_csv() for key in sorted(by_step.columns)]


def campaign(scenario: Scenario, earlier_code: Path, folder: Path) -> dict[str, bool]:
    """Whether each of CHECKS held."""
    for project in (folder / "reference", folder / "upgraded"):
        project.mkdir(parents=True)
        (project / "train.py").write_text(PRELUDE + scenario.script)
    reference = Start(scenario, folder / "reference", PRESENT_CODE)
    if not reference.finish():
        sys.exit(f"The uninterrupted run failed or hung: {reference.output}")
    killed = Start(scenario, folder / "upgraded", earlier_code, halt=True)
    killed.kill_in_training()
    resumed = Start(scenario, folder / "upgraded", PRESENT_CODE)
    succeeded = resumed.finish()

    runs, expected = stored_runs(resumed), stored_runs(reference)
    workers = [str(worker) for worker in range(scenario.ranks * scenario.runs)]
    return {
        "one run": len(runs) == scenario.runs,
        "finished": succeeded and all(run.status == "finished" for run in runs),
        "resumed": all(resumed.steps(worker) == killed.steps_left(worker) for worker in workers),
        "metrics": [history(run, scenario) for run in runs] == [history(run, scenario) for run in expected],
        "checkpoints": [run.checkpoints() for run in runs] == [run.checkpoints() for run in expected],
        "weights": killed.weights() | resumed.weights() == reference.weights(),
    }


def print_row(name: str, cells: list[str]) -> None:
    print("".join(f"{cell:<14}" for cell in [name, *cells]).rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=LAST_RELEASE, help="by default the last release, %(default)s")
    parser.add_argument("--scenarios", nargs="+", choices=list(SCENARIOS), default=list(SCENARIOS))
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="rla-upgrades-")).resolve()
    earlier_code = folder / "earlier"
    export(args.commit, earlier_code)
    print(f"From {args.commit} to {PRESENT_CODE}")
    print_row("scenario", CHECKS)
    differs = False
    for name in dict.fromkeys(args.scenarios):
        scenario = SCENARIOS[name]
        if not has_method(earlier_code, scenario.needs):
            print_row(name, [f"skipped: {args.commit} has no run.{scenario.needs}"])
            continue
        held = campaign(scenario, earlier_code, folder / name)
        print_row(name, ["ok" if held[check] else "DIFFERS" for check in CHECKS])
        differs |= not all(held.values())
    if differs:
        sys.exit(f"A run differs. The runs are kept in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
