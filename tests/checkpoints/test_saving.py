import argparse
import math
import os
import pickle
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import rla
from rla.errors import CheckpointDamagedError, CheckpointError, CheckpointNotFoundError, ConfigError
from tests.support import files_under, warnings_in


def save(step, value=None, **options):
    rla.tester.time_step_holder.set_time(step)
    rla.tester.save_checkpoint({"value": step if value is None else value}, **options)


def saved(pattern="*.pt"):
    return sorted(path.name for path in Path(rla.tester.checkpoint_dir).glob(pattern))


def test_plain_torch_load_reads_exactly_what_was_passed(tester):
    net = torch.nn.Linear(2, 2)
    tester.new_saver(1)
    tester.save_checkpoint({"net": net.state_dict(), "optimizer": torch.optim.Adam(net.parameters()).state_dict()})
    loaded = torch.load(tester.checkpoint_dir + "checkpoint-0.pt")
    assert list(loaded) == ["net", "optimizer"] and torch.equal(loaded["net"]["weight"], net.weight)


def test_numpy_values_a_namespace_and_a_lambda_load(tester):
    tester.new_saver(1)
    large = np.random.default_rng(0).random((600, 600))
    for step, extra in enumerate([None, lambda: 7]):
        save(step, [np.float32(1), np.arange(3), large, large, large.T, argparse.Namespace(a=1), extra])
        scalar, small, first, second, transposed, namespace, function = tester.load_checkpoint()[1]["value"]
        assert (scalar, list(small), namespace.a, type(first)) == (1, [0, 1, 2], 1, np.ndarray)
        assert first is second and first.flags.writeable and (first == large).all() and (transposed == large.T).all()
    assert function() == 7


def test_the_same_step_twice_leaves_the_second(tester):
    tester.new_saver(max_to_keep=1)
    save(5, "first"), save(5, "second")
    assert saved("*") == ["checkpoint-5.pt", "checkpoint-5.rla.json", "checkpoint-5.rla.state"]
    assert tester.load_checkpoint() == (5, {"value": "second"})


def test_steps_are_numbers_and_stray_files_are_left_alone(tester, project):
    strays = ["notes.txt", "model-1.pt", "results-3.json", "checkpoint-007.pt"]
    for name in strays:
        project.write(tester.checkpoint_dir + name, "mine")
    tester.new_saver(2)
    save(9), save(10), save(100)
    assert tester.load_checkpoint() == (100, {"value": 100})
    assert tester.load_checkpoint(np.int64(10))[0] == 10
    assert project.only_run().checkpoints() == [10, 100]
    assert all(files_under(tester.checkpoint_dir)[name] == b"mine" for name in strays)
    with pytest.raises(CheckpointNotFoundError, match=r"\[10, 100\]"):
        tester.load_checkpoint(9)


def test_the_newest_is_the_last_saved_when_steps_go_back(tester):
    tester.new_saver(1)
    save(100), save(-5)
    assert tester.load_checkpoint() == (-5, {"value": -5}) and saved() == ["checkpoint--5.pt"]


@pytest.mark.parametrize("max_to_keep", [None, 0])
def test_keeping_all(tester, max_to_keep):
    tester.new_saver(max_to_keep)
    for step in range(5):
        save(step)
    assert len(saved()) == 5


def test_retention_is_separate_per_name(tester):
    tester.new_saver(1)
    for step in range(3):
        save(step, checkpoint_name="actor-v2")
    save(1, checkpoint_name="actor")
    assert saved() == ["actor-1.pt", "actor-v2-2.pt"]
    assert tester.load_checkpoint(checkpoint_name="actor")[0] == 1
    with pytest.raises(CheckpointNotFoundError, match="Did you mean 'actor'"):
        tester.load_checkpoint(checkpoint_name="actr")
    with pytest.raises(ConfigError, match="checkpoint name"):
        save(2, checkpoint_name="../out")


def test_retention_goes_on_after_a_restart(tester):
    tester.new_saver(2)
    save(1), save(2)
    tester.log_files_gen(resume=tester.record_date)
    save(3), save(4), save(5)
    assert saved() == ["checkpoint-4.pt", "checkpoint-5.pt"]


