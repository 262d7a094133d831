"""`{name}` in a sweep's command, and Hydra's null."""

import hashlib
import json
import sys

import hydra
import pytest

from rla.config import load_config
from rla.errors import ConfigError
from rla.store.assignment import RunLink
from rla.sweep import launcher
from rla.sweep.execution import source_folder
from rla.sweep.folder import find_sweep
from rla.sweep.settings import Settings
from rla.sweep.space import Trial, trials_for, trials_of
from tests.analysis.building import cli
from tests.redaction.searching import leaks


def command_of(words, **cell):
    (trial,) = trials_for(Settings(command=words), [cell])
    return trial.command


def outputs(project):
    return sorted(file.read_text().strip() for file in project.root.glob("sweeps/*/trials/*/*/output.log"))


def test_the_script_is_an_axis(project):
    for algo in ("ppo", "dqn"):
        project.write(f"{algo}.py", f"import sys; print('{algo}', *sys.argv[1:])")
    result = cli("sweep", "--grid", "algo=ppo,dqn", "--grid", "lr=1", "-j", 2, "--", sys.executable, "{algo}.py")
    assert outputs(project) == ["dqn --lr 1", "ppo --lr 1"] and "warning" not in result.output
    assert find_sweep(project.root, None).name == "algo"


@pytest.mark.parametrize(
    "space",
    [
        {"grid": {"algo": ["ppo", "dqn"]}},
        {"random": {"algo": "choice(ppo,dqn)"}},
        {"trials": [{"algo": "ppo"}, {"algo": "dqn"}]},
    ],
)
def test_a_launch_without_trials_checks_and_freezes_every_script(project, space):
    project.write(".gitignore", "algos/")
    project.write("algos/ppo.py", "")
    project.commit_all()
    settings = Settings("s", [sys.executable, "algos/{algo}.py"], **space)
    with pytest.raises(ConfigError, match=r"no script 'algos/dqn\.py'"):
        launcher.prepare(settings, load_config(None), [], new_source=False)
    project.write("algos/dqn.py", "")
    launch = launcher.prepare(settings, load_config(None), [], new_source=False)
    assert {file.name for file in source_folder(launch).glob("files/algos/*")} == {"ppo.py", "dqn.py"}


@pytest.mark.parametrize(
    ("word", "filled"),
    [("{a}", "x {b}; y"), ("k={a}/{a}", "k=x {b}; y/x {b}; y"), ('{"k": "{a}", {c}}', '{"k": "x {b}; y", {c}}')],
)
def test_a_value_stays_one_word_of_text(word, filled):
    assert command_of(["run", word], a="x {b}; y", b="1") == ["run", filled, "--b", "1"]


@pytest.mark.parametrize(
    "words",
    [["run", "{}", "{b}", "{a:3}", "{ a }", "{a,b}", "{{a}}", "dir=${a}"], ["python", "-u", "-c", "print(f'{a}')"]],
)
def test_other_braces_stay_text(words):
    assert command_of(words, a="1") == [*words, "--a", "1"]


def test_a_shells_code_takes_only_plain_values():
    assert command_of(["bash", "-ec", "python {a}.py"], a="ppo") == ["bash", "-ec", "python ppo.py"]
    with pytest.raises(ConfigError, match="Pass it as an argument"):
        command_of(["/bin/bash", "-e", "-c", "python {a}.py"], a="ppo; true")
    assert command_of(["sh", "-c", 'echo "$1"', "sh", "{a}"], a="x; y")[-1] == "x; y"


def test_the_seed_is_passed_unless_it_has_a_word_of_its_own():
    assert command_of(["run", "--out", "o/{seed}"], seed="3") == ["run", "--out", "o/3", "--seed", "3"]
    assert command_of(["run", "--rng={seed}", "o/{seed}"], seed="3") == ["run", "--rng=3", "o/3"]


@pytest.mark.parametrize("cell", [{"a": None}, {"a": ["1", "2"]}, {"b": "1"}])
def test_a_placeholder_needs_one_value(cell):
    with pytest.raises(ConfigError, match="needs one value"):
        trials_of(Settings(command=["run", "{a}"], trials=[{"a": "1"}, cell]))


