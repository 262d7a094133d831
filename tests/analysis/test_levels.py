"""A curve stands for every row, however few points it has."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rla
from rla.analysis.aggregating.curves import CurveOptions, curve_of
from rla.analysis.selecting.groups import Group
from rla.errors import ConfigError
from tests.analysis.building import cli, logged

SPACINGS = {
    "even": lambda random, size: np.arange(size) * 10.0,
    "episodes": lambda random, size: random.integers(1, 200, size).cumsum().astype(float),
    "growing": lambda random, size: np.geomspace(1, 1e7, size).round() + np.arange(size),
    "bursts": lambda random, size: np.where(random.random(size) < 0.01, 10_000.0, 1.0).cumsum(),
    "shared steps": lambda random, size: random.integers(0, 2, size).cumsum().astype(float),
}
VALUES = {
    "successes": lambda random, size: (random.random(size) < 0.05).astype(float),
    "sparse rewards": lambda random, size: 100.0 * (random.random(size) < 0.01),
    "heavy tails": lambda random, size: random.lognormal(0, 2, size),
}
spacings, kinds = st.sampled_from(sorted(SPACINGS)), st.sampled_from(sorted(VALUES))
seeds = st.integers(0, 2**32)


def rows_of(random, spacing, kind, size):
    return np.array([SPACINGS[spacing](random, size), VALUES[kind](random, size)])


def curve(members, points=None, band="none", smooth=0, **options):
    return curve_of(Group({}, []), members, CurveOptions("x", "mean", band, smooth, points, 0.95, 0, **options))


def stored(xs, ys, **params):
    with rla.start("task", params, config={"LOG_USED": ["csv"]}) as run:
        run.log_series({"y": ys}, xs)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(seeds, spacings, kinds, st.integers(1, 3000), st.integers(2, 1200))
def test_each_point_is_the_mean_of_the_next_rows_and_no_row_is_passed_over(seed, spacing, kind, size, points):
    xs, ys = rows = rows_of(np.random.default_rng(seed), spacing, kind, size)
    found = curve([rows], points)
    assert len(found.x) <= points and (np.diff(found.x) > 0).all()
    start = 0
    for x, center in zip(found.x, found.center, strict=True):
        # The point's x says how many rows it took: the mean of the next rows only rises with their number.
        means = np.cumsum(xs[start:]) / np.arange(1, size - start + 1)
        stop = start + np.flatnonzero(np.isclose(means, x, rtol=1e-13, atol=1e-9))[-1] + 1
        assert center == pytest.approx(ys[start:stop].mean())
        start = stop
    assert start == size


@settings(derandomize=True, max_examples=100, deadline=None)
@given(seeds, spacings, kinds, st.integers(1, 4), st.integers(1, 60), st.booleans())
def test_bins_agree_with_numpy_on_the_raw_rows(seed, spacing, kind, count, bins, common_range):
    random = np.random.default_rng(seed)
    members = [rows_of(random, spacing, kind, random.integers(300, 2000)) for _ in range(count)]
    firsts, lasts = [xs[0] for xs, _ in members], [xs[-1] for xs, _ in members]
    span = (max(firsts), min(lasts)) if common_range else (min(firsts), max(lasts))
    found = curve(members, band="range", bins=bins, common_range=common_range)
    counts = np.array([np.histogram(xs, bins, span)[0] for xs, _ in members])
    sums = np.array([np.histogram(xs, bins, span, weights=ys)[0] for xs, ys in members])
    is_used, is_full = counts.any(axis=0), counts.all(axis=0)
    means = sums[:, is_full] / counts[:, is_full]
    assert len(found.x) == is_used.sum() and span[0] <= found.x[0] and found.x[-1] <= span[1]
    actual = np.array([found.center, found.low, found.high])[:, is_full[is_used]]
    np.testing.assert_allclose(actual, [means.mean(axis=0), means.min(axis=0), means.max(axis=0)], atol=1e-8)
    assert not common_range or (found.n == count).all()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(seeds, spacings, st.none() | st.integers(2, 1500), st.none() | st.integers(1, 1500), st.booleans())
def test_several_runs_keep_their_level_and_their_trend(seed, spacing, points, bins, zoomed):
    random = np.random.default_rng(seed)
    members = [rows_of(random, spacing, "successes", 4000) for _ in range(3)]
    xlim = tuple(np.quantile(members[0][0], [0.1, 0.9]) + np.array([0, 1])) if zoomed else None
    found = curve(members, points, bins=bins, xlim=xlim)
    # Points stand for unequal numbers of rows, so chance has more room here than in the mean of all rows.
    assert found.center.mean() == pytest.approx(np.mean([ys for _, ys in members]), abs=0.025)
    straight = curve([np.array([xs, 3 * xs + 1]) for xs, _ in members], points, bins=bins, xlim=xlim)
    np.testing.assert_allclose(straight.center, 3 * straight.x + 1)


@pytest.mark.parametrize(("value", "share"), [(1.0, 0.05), (100.0, 0.01)])
def test_a_rare_success_is_drawn_at_its_level(value, share):
    values = value * (np.random.default_rng(0).random((3, 20_000)) < share)
    for seed, ys in enumerate(values):
        stored(np.arange(20_000), ys, seed=seed)
    runs = rla.runs("runs")
    for selected, expected in [(runs, values), (runs[:1], values[:1])]:
        np.testing.assert_allclose(
            selected.curves("y", points=200)["center"], expected.reshape(-1, 200, 100).mean(axis=(0, 2)), atol=1e-12
        )
        (line,) = selected.plot("y").axes[0].lines
        assert line.get_ydata().mean() == pytest.approx(expected.mean())
    frame = runs.curves("y", bins=10, band="std")
    spread = values.reshape(3, 10, -1).mean(axis=2).std(axis=0, ddof=1)
    np.testing.assert_allclose(frame["high"] - frame["center"], spread, atol=1e-12)


def test_episodes_that_end_at_one_step_each_count():
    logged([*[(100, 0.0)] * 9, (101, 1.0)])
    assert rla.runs("runs").curves("y", bins=1)["center"].tolist() == [0.1]


def test_a_busy_start_does_not_swallow_a_quiet_end():
    xs = np.concatenate([np.arange(100_000.0), 1e6 * np.arange(1, 51)])
    found = curve([np.array([xs, xs])], 1000)
    assert (found.x < 100_000).sum() > 400 and found.x[-50:].tolist() == xs[-50:].tolist()


def test_a_logarithmic_axis_keeps_its_first_decades():
    xs = np.arange(20_000)
    stored(xs, 1 / (xs + 1))
    x, y = rla.runs("runs").plot("y", logx=True).axes[0].lines[0].get_data()
    assert set(range(2, 11)) < set(x)
    np.testing.assert_allclose(y[1:], 1 / (x[1:] + 1), rtol=0.01)


def test_a_spike_of_a_single_run_is_kept_beside_its_level():
    ys = np.zeros(10_000)
    ys[1234] = 100
    found = curve([np.array([np.arange(10_000.0), ys])], 100)
    assert (found.center.max(), found.extremes[1].argmax(), found.extremes.max()) == (1, 12, 100)


def test_smoothing_counts_bins_if_there_are_any():
    xs = np.arange(400.0)
    found = curve([np.array([xs, xs // 100 * 3])], smooth=3, bins=4)
    assert found.center.tolist() == [1.5, 3, 6, 7.5]


def test_the_largest_floats_are_averaged():
    assert curve([np.array([np.arange(10.0), np.full(10, 1.7e308)])], 2).center == pytest.approx(1.7e308)


def test_the_common_range_is_that_of_each_group(capsys):
    logged({0: 0.0, 10: 10.0, 20: 20.0}, algo="a", seed=0)
    logged({5: 15.0, 15: 35.0}, algo="a", seed=1)
    logged({0: 1.0, 30: 1.0}, algo="b", seed=0)
    frame = rla.runs("runs").curves("y", "algo", common_range=True)
    expected = [["a", 5, 10, 2], ["a", 10, 17.5, 2], ["a", 15, 25, 2], ["b", 0, 1, 1], ["b", 30, 1, 1]]
    assert frame[["algo", "x", "center", "n"]].values.tolist() == expected and not capsys.readouterr().err
    logged({40: 1.0}, algo="b", seed=1)
    pd.testing.assert_frame_equal(rla.runs("runs").curves("y", "algo", common_range=True), frame[:3])
    assert "all runs of algo=b" in capsys.readouterr().err
    assert "Nothing is left" in cli("plot", "y", "--common-range", "--where", "algo == 'b'", status=1).stderr
    with pytest.raises(ConfigError, match="bins must be a whole number"):
        rla.runs("runs").curves("y", bins=0)


def test_runs_that_never_overlap_are_not_joined():
    for seed, step in enumerate([10, 12, 15]):
        logged({step: float(seed)}, seed=seed)
    figure = rla.runs("runs").plot("y")
    (line,) = figure.axes[0].lines
    np.testing.assert_array_equal(line.get_ydata(), [0, np.nan, 1, np.nan, 2])
    assert line.get_marker() == "o" and figure.legends[0].get_texts()[0].get_text() == "all runs (n=1)"
