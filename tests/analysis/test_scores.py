import numpy as np
import pytest
import scipy.stats
from rliable import metrics

import rla
from rla.analysis.aggregating import score_statistics
from rla.errors import ConfigError
from tests.analysis.building import logged

GENERATOR = np.random.default_rng(0)
#: By algorithm, shape (runs, environments). Rounded, so that there are ties.
SCORES = {"a": GENERATOR.gamma(3, 0.3, (6, 3)).round(1), "b": GENERATOR.gamma(3, 0.25, (6, 3)).round(1)}
AGGREGATES = [metrics.aggregate_iqm, metrics.aggregate_mean, metrics.aggregate_median, metrics.aggregate_optimality_gap]


@pytest.fixture
def library(monkeypatch):
    """rliable's intervals. The `arch` it pins calls a private decorator of pandas that has since changed."""
    monkeypatch.setattr("pandas.util._decorators.deprecate_kwarg", lambda *_, **__: lambda function: function)
    from rliable import library

    np.random.seed(0)
    return library


def test_scores_agree_with_rliable(library):
    for algo, table in SCORES.items():
        for (seed, env), score in np.ndenumerate(table):
            logged({0: 0.0, 1: score * (env + 1) + 10}, algo=algo, env=env, seed=seed)
    scores = rla.runs("runs").scores("y", "algo", "env", normalize={env: (10, 11 + env) for env in range(3)})

    centers, intervals = library.get_interval_estimates(
        SCORES, lambda x: np.array([f(x) for f in AGGREGATES]), reps=1500
    )
    for algo, rows in scores.aggregates().groupby("algo"):
        assert rows["stat"].tolist() == ["iqm", "mean", "median", "optimality_gap"] and set(rows["n"]) == {18}
        np.testing.assert_allclose(rows["center"], centers[algo])
        np.testing.assert_allclose(rows[["low", "high"]].T, intervals[algo], atol=0.035)

    thresholds = [0.25, 0.75, 1.25]
    centers, intervals = library.create_performance_profile(SCORES, thresholds, reps=600)
    for algo, rows in scores.profile(thresholds).groupby("algo"):
        np.testing.assert_allclose(rows["center"], centers[algo])
        np.testing.assert_allclose(rows[["low", "high"]].T, intervals[algo], atol=1.01 / 18)
    assert scores.profile().groupby("algo")["center"].agg(["first", "last"]).values.tolist() == [[1, 0], [1, 0]]
    assert scores.aggregates().equals(scores.aggregates())


def test_the_probability_of_improvement_agrees_with_rliable_and_scipy():
    first, second = SCORES["a"], SCORES["b"][:4]
    center, *interval = score_statistics.improvement(
        list(first.T), list(second.T), score_statistics.Bootstrap(10_000, 0.95, 0)
    )
    assert center == pytest.approx(metrics.probability_of_improvement(first, second))

    def statistic(*strata, axis):
        pairs = zip(strata[:3], strata[3:], strict=True)
        return np.mean(
            [scipy.stats.mannwhitneyu(x, y, axis=axis, method="asymptotic")[0] / 24 for x, y in pairs], axis=0
        )

    reference = scipy.stats.bootstrap((*first.T, *second.T), statistic, method="percentile", random_state=0)
    np.testing.assert_allclose(interval, reference.confidence_interval, atol=0.015)


def test_runs_are_resampled_only_within_their_environment():
    estimates = score_statistics.aggregates([np.zeros(3), np.ones(5)], 1, score_statistics.Bootstrap(100, 0.95, 0))
    assert estimates.tolist() == [[0.75, 0.5, 0.5, 0.375]] * 3


def test_what_makes_a_score(capsys):
    logged(enumerate([1.0, 9.0, 2.0, 4.0]))
    for options, expected in [({}, 4), ({"last": 2}, 3), ({"reduce": "max"}, 9), ({"reduce": "mean"}, 4)]:
        assert rla.runs("runs").scores("y", **options).values()["all runs"]["all"].tolist() == [expected]
    assert not capsys.readouterr().err
    logged(enumerate([7.0, np.nan, np.nan, np.nan]))
    assert rla.runs("runs").scores("y").values()["all runs"]["all"].tolist() == [4, 7]
    assert "end early" in capsys.readouterr().err


def test_only_environments_that_every_group_has_are_compared(capsys):
    for algo, env, score in [("a", "Ant", 2.0), ("b", "Ant", 1.0), ("b", "Hop", 100.0)]:
        logged({0: score}, algo=algo, env=env)
    runs = rla.runs("runs")
    assert runs.scores("y", "algo", "env").improvement().values.tolist() == [
        ["algo=a", "algo=b", 1, 1, 1],
        ["algo=b", "algo=a", 0, 0, 0],
    ]
    assert "'Hop'" in capsys.readouterr().err
    for options, advice in [
        ({"by": "env"}, "has runs in every group"),
        ({"normalize": {"Antt": (0, 1)}}, "Did you mean 'Antt'"),
        ({"normalize": {"Ant": (1, 1)}}, "two different numbers"),
        ({"resamples": 0}, "whole number"),
    ]:
        with pytest.raises(ConfigError, match=advice):
            runs.scores("y", **{"by": "algo", "env": "env"} | options)


def test_tables_keep_text_as_text():
    logged({0: -2.5}, algo="a_b|50% \\input{x} <i>[l](u)\x1b\n", env="[x]")
    scores = rla.runs("runs").scores("y", "algo", "env")
    assert "<i>[l](u)\\x1b\\n" in repr(scores) and "-2.50 [-2.50, -2.50]" in repr(scores)
    assert scores.table("markdown").splitlines()[2].startswith(r"| algo=a\_b\|50% \\input{x} \<i\>[l]\(u)\\x1b\\n |")
    latex = scores.table("latex").splitlines()
    assert (latex[0], latex[-1]) == (r"\begin{tabular}{lrrrrr}", r"\end{tabular}") and latex[4].count(" & ") == 5
    assert latex[4].startswith(r"algo=a\_b\textbar{}50\% \textbackslash{}input\{x\} ") and "$-$2.50" in latex[4]
    assert scores.table("latex", "environments").splitlines()[4].startswith("{}[x]")
    with pytest.raises(ConfigError, match="Did you mean 'latex'"):
        scores.table("latx")
