"""Trial scripts, and the commands that the tests type."""

import json
import os
import subprocess
import sys
from pathlib import Path

import rla
from tests.support import history, wait_until

# While the file that HOLD names exists, a trial dawdles from step 20 on, and so cannot finish unnoticed.
PRELUDE = """
import argparse, random
from pathlib import Path
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
random.seed(args.seed)
QUIET = {"LOG_USED": ["csv"], "SYSTEM_METRICS": False}
with open(os.environ["STARTS"], "a") as starts:
    starts.write(f"{args.lr} {args.seed} {os.getpid()}\\n")

def dawdle(step):
    if step >= 20 and os.path.exists(os.environ["HOLD"]):
        time.sleep(0.2)
"""
STEPS = 2000
WITH_START = f"""{PRELUDE}
state = {{"x": 1.0}}
with rla.start("demo", args, root="elsewhere", config=QUIET) as run:
    run.track(state=state)
    for step in run.steps({STEPS}):
        state["x"] += args.lr * random.gauss(0, 1)
        run.log(state)
        if step == 9:
            run.checkpoint(wait=True)
        dawdle(step)
"""


def singleton(restores):
    return f"""{PRELUDE}
tester.set_hyper_param(**vars(args), started=time.time())
tester.configure("demo", QUIET, data_root="elsewhere")
tester.log_files_gen()
tester.new_saver(1)
done, x = tester.load_checkpoint() if {restores} and tester.resumed_from else (0, 1.0)
for step in range(done, {STEPS}):
    tester.time_step_holder.inc_time()
    x += args.lr * random.gauss(0, 1)
    logger.record_tabular("x", x)
    logger.ma_record_tabular("mean", x, 3)
    logger.dump_tabular()
    if step == 9:
        tester.save_checkpoint(x)
    dawdle(step)
assert tester.load_tester(tester.record_date, "demo", "elsewhere").log_dir == tester.log_dir
"""


class Sweeps:
    def __init__(self, project, outside):
        self.project = project
        self.hold, self._starts = outside / "hold", outside / "starts"
        self.environment = {"HOLD": str(self.hold), "STARTS": str(self._starts)}
        #: Words before each command.
        self.prefix = []

    def spawn(self, *words, env=None, **options):
        process = subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "rla", *map(str, words)],
            cwd=self.project.folder,
            env=os.environ | self.environment | (env or {}),
            encoding="utf-8",
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )
        self.project.processes.append(process)
        return process

    def rla(self, *words, status=0, **options):
        return finish(self.spawn(*words, **options), status)

    def start(self, *options, command=("train.py",), **more):
        return self.spawn("sweep", "--name", "s", *options, "--", sys.executable, *command, **more)

    def run(self, *options, status=0, **more):
        return finish(self.start(*options, **more), status)

    def status(self):
        return json.loads(self.rla("sweep", "status", "s", "--json"))["trials"]

    def starts(self):
        return [line.split() for line in self._starts.read_text().splitlines()] if self._starts.exists() else []

    def wait_for_step(self, runs, step=21, root=None):
        def are_there():
            records = list(Path(root or self.project.root).glob("log/*/*/*/*/[0-9]*/metrics.jsonl"))
            return sum(f'"time-step":{step},'.encode() in record.read_bytes() for record in records) >= runs

        wait_until(are_there, 200)

    def histories(self, root="runs"):
        """By cell, after checking that each has exactly one run, which finished."""
        runs = rla.runs(self.project.folder / root)
        found = {(run.params["lr"], run.params["seed"]): history(run).to_csv() for run in runs}
        assert [(run.status, run.sweep) for run in runs] == [("finished", "s")] * len(found)
        return found

    def assert_as_undisturbed(self, *grid):
        self.hold.unlink(missing_ok=True)
        self.run(*grid, "--root", "reference", "--jobs", 2)
        assert self.histories() == self.histories("reference") != {}


def finish(process, status=0):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == status, f"{stdout}\n{stderr}"
    return stdout + stderr


def attempts(root):
    """Every attempt's record, in the order of each trial's."""
    return [json.loads(file.read_bytes()) for file in sorted(root.glob("sweeps/s/trials/*/*/attempt.json"))]
