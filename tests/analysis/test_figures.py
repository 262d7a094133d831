import sys
from pathlib import Path

import matplotlib
import pytest
from matplotlib.figure import Figure

import rla
from rla.errors import ConfigError
from tests.analysis.building import logged


@pytest.fixture
def runs():
    for algo, env in [("a", "Ant"), ("b", "Ant"), ("b", "Hop")]:
        for seed in range(2):
            logged({step: {"y": step + seed + len(env), "z": 1.0} for step in range(3 + seed)}, algo=algo, env=env)
    return rla.runs("runs")


def solid_lines(ax):
    return [line for line in ax.lines if line.get_alpha() is None]


def test_the_figure_shows_the_curves(runs):
    settings = dict(matplotlib.rcParams)
    figure = runs.plot("y", by="algo", stat="iqm", band="range")
    (ax,) = figure.axes
    assert isinstance(figure, Figure) and (ax.get_xlabel(), ax.get_ylabel()) == ("time-step", "y")
    for (_, rows), faint, solid, band in zip(
        runs.curves("y", "algo", stat="iqm", band="range").groupby("algo"),
        ax.lines[::2],
        solid_lines(ax),
        ax.collections,
        strict=True,
    ):
        assert faint.get_xydata().tolist() == rows[["x", "center"]].values.tolist()
        assert (solid.get_ydata() == rows["center"]).tolist() == [True, True, True, False]
        assert set(band.get_paths()[0].vertices[:, 1]) == {*rows["low"], *rows["high"]}
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["algo=a (n=2)", "algo=b (n=4)"]
    assert legend.get_title().get_text() == "IQM with range; faint where fewer runs"
    assert dict(matplotlib.rcParams) == settings


def test_a_group_keeps_its_colour_across_panels(runs):
    axes = runs.plot(["y", "z"], by="algo", panel="env", logy=True).axes
    assert [(ax.get_ylabel(), ax.get_title()) for ax in axes] == [
        ("y", "Ant"),
        ("y", "Hop"),
        ("z", "Ant"),
        ("z", "Hop"),
    ]
    (a, b), (only_b,) = ([line.get_color() for line in solid_lines(ax)] for ax in axes[:2])
    assert a != b == only_b and axes[0].get_yscale() == "log"


@pytest.mark.parametrize("label", ["{}", "_" + "W long $\\broken{{ label_" * 8 + "{}"])
def test_twelve_groups_stay_distinct_and_their_legend_fits(label):
    for index in range(12):
        logged({0: 0.0, 1: float(index)}, index=index)
    figure = rla.runs("runs").plot("y", by="index", label=lambda values: label.format(values["index"]), title=label)
    figure.canvas.draw()
    (ax,), (legend,) = figure.axes, figure.legends
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) == len(legend.get_texts()) == 12
    box = legend.get_window_extent()
    assert box.x0 >= 0 and box.y0 >= 0 and box.x1 <= figure.bbox.x1 and not box.overlaps(ax.get_tightbbox())
    assert ax.bbox.height / figure.dpi > 1.5 and legend.get_texts()[11].get_text().endswith("(n=1)")


def test_files_are_reproducible_and_fit_for_print(runs):
    for name, mark in [("a.png", b"\x89PNG"), ("sub/a.PDF", b"/FontFile2"), ("a.svg", b"<svg")]:
        runs.plot("y", save=name)
        first = Path(name).read_bytes()
        runs.plot("y", save=name)
        assert mark in first and b"/Type3" not in first and Path(name).read_bytes() == first
    with pytest.raises(ConfigError, match=r"End the name with \.png"):
        runs.plot("y", save="a.docx")


def test_score_figures(runs):
    scores = runs.scores("y", "algo")
    iqm = scores.aggregates().query("stat == 'iqm'")
    ax = scores.plot().axes[0]
    assert [[bar.get_x(), bar.get_x() + bar.get_width()] for bar in ax.patches] == iqm[["low", "high"]].values.tolist()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["algo=a", "algo=b"]
    assert (
        scores.plot("profile").axes[0].lines[1].get_ydata().tolist()
        == scores.profile().query("algo == 'b'")["center"].tolist()
    )
    assert len(scores.plot("improvement", save="p.svg").axes[0].patches) == 1 and Path("p.svg").exists()


def test_a_notebook_shows_the_figure_without_pyplot(runs):
    from IPython.core.formatters import DisplayFormatter

    formats, _ = DisplayFormatter().format(runs.plot("y"))
    assert "image/png" in formats
    assert "matplotlib.pyplot" not in sys.modules or not sys.modules["matplotlib.pyplot"].get_fignums()


@pytest.mark.parametrize("logy", [False, True])
def test_a_run_that_diverged_to_the_largest_float_is_drawn(capsys, logy):
    logged({step: {"y": y} for step, y in enumerate([1.0, 1e300, sys.float_info.max])})
    (line,) = rla.runs("runs").plot("y", logy=logy, save="diverged.png").axes[0].lines
    assert list(line.get_ydata()) == [1, 1e150, 1e150] and Path("diverged.png").stat().st_size
    assert "values beyond \u00b11e+150 are drawn at that limit" in capsys.readouterr().err
