import contextlib
import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rla
import rla.wandb as wandb
from rla.capture.repeats import Repeats
from tests.capture.commands import WRITER, curves
from tests.support import PASSWORD, files_under, warnings_in


def test_what_init_is_given_reaches_the_run(project, capsys, monkeypatch):
    project.write("config-defaults.yaml", b"\xef\xbb\xbfepochs:\r\n  desc: How many\r\n  value: 3\r\nlr: 1\r\n")
    monkeypatch.setenv("WANDB_PROJECT", "from the shell")
    assert wandb.login(key="hunter2hunter2") and wandb.api.api_key and wandb.run is None
    run = wandb.init(
        entity="lab", name="two\nlines", group="ablation", tags=["big model", 3], notes="why",
        id=wandb.util.generate_id(),
        config={"lr": 0.1, "skip": 1, "key": "hunter2hunter2"}, config_exclude_keys=["skip"], allow_val_change=True,
        settings=wandb.Settings(start_method="thread"), monitor_gym=True, save_code=True, mode="online", dir="x",
    )  # fmt: skip
    assert wandb.init() is run is wandb.run and (wandb.config.epochs, wandb.config["lr"]) == (3, 0.1)
    assert pickle.loads(pickle.dumps(run)) is run and copy.deepcopy(wandb.config) == dict(wandb.config)
    run.tags += ("later",)
    wandb.watch(object())
    Path(run.dir, "model.txt").write_text("weights")
    wandb.finish(exit_code=2)
    stored = project.only_run()
    assert (stored.task, stored.name, stored.note, stored.status) == ("from the shell", "two lines", "why", "failed")
    assert stored.tags == ["3", "big-model", "later"] and stored.params.keys() == {"epochs", "lr", "key"}
    assert len(rla.runs(project.root, where="group == 'ablation'")) == 1 and run.url == stored.log_dir.as_uri()
    assert (stored.results_dir / "model.txt").exists() and "hunter2" not in stored.params["key"]
    printed = capsys.readouterr()
    assert not printed.out and not warnings_in(printed.err)
    with pytest.raises(wandb.errors.UsageError, match="init"):
        wandb.log({"a": 1})


def test_steps_that_wandb_would_drop_or_cannot_draw_by(project):
    with wandb.init() as run:
        run.define_metric("by_epoch", step_metric="epoch")
        run.summary.update({"a": -1, "size": 4})
        run.log({"a": 1}, step=10)
        run.log({"a": 2}, step=5)
        run.log({"a": 3, "by_epoch": 1, "epoch": 0.0}, step=11)
        run.log({"by_epoch": 2, "epoch": 0.5}, step=12)
        run.summary["a"] = 9
    assert curves(project.only_run()) == {
        "a": [(10, 1), (5, 2), (11, 3)],
        "by_epoch": [(11, 1), (12, 2)],
        "epoch": [(11, 0), (12, 0.5)],
        "summary/a": [(12, 9)],
        "size": [(12, 4)],
    }


def test_an_id_continues_its_run_and_keeps_its_rows(project, capsys):
    for resume in ("allow", "must"):
        with wandb.init(project="project", id="abc", resume=resume, config={"start": resume}) as run:
            run.log({"a": run.step})
            run.log({"a": run.step})
    assert run.resumed and curves(project.only_run()) == {"a": [(step, step) for step in range(4)]}
    assert not warnings_in(capsys.readouterr().err)


def test_a_job_that_raises_has_failed_though_its_row_was_open(project):
    def job(number):
        wandb.init(config={"number": number}, reinit=True).define_metric("*", step_metric="frames")
        wandb.log({"frames": 1})
        assert number

    for number in (0, 1):
        with contextlib.suppress(AssertionError):
            job(number)
    wandb.finish()
    assert {run.params["number"]: run.status for run in rla.runs(project.root)} == {0: "failed", 1: "finished"}


def test_wandbs_steps_never_share_a_curve_with_a_writers():
    repeats = Repeats()
    calls = [("tensorboard", 1000, 1), ("wandb", 0, 1), ("tensorboard", 2000, 2), ("wandb", 1, 3), ("wandb", 2000, 4)]
    keys = [repeats.key_for(library, "a", step, value) for library, step, value in calls]
    assert keys == ["a", None, "a", "wandb/a", "a"]


def test_a_disabled_run_stores_nothing(project):
    with wandb.init(mode="disabled", config={"lr": 1}) as run:
        run.log({"a": 1})
        run.summary.update({"b": run.config.lr})
        assert run.save("*") == []
    assert not project.root.exists()


