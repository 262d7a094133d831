import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import rla
from rla.analysis.aggregating import estimators
from rla.errors import ConfigError, RunNotFoundError
from tests.analysis.building import OldRun, logged

REFERENCE = {
    "mean": np.mean,
    "median": np.median,
    "iqm": lambda values, axis: scipy.stats.trim_mean(values, 0.25, axis=axis),
}


def curve(*columns, metric="y", **options):
    return rla.runs("runs").curves(metric, **options)[list(columns)].values.tolist()


def test_centres_and_bands_agree_with_scipy():
    values = np.random.default_rng(0).gamma(2, size=(21, 3))
    for row in values:
        logged(enumerate(row.tolist()))
    runs = rla.runs("runs")
    for stat, reference in REFERENCE.items():
        center = reference(values, axis=0)
        for band, (low, high) in {
            "std": (center - scipy.stats.tstd(values), center + scipy.stats.tstd(values)),
            "sem": (center - scipy.stats.sem(values), center + scipy.stats.sem(values)),
            "range": (values.min(0), values.max(0)),
            None: (center, center),
        }.items():
            frame = runs.curves("y", stat=stat, band=band)
            np.testing.assert_allclose(frame[["center", "low", "high"]].T, [center, low, high])
        # Two bootstraps differ by chance, so each end need only lie between those of a narrower and a wider interval.
        narrow, wide = (
            scipy.stats.bootstrap(
                (values,), reference, confidence_level=level, method="percentile", random_state=0
            ).confidence_interval
            for level in (0.86, 0.94)
        )
        frame = runs.curves("y", stat=stat, confidence=0.9)
        assert frame["low"].between(wide.low - 1e-9, narrow.low + 1e-9).all()
        assert frame["high"].between(narrow.high - 1e-9, wide.high + 1e-9).all()
    assert runs.curves("y").equals(runs.curves("y")) and not runs.curves("y").equals(runs.curves("y", seed=1))


@given(st.lists(st.floats(-1e6, 1e6), min_size=10, max_size=60), st.floats(0.001, 0.999))
def test_estimators_agree_with_numpy_and_scipy_at_any_size(values, confidence):
    expected = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2])
    np.testing.assert_allclose(estimators.percentile_interval(np.array(values), confidence), expected, atol=1e-6)
    for sample in (values, values[9:]):
        for stat, reference in REFERENCE.items():
            assert np.sort(sample) @ estimators.rank_weights(stat, len(sample)) == pytest.approx(
                reference(sample, axis=0), abs=1e-6
            )


def test_seeds_are_aligned_and_never_extrapolated():
    logged({0: 0.0, 10: 10.0, 20: 20.0})
    logged({5: 15.0, 15: 35.0})
    assert curve("x", "center", "low", "high", "n", band="range") == [
        [0, 0, 0, 0, 1],
        [5, 10, 5, 15, 2],
        [10, 17.5, 10, 25, 2],
        [15, 25, 15, 35, 2],
        [20, 20, 20, 20, 1],
    ]
    assert curve("x", "center", "n", points=3) == [[2.5, 7.5, 2], [10, 17.5, 2], [17.5, 27.5, 2]]


def test_groups_are_ordered_and_keep_their_values(capsys):
    for params in [{"n": 10, "size": [1, 2]}, {"n": 9, "size": [1, 2]}, {"n": 9.0, "size": [1, 2]}, {"size": [3]}]:
        logged({0: 1.0}, **params)
    logged({0: {"other": 1}}, n=1)
    frame = rla.runs("runs").curves("y", by=["n", "size"])
    assert list(frame) == ["params.n", "size", "x", "center", "low", "high", "n"]
    assert frame[["params.n", "size", "n"]].fillna(-1).values.tolist() == [
        [9, (1, 2), 2],
        [10, (1, 2), 1],
        [-1, (3,), 1],
    ]
    assert "1 of 5 runs" in capsys.readouterr().err


def test_any_metric_can_be_x():
    logged([(0, {"episode": 0}), (5, 1.0), (10, {"episode": 4}), (10, 2.0), (20, {"episode": 6, "y": 3.0}), (30, 4.0)])
    assert curve("x", "center", x="episode") == [[2, 1], [4, 2], [6, 3]]
    times = rla.runs("runs")[0].metrics()["timestamp"]
    assert curve("x", x="wall-time")[-1] == [times.iloc[-1] - times.iloc[0]]


def test_odd_values_and_orders():
    odd = [math.nan, math.inf, None, "1.5", [1.0, 2.0]]
    logged([(5, 1.0), (6, True), (-1, 7), (5, 3.0), *enumerate(odd, 10), (20, {'a "b"\\': 1.0, "ü$": 2.0})])
    assert curve("x", "center") == [[-1, 7], [5, 2], [6, 1], [13, 1.5], [14, 1.5]]
    assert curve("center", metric='a "b"\\') == [[1]] and curve("center", metric="ü$") == [[2]]


def test_smoothing():
    logged(enumerate([0.0, 3.0, 6.0, 0.0]))
    assert curve("center", smooth=3) == [[1.5], [3], [3], [3]]
    np.testing.assert_allclose(curve("center", smooth=0.5), [[0], [2], [7.5 / 1.75], [2]])


def test_superseded_and_torn_rows_are_left_out():
    with pytest.raises(ZeroDivisionError), rla.start("task") as run:
        for step in run.steps(6, checkpoint_every=2):
            run.log({"y": 100 / (3 - step)})
    with rla.start("task", resume="auto") as run:
        for _ in run.steps(4):
            run.log({"y": 1.0})
    with (run.log_dir / "metrics.jsonl").open("ab") as record:
        record.write(b'{"time-step":9,"timestamp":1,"y":12')
    assert curve("x", "center") == [[0, 100 / 3], [1, 50], [2, 1], [3, 1]]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"metric": "rewrd"}, "Did you mean 'reward'"),
        ({"x": "rewrd"}, "Did you mean 'reward'"),
        ({"metric": "text"}, "logged as a number"),
        ({"by": "sed"}, "Did you mean 'seed'"),
        ({"stat": "meen"}, "Did you mean 'mean'"),
        ({"band": "x"}, "Choose from: ci"),
        ({"smooth": 2.5}, "number of points"),
        ({"confidence": 95}, "such as 0.95"),
        ({"points": 1}, "from 2"),
    ],
)
def test_a_wrong_argument_is_explained(options, advice):
    logged({0: {"reward": 1.0, "text": "a"}}, seed=0)
    with pytest.raises(ConfigError, match=advice):
        rla.runs("runs").curves(**{"metric": "reward"} | options)
    with pytest.raises(RunNotFoundError, match="No runs are selected"):
        rla.runs("runs", date="1999").curves("reward")


@pytest.mark.parametrize("is_old", [False, True])
def test_memory_follows_the_columns_asked_for(is_old):
    frame = (
        pd.DataFrame(np.random.default_rng(0).random((2000, 400)))
        .add_prefix("m")
        .rename_axis("time-step")
        .reset_index()
    )
    if is_old:
        OldRun(frame.to_csv(index=False))
    else:
        frame.assign(timestamp=0).to_json(logged().log_dir / "metrics.jsonl", orient="records", lines=True)
    tracemalloc.start()
    centers = curve("center", metric="m7", band="range")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(np.ravel(centers), frame["m7"], atol=1e-9)
    assert peak < frame.memory_usage().sum() / 2
