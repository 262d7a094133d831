"""A script to search over, and what must hold of any search that has ended."""

import json

import rla
from tests.sweep.trials import PRELUDE

#: It crashes at lr=1, diverges at 2, and is best at 3.
SCRIPT = f"""{PRELUDE}
assert args.lr != 1, "a made-up crash"
state = {{"x": 0.0}}
with rla.start("demo", args, config=QUIET) as run:
    run.track(state=state)
    for step in run.steps(200):
        state["x"] += random.gauss(0, 0.01)
        run.log({{"loss": float("nan") if args.lr == 2 and step > 99 else args.lr + state["x"], "mood": "fine"}})
        if step == 9:
            run.checkpoint(wait=True)
        dawdle(step)
"""
SEARCH = ["--grid", "lr=1..4", "--minimize", "loss", "--budget", 6, "--test-seeds", 2]


def best(sweeps, *options, status=0):
    return json.loads(sweeps.rla("sweep", "best", "s", "--json", *options, status=status))


def assert_found_once(sweeps, root):
    """Each trial of `SEARCH` has one run, and the reported score is that of the winner's test runs."""
    runs = {(run.params["lr"], run.params["seed"]): run for run in rla.runs(root, where="sweep == 's'")}
    assert sorted(runs) == [(2, 0), (3, 0), (3, 1), (3, 10_000), (3, 10_001), (4, 0), (4, 1)]
    assert [run.status for run in rla.runs(root, where="sweep == 's'")] == ["finished"] * 7
    scores = [runs[3, seed].summary["loss"]["last"] for seed in (10_000, 10_001)]
    found = best(sweeps, "--root", root)
    assert (found["params"], found["test_seeds"], found["test_scores"]) == ({"lr": 3}, [10_000, 10_001], scores)
    assert found["low"] < found["score"] == sum(scores) / 2 < found["high"]
