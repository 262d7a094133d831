"""Which run a start continues."""

import dataclasses
import decimal
import enum
import functools
import json
import logging
import shutil
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.run.opening.contents import Contents
from tests.support import edit_manifest, history, manifest, warnings_in

KILLED = -signal.SIGKILL
SCRIPT = """
    import argparse, os, signal
    import rla
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=1.0)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--root", default="runs")
    parser.add_argument("--hf-token")
    args = parser.parse_args()
    params = {"lr": args.lr, "steps": args.steps, "data": os.path.dirname(os.path.abspath(__file__)) + "/data"}
    with rla.start("task", params | EXTRA, root=args.root, OPTIONS) as run:
        state = {"sum": 0.0}
        run.track(state=state)
        for step in run.steps(args.steps, checkpoint_every=2):
            state["sum"] += args.lr
            run.log({"sum": state["sum"], "has_token": len(args.hf_token or "")})
            if step == 3 and os.environ.get("KILL"):
                run.checkpoint(wait=True)
                signal.raise_signal(signal.SIGKILL)
"""


def write(project, name="train.py", extra="{}", options='resume="auto"'):
    return project.write(name, SCRIPT.replace("EXTRA", extra).replace("OPTIONS", options))


def kill(project, *arguments, **options):
    return project.run(*arguments, env={"KILL": "1"}, status=KILLED, **options)


def command(project, *arguments, **options):
    return project.run("rla", *arguments, program="-m", **options)


def near_lines(result):
    return [line for line in result.stdout.splitlines() if "this is a new run" in line]


def statuses(root="runs"):
    return [(run.status, len(run.resumes)) for run in rla.runs(root)]


def stop_early(params, **options):
    """Returns the record date."""
    with pytest.raises(ZeroDivisionError), rla.start("task", params, resume="auto", **options) as run:
        raise ZeroDivisionError
    return run.record_date


@pytest.mark.parametrize(("first", "second"), [("ppo.py", "sac.py"), ("ppo/train.py", "sac/train.py")])
@pytest.mark.parametrize("has_git", [False, True])
def test_another_script_gets_another_run(project, first, second, has_git):
    for name in (first, second):
        write(project, name, extra='{"data": 0}')
    if has_git:
        project.commit_all()
    kill(project, program=first)
    (line,) = near_lines(project.run(program=second))
    assert rla.runs("runs")[0].record_date in line and first in line
    project.run(program=first)
    assert statuses() == [("finished", 1), ("finished", 0)]


def test_scripts_of_one_name_that_are_started_in_their_own_folders(project):
    top = project.folder
    write(project, "ppo/train.py", extra='{"data": 0}')
    write(project, "sac/train.py", extra='{"data": 0 * 1}')
    project.folder = top / "ppo"
    kill(project, "--root", "../runs")
    project.folder = top / "sac"
    project.run("--root", "../runs")
    project.folder = top
    project.run(program="ppo/train.py")
    assert statuses() == [("finished", 1), ("finished", 0)]


def test_a_script_is_itself_under_a_profiler(project):
    write(project, "ppo.py", extra='{"data": 0}'), write(project, "sac.py", extra='{"data": 0}')
    kill(project, program="ppo.py")
    for name in ("sac.py", "ppo.py"):
        project.run("cProfile", "-o", "profile", name, program="-m")
    assert statuses() == [("finished", 1), ("finished", 0)]


@pytest.mark.parametrize(
    ("root", "how", "has_git"),
    [
        ("runs", shutil.move, False),
        ("runs", shutil.copytree, False),
        ("../runs", shutil.move, False),
        ("../runs", shutil.copytree, True),
    ],
)
def test_a_project_that_is_moved_and_edited_goes_on(project, root, how, has_git):
    extra = '{"schedule": lambda x: x / 2}'
    write(project, extra=extra)
    if has_git:
        project.commit_all()
    kill(project, "--root", root)
    project.folder = how(project.folder, project.folder.with_name("elsewhere"))
    script = write(project, extra=extra)
    script.write_text("# A new first line\n" + script.read_text())
    project.run("--root", root)
    assert statuses(project.folder / root) == [("finished", 1)]


class Config:
    def __init__(self, **values):
        vars(self).update(values)


class Quiet(Config):
    def __repr__(self):
        return "Quiet()"


def linear(start):
    return lambda progress: start * progress


def tensor(value, **options):
    import torch

    return torch.tensor([value, 1.0], **options)


