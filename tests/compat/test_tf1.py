import contextlib
from pathlib import Path

import numpy as np
import pytest
from RLA.easy_tf import saver_tools

import rla
from RLA import ExperimentLoader, exp_manager, time_step_holder
from rla.errors import CheckpointError, UsageError
from tests.analysis.building import OLD_DATE, OldRun, copy_real_old_runs


@pytest.fixture
def tf():
    import tensorflow.compat.v1

    return tensorflow.compat.v1


@pytest.fixture
def graph(tf):
    """Opens a new default session over variables with the given values, and yields what reads them."""

    @contextlib.contextmanager
    def build(values):
        with tf.Graph().as_default(), tf.Session() as session:
            variables = [tf.Variable(np.float32(value), name=name) for name, value in values.items()]
            session.run(tf.global_variables_initializer())
            yield lambda: session.run(variables)

    return build


def test_a_session_is_saved_bare_and_loaded_in_part(tester, graph, capsys):
    with graph({"policy/w": 1, "critic/w": 2}):
        tester.new_saver(var_prefix="", max_to_keep=1, verbose=True)
        for step in (10, 20):
            time_step_holder.set_time(step)
            tester.save_checkpoint()
    assert "  policy/w:0\n  critic/w:0\n" in capsys.readouterr().out
    (loader := ExperimentLoader()).config("task", tester.record_date, "runs")
    with graph({"policy/w": 0, "critic/w": 0}) as read:
        assert (loader.load_from_record_date(var_prefix="policy")[0], read()) == (20, [1, 0])
        loaded = tester.load_tester(tester.record_date, "task", "runs")
        loaded.new_saver(var_prefix="", max_to_keep=1)
        assert (loaded.load_checkpoint()[0], read()) == (20, [1, 2])
    with graph({"policy/w": 0}) as read:
        assert (loader.load_from_record_date()[0], read()) == (20, [1])
        assert "lacks 'critic/w'" in capsys.readouterr().err
    with graph({"policy/w": 0, "other": 0}), pytest.raises(CheckpointError, match="var_prefix"):
        loader.load_from_record_date()
    assert rla.runs("runs")[0].checkpoints() == [20]


def test_an_old_session_is_continued(tester, tf, graph):
    old = OldRun("y,time-step\n1,900\n").pickled({})
    with graph({"w": 5}):
        tf.train.Saver().save(tf.get_default_session(), str(old.folder("checkpoint") / "checkpoint"), 900)
    (loader := ExperimentLoader()).config(old.task, old.date, "runs")
    loader.fork_log_files()
    for load in (loader.load_from_record_date, tester.load_checkpoint):
        with graph({"w": 0}) as read:
            assert (load()[0], read()) == (900, [5])
    with graph({"w": 0}) as read:
        stored = tester.load_tester(old.date, old.task, "runs")
        assert (saver_tools.load_checkpoint(saver_tools.new_saver(1, ""), stored), read()) == (900, [5])


def test_savers_that_the_program_holds(tester, tf, graph):
    with graph({"policy/w": 1, "critic/w": 2}):
        saver = saver_tools.new_saver(2, "policy", checkpoint_path="mine", verbose=True)
        assert isinstance(saver, tf.train.Saver)
        for step in (1, 2, 3):
            saver_tools.save_checkpoint(saver, iter=step)
        with pytest.raises(UsageError, match="'actor'"):
            saver_tools.new_saver(1, "actor")
    assert (rla.runs("runs")[0].checkpoints(), time_step_holder.get_time()) == ([2, 3], 0)
    assert Path(tf.train.latest_checkpoint("mine")).name == "checkpoint-3"
    for source, folder in [(exp_manager, None), (None, "mine")]:
        with graph({"policy/w": 0, "critic/w": 0}) as read:
            saver = saver_tools.new_saver(1, "policy", folder)
            assert (saver_tools.load_checkpoint(saver, source), read()) == (3, [1, 0])
    with pytest.raises(UsageError, match="as_default"):
        saver_tools.load_checkpoint(saver, exp_manager)


def test_two_savers_with_folders_keep_their_own_variables(tester, graph):
    with graph({"policy/w": 1, "critic/w": 2}):
        for part in ("policy", "critic"):
            saver_tools.save_checkpoint(saver_tools.new_saver(1, part, part), iter=5)
    with graph({"policy/w": 0, "critic/w": 0}) as read:
        assert (saver_tools.load_checkpoint(saver_tools.new_saver(1, "policy", "policy"), tester), read()) == (
            5,
            [1, 0],
        )


def test_the_real_session_is_restored(graph):
    copy_real_old_runs()
    (loader := ExperimentLoader()).config("demo_task", OLD_DATE, "runs")
    with graph({"dense/kernel": np.zeros((16, 64))}) as read:
        step, arrays, _ = loader.load_from_record_date(var_prefix="dense/")
        assert step == 900 and read()[0].any() and np.array_equal(read()[0], arrays["dense/kernel"])
