"""Training scripts as RLAssistant's users write them."""

import argparse
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from RLA.easy_log.tester import tester
from RLA.utils.utils import load_yaml

import rla
from RLA import exp_manager, logger, time_step_holder, time_tracker
from tests.support import PASSWORD, REPOSITORY, board, files_under, steps_in_every_view, warnings_in

CONFIG = f"""
    PROJECT_TYPE:
      backup_code_by: 'source'
    BACKUP_CONFIG:
      lib_dir: './build/lib/'
      backup_code_dir:
        - './src'
    LOG_USED: ['stdout', 'log', 'tensorboard', 'csv', 'json']
    DL_FRAMEWORK: 'torch'
    SEND_LOG_FILE: False
    REMOTE_SETTING:
      ftp_server: ''
      port: ''
      username: 'me'
      password: '{PASSWORD}'
      remote_log_root: ''
      file_transfer_protocol: 'sftp'
"""
SPELLINGS = {
    "old": lambda: tester.configure(task_name="task", private_config_path="rla.yaml", run_file="a.py", log_root="runs"),
    "new": lambda: exp_manager.configure(
        task_table_name="task", rla_config=load_yaml("rla.yaml"), data_root="runs", run_file=["a.py"], code_root="."
    ),
    "positional": lambda: exp_manager.configure("task", "rla.yaml", "runs/", run_file="a.py"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_script_in_either_spelling(project, capsys, spelling):
    project.write("rla.yaml", CONFIG), project.write("src/net.py", "pass"), project.write("a.py", "pass")
    args = argparse.Namespace(seed=1, net={"size": [2, 2]})
    tester.hyper_param = vars(args)
    tester.add_record_param(["seed", "net.size"])
    SPELLINGS[spelling]()
    tester.log_files_gen()
    tester.print_args(), tester.feed_hyper_params_to_tb()
    tester.new_saver(var_prefix="", max_to_keep=1, verbose=True)
    args.found_later = 2
    for step in range(3):
        time_step_holder.set_time(step)
        logger.record_tabular("loss", 1.0), logger.dump_tabular()
        tester.save_checkpoint({"w": torch.ones(1)}, related_variable={"epoch": step})
        tester.sync_log_file()
    assert (tester.task_table_name, tester.hyparameter_dir) == ("task", tester.hyperparameter_dir)
    assert tester.hyper_param_record == ["seed=1", "net.size=[2, 2]"]
    tester.finish()

    run = project.only_run()
    assert run.params == {"seed": 1, "net": {"size": [2, 2]}, "found_later": 2}
    assert (steps_in_every_view(run, "loss"), run.checkpoints()) == ([0, 1, 2], [2])
    assert files_under(run.code_dir).keys() >= {"src/net.py", "a.py"}
    assert not any(PASSWORD.encode() in data for data in files_under("runs").values())
    assert not warnings_in(capsys.readouterr().err)


def test_without_new_saver_every_checkpoint_stays(tester):
    for step in range(5):
        time_step_holder.set_time(step)
        tester.save_checkpoint({"step": step})
    assert rla.runs("runs")[0].checkpoints() == [0, 1, 2, 3, 4]


def test_a_dotted_key_that_leads_nowhere_is_left_out_of_the_name(capsys):
    tester.set_hyper_param(net={"size": 2})
    tester.add_record_param(["net.depth", "net.size"])
    tester.configure("task"), tester.log_files_gen()
    assert tester.log_dir.endswith("_&net.size=2/")
    assert "'net.depth'" in warnings_in(capsys.readouterr().err)[0]


def test_an_assigned_checkpoint_directory_is_loaded_from(tester):
    Path("elsewhere").mkdir()
    for name in ("checkpoint-5.pt", "checkpoint_7.pt"):
        torch.save(name, f"elsewhere/{name}")
    tester.save_checkpoint("own")
    own, tester.checkpoint_dir = tester.checkpoint_dir, "elsewhere"
    assert tester.load_checkpoint() == (7, "checkpoint_7.pt")
    tester.checkpoint_dir = own
    assert tester.load_checkpoint() == (0, "own")


def test_the_time_tracker_under_both_names(tester):
    time_tracker.clear()
    for block in (time_tracker, logger.open_time_tracker):
        with block("step"):
            pass
    logger.log_time_tracker()
    time_tracker.clear()
    row = logger.dump_tabular()
    assert row["time_used/total calls/step"] == 2
    assert row["time_used/time cost per call/step"] == pytest.approx(row["time_used/total time cost/step"] / 2)
    assert 0 < row["time_used/time cost percentage/step"] <= 100


def test_the_logger_module_patched_for_stable_baselines3(tester, monkeypatch):
    from stable_baselines3 import PPO

    monkeypatch.setattr(logger, "record", logger.record_tabular)
    monkeypatch.setattr(logger, "dump", logger.dump_tabular)
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0)
    model._logger, model._custom_logger = logger, True
    model.learn(128)
    tester.finish()
    (run,) = rla.runs("runs")
    assert steps_in_every_view(run, "rollout/ep_rew_mean") == [64, 128]
    assert steps_in_every_view(run, "train/loss") == [128, 128]


def test_the_example_goes_on_as_if_it_had_never_stopped(project):
    def run(*arguments):
        example = REPOSITORY / "examples/rlassistant_project.py"
        result = project.run(*arguments, program=example, env={"MPLBACKEND": "agg"})
        assert not warnings_in(result.stderr)
        return re.search("To go on: (.*)", result.stdout)[1].split()

    run("--seed", 3, "--epochs", 100, "--no-plot")
    run(*run("--seed", 3, "--epochs", 70, "--no-plot"))
    whole, _, continued = rla.runs("runs")
    assert continued.params["seed"] == 3
    assert continued.metrics("perf/mse").equals(whole.metrics("perf/mse"))
    assert np.array_equal(continued.load_checkpoint()[1]["weights"], whole.load_checkpoint()[1]["weights"])
    assert files_under(continued.results_dir) == files_under(whole.results_dir)
    assert [image.step for image in board(continued).Images("fit")] == [50, 100]
    assert Image.open("runs/results/easy_plot/mse.png").width > 1000
