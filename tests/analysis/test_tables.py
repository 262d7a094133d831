"""Scores as of a step, and the table for a paper."""

import json
import re

import numpy as np
import pytest
import scipy.stats

import rla
from rla.errors import ConfigError
from tests.analysis.building import cli, logged

SCORES = {
    ("base", "Ant"): [1.0, 2.0, 3.0],
    ("close", "Ant"): [8.0, 9.0, 11.5],
    ("close", "Hop"): [10.0, 20.0, 30.0],
    ("ours", "Ant"): [9.0, 10.0, 11.0],
    ("ours", "Hop"): [50.0, 51.0, 55.0],
}


@pytest.fixture
def runs():
    for (algo, env), scores in SCORES.items():
        for seed, score in enumerate(scores):
            logged({0: {"y": 0.0, "loss": 0.0}, 10: {"y": score, "loss": score}}, algo=algo, env=env, seed=seed)
    return rla.runs("runs")


def cells(table):
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines() if "---" not in line]


def score(**options):
    return rla.runs("runs").scores("y", **options).values()["all runs"]["all"].tolist()


def test_the_score_as_of_a_step_and_the_area_under_the_curve(capsys):
    xs, ys = np.array([0, 10, 15, 100, 200]), np.array([1.0, 9.0, 2.0, 4.0, -3.0])
    logged({int(x): {"y": y, "hours": x / 100} for x, y in zip(xs, ys, strict=True)})
    assert score(at=100) == score(at=199.5) == score(at=1, x="hours") == [4]
    assert score(at=100, last=2) == [3] and score(at=15, reduce="min") == [1] and score(at=0, reduce="auc") == [1]
    assert score(reduce="auc") == pytest.approx([scipy.integrate.trapezoid(ys, xs) / 200])
    assert score(reduce="auc", at=100) == pytest.approx([scipy.integrate.trapezoid(ys[:4], xs[:4]) / 100])
    assert not capsys.readouterr().err
    assert score(at=1000) == [-3] and "before 90% of 1000" in capsys.readouterr().err
    logged({50: 7.0, 200: 8.0})
    assert score(at=20) == [2] and "no 'y' by 20: 1 of 2 runs" in capsys.readouterr().err
    for at, advice in [(-1, "Choose at from 0 on"), ("1e5", "such as 100_000"), (np.nan, "such as 100_000")]:
        with pytest.raises(ConfigError, match=advice):
            score(at=at)
    assert "4.00 [" in cli("compare", "y", "--at", "1e2", "--where", "max(hours) > 0").stdout


def test_a_missing_environment_is_a_dash_and_the_best_are_bold(runs):
    scores = runs.scores("y", "algo", "env")
    assert cells(scores.table("markdown", "environments", "std", True, {"ours": "Ours", "Hop": "Hopper"})) == [
        ["Environment", "algo=base", "algo=close", "Ours"],
        ["Ant", "2.00 ± 1.00", "**9.50 ± 1.80**", "**10.00 ± 1.00**"],
        ["Hopper", "\u2013", "20.00 ± 10.00", "**52.00 ± 2.65**"],
    ]
    latex = scores.table("latex", "environments", cell="sem", bold=True)
    assert re.search(r"Hop +& +-- & +20.00 \$\\pm\$ 5.77 & \\textbf\{52.00 \$\\pm\$ 1.53\} \\\\", latex)
    assert latex.isascii()
    frame = scores.environments()
    assert frame[["algo", "environment", "n"]].values.tolist() == [[*key, 3] for key in SCORES]
    np.testing.assert_allclose(frame["center"], np.mean(list(SCORES.values()), axis=1))


