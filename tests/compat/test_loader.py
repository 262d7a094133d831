import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from RLA.easy_log import tester as older
from RLA.easy_log.exp_loader import exp_loader

import rla
from RLA import (
    ExperimentLoader,
    ImgRecorder,
    exp_manager,
    fork_log_file_fn,
    logger,
    time_step_holder,
    update_hyper_parameters_fn,
)
from rla.errors import ConfigError, RunNotFoundError, UsageError
from tests.analysis.building import OLD_DATE, OldRun, copy_real_old_runs
from tests.support import QUIET, files_under, steps_in_every_view, warnings_in

PARAMS = {"lr": 0.1, "net": {"size": 8, "depth": 2}, "loaded_date": "", "loaded_task_name": ""}


def start(**params):
    exp_manager.hyper_param = params
    exp_manager.configure("task", QUIET, data_root="runs")
    exp_manager.log_files_gen()


def train(steps, y):
    for step in steps:
        time_step_holder.set_time(step)
        logger.record_tabular("y", y), logger.dump_tabular()


def history():
    run = rla.runs("runs", "task")[-1]
    exp_manager.finish()
    return list(zip(steps_in_every_view(run, "y"), run.metrics("y")["y"], strict=True))


@pytest.fixture(params=["rla", "RLAssistant"])
def parent(request):
    """Its task and record date. It logged steps 0 to 5, and saved at 3."""
    if request.param == "RLAssistant":
        old = OldRun("y,time-step\n" + "".join(f"1,{step}\n" for step in range(6)))
        old.pickled(PARAMS, custom_data={"epoch": 7, "time-step": 3})
        torch.save({"w": 3}, old.folder("checkpoint") / "checkpoint_3.pt")
        (old.folder("results") / "notes.txt").write_text("kept")
        (old.folder("checkpoint") / "policy.pth").write_text("kept")
        return old.task, old.date
    exp_manager.set_hyper_param(**PARAMS)
    exp_manager.configure("first", QUIET, data_root="runs"), exp_manager.log_files_gen()
    train(range(4), 1)
    exp_manager.save_checkpoint({"w": 3}, {"epoch": 7})
    train([4, 5], 1)
    Path(exp_manager.results_dir, "notes.txt").write_text("kept")
    Path(exp_manager.checkpoint_dir, "policy.pth").write_text("kept")
    exp_manager.finish()
    return "first", rla.runs("runs")[0].record_date


def test_with_nothing_to_load_nothing_changes():
    loader = ExperimentLoader()
    start(lr=1, loaded_task_name="", loaded_date="")
    assert loader.import_hyper_parameters(["lr"], sync_timestep=True) == argparse.Namespace(**exp_manager.hyper_param)
    assert loader.load_from_record_date() == exp_loader.load_from_record_date("model", ["epoch"]) == (0, {}, {})
    loader.fork_log_files()
    assert rla.runs("runs")[0].parent is None


def test_parameters_are_imported_but_for_those_listed(parent):
    exp_manager.hyper_param = {"lr": 5, "net": {"size": 1, "depth": 1}, "new": True}
    (loader := ExperimentLoader()).config(task_name=parent[0], record_date=parent[1], root="runs")
    args = loader.import_hyper_parameters(hp_to_overwrite=["net.size"], sync_timestep=True)
    assert vars(args) == PARAMS | {"net": {"size": 1, "depth": 2}, "new": True}
    assert (exp_manager.hyper_param["lr"], time_step_holder.get_time()) == (5, 3)
    with pytest.raises(ConfigError, match="Did you mean 'size'"):
        loader.import_hyper_parameters(["net.sizes"])
    assert update_hyper_parameters_fn(*parent, "runs").lr == exp_manager.hyper_param["lr"] == 0.1


@pytest.mark.parametrize(("first", "kept"), [(3, 3), (4, 4), (6, 6)])
def test_the_history_goes_on_with_each_step_once(parent, first, kept):
    before = files_under("runs")
    loader = ExperimentLoader()
    start(loaded_task_name=parent[0], loaded_date=parent[1])
    exp_manager.set_hyper_param(**vars(loader.import_hyper_parameters()))
    logger.record_tabular("set-up", 1), logger.dump_tabular()
    loader.fork_log_files(), loader.fork_log_files()
    assert loader.load_from_record_date(variable_list=["epoch"]) == (3, {"w": 3}, {"epoch": 7})
    train(range(first, 8), 2)
    assert history() == [(step, 1 if step < kept else 2) for step in range(8)]
    (run,) = rla.runs("runs", "task")
    assert (run.parent["record_date"], run.params["lr"], len(run.metrics("set-up"))) == (parent[1], 0.1, 1)
    assert (run.results_dir / "notes.txt").read_text() == (run.checkpoint_dir / "policy.pth").read_text() == "kept"
    assert {name.partition(".")[0] for name in files_under(run.checkpoint_dir)} == {"checkpoint-3", "policy"}
    assert files_under("runs").items() >= before.items()


