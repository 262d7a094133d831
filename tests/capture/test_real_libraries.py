"""The same calls go to the real libraries and to rla."""

import json
import struct

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.util.tensor_util import make_ndarray

import rla
from tests.capture.commands import OFFLINE, captured, curves
from tests.support import board, files_under, warnings_in


def scalars_in(folder):
    found = {}
    for file in sorted(folder.glob("*tfevents*")):
        data = file.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    found.setdefault(value.tag, []).append((event.step, value.simple_value))
                elif value.metadata.plugin_data.plugin_name == "scalars":
                    found.setdefault(value.tag, []).append((event.step, make_ndarray(value.tensor).item()))
    return found


def in_32_bits(found):
    return {key: [(step, float(np.float32(value))) for step, value in points] for key, points in found.items()}


WRITER_CALLS = """
    import numpy as np

    def use(writer, prefix):
        draw = np.random.default_rng(0)
        for step in sorted(draw.integers(0, 20, 60)):
            writer.add_scalar(prefix + "abc"[draw.integers(3)], draw.normal(), step)
        writer.add_scalar(prefix + "no_step", np.float32(1.5))
        writer.add_scalars(prefix + "group", {"x": 1, "y": 2}, 3)
        writer.add_histogram(prefix + "weights", np.arange(5), 3)
        writer.add_text(prefix + "text", "api_key=hunter2hunter2", 3)
        writer.add_hparams({"size": 2}, {prefix + "a": 0.5, prefix + "score": 1})
        writer.close()
"""


def test_torch_tensorboardx_and_tensorflow(project):
    project.write("calls.py", WRITER_CALLS)
    project.write("train.py", """
        import os, calls, tensorboardX, tensorflow as tf, wandb
        from torch.utils.tensorboard import SummaryWriter

        calls.use(SummaryWriter("logs/torch"), "torch/")
        calls.use(tensorboardX.SummaryWriter("logs/x"), "x/")
        wandb.init()

        torch, x = SummaryWriter("all"), tensorboardX.SummaryWriter("all")
        with tf.summary.create_file_writer("all").as_default():
            for step in range(3):
                for _ in range(2):
                    torch.add_scalar("everywhere", 0.1, step)
                    x.add_scalar("everywhere", 0.1, step)
                    tf.summary.scalar("everywhere", 0.1, step)
                wandb.log({"everywhere": 0.1}, step=step)

        with tf.Graph().as_default():
            old = tf.compat.v1.summary.FileWriter("logs/v1")
            old.add_summary(tf.compat.v1.Summary(value=[{"tag": "v1", "simple_value": 4}]), 9)
            old.close()

        writer = tf.summary.create_file_writer("logs/tf")

        @tf.function
        def train(step):
            with writer.as_default():
                tf.summary.scalar("graph", tf.cast(step, tf.float32) / 3, step)

        for step in tf.range(30, dtype=tf.int64):
            train(step)
        with writer.as_default():
            tf.summary.scalar("eager", 0.7, 1)
        os.kill(os.getpid(), 9)
    """)  # fmt: skip
    assert not warnings_in(captured(project, status=-9).stderr)
    run, logs = project.only_run(), project.folder / "logs"
    expected = {"everywhere": [(step, 0.1) for step in (0, 0, 1, 1, 2, 2)]}
    for folder in logs.iterdir():
        expected |= scalars_in(folder)
    for prefix in ("torch/", "x/"):
        expected |= {prefix + "group/x": [(3, 1)], prefix + "group/y": [(3, 2)]}
        expected |= {f"hparams/{prefix}a": [(0, 0.5)], prefix + "score": [(0, 1)]}
    assert in_32_bits(curves(run)) == in_32_bits(expected) and len(expected["graph"]) == 30
    assert run.params == {"size": 2} and {*board(run).Tags()["histograms"]} == {"torch/weights", "x/weights"}
    assert not any(b"hunter2" in data for data in files_under(run.log_dir).values())

    namespace = {}
    exec((project.folder / "calls.py").read_text(), namespace)
    with rla.start("task", root="own") as own:
        namespace["use"](own.summary_writer(), "torch/")
    ours = in_32_bits(curves(rla.runs("own")[0]))
    assert ours["torch/a"].pop() == (0, 0.5)  # of add_hparams
    assert {key: ours[key] for key in scalars_in(logs / "torch")} == scalars_in(logs / "torch")


