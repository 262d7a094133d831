"""Charts and scores as files."""

import csv
import io
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import pandas
import pytest
from PIL import Image

import rla
from rla.analysis.figures import canvas
from tests.analysis.building import cli, logged
from tests.viewer.asking import Viewer
from tests.viewer.sweeps import ENVIRONMENTS, log_sweep


@pytest.fixture
def figures(monkeypatch):
    written = []
    monkeypatch.setattr(canvas, "write_figure", lambda figure, *_: written.append(figure))
    return written


def test_a_saved_figure_is_as_on_screen(figures):
    log_sweep(seeds=2)
    viewer = Viewer()
    overview = viewer.ask("overview", panel="env")
    ppo, sac = (line["key"] for line in overview["lines"])
    view = {"metric": "y", "panel": "env", "hide": ppo, "color": [f"{ppo},#000001", f"{sac},#123456"]}
    zoom = {"xlim": "1,2", "panel_ylim": f"5,50,{overview['panels'][1]['key']}", "logx": 1, "logy": 1}
    assert viewer.get("chart", **view, **zoom).status_code == 200
    (figure,) = figures
    assert [ax.get_title() for ax in figure.axes] == list(ENVIRONMENTS)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["algo=sac (n=2)"]
    assert [ax.get_ylim() == (5, 50) for ax in figure.axes] == [False, True, False]
    for ax, sent in zip(figure.axes, viewer.ask("curves", **view, **zoom)["lines"], strict=True):
        (line,) = ax.lines
        assert (line.get_color(), line.get_ydata().tolist()) == ("#123456", sent["center"])
        assert (ax.get_xlim(), ax.get_xscale(), ax.get_yscale()) == ((1, 2), "log", "log")

    assert viewer.get("score-figure", figure="profile", xlim="400,500", **view).status_code == 200
    (ax,) = figures[-1].axes
    assert [line.get_color() for line in ax.lines] == ["#123456"] and ax.get_xlim() == (400, 500)


def test_a_panels_zoom_stays_with_it_when_others_are_empty(figures):
    logged({0: {"z": 1}}, env="Ant"), logged({9: 1, 10: 2}, env="Cheetah")
    logged({0: 1, 1: 2}, env="Hopper"), logged({0: 1, 1: 2})
    viewer = Viewer()
    hopper, other = viewer.ask("overview", panel="env")["panels"][2:]
    response = viewer.get("chart", metric="y", by="", panel="env", xlim="0,1", panel_ylim=f"5,50,{hopper['key']}")
    assert response.status_code == 200
    drawn = [(ax.get_title(), ax.get_ylim() == (5, 50)) for ax in figures[0].axes]
    assert drawn == [(hopper["title"], True), (other["title"], False)]


def test_every_format_opens_and_figures_saved_at_once_do_not_disturb_each_other():
    log_sweep(seeds=1)
    viewer, settings = Viewer(), dict(matplotlib.rcParams.copy())
    requests = [("chart", {"format": form}) for form in ("pdf", "svg", "png")]
    requests += [("score-figure", {"format": "svg", "figure": kind}) for kind in ("aggregates", "improvement")]

    def content(request):
        response = viewer.get(request[0], metric="y", where="env == 'Ant-v4'", **request[1])
        assert response.headers["Content-Security-Policy"].startswith("sandbox;"), response.text
        return response.data

    pdf, svg, png, *_ = alone = list(map(content, requests))
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"<svg" in svg
    assert Image.open(io.BytesIO(png)).width > 1000
    with ThreadPoolExecutor(len(requests)) as pool:
        assert list(pool.map(content, requests)) == alone
    assert dict(matplotlib.rcParams.copy()) == settings


def test_a_csv_holds_the_librarys_table():
    log_sweep(seeds=2)
    viewer, runs = Viewer(), rla.runs("runs")

    def table(route, **view):
        return pandas.read_csv(io.BytesIO(viewer.get(route, metric="y", format="csv", **view).data))

    pandas.testing.assert_frame_equal(
        table("chart", panel="*", band="std"), runs.curves("y", ["algo", "env"], band="std")
    )
    for kind in ("aggregates", "environments", "profile", "improvement"):
        pandas.testing.assert_frame_equal(
            table("score-figure", figure=kind), getattr(runs.scores("y", "algo", "env"), kind)()
        )


def test_users_text_stays_text_in_a_spreadsheet_and_in_a_files_name():
    metric = '../=é"; a\r\nX-Planted: $\\frac'
    logged({0: {metric: -1.5}}, **{"@key": "=1+1,\n2", "x": [1, 2]})
    viewer, view = Viewer(), {"metric": metric, "by": ["@key", "x"]}
    response = viewer.get("chart", format="csv", **view)
    assert list(csv.reader(io.StringIO(response.text))) == [
        ["'@key", "params.x", "x", "center", "low", "high", "n"],
        ["'=1+1,\n2", "[1, 2]", "0.0", "-1.5", "-1.5", "-1.5", "1"],
    ]
    assert response.headers["Content-Disposition"].endswith("filename*=UTF-8''%C3%A9-a-X-Planted-frac.csv")
    rows = list(csv.reader(io.StringIO(viewer.get("score-figure", format="csv", **view).text)))
    assert [row[:2] for row in rows[:2]] == [["'@key", "x"], ["'=1+1,\n2", "[1, 2]"]]
    assert viewer.get("chart", format="svg", **view).status_code == 200


def test_what_cannot_be_saved_says_why():
    logged({0: 1, 1: 2})
    viewer = Viewer()
    assert "pdf" in viewer.get("chart", metric="y", format="exe").text
    assert "Reset the zoom" in viewer.get("chart", metric="y", format="csv", xlim="5,6").text
    assert "Widen the range" in viewer.get("chart", metric="y", xlim="5,6").text
    assert "Change the grouping" in viewer.get("score-figure", figure="improvement").text


def test_a_run_that_was_just_removed_is_explained():
    run, viewer = logged({0: 1}), Viewer()
    viewer.ask("root")
    shutil.rmtree(run.log_dir)
    for route in ("chart", "media"):
        response = viewer.get(route, run=run, metric="y")
        assert response.status_code == 404 and "moved or removed" in response.text


def test_rows_behind_a_link_that_was_made_later_reach_no_file_and_no_score(figures, tmp_path):
    logged({0: 1}, seed=0)
    record = logged({0: 101}, seed=1).log_dir / "metrics.jsonl"
    viewer = Viewer()
    viewer.ask("overview")
    Path(record).symlink_to(record.rename(tmp_path / "outside"))
    viewer.get("chart", metric="y")
    assert figures[0].axes[0].lines[0].get_ydata().tolist() == [1]
    assert viewer.ask("scores")["aggregates"]["rows"][0]["cells"][1] == [1, 1, 1]


def test_a_log_axis_gets_the_same_points_on_the_page_in_a_figure_and_from_the_command(figures):
    logged({step: step % 7 for step in range(1, 4000)}, views=())
    viewer = Viewer()
    (line,) = viewer.ask("curves", metric="y", logx=1)["lines"]
    assert line["x"] != viewer.ask("curves", metric="y")["lines"][0]["x"]
    viewer.get("chart", metric="y", logx=1)
    cli(*shlex.split(viewer.ask("command", metric="y", logx=1)["command"])[1:])
    assert [figure.axes[0].lines[-1].get_xydata().T.tolist() for figure in figures] == [[line["x"], line["center"]]] * 2
