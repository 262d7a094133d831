"""Which runs count as seeds of one experiment."""

import itertools
import re
import shutil
import types
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rla
from rla.analysis.selecting.groups import group_runs
from rla.analysis.selecting.guessing import guess_environment, guess_grouping, latest
from tests.analysis.building import cli, copy_real_old_runs, logged


class Run(types.SimpleNamespace):
    """All that guessing reads of a run, so that many spellings can be tried quickly."""

    __hash__, __eq__ = object.__hash__, object.__eq__


def runs_of(params):
    return [Run(params=each, task="task", record_date=f"{index:04}") for index, each in enumerate(params)]


def sweep(extra, seeds=range(5)):
    """`extra` gets the run's number and its parameters."""
    grid = itertools.product(["ppo", "sac"], ["Hopper-v4", "Ant-v4", "Walker2d-v3"], seeds)
    params = [{"algo": algo, "env": env, "seed": seed} for algo, env, seed in grid]
    return runs_of(extra(index, **each) | each for index, each in enumerate(params))


def sizes(runs, apart=None):
    return [len(group.runs) for group in group_runs(runs, [*guess_grouping(runs, [apart]).by, *filter(None, [apart])])]


LABELS = {
    "CleanRL": lambda n, algo, env, seed: {"run_name": f"{env}__{algo}__{seed}__{1767000000 + 7 * n}"},
    "no seed in it": lambda n, algo, env, seed: {"run_name": f"{algo}-20260101-1200{n:02}"},
    "ISO": lambda n, algo, env, seed: {"started": f"2026-01-01T12:00:{n:02}.123456"},
    "TensorBoard": lambda n, algo, env, seed: {"where": f"runs/Jan01_12-00-{n:02}_node"},
    "Tianshou": lambda n, algo, env, seed: {"log_name": f"{env}/{algo}/{seed}/260101-1200{n:02}"},
    "Hydra": lambda n, algo, env, seed: {"paths": {"output_dir": f"/x/multirun/2026-01-01/12-00-00/{n}"}},
    "a folder of two runs": lambda n, algo, env, seed: {"log_dir": f"logs/{max(n, 1)}"},
    "a folder for each two": lambda n, algo, env, seed: {"log_dir": f"logs/job{n // 2}"},
    "random names": lambda n, algo, env, seed: {"name": f"brave-otter-{n * 37}"},
    "hashes": lambda n, algo, env, seed: {"key": f"a1{n * 7919:06x}", "wandb_id": f"x{n}"},
    "machines": lambda n, algo, env, seed: {"device": f"cuda:{n % 4}", "slurm_job_id": 900 + n, "gpu": n % 2},
    "counted": lambda n, algo, env, seed: {"model_dir": f"m/{algo}/run{n}", "cuda": n % 3, "start_time": 1.5 * n},
    "numbered": lambda n, algo, env, seed: {"trial": n, "run": seed + 1},
    "a time": lambda n, algo, env, seed: {"timestamp": 1767000000.5 + n},
    "a model per seed": lambda n, algo, env, seed: {"pretrained": f"models/{env}/s{seed}/model.pt"},
    "more seeds": lambda n, algo, env, seed: {"envSeed": seed + 100, "agent": {"random_seed": seed * 2}},
    "rates tuned for each": lambda n, algo, env, seed: {"lr": 10.0 ** -((n // 5) % 4)},
}


@pytest.mark.parametrize("extra", LABELS.values(), ids=LABELS)
def test_seeds_are_averaged_whatever_else_the_runs_are_called(extra):
    runs = sweep(extra)
    assert guess_environment(runs) == "env" and guess_grouping(runs, ["env"]).by == ["algo"]
    assert guess_grouping(runs).by == ["algo", "env"] and latest(runs) == runs


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, [1000, 5000]) for name in ["num_seed_steps", "seed_steps", "num_seeds", "n_seed", "numSeed"]),
        *((name, [1, 4]) for name in ["action_repeat", "repeat", "seed_episodes", "max_time", "num_run", "time_limit"]),
        ("fix_seed", [True, False]),
        ("run", ["PPO", "SAC"]),
        ("lr", ["0.00012345", "0.00012346"]),
        ("steps", ["1500000000", "1600000000"]),
        ("dataset_dir", ["data/medium", "data/expert"]),
        ("pretrained", ["runs/2026-01-01_12-00-00/model.pt", "runs/2026-01-02_09-30-00/model.pt"]),
        ("exp_name", ["v1", "v2"]),
        ("log_dir", ["results/ppo", "results/sac"]),
        ("exp_name", ["ppo_b1024e10", "ppo_b2048e10"]),
        ("exp_name", ["ppo_1024_2048", "ppo_1024_1024"]),
        ("exp_name", ["ppo-clip-1", "ppo-clip-2"]),
        ("start_date", ["2009-01-01", "2015-01-01"]),
        ("rep", [1, 4]),
        ("node", [64, 256]),
        ("cuda", [True, False]),
        ("teacher_run_id", ["expert", "medium"]),
        ("ckpt_path", ["runs/9f86d081/model.pt", "runs/60303ae2/model.pt"]),
        ("expert_exp_name", ["sac_20260101-120000", "sac_20260102-120000"]),
        ("device", ["cpu", "cuda"]),
    ],
)
def test_a_setting_is_not_taken_for_a_seed_or_a_label(name, values):
    runs = runs_of({name: value, "seed": seed} for value in values for seed in range(3))
    assert guess_grouping(runs).by == [name] and latest(runs) == runs


