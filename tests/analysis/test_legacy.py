import argparse
import collections
import json
import os
import pickle
from pathlib import Path

import dill
import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.errors import CheckpointNotFoundError, StorageError
from rla.stored.legacy import safe_unpickle
from rla.text.redaction import MASK
from tests.analysis.building import OLD_DATE, OldRun, cli, copy_real_old_runs, logged
from tests.support import PASSWORD, files_under, warnings_in


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.slow
def test_the_real_runs_have_their_known_values(capsys):
    copy_real_old_runs()
    before = files_under("runs")
    assert [len(rla.runs("runs", *choice)) for choice in [(), ("demo_task",), ("demo_task", "2022/03/01/*")]] == [
        12,
        10,
        8,
    ]
    assert rla.runs("runs", date="*21-19-57-875205")[0].metrics().empty

    (run,) = rla.runs("runs", "demo_task", OLD_DATE)
    mse = run.metrics("perf/mse")
    assert (run.status, run.params["seed"], len(run.metrics()), len(mse)) == ("unknown", 88, 1000, 991)
    assert mse.iloc[-1].tolist() == [999, 0.021895196]
    old = rla.Tester.load_tester(OLD_DATE, "demo_task", "runs")
    for step, arrays in (run.load_checkpoint(), old.load_checkpoint()):
        assert (step, arrays["dense/kernel"].shape) == (900, (16, 64))
    assert old.hyper_param == run.params

    step, state = rla.Tester.load_tester(
        "2022/06/22/17-02-32-834758", "test_manger_demo_task", "runs"
    ).load_checkpoint()
    assert (step, set(state)) == (80, {"mlp", "opt", "epoch"})

    (cartpole,) = rla.runs("runs", "cartpole")
    assert (cartpole.params["info"], len(cartpole.metrics())) == ("default exp info", 49)
    assert cartpole.metrics("rollout/ep_rew_mean").iloc[-1].tolist() == [100_352, 500.0]
    assert not warnings_in(capsys.readouterr().err)

    shown = (
        cli("ls", "--json").output + cli("show", OLD_DATE, "--json").output + repr(vars(old)) + repr(old.private_config)
    )
    assert "placeholder" not in shown
    assert {name: data for name, data in files_under("runs").items() if not name.startswith(".")} == before


def test_the_real_pickles_can_be_scrubbed():
    copy_real_old_runs()
    before = [run.params for run in rla.runs("runs")]
    cli("repair", "--scrub-passwords", "--yes")
    assert not any(b"placeholder-not" in data for data in files_under("runs").values())
    assert [run.params for run in rla.runs("runs")] == before


def test_both_formats_share_a_root_and_a_curve():
    OldRun("y,time-step\n1,0\n,\n3,1\n", "_192.0.2.1_&lr=0.1", task="task")
    logged({0: 3.0, 1: 5.0}, lr=0.1)
    runs = rla.runs("runs")
    assert runs.table()[["status", "step", "lr", "y"]].values.tolist() == [
        ["unknown", 1, 0.1, 3],
        ["finished", 1, 0.1, 5],
    ]
    assert runs.curves("y", by="lr")[["center", "n"]].values.tolist() == [[2, 2], [4, 2]]