def test_events_on_another_axis_do_not_keep_rows_from_being_superseded(tester):
    for step in range(6):
        tester.time_step_holder.set_time(step)
        rla.logger.logkv("y", 0), rla.logger.dump()
        tester.writer.add_text("note", "text", 0)
        if step == 2:
            tester.save_checkpoint({})
    loader = ExperimentLoader()
    loader.config("task", f"{tester.record_date:%Y/%m/%d/%H-%M-%S-%f}", "runs")
    tester.log_files_gen()
    loader.fork_log_files()
    train(range(3, 8), 1)
    assert list(rla.runs("runs")[-1].metrics()["time-step"]) == list(range(8))


def test_a_program_that_counts_from_zero_again_supersedes_nothing(parent):
    start()
    fork_log_file_fn(*parent)
    train(range(5), 2)
    exp_manager.finish()
    assert list(rla.runs("runs", "task")[0].metrics()["y"]) == [1] * 6 + [2] * 5


def test_a_continuation_that_saved_nothing_can_be_continued_and_resumed(parent):
    start()
    fork_log_file_fn(*parent)
    train([4, 5, 6], 2)
    middle = rla.runs("runs", "task")[0].record_date
    start(loaded_task_name="task", loaded_date=middle)
    exp_loader.import_hyper_parameters(sync_timestep=True), exp_loader.fork_log_files()
    assert time_step_holder.get_time() == 3
    assert exp_loader.load_from_record_date(variable_list=["epoch"]) == (3, {"w": 3}, {"epoch": 7})
    train([4], 3)
    assert history() == [(0, 1), (1, 1), (2, 1), (3, 1), (4, 3)]
    exp_manager.log_files_gen(resume=rla.runs("runs", "task")[-1].record_date)
    assert exp_manager.load_checkpoint() == (3, {"w": 3})
    assert history() == [(step, 1) for step in range(4)]


def test_a_file_that_only_looks_like_a_checkpoint_keeps_its_name():
    old = OldRun("y,time-step\n1,0\n")
    torch.save(1, old.folder("checkpoint") / "policy_100.pt")
    start()
    fork_log_file_fn(old.task, old.date)
    assert torch.load(exp_manager.checkpoint_dir + "policy_100.pt") == 1


def test_the_older_functions(parent):
    start()
    assert older.import_hyper_parameters(*parent).net == PARAMS["net"]
    older.fork_tester_log_files(*parent)
    assert (older.load_from_record_date(*parent), time_step_holder.get_time()) == ((3, {"w": 3}), 3)
    assert len(history()) == 6


@pytest.mark.slow
def test_variables_are_those_of_the_chosen_checkpoint_and_may_be_a_live_optimizer(capsys):
    start()
    net = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(net.parameters())
    for step in (1, 2):
        net(torch.ones(1)).backward(), optimizer.step(), time_step_holder.set_time(step)
        exp_manager.save_checkpoint(model_dict={"net": net.state_dict()}, related_variable={"optimizer": optimizer})
    (loader := ExperimentLoader()).config("task", exp_manager.record_date, "runs")
    step, _, variables = loader.load_from_record_date(variable_list=["optimizer", "optimiser"], ckp_index=1)
    assert step == variables["optimizer"].state_dict()["state"][0]["step"] == 1
    assert variables["optimiser"] is None and "Did you mean 'optimizer'" in capsys.readouterr().err


def test_an_image_of_a_step_that_is_logged_anew_is_replaced():
    start()
    exp_manager.save_checkpoint({})
    time_step_holder.set_time(2)
    old = ImgRecorder.save("frame.png", np.zeros((2, 2))).read_bytes()
    date = exp_manager.record_date
    start()
    fork_log_file_fn("task", date)
    time_step_holder.set_time(2)
    file = ImgRecorder.save("frame.png", np.ones((2, 2)))
    train([2], 1)
    assert file.read_bytes() != old


def test_mistakes_name_their_remedy(parent, capsys):
    with pytest.raises(UsageError, match="log_files_gen"):
        fork_log_file_fn(*parent, "runs")
    with pytest.raises(RunNotFoundError, match=f"nearest are:\n  {parent[1]}"):
        update_hyper_parameters_fn(parent[0], "2020/01/01/00-00-00-000000", "runs")
    start(loaded_date=parent[1])
    assert exp_loader.load_from_record_date() == (0, {}, {})
    assert "loaded_task_name is empty" in warnings_in(capsys.readouterr().err)[-1]
    with pytest.raises(UsageError, match="it is that run"):
        fork_log_file_fn("task", exp_manager.record_date)


def test_rla_s_own_resume_and_fork_point_old_runs_to_the_loader():
    OldRun(task="task")
    for argument in ("resume", "fork"):
        with pytest.raises(ConfigError, match="ExperimentLoader"):
            rla.start("task", **{argument: OLD_DATE})


def test_the_real_torch_run_is_continued():
    copy_real_old_runs()
    start(loaded_task_name="test_manger_demo_task", loaded_date="2022/06/22/17-02-32-834758")
    assert exp_loader.import_hyper_parameters(sync_timestep=True).input_size == 16
    exp_loader.fork_log_files()
    step, checkpoint, _ = exp_loader.load_from_record_date()
    assert (step, time_step_holder.get_time(), set(checkpoint)) == (80, 80, {"mlp", "opt", "epoch"})
    train([81], 1)
    assert list(rla.runs("runs", "task")[0].metrics()["time-step"]) == list(range(82))