@pytest.mark.parametrize(("best", "best_step"), [("max", 1), ("min", 4)])
def test_the_last_the_best_and_every_kth_stay(project, best, best_step):
    scores = [3, 9, math.nan, 9, -math.inf, None, 2, 2, 2, torch.tensor(2.0)]
    for resume, steps in [(None, range(5)), ("auto", range(5, 10))]:
        with pytest.raises(KeyboardInterrupt), rla.start("task", keep=2, best=best, keep_every=3, resume=resume) as run:
            for run.step in steps:
                run.checkpoint(scores[run.step])
            raise KeyboardInterrupt
    assert project.only_run().checkpoints() == sorted({best_step, 2, 5, 8, 9})
    assert project.only_run().load_checkpoint("best")[0] == best_step


def test_a_score_survives_the_loops_own_save_of_that_step(project):
    with rla.start("task", keep=1) as run:
        for step in run.steps(6, checkpoint_every=1):
            if step == 1:
                run.checkpoint(score=1)
    assert project.only_run().checkpoints() == [1, 5]


def test_staging_is_beside_the_target(tester, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/nonexistent")
    moves, rename = [], os.rename
    monkeypatch.setattr(os, "rename", lambda source, target: (moves.append(Path(source)), rename(source, target)))
    tester.new_saver(1)
    save(1)
    assert [path.parent for path in moves] == [Path(tester.checkpoint_dir)] and tester.load_checkpoint()[0] == 1


def test_what_cannot_be_pickled_raises_and_keeps_the_last(tester):
    tester.new_saver(1)
    save(1)
    with pytest.raises(CheckpointError, match=r"checkpoint-2 was not saved.*generator"):
        save(2, (n for n in "a"))
    assert tester.load_checkpoint()[0] == 1 and len(saved("*")) == 3


def test_a_damaged_checkpoint_is_never_loaded(tester, capsys):
    tester.new_saver(2)
    save(1), save(2)
    os.truncate(tester.checkpoint_dir + "checkpoint-2.pt", 100)
    assert tester.load_checkpoint()[0] == 1
    assert "Falling back to checkpoint-1" in warnings_in(capsys.readouterr().err)[0]
    with pytest.raises(CheckpointDamagedError, match="100 bytes"):
        tester.load_checkpoint(2)


def test_a_reader_keeps_up_with_a_run_that_prunes(tester, project):
    tester.new_saver(1)
    save(0)
    stored, loaded = project.only_run(), []
    writer = threading.Thread(target=lambda: [save(step // 2) for step in range(100)])
    writer.start()
    while writer.is_alive():
        loaded.append(stored.load_checkpoint())
    assert loaded and all(step == state["value"] for step, state in loaded)


def test_a_project_with_numpy_only(project):
    project.script("""
        sys.modules["torch"] = sys.modules["tensorflow"] = None
        import numpy as np
        tester.configure("task", {"DL_FRAMEWORK": "torch"}), tester.log_files_gen(), tester.new_saver(1)
        tester.save_checkpoint({"w": np.arange(3)})
        assert list(tester.load_checkpoint()[1]["w"]) == [0, 1, 2]
    """).run()
    assert list(pickle.loads((project.only_run().checkpoint_dir / "checkpoint-0.pkl").read_bytes())["w"]) == [0, 1, 2]


def test_a_missing_framework_names_its_install_command(tester, project):
    tester.new_saver(1)
    save(1)
    result = project.script('sys.modules["torch"] = None; rla.runs("runs")[0].load_checkpoint()').run(status=1)
    assert "pip install torch" in result.stderr


def test_classes_of_the_training_script_do_not_block_loading_elsewhere(project, capsys):
    project.script("""
        import collections, torch
        Transition = collections.namedtuple("Transition", "state reward")
        class Buffer:
            def __init__(self): self.items = [Transition(1, 2)]
        with rla.start("task") as run:
            run.track(buffer=Buffer(), weights=torch.ones(1))
            run.checkpoint()
    """).run()
    _, state = project.only_run().load_checkpoint()
    assert state["weights"] == 1 and state["buffer"].items[0].args == (1, 2)
    assert "Transition" in capsys.readouterr().err


def test_into_restores_what_save_checkpoint_was_given(tester, capsys):
    tester.save_checkpoint({"weights": [1, 2]})
    assert tester.load_checkpoint() == (0, {"weights": [1, 2]}) and not capsys.readouterr().err
    weights = []
    assert tester.load_checkpoint(into={"weights": weights}) == (0, {"weights": [1, 2]})
    assert weights == [1, 2] and not capsys.readouterr().err
