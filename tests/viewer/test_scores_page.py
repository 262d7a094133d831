"""The Scores page gives the numbers of `Runs.scores`, and of the command that it copies."""

import json
import shlex

import numpy
import pandas
import pytest
from playwright.sync_api import expect

import rla
from rla.analysis.figures import scores as figures
from rla.viewer import scores
from tests.analysis.building import cli, logged
from tests.viewer.asking import Viewer, stored_in
from tests.viewer.browsing import copied, filter_by, open_tab, saved
from tests.viewer.sweeps import ENVIRONMENTS, log_sweep

ESTIMATE = ["center", "low", "high"]


def estimates(frame):
    return pandas.DataFrame(frame)[ESTIMATE].to_numpy().tolist()


def test_the_numbers_are_the_librarys_and_the_copied_commands():
    generator = numpy.random.default_rng(0)
    logged({0: {"z": 1}}, algo="a", env=ENVIRONMENTS[0], seed=0)
    for algo in ("b", 1, "1"):
        for env in ENVIRONMENTS[: 2 if algo == 1 else 3]:
            for seed in range(3):
                logged(enumerate(generator.random(6).tolist()), views=(), algo=algo, env=env, seed=seed)
    viewer, runs = Viewer(), rla.runs("runs")
    ranges = {name: (-1.0, index + 2.0) for index, name in enumerate(ENVIRONMENTS)}
    spelt = [f"{low},{high},{name}" for name, (low, high) in ranges.items()]
    for options in ({}, {"last": 2, "at": 3.5, "target": 0.5}, {"reduce": "auc", "normalize": ranges}):
        view = options | {"metric": "y"} | ({"normalize": spelt} if "normalize" in options else {})
        answer, expected = viewer.ask("scores", **view), runs.scores("y", "algo", "env", **options)
        labels = {line["key"]: line["label"] for line in answer["lines"]}
        rows = answer["aggregates"]["rows"]
        assert [labels[row["key"]] for row in rows] == list(expected.values())
        assert [cell for row in rows for cell in row["cells"]] == estimates(expected.aggregates())
        assert [point for line in answer["profile"] for point in estimates(line)] == estimates(expected.profile())
        by_group = list(zip(*(row["cells"] for row in answer["environments"]["rows"]), strict=True))
        assert by_group[0][2] is None
        assert [cell["estimate"] for cells in by_group for cell in cells if cell] == estimates(expected.environments())
        chances = expected.improvement().set_index(["first", "second"])
        assert len(answer["improvement"]) == 3
        for pair in answer["improvement"]:
            assert pair["estimate"] == chances.loc[labels[pair["first"]], labels[pair["second"]]].tolist()
            assert pair["estimate"][0] >= 0.5
        assert any(ENVIRONMENTS[2] in warning for warning in answer["warnings"])

        view["hide"] = rows[0]["key"]
        printed = json.loads(cli(*shlex.split(viewer.ask("compare_command", **view)["command"])[1:], "--json").stdout)
        rows = viewer.ask("scores", **view)["aggregates"]["rows"]
        assert [row["n"] for row in rows] == [9, 9]
        assert [cell for row in rows for cell in row["cells"]] == estimates(printed["aggregates"])
    assert scores.MAX_GROUPS_IN_PAIRS == figures.MAX_GROUPS_IN_PAIRS


@pytest.mark.parametrize(
    ("view", "advice"),
    [
        ({"reduce": "areas"}, "auc"),
        ({"last": "1.5"}, "whole number"),
        ({"at": "soon"}, "needs a number"),
        ({"at": "-1"}, "Choose at from 0 on"),
        ({"normalize": "1"}, "needs a number"),
    ],
)
def test_a_slip_gets_advice_beside_the_controls(view, advice):
    logged({0: 1})
    answer = Viewer().ask("scores", **view)
    assert advice in answer["problem"] and answer["metrics"] == ["y"]


def test_without_an_environment_that_all_groups_have_the_table_remains():
    for algo, envs in (("a", (0, 1)), ("b", (1, 2)), ("c", (0, 2))):
        for env in envs:
            logged({0: env}, algo=algo, env=ENVIRONMENTS[env])
    answer = Viewer().ask("scores")
    assert "nothing to aggregate" in answer["problem"] and "aggregates" not in answer
    assert [[bool(cell) for cell in row["cells"]] for row in answer["environments"]["rows"]] == [
        [True, False, True],
        [True, True, False],
        [False, True, True],
    ]


