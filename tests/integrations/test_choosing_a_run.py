import importlib
import sys

import pytest

import rla
from rla.errors import ConfigError, MissingExtraError, UsageError
from rla.integrations.session import Session
from tests.integrations.stopping import write


@pytest.mark.parametrize(
    ("extra", "modules"),
    [("sb3", ["stable_baselines3"]), ("lightning", ["lightning", "pytorch_lightning"]), ("keras", ["keras"])],
)
def test_a_missing_framework_names_its_install_command(monkeypatch, extra, modules):
    for name in modules:
        monkeypatch.setitem(sys.modules, name, None)
    for name in (f"rla.integrations.{extra}", "lightning.pytorch"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(MissingExtraError, match=rf'pip install "\.\[{extra}\]"'):
        importlib.import_module(f"rla.integrations.{extra}")


@pytest.mark.parametrize(
    ("every", "seconds", "options", "message"),
    [
        (None, None, {"checkpoint_evry": 1}, "Did you mean 'checkpoint_every'"),
        (-1, None, {}, "checkpoint_every"),
        (None, 0, {}, "above 0"),
    ],
)
def test_bad_arguments_are_refused_before_training(every, seconds, options, message):
    with pytest.raises(ConfigError, match=message):
        Session("task", None, every, seconds, options)


def test_options_for_a_run_that_is_already_open_are_refused(tester):
    session = Session(None, None, None, None, {"keep": 1})
    with pytest.raises(ConfigError, match="keep would have no effect"):
        session.open({})
    with pytest.raises(UsageError, match="no run yet"):
        _ = session.run


def test_a_loop_over_seeds_makes_a_run_of_each_and_marks_the_one_that_raised(project, launch):
    write(project, """
        from stable_baselines3 import A2C
        from stable_baselines3.common.callbacks import ConvertCallback

        for seed in range(3):
            try:
                fault = ConvertCallback(lambda *_: 1 / (seed - 1))
                A2C("MlpPolicy", "CartPole-v1", seed=seed).learn(10, [rla.integrations.sb3.RlaCallback(), fault])
            except ZeroDivisionError:
                pass
    """)  # fmt: skip
    launch("train.py")
    assert [(run.params["seed"], run.status) for run in rla.runs(project.root)] == [
        (0, "finished"),
        (1, "failed"),
        (2, "finished"),
    ]