@pytest.mark.parametrize(
    ("words", "warns"),
    [
        ("--out o/{lr}", True),
        ("--out o/{lr} --lr {lr}", False),
        ("--config {lr}.yaml", False),
        ("--env {game}-v1", False),
    ],
)
def test_a_value_that_only_names_a_folder_is_noticed(project, capsys, words, warns):
    project.write("train.py", "parser.add_argument('--lr')")
    settings = Settings("s", [sys.executable, "train.py", *words.split()], grid={"lr": ["1"], "game": ["Pong"]})
    launcher.prepare(settings, load_config(None), trials_of(settings), new_source=False)
    assert ("add --lr '{lr}'" in capsys.readouterr().err) == warns


@pytest.mark.parametrize(
    ("words", "warns"),
    [
        (["train --lr {lr}"], True),
        (['train --lr {lr} "$@"'], True),
        (["train --lr {lr} --seed {seed}"], False),
        (['train --lr {lr} "$@"', "sh"], False),
        (['train --lr {lr} "$0" "$@"'], False),
        (["train --lr {lr} --seed ${1}"], False),
    ],
)
def test_a_seed_that_a_shell_would_drop_is_noticed(project, capsys, words, warns):
    settings = Settings("s", ["sh", "-c", *words], grid={"lr": ["1"]}, seeds=["0"])
    launcher.prepare(settings, load_config(None), trials_of(settings), new_source=False)
    assert ("Write {seed} in it" in capsys.readouterr().err) == warns


def test_a_secret_in_a_placeholder_arrives_and_is_not_stored(project):
    seen = project.folder.parent / "seen"
    project.write("job.sh", f'echo "$@" | tee -a {seen}')
    shown = cli("sweep", "--grid", "k=madeUp1first,madeUp2other", "--", "sh", "job.sh", "--api-key", "{k}").output
    assert seen.read_text() == "--api-key madeUp1first\n--api-key madeUp2other\n"
    shown += cli("sweep", "--grid", "api_key=madeUp3third", "--", "sh", "job.sh", "{api_key}", status=1).output
    assert "would be stored" in shown and "madeUp" not in shown and leaks(["madeUp"], project.root) == []


def test_null_reaches_hydra(project):
    project.write("conf/config.yaml", "clip: 0.5")
    settings = Settings(command=["run"], style="hydra", trials=[{"clip": None}, {"clip": "1"}, {}])
    with hydra.initialize_config_dir(str(project.folder / "conf"), version_base=None):
        assert [hydra.compose("config", trial.command[1:]).clip for trial in trials_of(settings)] == [None, 1, 0.5]


@pytest.mark.parametrize(
    ("command", "style", "cell", "then", "now"),
    [
        (["echo"], "hydra", {"a": None, "b": "1"}, ["b=1"], ["echo", "a=null", "b=1"]),
        (["echo", "{b}"], "hydra", {"a": None, "b": "1"}, ["b=1"], ["echo", "1", "a=null"]),
        (["echo", "o/{a}"], "flags", {"a": "1"}, ["--a", "1"], ["echo", "o/1"]),
    ],
)
def test_a_trial_of_an_earlier_version_keeps_its_id_and_once_begun_its_command(
    project, capsys, command, style, cell, then, now
):
    settings = Settings("s", command, style=style, trials=[cell])
    earlier = Trial(hashlib.sha256(json.dumps([command, then]).encode()).hexdigest()[:12], cell, [*command, *then])
    sweep = launcher.prepare(settings, load_config(None), [earlier], new_source=False).sweep
    assert launcher.with_recorded_ids(sweep, command, trials_of(settings)) == [earlier._replace(command=now)]
    assert not capsys.readouterr().err

    RunLink("task", "2026/01/01", "00-00-00-000000", "", 1).write(sweep.trial_folder(earlier.id))
    assert launcher.with_recorded_ids(sweep, command, trials_of(settings)) == [earlier]
    assert f"keep their command: {earlier.id}" in capsys.readouterr().err