def test_an_unknown_call_costs_one_warning(project, capsys):
    with wandb.init() as run:
        assert hasattr(wandb, "never_called") and not isinstance(1, wandb.Audio)
        for _ in range(2):
            run.log({"a": 1, "plot": wandb.plot.line(wandb.Table(), "x", "y"), "clips": [wandb.Audio("x")]})
            run.alert(title="title")
            assert list(wandb.Api().runs("path")) == []
    assert [line.split()[6] for line in warnings_in(capsys.readouterr().err)] == [
        "wandb.plot.line,", "wandb.Audio,", "wandb.run.alert,", "wandb.Api,",
    ]  # fmt: skip
    assert curves(project.only_run()) == {"a": [(0, 1), (1, 1)]}


def test_images_videos_histograms_and_tables(project, capsys):
    pixels = np.zeros((4, 5, 3), "uint8")
    image, table = wandb.Image(pixels, caption="dark"), wandb.Table(columns=["text", "api_key"])
    pixels += 9
    table.add_data("=1+1", "hunter2hunter2")
    table.add_column("score", np.array([np.nan]))
    with wandb.init() as run:
        run.log({"eval": {"images": [image, wandb.Image(pixels)]}, "table": table}, step=3)
        run.log({"frames": wandb.Video(np.zeros((2, 3, 3, 4, 5), "uint8"), fps=5, format="gif")}, step=3)
        run.log(
            {"file": wandb.Video(str(project.write("episode.mp4", b"video"))), "bad": wandb.Image("no.png")}, step=3
        )
        run.log({"h": wandb.Histogram([1, 2, 3], num_bins=2), "np": wandb.Histogram(np_histogram=([1, 3], [0, 2, 4]))})
    stored = project.only_run()
    files = files_under(stored.results_dir)
    assert files.keys() == {"eval/3-images.png", "eval/3~2-images.png", "3-table.json", "3-frames.gif", "3-file.mp4"}
    assert not np.asarray(Image.open(stored.results_dir / "eval/3-images.png")).any()
    assert Image.open(stored.results_dir / "3-frames.gif").size == (10, 4) and files["3-file.mp4"] == b"video"
    assert json.loads(files["3-table.json"])["data"][0][0] == "=1+1" and b"hunter2" not in files["3-table.json"]
    (row,) = stored.metrics().to_dict("records")
    assert (row["h"].counts, row["np"].mean) == ([1, 2], 2.5)
    (warning,) = warnings_in(capsys.readouterr().err)
    assert "'bad' is not saved" in warning


def test_saved_files_and_artifacts_are_copies_without_secrets(project, capsys):
    project.write("rla_config.yaml", f"REMOTE_SETTING:\n  password: {PASSWORD}\n")
    project.write("settings.yaml", "api_key: hunter2hunter2\n")
    with wandb.init() as run:
        wandb.save("models/*.pt", base_path="models")
        model = project.write("models/last.pt", "one")
        wandb.save("*.yaml", policy="now")
        for text in ("two", "three"):
            model.write_text(text)
            artifact = wandb.Artifact("model", type="model")
            artifact.add_file(str(model), name="../../weights.pt")
            with artifact.new_file("note.txt") as file:
                file.write(text)
            model.write_text(text.upper())
            run.log_artifact(artifact, aliases=["latest"]).wait()
    files = files_under(project.only_run().results_dir)
    assert b"hunter2" not in files.pop("settings.yaml")
    versions = {"v0": b"two", "v1": b"three"}
    logged = {
        f"artifacts/model/{v}/{name}": data for v, data in versions.items() for name in ("weights.pt", "note.txt")
    }
    assert files == {"last.pt": b"THREE", **logged}
    assert any("rla_config.yaml is not saved" in line for line in warnings_in(capsys.readouterr().err))


def test_only_a_run_with_sync_tensorboard_takes_a_writers_values(project):
    project.write("train.py", WRITER + (
        "import rla.wandb as wandb\n"
        "for name in ('synced', 'plain'):\n"
        "    wandb.init(project=name, sync_tensorboard=name == 'synced', reinit=True)\n"
        "    Writer('logs').add_scalar('a', 1, 100)\n"
        "    wandb.log({'a': 1, 'b': 2})\n"
        "wandb.finish()\n"
        "Writer('logs').add_scalar('a', 1, 200)\n"
    ))  # fmt: skip
    project.run()
    assert {run.task: curves(run) for run in rla.runs(project.root)} == {
        "synced": {"a": [(100, 1)], "b": [(0, 2)]},
        "plain": {"a": [(0, 1)], "b": [(0, 2)]},
    }


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0.1, 1e300, float("nan")]))), st.randoms())
def test_values_that_go_to_several_libraries_in_any_order_are_stored_once(points, draw):
    writers = [(library, point) for library in ("tensorboard", "tensorboardX", "tensorflow") for point in points]
    draw.shuffle(writers)
    calls = writers + [("wandb", point) for point in points]
    repeats = Repeats()
    stored = [point for library, point in calls if repeats.key_for(library, "key", *point)]
    assert sorted(map(repr, stored)) == sorted(map(repr, points))
