import argparse
import re
import shlex

import pytest
from click.testing import CliRunner
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from rla.cli import main
from rla.sweep.values import arguments, split_values
from tests.support import REPOSITORY

FILE = """\
name: demo
command: python train.py --fixed 'a b'
grid:
  lr: [1e-3, 0.10]
  word: [no]
  code: 010
trials:
  - {hidden: [64, 64], verbose: []}
  - {hidden: null}
seeds: 1
"""


def sweep(*words, status=0):
    result = CliRunner().invoke(main, ["sweep", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def plan(*words):
    """By id, the trial's words after the script."""
    lines = sweep("--dry-run", *words).splitlines()[:-1]
    return {key: " ".join(command) for key, _, _, _, *command in map(shlex.split, lines)}


def test_a_file_gives_its_values_as_typed_and_options_win(project):
    project.write("s.yaml", FILE)
    assert list(plan("-f", "s.yaml").values()) == [
        f"--fixed a b {listed}--lr {lr} --word no --code 010 --seed 0"
        for listed in ("--hidden 64 64 --verbose ", "")
        for lr in ("1e-3", "0.10")
    ]
    changed = plan("-f", "s.yaml", "--grid", "lr=5", "--seeds", "7..8", "--style", "Hydra")
    assert list(changed.values())[1] == "--fixed a b hidden=[64,64] verbose=[] lr=5 word=no code=010 seed=8"


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("\n", " \t\r\n\r\n").encode(),
        FILE.replace("grid", "Grid").replace(": ", ":\t").replace("trials:\n", "trials:\n  -\n").encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_trials(project, saved):
    assert plan("-f", project.write("saved.yaml", saved)) == plan("-f", project.write("clean.yaml", FILE))


def test_a_cell_keeps_its_id_and_a_sample_its_values_when_the_sweep_grows():
    small = plan("--grid", "a=1", "--grid", "b=2", "python", "x.py")
    assert small.keys() < plan("--grid", "b=3,2", "--grid", "a=1", "python3", "x.py").keys()
    search = ["--random", "lr=loguniform(1e-4,1)", "--random", "n=int(1,3)", "--random", "f=choice(a,b)"]
    few, many = (plan(*search, "--samples", count, "python", "x.py") for count in (5, 400))
    assert few.items() < many.items()
    assert not few.keys() & plan(*search, "--samples", 5, "--sample-seed", 1, "python", "x.py").keys()
    rates, counts, kinds = zip(*(line.split()[1::2] for line in many.values()), strict=True)
    assert set(counts) == {"1", "2", "3"} and set(kinds) == {"a", "b"}
    assert all(1e-4 <= float(rate) <= 1 for rate in rates) and 160 < sum(float(rate) < 1e-2 for rate in rates) < 240


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--grid lr", "Expected NAME=VALUE"),
        ("--grid lr=1,,2", "empty value"),
        ("--grid lr=[1,2", "does not close"),
        ("--grid lr=1 --grid lr=2", "given twice"),
        ("--grid seed=1 --seeds 2", "seed is set in two"),
        ("--grid a=1..1000 --grid b=1..1000 --grid c=1..1000", "a sweep takes 100,000"),
        ("--seeds 99999999999", "a sweep takes 100,000"),
        ("--random lr=loguniform(0,1) --samples 2", "Cannot sample lr"),
        ("--random lr=uniform(0,1)", "--samples"),
        ("--seeds 2 --jobs 0", "at least 1"),
        ("--seeds 2 --name ../up", "cannot be a sweep's name"),
        ("--seeds 2 --backend slurn", "Did you mean 'slurm'?"),
        ("--seeds 2 --gpus 0 --gpus-per-trial 2", "needs 2 GPUs"),
        ("--seeds 2 --backend ray --option address=local", "starts no Ray cluster"),
        ("--seeds 2 --backend ray --option memory=much", "amount of memory"),
        ("--seeds 2 --detach", "--backend slurm"),
        ("--seeds 2", "no script 'missing.py'"),
        ("", "nothing to vary"),
    ],
)
def test_bad_options_are_explained_and_create_nothing(project, words, message):
    assert message in sweep(*words.split(), "--", "sh", "missing.py", status=1)
    assert not project.root.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\ngird: {a: [1]}", "line 2: 'gird' is not a setting of a sweep. Did you mean 'grid'?"),
        ("grid:\n  a: [1]\n  a: [2]", "line 3 is repeated"),
        ("grid:\n\ta: [1]", "tab"),
        ("grid: {a: [{b: 1}]}", "dotted names"),
        ("grid: &g {a: *g}", "contains itself"),
        ("grid: " + "[" * 100 + "]" * 100, "32 levels"),
        ("command: python 'x", "No closing quotation"),
        ("- a", "key: value"),
    ],
)
def test_a_bad_file_is_explained(project, text, message):
    assert message in sweep("-f", project.write("s.yaml", text), status=1)


TEXT = st.text(st.sampled_from("ab1 -=,'\\()$`é;#"), max_size=8)


@given(st.lists(TEXT, min_size=1, max_size=4))
def test_quoted_values_are_split_back(values):
    assert split_values(",".join(f'"{value}"' for value in values)) == values


@given(TEXT.filter(lambda text: text != "--"))
def test_argparse_and_hydra_read_back_any_value(value):
    parser = argparse.ArgumentParser()
    parser.add_argument("--v")
    assert parser.parse_args(arguments({"v": value}, "flags")).v == value
    (override,) = OverridesParser.create().parse_overrides(arguments({"v": value}, "hydra"))
    assert str(override.value()) == value and not override.is_sweep_override()


def test_the_manuals_file_gives_the_commands_it_says(project):
    (text,) = re.findall(r"(?s)```yaml\n(.*?)```", (REPOSITORY / "docs/sweeps.md").read_text(encoding="utf-8"))
    commands = plan("-f", project.write("lrs.yaml", text)).values()
    assert len(commands) == 2 * 4 * 2 * 3
    assert {command.partition(" --gamma")[0] for command in commands} == {
        f"--env CartPole-v1 {listed}" for listed in ("--hidden 64 64", "--linear")
    }
