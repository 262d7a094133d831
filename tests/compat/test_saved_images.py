import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from RLA.easy_plot.plot_saved_images import plot_saved_images

import rla
from rla.errors import ConfigError, RunNotFoundError
from tests.analysis.building import OldRun
from tests.compat.plotting import windowless  # noqa: F401


@pytest.fixture
def frames():
    for seed in range(2):
        with rla.start("task", {"seed": seed}) as run:
            for step in (8, 9, 10):
                run.log_image("eval/frame", np.zeros((2, 2)), step)


def titles(name, *more, task="task", **options):
    figure = plot_saved_images("runs", task, ["*"], [name], *more, **options)
    return [ax.get_title() for ax in figure.axes if ax.images]


@pytest.mark.parametrize("name", ["eval/*-frame.png", "eval/frame.png", "*frame.png", "**/*.png", "eval"])
def test_each_run_shows_its_newest_image(frames, name):
    assert titles(name) == ["10-frame.png"] * 2


def test_max_keep_num_and_the_filter(frames):
    assert titles("eval/*", max_keep_num=2) == ["9-frame.png", "10-frame.png"] * 2
    assert titles("eval/*", {"seed": ["1"]}, False, 0) == ["8-frame.png", "9-frame.png", "10-frame.png"]
    with pytest.raises(ConfigError, match="max_keep_num"):
        titles("eval/*", max_keep_num=-1)
    with pytest.raises(RunNotFoundError, match="None of these 2 runs"):
        titles("other.png")


def test_without_steps_the_file_s_time_decides_and_a_star_stays_in_its_folder():
    folder = OldRun("time-step,y\n0,1\n").folder("results")
    (folder / "below").mkdir()
    for time, name in enumerate(["b.png", "a.png", "below/c.png"]):
        Image.new("L", (2, 2)).save(folder / name)
        os.utime(folder / name, (time, time))
    assert titles("?.png", task="old") == titles("*.png", task="old") == ["a.png"]


def test_what_is_printed_and_saved(frames, capsys):
    capsys.readouterr()
    titles("eval/*", summarize_res=False)
    assert capsys.readouterr().out == ""
    titles("eval/*", verbose=True, hp_filter_dict={"seed": [0]}, save_name="named")
    printed = capsys.readouterr().out
    assert "whose seed is 1" in printed and "Runs of '*': 1" in printed
    titles("eval/*", "fifth.png")
    assert {file.name for file in Path("runs/results/easy_plot").iterdir()} == {"named.png", "fifth.png"}
