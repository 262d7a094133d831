"""Real libraries write, rla imports, and their own readers say what should be there."""

from pathlib import Path

import numpy as np
import pytest

from tests.analysis.building import cli
from tests.importing.sources import by_name, curves
from tests.support import PASSWORD, board, files_under


def in_tensorboard(folder, prefix=""):
    from tensorboard.backend.event_processing.event_accumulator import STORE_EVERYTHING_SIZE_GUIDANCE, EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    loaded = EventAccumulator(str(folder), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()
    found = {prefix + tag: [(p.step, p.value) for p in loaded.Scalars(tag)] for tag in loaded.Tags()["scalars"]}
    for tag in loaded.Tags()["tensors"]:
        if loaded.SummaryMetadata(tag).plugin_data.plugin_name == "scalars":
            found[prefix + tag] = [(p.step, make_ndarray(p.tensor_proto).item()) for p in loaded.Tensors(tag)]
    return found


@pytest.mark.parametrize("library", ["torch.utils.tensorboard", "tensorboardX"])
def test_a_summary_writer_with_a_restart_and_subfolders(project, library):
    make_writer = pytest.importorskip(library).SummaryWriter
    folder = "logs/Ant-v4__ppo__3__1700000000"
    settings = {"lr": 2.5e-4, "anneal": True, "kl": None, "id": "007", "seed": 1, "wandb_api_key": PASSWORD}
    with make_writer(folder, filename_suffix=".a") as writer:
        table = "\n".join(f"|{key}|{value}|" for key, value in settings.items())
        writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n{table}")
        writer.add_text("remark", f"signed in with {PASSWORD}", 1)
        writer.add_histogram("weights", np.arange(9), 1)
        for step in range(8):
            writer.add_scalar("loss", step / 3, step, walltime=1.6e9 + step)
            writer.add_scalar("charts/return", step, step, walltime=1.6e9 + step)
            writer.add_scalar("charts/return", -step, step, walltime=1.6e9 + step)
            writer.add_scalars("error", {"train": step, "val": 2 * step}, step, walltime=1.6e9 + step)
    with make_writer(folder, purge_step=5, filename_suffix=".b") as writer:
        for step in range(5, 10):
            writer.add_scalar("loss", 100 + step, step)
        writer.add_hparams({"batch": 64, "optimizer": "adam"}, {"loss": 109, "score": 7})
    with make_writer("logs/search") as writer:
        for lr in (0.2, 0.3):
            writer.add_hparams({"lr": lr}, {"score": 10 * lr})
    source = files_under("logs")

    cli("import", folder, "--name", "{env}__{algo}__{seed}__*", "--task", "ant", "--set", "lab=north")
    run = project.only_run()
    expected = in_tensorboard(folder)
    assert [step for step, _ in expected["loss"]] == list(range(10))
    expected |= {"error/train": [(n, n) for n in range(8)], "error/val": [(n, 2 * n) for n in range(8)]}
    assert curves(run) == expected | {"hparams/loss": [(0, 109)], "score": [(0, 7)]}
    assert run.params == settings | {
        "wandb_api_key": "********",
        "batch": 64,
        "optimizer": "adam",
        "env": "Ant-v4",
        "algo": "ppo",
        "seed": 3,
        "lab": "north",
    }
    assert (run.name, run.task, run.status, run.step) == (Path(folder).name, "ant", "finished", 9)
    rows = run.metrics(["timestamp", "loss", "charts/return"]).dropna()
    assert list(rows["timestamp"]) == [1.6e9 + step for step in range(5)]

    cli("repair", "--task", "ant", "--yes")
    assert board(run).Tags()["histograms"] == ["weights"]
    assert board(run).Tensors("remark/text_summary")[0].tensor_proto.string_val == [b"signed in with ********"]
    assert not any(PASSWORD.encode() in data for data in files_under("runs").values())

    cli("import", "logs/search", "--root", "trials")
    assert {run.params["lr"]: run.summary["score"]["last"] for run in by_name("trials").values()} == {0.2: 2, 0.3: 3}
    assert files_under("logs") == source


def test_tensorflow_1_and_2_and_the_phases_of_keras():
    tf = pytest.importorskip("tensorflow")
    import keras

    with tf.summary.create_file_writer("logs/two").as_default():
        for step in (0, 1, 200, 2**40, -3):
            tf.summary.scalar("loss", step / 7, step)
            tf.summary.write("exact", tf.constant(0.1, tf.float64), step, _scalar_metadata())
        tf.summary.flush()
    with tf.Graph().as_default():
        writer = tf.compat.v1.summary.FileWriter("logs/one")
        for step in range(3):
            values = [{"tag": "a", "simple_value": step}, {"tag": "b", "simple_value": 0.1}]
            writer.add_summary(tf.compat.v1.Summary(value=values), step)
        writer.close()
    callback = keras.callbacks.TensorBoard("logs/fit", write_graph=False)
    callback.set_model(keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]))
    callback.model.optimizer = None
    callback.on_train_begin()
    for epoch in range(3):
        callback.on_epoch_end(epoch, {"loss": 1 / (epoch + 1), "val_loss": 2 / (epoch + 1)})
    callback.on_train_end()

    cli("import", "logs")
    runs = by_name()
    assert curves(runs["one"]) == in_tensorboard("logs/one") and len(runs["one"].metrics()) == 3
    assert curves(runs["two"]) == in_tensorboard("logs/two") and runs["two"].summary["exact"]["last"] == 0.1
    phases = in_tensorboard("logs/fit/train", "train/") | in_tensorboard("logs/fit/validation", "validation/")
    assert curves(runs["fit"]) == phases
    assert len(runs["fit"].metrics(["train/epoch_loss", "validation/epoch_loss"]).dropna()) == 3