def dataclass_named(name):
    return dataclasses.make_dataclass(name, ["lr"])(0.1)


def frame(value):
    import pandas as pd

    return pd.DataFrame({"a": [0] * 50 + [value] + [0] * 50})


def with_extra(lr):
    config = dataclass_named("Adam")
    config.warm_up = lr
    return config


def schedule_of(**arguments):
    args = Config(**arguments)
    return lambda progress: args.lr * progress


PAIRS = {
    "beside a dataclass's fields": (lambda: with_extra(1), lambda: with_extra(2)),
    "on a class": (lambda: type("Settings", (), {"lr": 1})(), lambda: type("Settings", (), {"lr": 2})()),
    "what a lambda reads": (lambda: schedule_of(lr=1, at=time.time()), lambda: schedule_of(lr=2, at=time.time())),
    "a lambda's body": (lambda: lambda x: x + 1, lambda: lambda x: x - 1),
    "a lambda's constant": (lambda: lambda x: 0.1 * x, lambda: lambda x: 0.2 * x),
    "a lambda's default": (lambda: lambda x, k=1: k, lambda: lambda x, k=2: k),
    "a closure": (lambda: linear(0.1), lambda: linear(0.2)),
    "a partial": (lambda: functools.partial(max, linear(1)), lambda: functools.partial(max, linear(2))),
    "a list in an object": (lambda: Config(sizes=[64, 64]), lambda: Config(sizes=[64, 32])),
    "behind a repr": (lambda: [Quiet(_a=Config(b={"c": (1,)}))], lambda: [Quiet(_a=Config(b={"c": (2,)}))]),
    "a fifth digit": (lambda: tensor(0.12341), lambda: tensor(0.12342)),
    "the middle of an array": (lambda: np.arange(5000), lambda: np.where(np.arange(5000) == 99, 0, np.arange(5000))),
    "the middle of a frame": (lambda: frame(1), lambda: frame(2)),
    "a dataclass's class": (lambda: dataclass_named("Adam"), lambda: dataclass_named("SGD")),
    "a generator's seed": (lambda: np.random.default_rng(0), lambda: np.random.default_rng(1)),
    "a decimal in an object": (lambda: Config(x=decimal.Decimal("1.5")), lambda: Config(x=decimal.Decimal("1.6"))),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_parameters_are_compared_by_content(pair):
    one, other = PAIRS[pair]
    first, second = stop_early({"p": one()}), stop_early({"p": other()})
    assert first != second
    assert (stop_early({"p": one()}), stop_early({"p": other()})) == (first, second)
    assert len(rla.runs("runs")) == 2


def test_what_the_parameters_hold_beside_their_fields_counts():
    assert stop_early(with_extra(1)) == stop_early(with_extra(1)) != stop_early(with_extra(2))


@pytest.mark.slow
def test_a_schedule_of_stable_baselines3_is_compared_by_content(project):
    project.script("""
        from stable_baselines3 import A2C
        from stable_baselines3.common.callbacks import ConvertCallback
        from rla.integrations.sb3 import RlaCallback
        for lr in (0.1, 0.2, 0.1):
            model = A2C("MlpPolicy", "CartPole-v1", learning_rate=lambda left: lr * left, seed=0)
            try:
                model.learn(50, [RlaCallback("task"), ConvertCallback(lambda *_: 1 / 0)])
            except ZeroDivisionError:
                pass
    """).run()
    assert [manifest(run)["attempt"] for run in rla.runs("runs")] == [2, 1]


def test_scripts_of_two_repositories_differ(project):
    top = project.folder
    for name, keep in [("ppo", 1), ("sac", 2)]:
        project.folder = top / name
        write(project, extra='{"data": 0}', options=f'resume="auto", keep={keep}')
        project.commit_all()
        kill(project, "--root", "../runs")
    assert statuses(top / "runs") == [("crashed", 0), ("crashed", 0)]


def test_what_differs_in_each_process_does_not_count(project):
    extra = """{"things": Things(), "cls": dict, "f": os.path.join}"""
    text = SCRIPT.replace("EXTRA", extra).replace("OPTIONS", 'resume="auto"')
    things = """
    import logging, re, sys, threading, gymnasium
    class Things:
        def __init__(self):
            self.names, self.me, self.lock = set("abcdefgh"), self, threading.Lock()
            self.log, self.out, self.pattern = logging.getLogger("x"), sys.stdout, re.compile("a+")
            self.space, self.env = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.make("CartPole-v1")
            self.space.sample()
            self.test = lambda name: name in {"a", "b", "c"} and [c for c in name]
            self.plain, self.method = object(), self.__init__
    """
    project.write("train.py", things + text)
    project.run(env={"KILL": "1", "PYTHONHASHSEED": "1"}, status=KILLED)
    assert not warnings_in(project.run(env={"PYTHONHASHSEED": "2"}).stderr)
    assert statuses() == [("finished", 1)]


def test_a_secret_is_no_part_of_the_identity():
    first = stop_early({"api_key": "made-up-key-0001", "db": Config(password="made-up-0001", port=1)})
    assert stop_early({"api_key": "made-up-key-0002", "db": Config(password="made-up-0002", port=1)}) == first


def test_a_masked_parameter_that_may_be_a_setting_is_named(capsys):
    stop_early({"action_token": "x7Kq9Zr2Lm4Vb8Np1Tc6", "api_key": "made-up-key-0001"})
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "action_token may hold a secret" in warning and "api_key" not in warning


def test_a_parameter_too_large_to_compare_is_named(capsys):
    stop_early({"data": Config(rows=[[index] for index in range(150_000)])})
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "data is too large to compare" in warning


Color = enum.Enum("Color", "RED GREEN")
_LEAVES = st.none() | st.booleans() | st.integers() | st.text("ab", max_size=3) | st.binary(max_size=2)
_TREES = st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner), max_leaves=8)


