"""The copied line is run, and its figure compared with what the page was sent."""

import shlex
from pathlib import Path

import numpy
import pytest

import rla
from rla.analysis.figures import canvas, grid
from rla.viewer.site import run_id
from tests.analysis.building import OldRun, cli, logged
from tests.support import edit_manifest
from tests.viewer.asking import Viewer

ODD = '-it\'s $(a) "b", `c`'


@pytest.fixture
def assert_reproduced(monkeypatch):
    drawn, render = [], grid.render
    monkeypatch.setattr(grid, "render", lambda panels, *rest: (drawn.append(panels), render(panels, *rest))[1])
    monkeypatch.setattr(canvas, "save_figure", lambda figure, _: drawn.append(figure))

    def check(viewer, keeping=None, **view):
        if keeping:
            keys = [line["key"] for line in viewer.ask("overview", **view)["lines"]]
            view["hide"] = [key for index, key in enumerate(keys) if index not in keeping]
        program, *words = shlex.split(viewer.ask("command", **view)["command"])
        drawn.clear()
        cli(*words)
        lines = viewer.ask("curves", **view)["lines"]
        assert program == "rla" and lines
        # The page is sent them line by line, and a figure holds them panel by panel.
        in_figure = sorted((line for panel in drawn[0] for line in panel.lines), key=lambda line: line[0])
        for line, (_, [curve]) in zip(lines, in_figure, strict=True):
            for name in ("x", "center", "low", "high"):
                assert line.get(name, line["center"]) == getattr(curve, name).tolist(), words
        return drawn[-1].axes[0]

    return check


def test_every_control_reaches_the_command(assert_reproduced):
    generator = numpy.random.default_rng(0)
    for index, algo in enumerate(["a", "a", "a", "1", 1, ODD, ODD]):
        rows = {step: {"y": generator.random(), ODD: step * 2} for step in range(index, 1200 if index < 2 else 30)}
        last = logged(rows, algo=algo, seed=index, **{"a,b": index % 2, "status": index // 4})
    OldRun("time-step,y\n0,1\n9,2\n")
    viewer = Viewer()
    for view in (
        {},
        {"by": "", "stat": "iqm", "band": "std", "smooth": "0.9", "task": "task"},
        {"by": ["a,b", "params.status"], "where": "seed > 0", "smooth": "5", "x": ODD},
        {"metric": ODD, "by": "algo", "x": "wall-time"},
        {"by": "algo", "keeping": [0, 2]},
        {"by": "algo", "keeping": [2, 3], "where": "seed == 0 or seed == 5 or seed == 3 or seed == 4"},
        {"by": ["run.task", "algo"], "keeping": [0]},
        {"each": "1", "keeping": [1, 4]},
        {"run": last},
        {"by": "algo", "panel": "params.status", "bins": "4", "common_range": "1", "task": "task"},
        {"by": "", "only": "1", "pick": [run_id(run) for run in rla.runs("runs", "task")[1:3]]},
    ):
        assert_reproduced(viewer, **{"metric": "y"} | view)
    assert_reproduced(Viewer(date="2022"), metric="y")
    axes = assert_reproduced(viewer, metric="y", xlim="5,20.5", ylim="0.1,2", logx="1", logy="1")
    assert (axes.get_xlim(), axes.get_ylim()) == ((5, 20.5), (0.1, 2))
    assert axes.get_xscale() == axes.get_yscale() == "log"


def test_hiding_the_latest_run_does_not_bring_back_the_one_before(assert_reproduced):
    for seed, y in ((0, 1), (1, 2), (0, 3)):
        last = logged({0: y, 1: y}, seed=seed)
    edit_manifest(last, status="failed")
    assert_reproduced(Viewer(), metric="y", latest="1")
    assert_reproduced(Viewer(), keeping=[1], metric="y", latest="1", by="run.status")


def test_a_run_that_the_page_leaves_out_is_not_plotted(assert_reproduced, tmp_path):
    logged({0: 1, 1: 2})
    folder = logged({0: 100, 1: 200}).log_dir
    Path(folder).symlink_to(folder.rename(tmp_path / "outside"))
    assert_reproduced(Viewer(), metric="y")


def test_no_command_is_given_that_would_fail():
    for index in range(canvas.MAX_GROUPS + 1):
        OldRun("time-step,y\n0,1\n", date=f"2022/03/01/21-13-03-{index:06}")
    assert "Change the filter" in Viewer().ask("command", metric="y", each="1")["error"]