def test_parameters_come_from_the_best_source_there_is(capsys):
    run = OldRun(label=" 192.0.2.1 &info=a b&c d&seed=1&seed=2&lr=1e-05&id=007&on=True&size=[64, 64]")
    assert run.stored.params == {"info": "a b&c d", "seed": 2, "lr": 1e-5, "id": "007", "on": True, "size": [64, 64]}
    run.pickled({"source": "pickle"})
    (run.log / "parameter.yaml").write_text("")
    assert run.stored.params == {"source": "pickle"}
    (run.log / "parameter.yaml").write_text(yaml.dump({"shape": (1, 2), "args": argparse.Namespace(a=1)}) + "lr: 1e-3")
    assert run.stored.params == {"shape": [1, 2], "args": {"a": 1}, "lr": 0.001}
    (run.log / "parameter.json").write_text('{"source": "json"}\r\n', encoding="utf-16")
    assert run.stored.params == {"source": "json"} and not capsys.readouterr().err
    (run.log / "parameter.json").write_text('{\n"source": ')
    assert "shape" in run.stored.params and "parameter.json, line 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("parameter.json", "[" * 100_000, "nested too deeply"),
        ("parameter.json", "{}", "larger than 4 MB"),
        ("parameter.json", "[1]", "does not map"),
        ("parameter.yaml", "a: " + "[" * 100, "32 levels"),
        (
            "parameter.yaml",
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "100,000",
        ),
    ],
    ids=lambda value: value[:15],
)
def test_a_parameter_file_past_the_limits_is_refused(name, text, cause, capsys):
    (run := OldRun()).log.joinpath(name).write_text(text.ljust(5 << 20 if "MB" in cause else 0))
    assert run.stored.params == {"env": "Test-v1"} and cause in capsys.readouterr().err


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_looking_runs_nothing_that_a_pickle_or_yaml_names(protocol):
    values = {
        "trap": Trap(),
        "args": argparse.Namespace(lr=0.1),
        "ordered": collections.OrderedDict(a=1),
        "path": Path("a/b"),
        "set": {1},
        "activation": lambda x: x,
    }
    run = OldRun("time-step,y\n0,1\n").pickled(values | {"n": np.float32(0.5)}, dumps=dill.dumps, protocol=protocol)
    params = run.stored.params
    assert (params["trap"], params["args"], params["ordered"]) == ("<mkdir>", {"lr": 0.1}, {"a": 1})
    assert (params["path"], params["set"]) == ("a/b", [1]) and (params["n"] == 0.5 or protocol == 2)
    for command in (["ls"], ["show"], ["plot", "y"], ["export", "-o", "a.csv"], ["repair", "--scrub-passwords", "-y"]):
        cli(*command)
    (run.log / "parameter.yaml").write_text("a: !!python/object/apply:os.mkdir [sprung]")
    assert run.stored.params == {"a": "<os.mkdir>"} and not Path("sprung").exists()