@pytest.mark.parametrize("has_seed", [True, False])
def test_a_method_that_only_the_name_holds_still_gets_its_own_line(has_seed):
    runs = runs_of(
        {"run_name": f"{algo}_lr3_seed{seed}_2026010{seed + 1}-120000"} | ({"seed": seed} if has_seed else {})
        for algo in ("ppo", "sac")
        for seed in range(5)
    )
    (name,) = guess_grouping(runs).by
    assert [group.label for group in group_runs(runs, name)] == ["stem(run_name)=ppo_lr3", "stem(run_name)=sac_lr3"]
    assert latest(runs) == runs


@pytest.mark.parametrize("name", ["exp_name", "run_name", "task"])
def test_a_line_keeps_its_method_in_every_environment(name):
    rates = {("ppo", "Hop"): 1, ("ppo", "Ant"): 2, ("sac", "Hop"): 2, ("sac", "Ant"): 1}
    for (algo, env), lr in rates.items():
        for seed in range(2):
            said = f"{env}__{algo}__{seed}__176700000{seed}" if name == "run_name" else algo
            logged({0: float(algo == "ppo")}, **{name: said}, env=env, lr=lr, seed=seed, **{f"only_{algo}": 1})
    ppo, sac = cli("compare", "y", "--table", "aggregates").stdout.splitlines()[1:]
    assert re.search(r"=ppo +4 +1.00 ", ppo) and re.search(r"=sac +4 +0.00 ", sac)


@pytest.mark.parametrize("name", ["exp_name", "name", "run_name", "pretrained_ckpt_path"])
def test_methods_with_seeds_of_their_own_are_not_averaged(name):
    runs = runs_of({name: algo, "seed": 10 + seed} for seed, algo in enumerate(["ppo", "ppo", "sac", "sac", "td3"]))
    assert sizes(runs) == [2, 2, 1]


def test_a_method_that_ran_in_one_environment_is_named():
    logged({0: 1.0}, algo="dqn", env="CartPole", gamma=0.9), logged({0: 2.0}, algo="sac", env="Pendulum", gamma=1)
    result = cli("compare", "y")
    assert "algo=dqn" in result.stdout and result.stdout.count("\u2013") == 2
    assert "Differing only with env: gamma." in result.stderr
    assert "0.500 [" in cli("compare", "y", "--normalize", "all", 0, 2).stdout


def test_without_a_fixed_seed_only_equal_parameters_are_a_repeat(capsys):
    named = runs_of({"seed": -1, "run_name": f"20260101-12000{index}"} for index in range(3))
    assert latest(named) == named and sizes(named) == [3] and not capsys.readouterr().err
    equal = runs_of([{"lr": 1}] * 3)
    assert latest(equal) == equal[2:] and "2 of the older runs" in capsys.readouterr().err


def test_a_domain_and_a_task_make_one_environment():
    places = [("walker", "run"), ("walker", "walk"), ("cheetah", "run")]
    runs = runs_of({"domain_name": a, "task_name": b, "seed": seed} for a, b in places for seed in range(2))
    name = guess_environment(runs)
    assert [group.values[name] for group in group_runs(runs, name)] == ["cheetah-run", "walker-run", "walker-walk"]
    assert sizes(runs, name) == [2, 2, 2]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sets(st.sampled_from(sorted(LABELS)), max_size=4),
    st.lists(st.integers(0, 10**6), min_size=2, max_size=5, unique=True),
    st.randoms(),
)
def test_no_mix_of_labels_parts_seeds_or_joins_experiments(labels, seeds, random):
    def extra(n, **params):
        chosen = [LABELS[label] for label in sorted(labels) if "tuned" not in label]
        return {key: value for label in chosen for key, value in label(n, **params).items()}

    runs = sweep(extra, seeds)
    random.shuffle(runs)
    assert sizes(runs) == [len(seeds)] * 6


