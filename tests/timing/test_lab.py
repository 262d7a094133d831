import pytest
import torch

import rla
from rla import lab, logger
from rla.errors import CheckpointNotFoundError, ConfigError, UsageError
from tests.support import QUIET, files_under, warnings_in


@pytest.fixture
def experiment(project):
    script = project.write("script.py", b"\xef\xbb\xbfprint('training')\n")
    return lambda **options: lab.Experiment("task", script, "a note", config=QUIET, **options)


def train(experiment, net, steps):
    with experiment:
        for _ in logger.loop(range(experiment.step, steps)):
            net.bias.data += 1
            logger.store(bias=net.bias), logger.write(), experiment.save_checkpoint()


def test_it_starts_fresh_from_a_checkpoint_or_only_to_replay(experiment, project):
    def prepared():
        net, new = torch.nn.Linear(1, 1), experiment()
        net.bias.data.zero_(), new.track(net=net)
        return new, net

    first, net = prepared()
    train(first.start_train(), net, 3)
    second, net = prepared()
    train(second.start_train(is_init=False), net, 5)
    third, net = prepared()
    third.start(run=first.record_date, checkpoint=1).finish()
    assert net.bias.item() == 2 and isinstance(third, rla.Run)
    stored = rla.runs(project.root)
    assert stored[1].metrics()[["time-step", "bias"]].values.tolist() == [[n, n + 1] for n in range(5)]
    assert stored[1].parent["record_date"] == first.record_date and stored[0].params == {"comment": "a note"}
    assert (stored[0].code_dir / "script.py").exists()
    (replay, net), before = prepared(), files_under(project.root)
    assert replay.start_replay()[0] == 1 and net.bias.item() == 2 and files_under(project.root) == before


def test_a_tf1_session_is_initialised_saved_and_restored(project):
    result = project.script("""
        import tensorflow.compat.v1 as tf
        from rla.lab import Experiment
        for start in (Experiment.start_train, lambda e, s: e.start_train(s, False), Experiment.start_replay):
            with tf.Graph().as_default():
                counter, session = tf.Variable(10.0, name="counter"), tf.Session()
                experiment = Experiment("task", __file__, config={"LOG_USED": "csv"})
                is_training = start(experiment, session) is experiment
                print(session.run(counter.assign_add(1)))
                if is_training:
                    experiment.save_checkpoint(), experiment.finish()
    """).run()
    assert result.stdout.split() == ["11.0", "12.0", "13.0"]


def test_a_dirty_repository_is_refused_but_rlas_own_comment_is_no_change(experiment, project, capsys):
    experiment(check_repo_dirty=True)
    assert "no git commit" in warnings_in(capsys.readouterr().err)[0]
    other, script = project.write("other.py", "a = 1\n"), project.folder / "script.py"
    project.commit_all()
    for loss in (1.0, 2.0):
        with experiment(check_repo_dirty=True, is_log_python_file=True).start() as run:
            run.log({"loss": loss}), logger.save_progress()
    assert b"# rla| loss: 2.0\n" in script.read_bytes()
    for path in (other, script):
        path.write_bytes((clean := path.read_bytes()) + b"b = 2\n")
        with pytest.raises(UsageError, match="uncommitted changes"):
            experiment(check_repo_dirty=True)
        experiment(check_repo_dirty=False), path.write_bytes(clean)


def test_misuse_is_named(experiment):
    with pytest.raises(ConfigError, match="Pass __file__"):
        lab.Experiment("task", "missing.py")
    with pytest.raises(UsageError, match=r"Call start\(\)"):
        experiment().log({"a": 1})
    with pytest.raises(CheckpointNotFoundError, match="Start fresh"):
        experiment().start_train(is_init=False)
    with pytest.raises(UsageError, match="already started"):
        experiment().start().start()