WANDB_CALLS = """
    import argparse, json, random, sys
    import numpy as np
    {import_wandb}

    run = wandb.init(project="project", config=argparse.Namespace(lr=0.1, net={{"width": 8}}), tags=["a"], name="name")
    wandb.config.update({{"lr": 0.2}}, allow_val_change=True)
    wandb.config.late = 1
    wandb.config.setdefaults({{"late": 2, "default": 3}})
    wandb.define_metric("epoch")
    wandb.define_metric("eval/*", step_metric="epoch")
    wandb.log({{"epoch": 0}})
    draw, steps, epoch = random.Random(0), [], 0
    for _ in range(300):
        data = {{key: draw.random() for key in draw.sample(["a", "b", "eval/c", "eval/d"], draw.randrange(3))}}
        if draw.random() < 0.2:
            data["nested"] = {{"inner": np.float64(draw.random())}}
        if draw.random() < 0.2 and (not steps or steps[-1] != epoch_at):
            epoch += 1
            data["epoch"], is_new_epoch = epoch, True
        else:
            is_new_epoch = False
        step = draw.choice([None, None, steps[-1] + draw.randrange(3) if steps else None])
        at = step if step is not None else steps[-1] if steps else 1
        commit = draw.choice([None, None, True, False])
        epoch_at = at if is_new_epoch or not steps else epoch_at
        wandb.log(data, step=step, commit=commit)
        steps.append(at + bool(commit or (commit is None and step is None)))
    run.summary["best"] = 5
    print(json.dumps([run.step, run.name, run.project, run.tags, dict(wandb.config), run.summary["best"]]))
    wandb.finish()
    assert wandb.run is None
"""


def offline_history(folder):
    """wandb's file is a LevelDB log of protobuf records."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, payload = file.read_bytes(), 7, b""
    while at < len(data):
        if (left := -at % 32768) and left < 7:
            at += left
        size, kind = struct.unpack("<HB", data[at + 4 : at + 7])
        payload += data[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):  # a whole record, or its last part
            items, payload = Record.FromString(payload).history.item, b""
            if items:
                yield {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_offline(project):
    project.write("real.py", WANDB_CALLS.format(import_wandb="import wandb"))
    project.write("train.py", WANDB_CALLS.format(import_wandb="import rla.wandb as wandb"))
    home = {f"WANDB_{kind}_DIR": str(project.folder / "home") for kind in ("CACHE", "CONFIG", "DATA")}
    real, ours = project.run(program="real.py", env=OFFLINE | home), project.run()
    assert json.loads(ours.stdout) == json.loads(real.stdout) and not warnings_in(ours.stderr)

    expected, epoch = {}, None
    for row in offline_history(project.folder):
        is_new_epoch, epoch = row.get("epoch", epoch) != epoch, row.get("epoch", epoch)
        for key, value in row.items():
            if key.startswith("eval/") or (key == "epoch" and is_new_epoch):
                expected.setdefault(key, []).append((epoch, value))
            elif not key.startswith("_") and key != "epoch":
                expected.setdefault(key, []).append((row["_step"], value))
    run = project.only_run()
    found = curves(run)
    assert [value for _, value in found.pop("best")] == [5]
    assert found == expected and min(map(len, expected.values())) > 20
    assert (run.task, run.name, run.tags, run.params) == ("project", "name", ["a"], json.loads(real.stdout)[4])


@pytest.mark.slow
def test_sb3_with_wandbs_callback_and_lightnings_logger(project):
    project.write("train.py", """
        import sys
        sys.modules["tensorflow"] = None
        import wandb
        from lightning.pytorch.loggers import WandbLogger
        from stable_baselines3 import A2C
        from wandb.integration.sb3 import WandbCallback

        run = wandb.init(project="sb3", sync_tensorboard=True, monitor_gym=True, save_code=True)
        model = A2C("MlpPolicy", "CartPole-v1", tensorboard_log="logs", seed=0)
        model.learn(100, log_interval=4, callback=WandbCallback(model_save_path=f"models/{run.id}"))
        run.finish()

        logger = WandbLogger(project="lightning")
        logger.log_hyperparams({"size": 2})
        logger.log_metrics({"loss": 0.5}, step=49)
    """)  # fmt: skip
    assert not warnings_in(captured(project).stderr)
    (sb3,), (lightning,) = rla.runs(project.root, "sb3"), rla.runs(project.root, "lightning")
    assert curves(sb3) == scalars_in(project.folder / "logs/A2C_1") and len(curves(sb3)) > 5
    assert sb3.params["algo"] == "A2C" and (sb3.results_dir / "model.zip").exists()
    assert (lightning.params, curves(lightning)["loss"]) == ({"size": 2}, [(49, 0.5)])
