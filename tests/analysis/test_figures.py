import sys
from pathlib import Path

import matplotlib
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

import rla
from rla.analysis.figures import canvas, grid
from rla.errors import ConfigError
from tests.analysis.building import cli, logged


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


def legend_texts(holder):
    return [text.get_text() for text in holder.get_texts()]


def test_the_users_own_axes_keep_what_the_user_set(runs):
    figure = Figure((7, 2))
    left, middle, right = figure.subplots(1, 3)
    left.set(yscale="log", ylabel="Return")
    left.axhline(5, label="expert")
    assert runs.plot("y", "algo", panel="env", ax=[left, middle], caption=False, save="own.pdf") is figure
    assert (left.get_yscale(), left.get_ylabel(), middle.get_title()) == ("log", "Return", "Hop")
    assert legend_texts(left.get_legend()) == ["expert", "algo=a (n=2)", "algo=b (n=2)"]
    assert not left.get_legend().get_title().get_text() and not figure.legends and not right.lines
    assert figure.get_size_inches().tolist() == [7, 2] and b"/Type3" not in Path("own.pdf").read_bytes()
    for algo in "ab":
        runs.where(f"algo == '{algo}' and env == 'Ant'").plot("y", "algo", ax=right, title="Ant", xlim=(0, 2))
    assert len({line.get_color() for line in right.lines}) == len(legend_texts(right.get_legend())) == 2
    assert right.get_title() == "Ant" and right.get_xlim() == (0, 2) != left.get_xlim()
    for wrong, advice in [(left, "2 panels, and ax holds 1"), (figure, "a matplotlib Axes")]:
        with pytest.raises(ConfigError, match=advice):
            runs.plot("y", "algo", panel="env", ax=wrong)


def test_a_group_keeps_its_colour_from_call_to_call(runs):
    left, right = Figure().subplots(1, 2)
    right.axhline(1, color="black", label="expert")
    for env, ax in [("Ant", left), ("Hop", right)]:
        runs.where(f"env == '{env}'").plot("y", "algo", ax=ax)
    runs.where("env == 'Hop'").plot("z", "algo", ax=right, band="std")
    (_, b), (_, also_b, other_metric) = ([line.get_color() for line in solid_lines(ax)] for ax in (left, right))
    assert b == also_b != other_metric
    title = right.get_legend().get_title().get_text()
    assert "bootstrap" in title and "standard deviation" in title


@pytest.mark.parametrize("kind", ["aggregates", "profile", "improvement"])
def test_score_figures_go_on_the_users_axes_too(runs, kind):
    figure = Figure()
    ax = figure.subplots()
    options = {"colors": {"A": "red"}, "names": {"algo=a": "A"}, "caption": False}
    assert runs.scores("y", "algo").plot(kind, ax=ax, **options) is figure and figure.axes == [ax]
    colours = [line.get_color() for line in ax.lines] + [bar.get_facecolor() for bar in ax.patches]
    assert "#ff0000" in map(to_hex, colours)
    assert not any("bootstrap" in text.get_text() for text in figure.findobj(Text))


def test_colours_go_by_a_legends_text(runs, capsys):
    def colours(given, **options):
        figure = runs.plot("y", "algo", panel="env", colors=given, **options)
        drawn = [to_hex(line.get_color()) for line in solid_lines(figure.axes[0])]
        assert drawn == [to_hex(handle.get_color()) for handle in figure.legends[0].legend_handles]
        return drawn

    usual = colours(None)
    for key in ("algo=b", "b", "algo=b (n=2)"):
        assert colours({key: "red", "absent": "blue"}) == [usual[0], "#ff0000"]
    assert colours({"B": "red"}, label=lambda values: values["algo"].upper())[1] == "#ff0000"
    assert len(set(colours({"b": usual[0]}))) == 2 and not capsys.readouterr().err
    assert colours({"c": "red"}) == usual and "The lines are 'algo=a', 'algo=b'" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="'redd' is no colour"):
        colours({"a": "redd"})


def test_a_group_keeps_its_colour_where_another_lacks_the_metric():
    logged({0: {"y": 1.0}}, algo="a"), logged({0: {"y": 1.0, "z": 1.0}}, algo="b")
    with_both, alone = (rla.runs("runs").plot(metric, "algo").axes[0].lines[-1] for metric in "yz")
    assert with_both.get_color() == alone.get_color()


def test_a_panel_without_the_metric_is_left_out_or_says_so():
    logged({0: {"y": 1.0}}, env="Ant"), logged({0: {"y": 1.0, "z": 1.0}})
    runs = rla.runs("runs")
    assert [ax.get_title() for ax in runs.plot("z", panel="env").axes] == ["no env"]
    notes = [[text.get_text() for text in ax.texts] for ax in runs.plot(["y", "z"], panel="env").axes]
    assert notes == [[], [], ["no data"], []]


def test_names_captions_and_mathematics(runs):
    options = {"panel": "env", "names": {"a": r"$\alpha$", "Hop": "Hopper", "y": "$R_t$"}, "title": "$x^2$"}
    for mathtext, dollar in [(True, "$"), (False, r"\$")]:
        figure = runs.plot("y", "algo", mathtext=mathtext, caption="Two seeds", save="a.png", **options)
        texts = [legend_texts(figure.legends[0])[0], figure.axes[0].get_ylabel(), figure.get_suptitle()]
        assert texts == [text.replace("$", dollar) for text in (r"$\alpha$ (n=2)", "$R_t$", "$x^2$")]
        assert figure.axes[1].get_title() == "Hopper" and figure.legends[0].get_title().get_text() == "Two seeds"


def test_the_command_takes_the_papers_options(runs):
    flags = ["--bins", 2, "--common-range", "--color", "A", "#123456", "--name", "a", "A", "--no-caption", "--mathtext"]
    cli("plot", "y", *flags, "--title", "$x$", "--size", 5.5, 2, "-o", "command.svg")
    options = {"bins": 2, "common_range": True, "colors": {"A": "#123456"}, "names": {"a": "A"}, "caption": False}
    runs.plot("y", "algo", panel="env", mathtext=True, title="$x$", size=(5.5, 2), save="library.svg", **options)
    assert Path("command.svg").read_bytes() == Path("library.svg").read_bytes()
    assert "#123456" in Path("command.svg").read_text() and 'width="396pt"' in Path("command.svg").read_text()
    assert "1 to 50 inches" in cli("plot", "y", "--size", 800, 600, status=1).stderr


def test_a_jagged_line_is_thin_and_the_command_suggests_bins():
    logged((step, float(step % 2)) for step in range(200))
    jagged, smooth = (rla.runs("runs").plot("y", bins=bins).axes[0].lines[0] for bins in (None, 10))
    assert jagged.get_linewidth() < smooth.get_linewidth()
    assert "--bins" in cli("plot", "y").stderr and not cli("plot", "y", "--bins", 10).stderr


def test_many_metrics_go_on_over_the_pages_of_a_pdf(monkeypatch):
    monkeypatch.setattr(canvas, "MAX_PANELS", 3)
    monkeypatch.setattr(grid, "_PANELS_PER_PAGE", 2)
    for env in ("Ant", "Hop"):
        logged({0: {"eval/a": 1.0, "eval/b": 1.0, "eval/text": "x", "loss": 1.0}}, env=env)
    assert "in 2 pages" in cli("plot", "eval/*", "-o", "all.pdf").stdout
    assert b"/Count 2" in Path("all.pdf").read_bytes()
    assert "if its output is a PDF" in cli("plot", "*", status=1).stderr
    assert "No metric with numbers matches 'train/*'" in cli("plot", "train/*", status=1).stderr