@pytest.mark.parametrize("parting", [{}, {"env": ""}, {"env": "env"}, {"env": "seed"}, {"by": "env"}])
def test_a_range_stays_with_its_environment_and_metric(parting):
    log_sweep(seeds=1)
    viewer = Viewer()
    view = {"metric": "y", "by": "", "where": "env == 'Ant-v4'", "normalize": "0,100,Ant-v4"} | parting

    def mean(answer):
        return answer["aggregates"]["rows"][0]["cells"][1][0]

    ant = viewer.ask("scores", **view)
    assert ant["environment_names"] == ["Ant-v4"] and mean(ant) == pytest.approx(3.15)
    assert ant["ranges_note"] == "y is normalised from 0 to 100 in Ant-v4."
    assert mean(viewer.ask("scores", **view | {"metric": "gone"})) == 315
    assert not viewer.ask("scores", **view | {"where": ""})["is_normalized"]
    view["where"] = "env == 'Hopper-v4'"
    hopper = viewer.ask("scores", **view)
    assert mean(hopper) == 615 and "no range for Hopper-v4" in hopper["ranges_note"]
    view["normalize"] = ["0,100,Ant-v4", "-385,1615,Hopper-v4"]
    printed = json.loads(cli(*shlex.split(viewer.ask("compare_command", **view)["command"])[1:], "--json").stdout)
    assert mean(viewer.ask("scores", **view)) == printed["aggregates"][1]["center"] == pytest.approx(0.5)


def test_a_range_for_runs_that_name_no_environment_says_that_it_applies_to_any():
    logged({0: 1})
    assert "0 to 2 in whichever runs are selected" in Viewer().ask("scores", normalize="0,2,all")["ranges_note"]


def test_scores_open_on_a_pinned_or_searched_metric_or_one_that_most_runs_have():
    for seed in range(3):
        logged({0: {"ret": 1, "tiny": 1} | ({} if seed else {"alpha": 1, "reward": 1})}, seed=seed)
    viewer = Viewer()
    for view, metric in (
        ({}, "ret"),
        ({"search": "nothing", "pin": "gone"}, "ret"),
        ({"pin": "tiny"}, "tiny"),
        ({"pin": "tiny", "search": "alp"}, "alpha"),
        ({"pin": "tiny", "metric": "reward"}, "reward"),
    ):
        assert viewer.ask("scores", **view)["metric"] == metric
    assert stored_in(viewer.get("report.html").text)["scores"]["metric"] == "ret"


def test_scores_are_chosen_read_saved_and_exported(page, url):
    log_sweep(missing=[("sac", "Walker2d-v4")])
    page.goto(url)
    open_tab(page, "Scores")
    means = page.locator("[data-figure=aggregates] tbody td:nth-child(4) b")
    table = page.locator("[data-figure=environments] tbody tr")
    expect(means).to_have_text(["456", "486"])
    expect(table.last).to_have_text("Walker2d-v4906 [900, 912] n=3\u2013")
    expect(page.locator(".notes")).to_contain_text("'Walker2d-v4'")
    expect(page.locator("[data-figure=improvement] tbody tr")).to_have_text("algo=sacalgo=ppo1 [1, 1]")
    page.locator("[data-figure=profile] .plot").press("ArrowLeft")
    expect(page.locator(".tooltip .number")).to_have_text(["0.5", "0.5"])

    page.get_by_label("Last values").fill("2")
    page.keyboard.press("Enter")
    expect(means).to_have_text(["380", "405"])
    page.get_by_label("Score", exact=True).select_option("auc")
    expect(means).to_have_text(["304", "324"])
    page.get_by_label("As of step").fill("0")
    page.keyboard.press("Enter")
    expect(page.locator(".error")).to_contain_text("Choose at from 1 on")
    expect(table.first).to_be_hidden()
    page.get_by_label("As of step").fill("2")
    page.keyboard.press("Enter")
    expect(means).to_have_text(["228", "243"])
    page.get_by_text("Normalise", exact=True).click()
    for name in ENVIRONMENTS:
        page.get_by_label(f"0 in {name}").fill("0")
        page.get_by_label(f"1 in {name}").fill("100")
    page.keyboard.press("Enter")
    expect(means).to_have_text(["2.28", "2.43"])
    assert "2.43" in cli(*shlex.split(copied(page))[1:]).stdout

    filter_by(page, "env == 'Ant-v4'")
    expect(means).to_have_text(["1.53", "1.68"])
    page.get_by_label("1 in Ant-v4").fill("10")
    page.keyboard.press("Enter")
    expect(page.locator(".notes")).to_contain_text("y is normalised from 0 to 10 in Ant-v4.")
    filter_by(page, "env == 'Hopper-v4'")
    expect(means).to_have_text(["3.03", "3.18"])
    filter_by(page, "seed >= 0")
    page.get_by_label("1 in Walker2d-v4").wait_for()
    page.get_by_label("1 in Ant-v4").fill("100")
    page.keyboard.press("Enter")
    expect(means).to_have_text(["2.28", "2.43"])

    figure = saved(page, page.locator("[data-figure=profile]").get_by_label("Save as PDF"))
    assert figure.name == "y-profile.pdf" and figure.read_bytes().startswith(b"%PDF")
    report = saved(page, page.get_by_role("link", name="Export"))
    page.get_by_label("Environment").select_option("")
    expect(means).to_have_count(5)
    page.goto(report.as_uri())
    expect(means).to_have_text(["2.28", "2.43"])
    expect(page.get_by_label("Metric")).to_be_disabled()
