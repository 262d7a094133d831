"""A root of format version 1 opens, whole, and its unfinished run goes on."""

import json
import math
import random
import shutil
import sys
from pathlib import Path

import pytest

import rla
from tests.analysis.building import cli
from tests.support import REPOSITORY, board, files_under, steps_in_every_view

STORED = REPOSITORY / "tests/format_1"


@pytest.fixture(autouse=True)
def root(project):
    shutil.copytree(STORED, project.folder, dirs_exist_ok=True)
    return Path("root")


def walk_of(seed):
    draws, positions = random.Random(seed), [0.0]
    for _ in range(12):
        positions.append(positions[-1] + draws.random())
    return positions[1:]


def test_runs_are_listed_with_their_rows_and_checkpoints(root):
    resumed, killed, trial = runs = rla.runs(root, "walk")
    assert [(run.status, run.sweep) for run in runs] == [("finished", None), ("crashed", None), ("finished", "seeds")]
    assert resumed.params == {"seed": 0, "limit": math.inf, "net": {"sizes": [8, 8]}}
    for run, rows, saved in [(resumed, 12, 11), (killed, 7, 5), (trial, 12, 11)]:
        expected = walk_of(run.params["seed"])
        assert list(run.metrics()["position"]) == expected[:rows] and run.summary["position"]["count"] == rows
        step, tracked = run.load_checkpoint()
        assert (step, tracked["state"]["position"]) == (saved, expected[saved])
        assert tracked["state"]["visits"].sum() == saved + 1


def test_every_kind_of_value_comes_back(root):
    (run,) = rla.runs(root, "values")
    (row,) = run.metrics().to_dict("records")
    assert math.isnan(row["loss"]) and (row["array"].size, row["array"].max) == (5, 4)
    assert [row[key] for key in ("time-step", "bound", "word", "flag", "hidden")] == [7, -math.inf, "NaN", True, 2]
    assert run.tags == ["kept"] and "rollout" in cli("profile", "--root", root, "--task", "values").stdout
    loaded = rla.Tester.load_tester(run.record_date, "values", root)
    assert (loaded.hyper_param, loaded.get_custom_data("epsilon")) == ({"lr": 0.1}, 0.25)
    assert loaded.load_checkpoint() == (7, {"weights": [1.5, 2.5]})


def test_the_views_are_rebuilt_as_they_were(root):
    def tables():
        return {name: data for name, data in files_under(root / "log").items() if "/progress." in name}

    before = tables()
    cli("repair", "--root", root, "--yes")
    assert tables() == before and len(before) == 8
    assert [image.step for image in board(rla.runs(root, "values")[0]).Images("frame")] == [7]


@pytest.mark.quick
def test_the_killed_run_resumes_exactly(project, root):
    project.run("--seed", 1)
    run = rla.runs(root, "walk", where="seed == 1")[0]
    assert (run.status, list(run.metrics()["position"])) == ("finished", walk_of(1))
    assert steps_in_every_view(run, "position") == list(range(12))


def test_the_sweep_knows_its_trial_and_the_trial_can_be_rerun(project, root, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    (trial,) = json.loads(cli("sweep", "status", "seeds", "--root", root, "--json").stdout)["trials"]
    assert trial["status"] == "finished"
    relaunch = ["sweep", "--name", "seeds", "--root", root, "--grid", "seed=2", "--", "python", "train.py"]
    project.run("rla", *relaunch, program="-m")
    extended = cli("sweep", "extend", "seeds", "--root", root, "--seeds", 3, "--dry-run").stdout
    assert "3 trials, 2 not finished" in extended
    (original,) = rla.runs(root, where="seed == 2")
    project.run("rla", "rerun", original.record_date, "--root", root, "--project", ".", program="-m")
    assert rla.runs(root)[-1].rerun_of["record_date"] == original.record_date
