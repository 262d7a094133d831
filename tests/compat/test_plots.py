import math
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image
from RLA.easy_log.simple_mat_plot import simple_hist, simple_plot, simple_scatter
from RLA.easy_plot.plot_func import plot_res_func
from RLA.easy_plot.plot_saved_images import plot_saved_images

import rla
from RLA import ImgRecorder, MatplotlibRecorder, plot_func, time_step_holder
from rla.errors import ConfigError, RunNotFoundError
from tests.analysis.building import OldRun, copy_real_old_runs
from tests.support import board, files_under, warnings_in


@pytest.fixture(autouse=True)
def windowless():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def old():
    """With lr=0.1, y is 1 and 3 times the step, and the second run is shorter. With lr=0.01 it is 10 times."""
    for second, (lr, slope, steps) in enumerate([(0.1, 1, 5), (0.1, 3, 4), (0.01, 10, 5)]):
        rows = "".join(f"{slope * step},{step},7\n" for step in range(steps))
        OldRun(f"y,time-step,z\n{rows}", f" 192.0.2.1 &lr={lr}&seed={second}", f"2022/03/01/00-00-0{second}-000000")


def plot(**options):
    given = {"regs": ["2022/03/01/*"], "split_keys": ["lr"], "metrics": ["y"]} | options
    return plot_func(data_root="runs", task_table_name="old", **given)


def legend(figure):
    return [text.get_text() for text in (figure.legends or [figure.axes[0].get_legend()])[0].get_texts()]


def lines(figure, panel=0):
    return [list(line.get_ydata()) for line in figure.axes[panel].lines]


def test_runs_of_a_group_are_averaged_and_the_figure_is_saved(old, capsys):
    figure = plot(save_name="a.png")
    assert legend(figure) == ["lr=0.01 (n=1)", "lr=0.1 (n=2)"]
    assert lines(figure) == [[0, 10, 20, 30, 40], [0, 2, 4, 6]]
    assert "vary_len_plot=True" in warnings_in(capsys.readouterr().err)[0]
    assert Image.open("runs/results/easy_plot/a.png").width > 1000 and pyplot.gcf() is figure
    assert lines(plot(vary_len_plot=True))[1] == [0, 2, 4, 6, 4]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"split_keys": ["missing"]}, ["missing=NF (n=3)"]),
        ({"hp_filter_dict": {"lr": ["1e-1"], "seed": [1, "2"]}}, ["lr=0.1 (n=1)"]),
        ({"regs": ["2022/*/*/*seed=[02]", "2022/*/*/*seed=1"], "regs2legends": ["a", "b"]}, ["a (n=2)", "b (n=1)"]),
        ({"regs": ["*", "2022/*"], "show_number": False}, ["lr=0.01", "lr=0.1"]),
        ({"key_to_legend_fn": lambda params, keys, y, use_y: f"{y} {params[keys[0]] < 1}"}, ["y True (n=3)"]),
        ({"key_to_legend_fn": lambda params, keys, y: "older"}, ["older (n=3)"]),
        ({"split_keys": [], "bound_line": [[5, "red", ":", "expert"]], "legend_outside": False}, ["y (n=3)", "expert"]),
    ],
)
def test_what_the_lines_are_called(old, options, expected):
    assert legend(plot(**options)) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"resample": 0, "use_buf": True, "verbose": True}, [0, 10, 20, 30, 40]),
        ({"resample": 3}, [0, 20, 40]),
        ({"x_bound": 2}, [0, 10, 20]),
        ({"x_bound": (3, None)}, [30, 40]),
        ({"scale_dict": {"y": 0.1}}, [0, 1, 2, 3, 4]),
        ({"scale_dict": {"y": np.log10}, "x_bound": 1}, [1]),
        ({"scale_dict": {"y": math.sqrt}, "x_bound": 1}, [0, math.sqrt(10)]),
        ({"scale_dict": {"y": lambda y: y == 20}, "smooth_step": 2}, [0, 1 / 3, 1 / 3, 1 / 3, 0]),
    ],
)
def test_what_a_line_shows(old, options, expected):
    assert lines(plot(**options))[0] == pytest.approx(expected)


@pytest.mark.parametrize(("shade", "reach"), [("shaded_std", 3 * 2**0.5), ("shaded_err", 3), ("shaded_range", 3)])
def test_the_bands(old, shade, reach):
    (band,) = plot(**{"shaded_std": False, shade: True}).axes[0].collections
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(6 + reach)


def test_the_looks(old, capsys):
    looks = {"xlabel": "epoch", "ylabel": ["Y", "Z"], "xlim": (0, 2), "ylim": (1, 9), "title": "$1", "figsize": (7, 4)}
    looks |= {"colors": ["red", "blue"], "pretty": True, "use_marker": True, "legend_ncol": 1, "vary_len_plot": True}
    figure = plot(metrics=["y", "z", "gone"], **looks, colours=None)
    left, right = figure.axes
    assert (left.get_xlabel(), left.get_ylabel(), right.get_ylabel()) == ("epoch", "Y", "Z")
    assert (left.get_xlim(), left.get_ylim(), tuple(figure.get_size_inches())) == ((0, 2), (1, 9), (7, 4))
    assert (left.lines[0].get_color(), left.lines[0].get_marker(), figure.get_suptitle()) == ("red", "o", r"\$1")
    unknown, left_out = warnings_in(capsys.readouterr().err)
    assert "Did you mean 'colors'" in unknown and "'gone'" in left_out