def _scalar_metadata():
    from tensorboard.plugins.scalar.metadata import create_summary_metadata

    return create_summary_metadata("", "")


def test_sb3_with_monitors_events_and_progress_in_one_folder(project):
    sb3 = pytest.importorskip("stable_baselines3")
    import pandas
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.results_plotter import load_results, ts2xy

    folder = "logs/a2c/CartPole-v1_1"
    model = sb3.A2C("MlpPolicy", make_vec_env("CartPole-v1", 3, seed=0, monitor_dir=folder), n_steps=20, seed=0)
    model.set_logger(configure(folder, ["csv", "tensorboard"]))
    model.learn(300, log_interval=1)
    model.logger.close()
    model.env.close()
    # As rl-baselines3-zoo dumps them.
    ordered = "!!python/object/apply:collections.OrderedDict\n"
    project.write(f"{folder}/CartPole-v1/args.yml", f"{ordered}- - [seed, 5]\n  - [n_timesteps, -1]\n")
    project.write(f"{folder}/CartPole-v1/config.yml", f"{ordered}- - [n_timesteps, 300.0]\n")

    result = cli("import", "logs", "--name", "{algo}/{env}_*")
    assert "'time/total_timesteps' in 1 file" in result.stdout and not result.stderr
    run = project.only_run()
    found = curves(run)
    steps, returns = ts2xy(load_results(folder), "timesteps")
    assert len(steps) > 5 and found.pop("monitor/r") == list(zip(steps, returns, strict=True))
    assert [length for _, length in found.pop("monitor/l")] == list(load_results(folder)["l"])
    table = pandas.read_csv(f"{folder}/progress.csv", index_col="time/total_timesteps")
    in_events = in_tensorboard(folder)
    assert (
        set(table) - set(in_events) and found == {key: list(table[key].dropna().items()) for key in table} | in_events
    )
    assert run.params == {
        "algo": "a2c",
        "env": "CartPole-v1",
        "env_id": "CartPole-v1",
        "seed": 5,
        "n_timesteps": -1,
        "config.n_timesteps": 300,
    }
