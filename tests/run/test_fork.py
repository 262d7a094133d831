import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import rla
from rla.errors import CheckpointNotFoundError
from tests.run.training import train
from tests.support import board, files_under, history, steps_in_every_view


def test_a_fork_has_the_parents_history_and_its_own_parameters():
    train(stop_at=12, keep=0, params={"lr": 1, "seed": 7})
    date = train(keep=0, params={"lr": 1, "seed": 7}).record_date
    before = files_under("runs")
    for lr in (1, 2):
        train(fork=date, fork_at=14, params={"lr": lr})
    assert files_under("runs").items() >= before.items()
    parent, same, changed = rla.runs("runs")
    assert changed.params == {"lr": 2, "seed": 7}
    assert (parent.parent, changed.parent) == (
        None,
        {"task": "task", "record_date": date, "step": 14, "params_changed": {"lr": 1}},
    )
    assert history(same).equals(history(parent))
    assert list(changed.metrics("loss")["loss"] == parent.metrics("loss")["loss"]) == [True] * 15 + [False] * 5
    assert steps_in_every_view(changed, "loss") == list(range(20))


def test_a_stopped_fork_resumes_with_the_same_command():
    date = train(total=10).record_date
    first = train(fork=date, stop_at=12)
    assert train(stop_at=0).record_date != first.record_date
    assert train(fork=date).record_date == first.record_date


def test_a_fork_of_a_live_run_elsewhere_stands_alone(capsys):
    parent = rla.start("pretrain", root="other")
    parent.track(weights=np.ones(2), optimizer={})
    rla.logger.get_tbx_writer().add_image("noise", np.random.default_rng(0).random((50, 50)))
    parent.checkpoint(score=1, wait=True)
    weights = np.zeros(2)
    with rla.start("finetune", fork=rla.runs("other")[0], fork_at="best") as run:
        parent.finish()
        shutil.rmtree("other")
        run.track(weights=weights, head=[])
        assert list(run.steps(2)) == [0, 1] and list(weights) == [1, 1]
    assert len(board(run).Images("noise")) == 1
    err = capsys.readouterr().err
    assert "'head'" in err and "'optimizer'" in err


def test_the_singleton_forks(tester):
    tester.set_hyper_param(lr=1, seed=2)
    tester.new_saver(1)
    tester.time_step_holder.set_time(4)
    tester.save_checkpoint({"w": 1}, {"eps": 0.5})
    tester.hyper_param = {"lr": 3}
    tester.log_files_gen(fork=tester.record_date)
    assert (tester.hyper_param, tester.load_checkpoint(), tester.get_custom_data("eps")) == (
        {"lr": 3, "seed": 2},
        (4, {"w": 1}),
        0.5,
    )
    assert [run.params["lr"] for run in rla.runs("runs")] == [1, 3]


def test_a_missing_checkpoint_creates_no_run():
    with pytest.raises(CheckpointNotFoundError, match=r"\[9, 14, 19\]"):
        rla.start("task", fork=train().record_date, fork_at=4)
    assert len(rla.runs("runs")) == 1


def test_a_fork_keeps_its_own_paths_and_hears_of_undone_parameters(capsys):
    date = None
    for gamma in (0.99, 0.5):
        with rla.start("task", {"gamma": gamma}, fork=date) as run:
            trainer = SimpleNamespace(gamma=gamma, out=run.results_dir, file=f"{run.results_dir}/eval.txt")
            run.track(trainer=trainer)
            list(run.steps(1))
        date = run.record_date
    assert (trainer.out, trainer.file) == (run.results_dir, f"{run.results_dir}/eval.txt")
    assert "sets gamma to 0.5, but the checkpoint put trainer.gamma back to 0.99" in capsys.readouterr().err