def test_the_program_s_own_labels_may_hold_mathematics(old):
    named = {"key_to_legend_fn": lambda params, *_: rf"$\alpha$={params['lr']}", "bound_line": np.array([[1.0], [2.0]])}
    figure = plot(ylabel="$L_2$", xlabel=r"$\unknown$", save_name="a.png", **named)
    assert legend(figure) == [r"$\alpha$=0.01 (n=1)", r"$\alpha$=0.1 (n=2)"]
    assert (figure.axes[0].get_ylabel(), figure.axes[0].get_xlabel()) == ("$L_2$", r"\$\unknown\$")


def test_the_older_call(old):
    call = {"prefix_dir": "runs/log/old/", "regs": ["2022/03/01/*seed=2"], "param_keys": ["lr"]}
    figure = plot_res_func(**call, value_keys=["y", "z"], smooth_step=1, save_name="b.pdf")
    assert (legend(figure), lines(figure)[1]) == (["y: lr=0.01 (n=1)", "z: lr=0.01 (n=1)"], [7] * 5)
    assert Path("runs/results/easy_plot/b.pdf").read_bytes().startswith(b"%PDF")
    named = plot_res_func(**call, value_keys=["y"], key_to_legend_fn=lambda pairs, y: f"{y} {pairs}")
    assert legend(named) == ["y ['lr=0.01'] (n=1)"]
    assert legend(plot_res_func(**call, value_keys=["y"], replace_legend_keys=["ours"])) == ["ours (n=1)"]


def test_mistakes_name_their_remedy(old):
    for options, error, message in [
        ({"regs": ["2021/*"]}, RunNotFoundError, "newest run is 2022/03/01"),
        ({"metrics": ["yy"]}, ConfigError, "'yy'"),
        ({"hp_filter_dict": {"lr": [5]}}, RunNotFoundError, r"The runs have: 0\.01, 0\.1"),
        ({"regs2legends": ["a", "b"]}, ConfigError, "one for each"),
        ({"x_bound": -1}, ConfigError, "x_bound"),
    ]:
        with pytest.raises(error, match=message):
            plot(**options)
    with pytest.raises(ConfigError, match="<data root>/log/<task>"):
        plot_res_func("runs", ["*"], [], ["y"])


def test_the_real_runs():
    copy_real_old_runs()
    figure = plot_func("runs", "demo_task", ["2022/03/01/21-[12]*"], ["learning_rate"], ["perf/mse"])
    assert legend(figure) == [f"learning_rate={lr} (n={n})" for lr, n in [(0.0001, 1), (0.001, 2), (0.01, 3)]]
    assert lines(figure)[0][-1] == 0.021895196
    figure = plot_res_func("runs/log/cartpole", ["*"], ["info"], ["rollout/ep_rew_mean"], resample=0)
    assert (legend(figure), len(lines(figure)[0]), lines(figure)[0][-1]) == (["info=default exp info (n=1)"], 49, 500)


def test_the_recorders_save_by_step_and_keep_what_is_there(tester):
    time_step_holder.set_time(5)
    for shade, cover in [(10, False), (20, False)]:
        ImgRecorder.save("eval/frame.png", np.full((2, 2), shade, np.uint8), cover=cover)
    assert Image.open(f"{tester.results_dir}eval/5-frame.png").getpixel((0, 0)) == 10
    assert Image.open(ImgRecorder.save("eval/frame.png", np.full((2, 2), 30), cover=True)).getpixel((0, 0)) == 30

    figure = pyplot.figure(figsize=(2, 1))
    assert Image.open(MatplotlibRecorder.save("plain", add_timestamp=False, dpi=50)).size == (100, 50)
    seen = []
    MatplotlibRecorder.pretty_plot_wrapper(
        "f.svg", lambda: seen.append(pyplot.gca()), xlabel="a", ylabel="b", title="c"
    )
    assert [seen[0].get_xlabel(), seen[0].get_ylabel(), seen[0].get_title()] == ["a", "b", "c"]
    assert pyplot.get_fignums() == [figure.number]
    assert files_under(tester.results_dir).keys() == {"eval/5-frame.png", "plain.png", "5-f.svg"}
    assert [image.step for image in board(tester).Images("f")] == [5]


def test_the_one_line_plots(tester, monkeypatch):
    drawn, close = [], pyplot.close
    monkeypatch.setattr(pyplot, "close", lambda number: (drawn.append(pyplot.gca()), close(number)))
    simple_plot("lines", [[1, 2], [3, 4]], labels=["a", "b"], xlabel="x", pretty=True)
    simple_plot("xy", x=np.array([5, 6]), y=[7, 8])
    simple_hist("hist", [[1, 1, 2]], labels=["a"], bins=2, title="t")
    simple_scatter("points", [np.eye(2), np.ones((3, 2))], texts=["a", "b"])
    monkeypatch.undo()
    several, single, histogram, points = drawn
    assert [(line.get_label(), list(line.get_ydata())) for line in several.lines] == [("a", [1, 2]), ("b", [3, 4])]
    assert single.lines[0].get_xydata().tolist() == [[5, 7], [6, 8]]
    assert [bar.get_height() for bar in histogram.patches] == [2, 1]
    assert [len(dots.get_offsets()) for dots in points.collections] == [2, 3]
    assert files_under(tester.results_dir).keys() == {"0-lines.png", "0-xy.png", "0-hist.png", "0-points.png"}


def test_saved_images_are_tiled_by_run():
    for _ in range(2):
        with rla.start("task") as run:
            for step in (9, 10):
                run.log_image("eval/frame", np.zeros((2, 2)), step)

    def titles(*names):
        return [ax.get_title() for ax in plot_saved_images("runs", "task", ["*"], names).axes if ax.images]

    assert titles("eval/*-frame.png") == ["9-frame.png", "10-frame.png"] * 2
    assert titles("eval/frame.png") == ["10-frame.png"] * 2
    with pytest.raises(RunNotFoundError, match="None of these 2 runs"):
        titles("other.png")
