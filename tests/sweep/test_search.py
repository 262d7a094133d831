import json
import os
import shutil
import signal
import sys
from collections import Counter

import pytest
from click.testing import CliRunner

import rla
from rla.cli import main
from rla.sweep.search.scores import Score, read_score
from tests.redaction.searching import leaks
from tests.support import wait_until
from tests.sweep.clusters import Slurm
from tests.sweep.searches import SCRIPT, SEARCH, assert_found_once, best
from tests.sweep.trials import attempts, finish

TOKEN = "madeUp1token"


def sweep(*words, status=0):
    result = CliRunner().invoke(main, ["sweep", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def cells(sweeps):
    return Counter((float(lr), int(seed)) for lr, seed, _ in sweeps.starts())


def test_a_search_is_killed_joined_and_extended_and_runs_nothing_twice(project, sweeps):
    project.script(SCRIPT)
    search = [*SEARCH, "--jobs", 2]
    sweeps.hold.touch()
    launcher = sweeps.start(*search)
    sweeps.wait_for_step(runs=2)
    launcher.kill()
    running = [record for record in attempts(project.root) if record["status"] == "running"]
    for pid in {running[0]["holder"]["pid"]} | {record["process"]["pid"] for record in running}:
        os.kill(pid, signal.SIGKILL)
    assert "none has a value of loss yet" in sweep("best", status=1)
    sweeps.hold.unlink()
    outputs = [finish(launcher) for launcher in [sweeps.start(*search), sweeps.start(*search)]]
    assert all("The winner of s: lr=3\n" in output and "95% interval" in output for output in outputs)
    assert_found_once(sweeps, project.root)
    assert sorted(cells(sweeps).values()) == [1] * 6 + [2] * 2
    problems = {trial["params"]["lr"]: trial["problem"] for trial in json.loads(sweep("status", "--json"))["trials"]}
    assert problems == {"1": "failed (exit status 1)", "2": "ended on NaN, an infinity or text", "3": "", "4": ""}

    assert "--budget 8" in sweep("extend", "--budget", 2, status=1)
    assert "Raise --budget too" in sweep("extend", "--grid", "lr=0", status=1)
    assert "Did you mean 'lr'" in sweep("extend", "--grid", "lrr=0", status=1)
    assert "--test-seeds" in sweep("extend", "--seeds", 5, status=1)
    command = ["--name", "s", "--", sys.executable, "train.py"]
    assert "--minimize loss" in sweep(*SEARCH, "--reduce", "min", *command, status=1)
    assert "a search over lr" in sweep(*SEARCH, "--grid", "gamma=1,2", *command, status=1)

    shutil.rmtree(project.root / "log")  # the scores are kept
    before = cells(sweeps)
    sweeps.rla("sweep", "extend", "s", "--grid", "lr=0", "--budget", 7)
    assert cells(sweeps) - before == Counter([(0, 0), (0, 10_000), (0, 10_001)])
    assert "with 7 trials" in sweeps.run(*search)
    assert best(sweeps)["params"] == {"lr": 0} and len(sweeps.starts()) == before.total() + 3


def test_a_metric_that_no_trial_logs_stops_the_search_and_costs_nothing(project, sweeps):
    project.script(SCRIPT)
    output = sweeps.run("--random", "lr=uniform(3,4)", "--minimize", "los", "--budget", 60, status=1)
    assert "No trial logs 'los'. Did you mean 'loss'? They log: loss." in output
    assert len(sweeps.starts()) == 3
    right = ["--random", "lr=uniform(3,4)", "--maximize", "loss", "--last", 5, "--budget", 3, "--test-seeds", 0]
    assert "It was not tested" in sweeps.run(*right)
    means = {run.params["lr"]: run.metrics()["loss"][-5:].mean() for run in rla.runs(project.root)}
    found = json.loads(sweep("best", "--json"))
    assert (found["params"], found["score"], len(means)) == ({"lr": max(means)}, None, 3)
    assert found["tuning_score"] == pytest.approx(max(means.values()))


def test_a_search_whose_trials_all_fail_stops_and_tries_them_again_in_the_next_launch(project, sweeps):
    project.write("job.sh", '[ -e "$HOLD" ] && echo "$2 $4 0" >> "$STARTS"\nexit 3\n')
    search = ["sweep", "--random", "lr=uniform(0,1)", "--maximize", "x", "--budget", 60]
    command = ["--", "env", f"HF_TOKEN={TOKEN}", "sh", "job.sh"]
    assert "None of the first 10 trials has a score" in sweeps.rla(*search, *command, status=1)
    assert "Give the command again" in sweep("extend", status=1)
    sweeps.hold.touch()
    assert "None of the first 20 trials" in sweeps.rla("sweep", "extend", "job", *command, status=1)
    assert list(cells(sweeps).values()) == [1] * 20
    assert not leaks([TOKEN], project.root)


@pytest.fixture
def scored(project, monkeypatch):
    """By the value of `act`, the scores of a script that is too quick to log any. It fails on `Relu` until mended."""
    project.write("job.sh", '[ "$2" != Relu ]')
    scores = {"Relu": 9, None: 5}

    def read(sweep, trial_id, state, objective):
        if state.status != "finished":
            return read_score(sweep, trial_id, state, objective)
        (trial,) = (trial for trial in sweep.trials() if trial.id == trial_id)
        return Score(scores.get(trial.params["act"], 1))

    for module in ("search.searcher", "search.result", "status"):
        monkeypatch.setattr(f"rla.sweep.{module}.read_score", read)


def quick(*options, budget, status=0):
    return sweep(*options, "--maximize=x", "--budget", budget, "--test-seeds=0", "--", "sh", "job.sh", status=status)


def test_values_are_corrected_while_the_budget_lasts_and_refused_after(project, scored):
    assert "None of the first" in quick("--grid", "act=Relu", budget=3, status=1)
    assert "The winner of job" in quick("--grid", "act=no,yes", budget=3)
    assert len(list(project.root.glob("sweeps/job/trials/*/*/attempt.json"))) == 3
    output = quick("--random", "act=choice(yes, no)", budget=3)
    assert "The winner of job" in output and "Outside a sweep, spell --act " in output
    assert isinstance(json.loads(sweep("best", "--json"))["params"]["act"], bool)
    assert "a change of its values" in quick("--grid", "act=tanh", budget=3, status=1)
    for option in ("--sample-seed=1", "--sampler=random", "--seeds=2"):
        assert "would have no effect" in quick("--grid", "act=no,yes", option, budget=3, status=1)
    assert "No trial had act=" in quick("--grid", "act=no,yes,a,b", budget=4)


def test_a_winner_that_a_mended_trial_overtakes_says_so(project, scored):
    project.write("s.yaml", "name: job\ngrid: {act: [Relu, null]}")
    output = quick("-f", "s.yaml", budget=2)
    assert "The winner of job: act=null" in output and "now leads" not in output
    project.write("job.sh", "true")
    assert "act=Relu now leads" in sweep("extend", "--new-source")
    output = sweep("extend", "--budget", 3)
    assert "The winner of job: act=Relu" in output and "now leads" not in output


def test_a_setting_that_is_killed_each_time_counts_as_bad_and_is_left(project, sweeps):
    project.script(f"if sys.argv[2] == '5': os.kill(os.getpid(), 9)\n{SCRIPT}")
    search = ["--grid", "lr=4,5", "--maximize", "loss", "--budget", 2, "--test-seeds", 0]
    assert "was interrupted 5 times without saving (killed by SIGKILL), and counts as bad" in sweeps.run(*search)
    assert "The winner of s: lr=4" in sweeps.run(*search)
    assert len(attempts(project.root)) == 6


def test_a_search_on_slurm_takes_over_the_jobs_of_a_launcher_that_is_gone(project, sweeps, monkeypatch):
    project.script(SCRIPT)
    search = [*SEARCH, "--backend", "slurm", "--cpus-per-trial", 1, "--jobs", 4]
    with Slurm(monkeypatch) as slurm:
        slurm.start(cpus=4)
        sweeps.prefix = slurm.head.prefix(project.folder)
        sweeps.hold.touch()
        assert "Launch again once these have ended" in sweeps.run(*search, "--detach")
        wait_until(lambda: len(sweeps.starts()) == 4, 200)
        launcher = sweeps.start(*search)
        launcher.stdout.readline()
        sweeps.hold.unlink()
        finish(launcher)
        assert_found_once(sweeps, project.root)
    assert list(cells(sweeps).values()) == [1] * 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid lr=1,2 --maximize x", "needs --budget"),
        ("--grid lr=1,2 --budget 5", "--budget is for a search"),
        ("--grid lr=1,2 --maximize x --minimize y --budget 5", "not both"),
        ("--grid lr=1,2 --maximize --budget 5", "needs the name of a metric"),
        ("--grid lr=1,2 --maximize x --budget 10001", "10,000"),
        ("--grid lr=1,2 --maximize x --budget 2 --seeds 3", "Raise the budget"),
        ("--grid lr=1,2 --maximize x --budget 5 --last 3 --reduce max", "Keep one"),
        ("--grid lr=1,2 --random lr=int(1,2) --maximize x --budget 5", "set in two"),
        ("--grid seed=1,2 --maximize x --budget 5", "lucky seed"),
        ("--seeds 3 --maximize x --budget 5", "nothing to search"),
        ("--random lr=int(1,2) --samples 5 --maximize x", "in place of --samples"),
        ("--random lr=normal(1,2) --maximize x --budget 5", "Cannot sample lr"),
        (f"--grid hf_token={TOKEN},{TOKEN}2 --maximize x --budget 5", "looks like a secret"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_anything_is_written(project, options, message):
    assert message in sweep(*options.split(), "--", "true", status=1)
    assert not project.root.exists()


def test_every_script_that_a_search_may_choose_is_checked_at_the_launch(project):
    project.write("ppo.py", "")
    for scripts in ("ppo,dqn", "dqn,ppo"):
        search = ["--grid", f"algo={scripts}", "--maximize", "x", "--budget", 2]
        assert "dqn.py" in sweep(*search, "--", sys.executable, "{algo}.py", status=1)
    assert not project.root.exists()


def test_a_file_can_hold_a_search(project):
    project.write(
        "s.yaml", "\ufeffCommand: python t.py\r\ngrid: {a: [1]}\r\nMaximize: x/y\r\nbudget: 9\r\ntest seeds: 4"
    )
    assert "maximize x/y, with 9 trials and 4 test seeds" in sweep("-f", "s.yaml", "--dry-run")