@given(_TREES, _TREES)
def test_digests_are_equal_just_when_the_contents_are(one, other):
    def digest(tree):
        held = Config(tree=tree, color=Color.RED, lock=threading.Lock(), log=logging.getLogger())
        return Contents({"p": held}).digests["p"]

    def spelt(tree):
        return json.dumps(tree, sort_keys=True, default=repr)

    assert (digest(one) == digest(other)) == (spelt(one) == spelt(other))


def test_a_run_of_the_old_rule_is_matched_by_it(project):
    write(project, "ppo.py", extra='{"f": lambda x: 1}'), write(project, "sac.py", extra='{"f": lambda x: 2}')
    kill(project, program="ppo.py")
    run = project.only_run()
    stored = {key: value for key, value in manifest(run).items() if key != "identity"}
    (run.log_dir / "run.json").write_text(json.dumps(stored | {"param_attributes": {}}))
    project.run(program="sac.py")
    assert statuses() == [("finished", 1)] and "identity" not in manifest(run)


def test_a_near_match_is_named_in_one_line(project):
    write(project)
    kill(project)
    result = project.run("--lr", 2)
    (line,) = near_lines(result)
    assert f"crashed run {rla.runs('runs')[0].record_date} differs: lr was 1.0 and is 2.0." in line
    assert not warnings_in(result.stderr) and statuses() == [("crashed", 0), ("finished", 0)]
    assert not near_lines(project.run()) + near_lines(project.run("--lr", 3))


def test_what_may_change_is_not_compared_and_gives_a_finished_run_more_to_do(project):
    write(project, options='resume="auto", may_change="steps"')
    kill(project)
    for steps in (8, 11):
        result = project.run("--steps", steps)
        assert not warnings_in(result.stderr) and f"and is {steps}" in result.stdout
        assert (project.only_run().params["steps"], project.only_run().status) == (steps, "finished")
    project.run("--steps", 11)
    continued, straight = rla.runs("runs")
    assert history(continued).equals(history(straight))
    assert [attempt["params"]["steps"] for attempt in manifest(continued)["earlier_attempts"]] == [6, 8]


@pytest.mark.parametrize("tracking", ["track(args=args)", "track_variables()"])
def test_a_change_that_the_checkpoint_undoes_is_reported(project, tracking):
    project.script(f"""
        import argparse
        args = argparse.Namespace(steps=int(sys.argv[1]), lr=1.0)
        run = rla.start("task", args, resume="auto", may_change="steps")
        run.{tracking}
        for step in run.steps(args.steps, checkpoint_every=1):
            args.lr /= 2
            run.log({{"lr": args.lr}})
    """).run(3)
    (warning,) = warnings_in(project.run(5).stderr)
    assert "sets steps to 5, but the checkpoint put args.steps back to 3" in warning