def test_the_spread_of_the_aggregates(runs):
    table = cells(runs.where("algo != 'base'").scores("y", "algo", "env", target=20).table("markdown", cell="sem"))
    ant, hop = SCORES["ours", "Ant"], SCORES["ours", "Hop"]
    error = np.hypot(scipy.stats.sem(ant), scipy.stats.sem(hop)) / 2
    assert table[2][3] == f"31.00 ± {error:.2f}"
    # The median of two means is their mean, so the bootstrap's error must agree with the formula's.
    assert float(table[2][4].split("±")[1]) == pytest.approx(error, abs=0.03)
    table = cells(runs.where("env == 'Ant'").scores("y", "algo", target=20).table("markdown", cell="std", bold=True))
    assert table[3] == ["algo=ours", "3", "**10.00**", "**10.00 ± 1.00**", "**10.00**", "**10.00**"]
    assert table[1] == ["algo=base", "3", "2.00", "2.00 ± 1.00", "2.00", "18.00"]


def test_one_run_has_no_spread():
    logged({0: 2.5})
    assert cells(rla.runs("runs").scores("y").table("markdown", "environments", "std"))[1] == ["all", "2.50"]


def test_a_loss_is_best_at_its_lowest(runs, capsys):
    scores = runs.where("env == 'Ant'").scores("loss", "algo")
    assert cells(scores.table("markdown", "environments", "std", "min"))[1][1:3] == ["**2.00 ± 1.00**", "9.50 ± 1.80"]
    assert not capsys.readouterr().err
    scores.table(bold=True)
    assert "bold='min'" in capsys.readouterr().err


def test_environments_are_listed_even_if_none_has_every_group(runs):
    where = "not (algo == 'ours' and env == 'Ant')"
    scores = runs.where(where).scores("y", "algo", "env")
    assert repr(scores).count("\u2013") == 2 and cli("compare", "y", "--where", where).stdout.count("\u2013") == 2
    with pytest.raises(ConfigError, match="nothing to aggregate"):
        scores.aggregates()


def test_one_command_gives_the_table(runs):
    flags = ["--table", "environments", "--format", "latex", "--cell", "std", "--bold", "--name", "ours", "A & B"]
    expected = runs.scores("y", "algo", "env").table("latex", "environments", "std", True, {"algo=ours": "A & B"})
    assert cli("compare", "y", *flags).stdout == expected + "\n" and r"A \& B" in expected
    assert json.loads(cli("compare", "y", "--json").stdout)["environments"][0]["center"] == 2


def test_greek_letters_mathematics_and_a_small_spread():
    for seed in range(2):
        logged({0: 1000 + seed / 100}, algo="λ_x", seed=seed)
    scores = rla.runs("runs").scores("y", "algo")
    assert r"algo=$\lambda$\_x" in scores.table("latex") and "1000.005 ± 0.007" in scores.table(cell="std")
    names = {"λ_x": r"50% ($\beta_1$)"}
    assert r"50\% ($\beta_1$)" in scores.table("latex", names=names, mathtext=True)
    assert r"\$\textbackslash" in scores.table("latex", names=names)


def test_an_area_that_lacks_the_start_is_warned_of(capsys):
    logged({0: 0.0, 1000: 1.0}), logged({50: 0.0, 1000: 1.0})
    assert score(reduce="auc") == [0.5, 0.5] and not capsys.readouterr().err
    logged({500: 0.5, 1000: 1.0})
    assert score(reduce="auc")[2] == 0.75 and "begin later" in capsys.readouterr().err


def test_scores_that_lie_apart_do_not_look_equal():
    logged({0: 1234.2}, algo="a"), logged({0: 1234.3}, algo="b")
    table = rla.runs("runs").scores("y", "algo").table("markdown", "environments", "std")
    assert cells(table)[1] == ["all", "1234.2", "1234.3"]
    assert "optimality gap" in cli("compare", "y", "--target", "nan", status=1).stderr


def test_slips_are_explained(runs, capsys):
    scores = runs.where("env == 'Ant'").scores("y", "algo")
    scores.table(names={"Ant": "Ant", "ours": "Ours", "not in this table": ""})
    assert not capsys.readouterr().err
    scores.table(names={"ourz": "Ours"})
    assert "no key of names" in capsys.readouterr().err
    for options, advice in [({"cell": "sd"}, "'std'"), ({"bold": "yes"}, "'min'"), ({"names": ["a"]}, "is a dict")]:
        with pytest.raises(ConfigError, match=advice):
            scores.table(**options)
