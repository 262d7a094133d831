"""The charts' numbers, panels and notes, as the page is sent them."""

from pathlib import Path

import numpy
import pytest

import rla
from rla.viewer import grouping
from rla.viewer.site import run_id
from tests.analysis.building import OldRun, cli, logged
from tests.support import QUIET
from tests.viewer.asking import Viewer, stored_in
from tests.viewer.sweeps import ENVIRONMENTS, log_sweep


def old_run(values, index=0):
    rows = "".join(f"{step},{value}\n" for step, value in enumerate(values))
    return OldRun(f"time-step,y\n{rows}", date=f"2022/03/01/21-13-03-{index:06}")


@pytest.mark.parametrize(
    "options", [{}, {"stat": "iqm", "band": "std", "smooth": 0.9}, {"bins": 7}, {"common_range": True, "band": "range"}]
)
def test_the_numbers_are_the_librarys(options):
    generator = numpy.random.default_rng(0)
    for index in range(8):
        # Of unequal lengths, and with several rows at one step.
        steps = numpy.sort(generator.integers(0, 2500 + 300 * index, 900)).tolist()
        rows = zip(steps, generator.random(900).tolist(), strict=True)
        logged(rows, views=(), algo="ab"[index % 2], env=ENVIRONMENTS[index // 4], seed=index // 2 % 2)
    viewer = Viewer()
    overview = viewer.ask("overview", panel="*")
    labels = {line["key"]: line["label"] for line in overview["lines"]}
    titles = {panel["key"]: panel["title"] for panel in overview["panels"]}
    expected = rla.runs("runs").curves("y", ["algo", "env"], points=1000, **options).groupby(["algo", "env"])
    lines = viewer.ask("curves", metric="y", panel="*", **options)["lines"]
    assert len(lines) == 4
    for line in lines:
        frame = expected.get_group((labels[line["key"]].removeprefix("algo="), titles[line["panel"]]))
        assert line.get("n", [line["runs"]] * len(frame)) == frame["n"].tolist()
        for name in ("x", "center", "low", "high"):
            assert line[name] == frame[name].tolist()


def test_a_live_runs_rows_at_one_step_weigh_as_in_the_library():
    with rla.start("task", config=QUIET) as run:
        for step, y in ((0, 0), (0, 0), (0, 0), (1, 4), (2, 1)):
            run.log({"y": y}, step)
        (line,) = Viewer().ask("curves", metric="y", bins=1)["lines"]
        assert line["center"] == rla.runs("runs").curves("y", bins=1)["center"].tolist()


def test_a_success_rate_of_five_percent_is_drawn_at_five_percent():
    successes = numpy.random.default_rng(0).random((3, 20_000)) < 0.05
    for index, values in enumerate(successes):
        old_run(values.astype(int), index)
    viewer = Viewer()
    (line,) = viewer.ask("curves", metric="y")["lines"]
    assert line["is_averaged"] and "highest" not in line
    assert numpy.mean(line["center"]) == pytest.approx(successes.mean()) == pytest.approx(0.05, abs=0.003)
    for line, values in zip(viewer.ask("curves", metric="y", each=1)["lines"], successes, strict=True):
        assert numpy.mean(line["center"]) == pytest.approx(values.mean())


def test_a_single_runs_spike_is_sent_beside_its_averages_and_zoom_brings_back_every_row():
    old_run({4321: 90, 7777: -90}.get(step, 0) for step in range(20_000))
    viewer = Viewer()
    (line,) = viewer.ask("curves", metric="y")["lines"]
    assert (min(line["lowest"]), max(line["highest"]), max(line["center"])) == (-90, 90, pytest.approx(4.5))
    (line,) = viewer.ask("curves", metric="y", xlim="4000,4500")["lines"]
    assert line["x"] == list(range(4000, 4501)) and max(line["center"]) == 90 and "is_averaged" not in line


@pytest.mark.parametrize("spike", [1e300, 1 + 1e-9])
def test_extremes_keep_the_digits_that_can_be_seen(spike):
    old_run(spike if step == 77 else 1 for step in range(2000))
    assert max(Viewer().ask("curves", metric="y")["lines"][0]["highest"]) == spike


def test_the_commands_options_reach_the_view():
    log_sweep(seeds=2)
    cli("view", "--export", "report.html", "--panel", "algo", "--bins", 1, "--common-range", "--latest")
    stored = stored_in(Path("report.html").read_text(encoding="utf-8"))
    assert set(stored["view"].split("&")) == {"panel=algo", "bins=1", "common_range=1", "latest=1"}
    assert stored["overview"]["grouped"]["by"] == ["env"]
    assert stored["curves"][0][1]["grouped"]["lines"][0]["center"] == [202]
    assert "whole number" in cli("view", "--bins", "0.5", status=1).stderr


def test_the_environment_is_guessed_only_when_asked_for_and_not_grouped_by(monkeypatch):
    log_sweep(seeds=2)
    viewer = Viewer()
    guessed = viewer.ask("overview", panel="*")
    assert (guessed["by"], guessed["panel"], guessed["warnings"]) == (["algo"], "env", [])
    assert [panel["title"] for panel in guessed["panels"]] == list(ENVIRONMENTS)
    assert "run_name" in guessed["explanation"]
    assert viewer.ask("overview", panel="*", by="algo")["panel"] == "env"
    assert viewer.ask("overview", panel="*", by="env")["panel"] == ""
    assert [panel["title"] for panel in viewer.ask("overview", panel="seed")["panels"]] == ["seed=0", "seed=1"]
    assert len(viewer.ask("overview")["lines"]) == len(viewer.ask("curves", metric="y")["lines"]) == 6
    assert "'env'" in viewer.ask("overview", panel="", by="algo")["warnings"][0]
    assert "Did you mean 'env'" in viewer.ask("overview", panel="envv")["error"]
    monkeypatch.setattr(grouping, "MAX_PANELS", 2)
    assert len({line["panel"] for line in Viewer().ask("curves", metric="y", panel="env")["lines"]}) == 2


def test_what_a_line_leaves_out_is_counted():
    for seed, rows in enumerate([{0: 1, 1: 1}, {5: 3, 6: 3}, {0: {"z": 1}}, {}]):
        logged(rows, seed=seed)
    viewer = Viewer()
    overview = viewer.ask("overview")
    assert (overview["lines"][0]["runs"], overview["without_numbers"]) == (3, 1)
    assert viewer.ask("curves", metric="y")["lacking"] == 1
    assert viewer.ask("curves", metric="y", common_range=1) == {"lines": [], "disjoint": 1}
    assert "whole number" in viewer.ask("curves", metric="y", bins="2.5")["error"]
    assert "bins" in viewer.ask("curves", metric="y", bins="0")["error"]


def test_a_line_without_data_is_counted_too():
    for seed in range(2):
        logged({0: {"z": 1}}, algo="a", env="Ant", seed=seed), logged({0: 1, 1: 1}, algo="b", env="Ant", seed=seed)
    logged({0: {"z": 1}}, algo="a", env="Hopper", seed=0)
    viewer, view = Viewer(), {"metric": "y", "panel": "env"}
    assert viewer.ask("curves", **view)["lacking"] == 2
    zoomed = viewer.ask("curves", xlim="5,6", **view)
    assert (zoomed["lines"], zoomed["lacking"], zoomed["outside"]) == ([], 2, 1)
    scores = viewer.ask("scores", **view)
    assert [line["counts"] for line in scores["lines"]] == [[], [2]] and "3 of 5 runs" in scores["warnings"][0]


def test_the_bins_that_are_drawn_are_those_that_are_named():
    old_run(range(6000))
    answer = Viewer().ask("curves", metric="y", bins=5000)
    assert answer["bins"] == len(answer["lines"][0]["x"]) == 1000


def test_under_another_grouping_a_line_is_hidden_only_if_all_its_runs_were():
    log_sweep(seeds=1)
    viewer = Viewer()
    ppo = [line["hide_entry"] for line in viewer.ask("overview")["lines"][:3]]

    def hidden(question, **view):
        return [line["label"] for line in viewer.ask(question, **view)["lines"] if line["hidden_by"]]

    for entry in ppo:
        assert hidden("scores", hide=entry) == []
        assert [row["n"] for row in viewer.ask("scores", hide=entry)["aggregates"]["rows"]] == [3, 3]
    assert hidden("scores", hide=ppo) == hidden("scores", hide=ppo[1], where="env == 'Hopper-v4'") == ["algo=ppo"]
    assert [row["n"] for row in viewer.ask("scores", hide=ppo)["aggregates"]["rows"]] == [3]
    whole = viewer.ask("scores")["lines"][0]["hide_entry"]
    assert hidden("overview", hide=whole) == [f"algo=ppo, env={env}" for env in ENVIRONMENTS]
    assert hidden("overview", hide=whole, each=1) == hidden("overview", hide="0a,gone") == []


def test_ticks_narrow_the_charts_and_the_scores_but_not_the_table():
    ids = [run_id(logged({0: seed}, seed=seed)) for seed in range(4)]
    viewer, view = Viewer(), {"pick": ids[:3], "where": "seed > 0", "metric": "y"}
    assert viewer.ask("curves", **view)["lines"][0]["center"] == [2]
    assert viewer.ask("curves", only=1, **view)["lines"][0]["center"] == [1.5]
    assert viewer.ask("scores", only=1, **view)["aggregates"]["rows"][0]["n"] == 2
    assert len(viewer.ask("table", only=1, **view)["rows"]) == 3
    assert viewer.ask("overview", only=1)["count"] == 4