@given(st.data())
def test_a_damaged_pickle_gives_data_or_a_clear_error(data):
    sound = bytearray(pickle.dumps(argparse.Namespace(hyper_param={"a": [1.5, "b"], "c": Path("d")}), 4))
    sound[data.draw(st.integers(0, len(sound) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert isinstance(safe_unpickle.state_of(bytes(sound), Path("x.pkl")), dict)
    except StorageError as error:
        assert "x.pkl is damaged" in str(error)


def test_a_password_is_never_shown():
    first = OldRun("time-step,y\n0,1\n").pickled({"url": f"ftp://me:{PASSWORD}@host", "remote": {"password": "abc"}})
    second = OldRun(date="2022/03/02/21-13-03-230208")
    (first.log / "log.txt").write_text(f"login with {PASSWORD}\n{{'password': 'abc', 'port': 22}}\n")
    (first.folder("code") / "rla_config.yaml").write_text(f"password: {PASSWORD}\nport: 22\n")
    (second.folder("code") / "rla_config.yaml").write_text("password: another one\nport: 23\n")
    assert first.stored.params == {"url": f"ftp://me:{MASK}@host", "remote": {"password": MASK}}
    commands = [["ls"], ["show", first.date], ["tail", first.date], ["diff", first.date, second.date]]
    shown = "".join(cli(*command).output for command in commands)
    assert "+port: 23" in shown and "login with" in shown
    assert not any(secret in shown for secret in (PASSWORD, "abc", "another one"))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("password", [PASSWORD, "密码 x", 123456789])
def test_scrubbing_removes_the_password_and_nothing_else(protocol, password):
    run = OldRun().pickled({"seed": 1}, password, protocol=protocol, custom_data={"big": np.arange(50_000)})
    run.archive.chmod(0o600)
    before = run.archive.read_bytes()
    cli("repair", "--scrub-passwords", answer="n\n", status=1)
    assert run.archive.read_bytes() == before
    cli("repair", "--scrub-passwords", answer="y\n")
    remote = safe_unpickle.state_of(run.archive.read_bytes(), run.archive)["private_config"]["REMOTE_SETTING"]
    assert remote == {"username": "me", "password": MASK, "port": 22} and run.archive.stat().st_mode & 0o777 == 0o600
    assert not any(str(password).encode() in data for data in files_under("runs").values())
    old = rla.Tester.load_tester(run.date, "old", "runs")
    assert old.hyper_param == {"seed": 1} and old.custom_data["big"][-1] == 49_999
    assert "No pickle" in cli("repair", "--scrub-passwords").output


def test_scrubbing_names_what_it_cannot_clean():
    run = OldRun().pickled({})
    (run.folder("code") / "config.yaml").write_text(f"password: {PASSWORD}")
    OldRun(date="2022/03/02/21-13-03-230208").pickled({}).archive.write_bytes(run.archive.read_bytes()[:-9])
    output = cli("repair", "--scrub-passwords", "-y", status=1).output
    assert "config.yaml holds the password too" in output and "1 pickle could not be searched" in output


def test_testers_and_torch_checkpoints_load():
    run = OldRun().pickled({"args": argparse.Namespace(a=1)}, custom_data={"eps": np.ones(2)}, log_dir="/gone/")
    for name in ("checkpoint-9.pt", "checkpoint_100.pt", "actor-5.pt"):
        torch.save({"file": name}, run.folder("checkpoint") / name)
    before = files_under("runs")
    old = rla.Tester.load_tester(run.date, "old", "runs")
    assert (old.hyper_param["args"].a, old.get_custom_data("eps").sum(), old.time_step_holder.get_time()) == (1, 2, 900)
    assert Path(old.log_dir) == run.log.absolute() and run.stored.checkpoints() == [9, 100]
    assert old.load_checkpoint() == run.stored.load_checkpoint() == (100, {"file": "checkpoint_100.pt"})
    assert old.load_checkpoint(9)[0] == 9 and old.load_checkpoint(checkpoint_name="actor")[0] == 5
    with pytest.raises(CheckpointNotFoundError, match=r"\[9, 100\]"):
        old.load_checkpoint(10)
    assert files_under("runs") == before
    run.archive.unlink()
    assert rla.Tester.load_tester(run.date, "old", "runs").hyper_param == {"env": "Test-v1"}


@pytest.mark.slow
def test_a_tensorflow_1_checkpoint_restores_into_the_session():
    import tensorflow.compat.v1 as tf

    run = OldRun().pickled({})
    with tf.Graph().as_default(), tf.Session() as session:
        weight = tf.get_variable("weight", initializer=[1.0, 2.0])
        session.run(weight.initializer)
        tf.train.Saver().save(session, str(run.folder("checkpoint") / "checkpoint"), global_step=7)
        session.run(weight.assign([0.0, 0.0]))
        assert rla.Tester.load_tester(run.date, "old", "runs").load_checkpoint()[0] == 7
        assert session.run(weight).tolist() == [1, 2]


def test_a_name_that_is_not_text_stays_harmless(capsys):
    OldRun("time-step,y\n0,1\n1,2,3\n", "_host_&a=\udcff\x1b[2J")
    runs = rla.runs("runs")
    assert runs.table()["a"][0] == runs.curves("y", "a")["a"][0] == "\\udcff\x1b[2J"
    assert "\\x1b[2J" in capsys.readouterr().err


def test_damaged_files_hide_no_other_run(capsys):
    OldRun("time-step,y\n0,1\n")
    broken = OldRun("no,steps\n0,1\n", date="2022/03/02/21-13-03-230208").pickled({})
    broken.archive.write_bytes(b"\x80\x03junk")
    (logged({0: 9.0}).log_dir / "run.json").unlink()
    runs = rla.runs("runs")
    assert runs.table()["y"].fillna(-1).tolist() == [1, -1] and runs.curves("y")["n"].tolist() == [1]
    warnings = json.dumps(warnings_in(capsys.readouterr().err))
    assert all(cause in warnings for cause in ("has no run.json", "is damaged", "no 'time-step' column"))
