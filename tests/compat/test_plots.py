import math
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image
from RLA.easy_log.simple_mat_plot import simple_hist, simple_plot, simple_scatter
from RLA.easy_plot.plot_func import plot_res_func

from RLA import ImgRecorder, MatplotlibRecorder, plot_func, time_step_holder
from rla.errors import ConfigError, RunNotFoundError
from tests.analysis.building import OldRun, copy_real_old_runs
from tests.compat.plotting import legend, lines, windowless  # noqa: F401
from tests.support import board, files_under, warnings_in


@pytest.fixture
def old():
    """With lr=0.1, y is 1 and 3 times the step, and the second run is shorter. With lr=0.01 it is 10 times."""
    for second, (lr, slope, steps) in enumerate([(0.1, 1, 5), (0.1, 3, 4), (0.01, 10, 5)]):
        rows = "".join(f"{slope * step},{step},7\n" for step in range(steps))
        OldRun(f"y,time-step,z\n{rows}", f" 192.0.2.1 &lr={lr}&seed={second}", f"2022/03/01/00-00-0{second}-000000")


def plot(**options):
    given = {"regs": ["2022/03/01/*"], "split_keys": ["lr"], "metrics": ["y"]} | options
    return plot_func(data_root="runs", task_table_name="old", **given)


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
        ({"key_to_legend_fn": lambda params, *_: params["lr"] == "0.1"}, ["False (n=1)", "True (n=2)"]),
        ({"key_to_legend_fn": lambda params, *_: params["lr"] == 0.1}, ["False (n=1)", "True (n=2)"]),
        ({"key_to_legend_fn": lambda params, *_: "/".join(params.values())}, ["0.01 (n=1)", "0.1 (n=2)"]),
        ({"key_to_legend_fn": lambda params, *_: params["seed"] % 2}, ["0 (n=2)", "1 (n=1)"]),
        ({"regs": ["2022/*/*/*seed=[02]", "2022/*/*/*seed=1"], "regs2legends": ["a", "a"]}, ["a (n=2)", "a (n=1)"]),
        ({"regs": ["2021/*", "*"], "replace_legend_keys": ["none", "all"]}, ["all (n=3)"]),
        (
            {"split_keys": [], "bound_line": [[5, "red", "k:", "expert"]], "legend_outside": False},
            ["y (n=3)", "expert"],
        ),
    ],
)
def test_what_the_lines_are_called(old, options, expected):
    assert legend(plot(**options)) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"resample": 0, "use_buf": True, "verbose": True}, [0, 10, 20, 30, 40]),
        ({"resample": 0, "smooth_step": 5}, [0, 10, 20, 30, 40]),
        ({"x_bound": 2}, [0, 10]),
        ({"x_bound": (1, 4)}, [20, 30]),
        ({"x_bound": (2, None)}, [30, 40]),
        ({"x_start": 2}, [20, 30, 40]),
        ({"y_bound": 25, "scale_dict": {"y": 2}}, [0, 20, 40, 50, 50]),
        ({"scale_dict": {"y": 0.1}}, [0, 1, 2, 3, 4]),
        ({"scale_dict": {"y": np.log10}, "x_bound": 2}, [1]),
        ({"scale_dict": {"y": math.sqrt}, "x_bound": 2}, [0, math.sqrt(10)]),
        ({"scale_dict": {"y": lambda y: y.rolling(2, min_periods=1).mean()}}, [0, 5, 15, 25, 35]),
        ({"scale_dict": {"y": lambda y: y / y[-1]}}, [0, 0.25, 0.5, 0.75, 1]),
    ],
)
def test_what_a_line_shows(old, options, expected):
    assert lines(plot(**options))[0] == pytest.approx(expected)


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


def test_markers_are_the_given_ones(old):
    def markers(**options):
        return [line.get_marker() for line in plot(markers=["1", "x"], **options).axes[0].lines]

    assert markers(use_marker=True) == ["1", "x"]
    assert set(markers()) == {"None"}


def test_given_colours_go_to_the_lines_in_the_order_of_their_texts():
    for second, size in enumerate([5, 10, 20, 30]):
        rows = "time-step,y\n" if size == 20 else f"time-step,y\n0,{size}\n1,{size}\n"
        OldRun(rows, f" 192.0.2.1 &size={size}", f"2022/03/01/00-00-0{second}-000000")
    assert [ys[0] for ys in lines(plot(split_keys=["size"]))] == [5, 10, 30]
    figure = plot(split_keys=["size"], colors=["red", "green", "blue", "black"])
    assert {line.get_ydata()[0]: line.get_color() for line in figure.axes[0].lines} == {
        10: "red",
        30: "blue",
        5: "black",
    }