def test_may_change_covers_what_is_nested_and_prefers_an_equal_run(capsys):
    first = stop_early({"log": {"dir": "a", "every": 1}, "lr": 1})
    stop_early({"log": {"dir": "b", "every": 1}, "lr": 1})
    assert stop_early({"log": {"dir": "a", "every": 1}, "lr": 1}, may_change=["log"]) == first
    stop_early({"log": {"dir": "c"}, "lr": 1}, may_change=["log"])
    assert [run.params["log"] for run in rla.runs("runs")] == [{"dir": "a", "every": 1}, {"dir": "c"}]
    stop_early({"log": {"dir": "c"}, "lr": 1}, may_change=["dir"])
    assert "Did you mean 'log.dir'?" in capsys.readouterr().err


def test_a_finished_run_without_a_checkpoint_keeps_its_history():
    for steps in (2, 3):
        with rla.start("task", {"steps": steps}, resume="auto", may_change="steps") as run:
            run.log({"steps": steps})
    assert [list(run.metrics()["steps"]) for run in rla.runs("runs")] == [[2], [3]]


def test_parameters_that_come_after_the_start_and_differ_are_reported(project):
    project.script("""
        tester.configure("task"), tester.log_files_gen(resume="auto")
        tester.set_hyper_param(seed=sys.argv[1])
        tester.save_checkpoint(model_dict={"a": 1})
        signal.raise_signal(signal.SIGKILL)
    """).run(1, status=KILLED)
    assert not warnings_in(project.run(1, status=KILLED).stderr)
    assert "other values for: seed" in project.run(2, status=KILLED).stderr


def test_the_command_resumes_a_script_that_does_not_ask_for_it(project):
    write(project, options="")
    kill(project)
    result = command(project, "resume", "latest")
    assert statuses() == [("finished", 1)] and not warnings_in(result.stderr)
    result = command(project, "resume", "latest", "--", "--steps", 9)
    assert not warnings_in(result.stderr) and project.only_run().params["steps"] == 9
    assert list(project.only_run().metrics()["sum"]) == list(range(1, 10))


def test_the_command_follows_a_moved_project_and_asks_for_secrets(project):
    write(project, options="")
    kill(project, "--hf-token", "made-up-token-1234", program=project.folder / "train.py")
    project.folder = shutil.move(project.folder, project.folder.with_name("elsewhere"))
    assert "--hf-token" in command(project, "resume", "latest", status=1).stderr
    result = command(project, "resume", "latest", "--", "--hf-token", "made-up-token-1234")
    (run,) = rla.runs(project.folder / "runs")
    assert (run.status, set(run.metrics()["has_token"])) == ("finished", {18})
    assert "made-up-token" not in result.stdout + result.stderr + json.dumps(manifest(run))


def test_the_command_finds_its_run_among_those_of_a_loop(project):
    project.script("""
        for seed in range(2):
            with rla.start("task", {"seed": seed}) as run:
                run.track(state={})
                for step in run.steps(3, checkpoint_every=1):
                    run.log({"seed": seed})
                    if (seed, step) == (1, 1) and run.resumed_from is None:
                        run.checkpoint(wait=True)
                        signal.raise_signal(signal.SIGKILL)
    """).run(status=KILLED)
    assert "other runs before this one" in command(project, "resume", "latest").stderr
    assert [list(run.metrics()["seed"]) for run in rla.runs("runs")] == [[0] * 3, [1] * 3, [0] * 3]


def test_the_command_gives_the_run_to_no_other_job(project):
    project.script("""
        with rla.start("task", {"lr": time.time()}):
            1 / 0
    """).run(status=1)
    assert "does not continue" in command(project, "resume", "latest", status=1).stderr
    assert manifest(project.only_run())["attempt"] == 1


def test_a_signal_that_reaches_the_script_twice_still_saves(project):
    project.script("""
        with rla.start("task") as run:
            run.track(state={})
            for step in run.steps(9):
                assert sys.argv[1:]
                if step == 4:
                    signal.raise_signal(signal.SIGTERM), signal.raise_signal(signal.SIGTERM)
    """).run(status=1)
    command(project, "resume", "latest", "--", "go", status=143)
    assert (project.only_run().status, project.only_run().checkpoints()) == ("interrupted", [4])


def test_the_command_says_why_it_cannot_resume(project):
    project.script('rla.start("task").log({"a": 1})').run()
    assert "no checkpoint" in command(project, "resume", "latest", status=1).stderr
    edit_manifest(project.only_run(), status="failed")
    project.script("pass")
    assert "ended without continuing" in command(project, "resume", "latest", status=1).stderr
    project.script("sys.exit(7)")
    command(project, "resume", "latest", status=7)