def test_the_commands_say_what_they_chose():
    for index, (algo, env, seed) in enumerate(itertools.product("ab", ["Ant", "Hop"], range(2))):
        logged({0: 1.0, 1: 2.0}, run_name=f"{algo}_20260101-12000{index}", algo=algo, env=env, seed=seed)
    for command in (["plot", "y", "-o", "a.svg"], ["compare", "y"]):
        said = cli(*command).stderr
        assert "Taking env for the environment" in said and "warning" not in said
        assert "Grouping by algo. Averaging over seed. Ignoring run_name" in said
    figure = Path("a.svg").read_text()
    assert figure.count('id="axes_') == 2 and "algo=a (n=2)" in figure
    assert "Grouping by algo, env." in cli("plot", "y", "--panel", "").stderr


def test_averaging_over_environments_is_warned_of(capsys):
    for algo, env, lr in itertools.product("ab", ["Ant", "Hop"], [1, 2]):
        logged({0: {"y": 1.0, "z": 1.0}}, algo=algo, env_id=env, lr=lr, seed=0)
    for command in (["plot", "y", "z"], ["compare", "y"]):
        said = cli(*command, "--by", "algo").stderr
        assert said.count("warning: runs of different environments are averaged: 'env_id' is Ant, Hop") == 1
    runs = rla.runs("runs")
    runs.scores("y", "algo", "env_id")
    assert capsys.readouterr().err == "rla: runs that differ in lr are averaged too.\n"
    runs.plot("y", ["algo", "lr"], panel="env_id"), runs.where("env_id == 'Ant' and lr == 1").curves("y", "algo")
    assert not capsys.readouterr().err


def test_a_command_that_was_run_again_is_no_new_seed(capsys):
    for index, (seed, score) in enumerate([(0, 1.0), (1, 2.0), (2, 3.0), (0, 7.0)]):
        logged({0: score}, seed=seed, run_name=f"ppo_20260101-12000{index}", log_dir=f"logs/{index}")
    runs = rla.runs("runs")
    for work in (runs.curves, runs.scores, runs.plot):
        work("y")
        said = capsys.readouterr().err
        assert "1 run repeats" in said and runs[3].record_date in said and "runs.latest()" in said
    assert runs.latest().scores("y").values()["all runs"]["all"].tolist() == [2, 3, 7] and not capsys.readouterr().err
    result = cli("compare", "y", "--latest")
    assert "4.00 [" in result.stdout and "warning" not in result.stderr and "out 1 of 4 runs" in result.stderr
    logged({0: 1.0}, task="other", seed=1)
    assert len(rla.runs("runs").latest()) == 4


def test_runs_without_a_seed_or_without_the_metric_repeat_nothing(capsys):
    for seed in (None, None, -1, -1):
        logged({0: 1.0}, seed=seed)
    logged({0: 1.0}, task="crash", seed=0), logged({}, task="crash", seed=0)
    rla.runs("runs", "task").curves("y"), rla.runs("runs", "crash").curves("y")
    assert "repeat" not in capsys.readouterr().err


def test_a_nested_parameter_groups():
    for net in [{"size": 64, "act": "relu"}, {"act": "relu", "size": 64.0}, {"size": 8, "act": "relu"}, None]:
        logged({0: 1.0}, net=net)
    frame = rla.runs("runs").curves("y", by="net")
    assert dict(zip(frame["net"].fillna("none"), frame["n"], strict=True)) == {
        '{"size": 8, "act": "relu"}': 1,
        '{"size": 64, "act": "relu"}': 2,
        "none": 1,
    }


def test_a_number_and_its_text_stay_two_groups():
    logged({0: 1.0}, size=1), logged({0: 2.0}, size="1")
    assert list(rla.runs("runs").scores("y", "size").values()) == ["size=1", "size='1'"]


def test_roots_add_up_and_a_copy_counts_once():
    logged({0: 1.0}, seed=0)
    shutil.copytree("runs", "cluster")
    logged({0: 3.0}, seed=1, only_here=1)
    with rla.start("task", {"seed": 2}, root="cluster") as run:
        run.log({"y": 8.0}, step=0)
    both = rla.runs("cluster") + rla.runs("runs")
    assert [run.params["seed"] for run in both] == [0, 1, 2] and both.curves("y")["center"].tolist() == [4]
    roots = ["--root", "cluster", "--root", "runs"]
    assert "4.00 [" in cli("compare", "y", "--by", "", *roots).stdout
    assert "3.00 [" in cli("compare", "y", "--where", "only_here == 1", *roots).stdout
    with pytest.raises(TypeError):
        both + "runs"


def test_rlassistants_real_runs_are_grouped_by_their_rate():
    copy_real_old_runs()
    said = cli("plot", "perf/mse", "--task", "demo_task", "--date", "2022/03").stderr
    assert "Grouping by learning_rate. Averaging over seed." in said and "--latest" in said