@pytest.mark.parametrize(("tiling", "shape"), [("symmetric", (1, 3)), ("vertical", (3, 1)), (None, (3, 1))])
def test_split_fn_and_tiling_make_the_panels(old, tiling, shape):
    figure = plot(split_fn=lambda result: f"{result.hyper_param['seed']}: {len(result.progress)} rows", tiling=tiling)
    assert [ax.get_title() for ax in figure.axes] == ["0: 5 rows", "1: 4 rows", "2: 5 rows"]
    assert figure.axes[0].get_subplotspec().get_geometry()[:2] == shape
    assert lines(figure, 1) == [[0, 3, 6, 9]]


def test_a_filter_keeps_runs_that_lack_its_key_and_says_so(old, capsys):
    OldRun("time-step,y\n0,1\n1,1\n", " 192.0.2.1 &seed=3", "2022/03/01/00-00-03-000000")
    assert legend(plot(hp_filter_dict={"lr": [0.01]})) == ["lr=0.01 (n=1)", "lr=NF (n=1)"]
    assert "no 'lr': 2022/03/01/00-00-03-000000" in warnings_in(capsys.readouterr().err)[0]
    assert legend(plot(hp_filter_dict={"lr": [0.01, "NF"]})) == ["lr=0.01 (n=1)", "lr=NF (n=1)"]
    assert not warnings_in(capsys.readouterr().err)
    plot(hp_filter_dict={"seeed": [1]})
    assert "Did you mean 'seed'" in warnings_in(capsys.readouterr().err)[0]


def test_what_is_printed(old, capsys):
    def printed(**options):
        plot(**options)
        return capsys.readouterr().out

    assert "2022/03/01/00-00-02-000000  lr=0.01" in printed()
    assert printed(summarize_res=False) == ""
    assert "00-00-02-000000, whose lr is 0.01" in printed(verbose=True, hp_filter_dict={"lr": [0.1]})
    assert "lr=0.1: y ends with mean 6, standard error 2.12132, range 3 to 9" in printed(pretty=True)


def test_arguments_may_be_given_in_rlassistant_s_order(old):
    figure = plot_func(
        "runs", "old", ["*"], ["lr"], ["y"], False, False, False, 3, "a", "b", {"y": 2}, None, {"seed": [2]}
    )
    assert (lines(figure), figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ([[0, 20, 40]], "a", "b")
    figure = plot_res_func("runs/log/old", ["*/*/*/*seed=2"], ["lr"], ["y"], None, None, None, 0, 1, "b", 4, 25, 1)
    assert lines(figure) == [[10, 20, 25]]


def test_the_program_s_own_labels_may_hold_mathematics(old):
    named = {"key_to_legend_fn": lambda params, *_: rf"$\alpha$={params['lr']}", "bound_line": np.array([[1.0], [2.0]])}
    figure = plot(ylabel="$L_2$", xlabel=r"$\unknown$", save_name="a.png", **named)
    assert legend(figure) == [r"$\alpha$=0.01 (n=1)", r"$\alpha$=0.1 (n=2)"]
    assert (figure.axes[0].get_ylabel(), figure.axes[0].get_xlabel()) == ("$L_2$", r"\$\unknown\$")


def test_the_older_call(old):
    call = {"prefix_dir": "runs/log/old/", "regs": ["2022/03/01/*seed=2"], "param_keys": ["lr"]}
    figure = plot_res_func(**call, value_keys=["y", "z"], resample=0, save_name="b.pdf")
    assert (legend(figure), lines(figure)[1]) == (["y: lr=0.01 (n=1)", "z: lr=0.01 (n=1)"], [7] * 5)
    for folder in ("easy_plot/old", "easy_plot"):
        assert Path("runs/results", folder, "b.pdf").read_bytes().startswith(b"%PDF")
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
        ({"x_bound": (1, 2, 3)}, ConfigError, "x_bound is a number, or two"),
        ({"y_bound": "3"}, ConfigError, "y_bound is a number"),
        ({"rescale_idx": 0}, ConfigError, "such as 100"),
        ({"tiling": "vertikal"}, ConfigError, "Did you mean 'vertical'"),
        ({"key_to_legend_fn": lambda params, *_: params["gone"]}, KeyError, "gone"),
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
