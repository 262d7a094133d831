"""The lines and bands of RLAssistant's plot calls, against their definitions."""

import numpy as np
import pytest
from RLA.easy_plot.plot_func import plot_res_func

from RLA import plot_func
from tests.analysis.building import OldRun
from tests.compat.plotting import bands, lines, windowless  # noqa: F401
from tests.support import warnings_in


def stored(*runs):
    for seed, (xs, ys) in enumerate(runs):
        rows = "".join(f"{x},{float(y)!r}\n" for x, y in zip(xs, ys, strict=True))
        OldRun(f"time-step,y\n{rows}", f" 192.0.2.1 &seed={seed}", f"2022/03/01/00-00-0{seed}-000000")


def newer(**options):
    return plot_func("runs", "old", ["*"], [], ["y"], **options)


def older(**options):
    return plot_res_func("runs/log/old", ["*"], [], ["y"], **options)


def weighted_mean(xs, ys, grid, smooth_step=1):
    distance = abs(grid[:, None] - xs)
    weights = np.exp(-distance / (smooth_step * (grid[1] - grid[0]))) * np.where(distance == 0, 2, 1)
    total = weights.sum(axis=1)
    return weights @ ys / np.where(total < 1e-8, np.nan, total)


def around(samples, spread):
    return np.nanmean(samples, axis=0) + np.outer([-1, 1], spread)


def test_a_resampled_success_rate_is_an_average():
    steps = np.arange(20_000)
    stored((steps, steps % 20 == 7))
    (line,) = lines(newer(resample=100))
    assert line == pytest.approx(weighted_mean(steps, steps % 20 == 7, np.linspace(0, 19_999, 100)))
    assert line == pytest.approx([0.05] * 100, abs=0.002)


@pytest.mark.parametrize("call", [newer, older])
def test_the_default_bands_are_the_standard_error_and_the_range(call):
    samples = np.random.default_rng(0).normal(size=(3, 30))
    stored(*((range(30), ys) for ys in samples))
    error, extent = bands(call(resample=0))
    assert error == pytest.approx(around(samples, samples.std(axis=0) / 3**0.5))
    assert extent == pytest.approx(np.array([samples.min(axis=0), samples.max(axis=0)]))
    (deviation,) = bands(call(resample=0, shaded_std=True, shaded_err=False, shaded_range=False))
    assert deviation == pytest.approx(around(samples, samples.std(axis=0)))
    assert not bands(call(shaded_err=False, shaded_range=False))


def test_only_the_older_call_resamples_by_default(capsys):
    steps, ys = np.arange(1999), np.random.default_rng(0).normal(size=1999)
    stored((steps, ys))
    assert lines(newer()) == [list(ys)]
    assert lines(older())[0] == pytest.approx(weighted_mean(steps, ys, np.linspace(0, 1998, 1000)))
    assert not warnings_in(capsys.readouterr().err)
    assert lines(newer(smooth_step=5)) == [list(ys)]
    assert "Add resample" in warnings_in(capsys.readouterr().err)[0]


@pytest.mark.parametrize(("resample", "smooth_step"), [(2, 1), (50, 0.5), (1024, 5), (300, 1000)])
def test_uneven_runs_are_resampled_over_the_range_that_they_share(resample, smooth_step):
    generator = np.random.default_rng(resample)
    # Steps of 0 repeat an x, and each of those rows counts.
    runs = [(generator.integers(0, 9, size).cumsum() * 2**0.5, generator.normal(size=size)) for size in (200, 260, 400)]
    stored(*runs)
    grid = np.linspace(max(xs[0] for xs, _ in runs), min(xs[-1] for xs, _ in runs), resample)
    samples = np.array([weighted_mean(xs, ys, grid, smooth_step) for xs, ys in runs])
    figure = older(resample=resample, smooth_step=smooth_step, shaded_range=False)
    assert figure.axes[0].lines[0].get_xydata() == pytest.approx(np.column_stack([grid, samples.mean(axis=0)]))
    assert bands(figure)[0] == pytest.approx(around(samples, samples.std(axis=0) / 3**0.5))


def test_a_resampled_line_has_a_gap_only_far_from_every_row():
    xs, ys = np.array([0, 1, 1023, 1024]), np.array([1.0, 2, 3, 4])
    stored((xs, ys))
    expected = weighted_mean(xs, ys, np.arange(1025.0))
    assert np.isnan(expected).sum() == 1025 - 2 * 20
    (line,) = lines(older(resample=1025))
    assert line == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("resample", [0, 9])
def test_beyond_the_shortest_run_the_standard_error_is_that_of_the_others(resample):
    stored((range(9), [0] * 9), (range(9), [4] * 9), (range(5), [2] * 5))
    figure = newer(vary_len_plot=True, resample=resample)
    assert lines(figure)[0] == pytest.approx([2] * 9)
    assert bands(figure)[0][1] - 2 == pytest.approx([(8 / 9) ** 0.5] * 5 + [2**0.5] * 4)


def test_runs_that_logged_at_different_steps_need_no_resampling():
    stored(([0, 2, 4, 6], [0, 2, 4, 6]), ([1, 3, 5], [3, 9, 15]))
    figure = newer(shaded_range=False)
    xs = np.arange(1, 6)
    assert figure.axes[0].lines[0].get_xydata() == pytest.approx(np.column_stack([xs, 2 * xs]))
    assert bands(figure)[0][1] == pytest.approx(2 * xs + xs / 2**0.5)


@pytest.mark.parametrize("resample", [0, 4])
def test_runs_that_share_no_step_are_drawn_with_a_warning(resample, capsys):
    stored(([0, 1], [1, 1]), ([2, 3], [5, 5]))
    drawn = np.concatenate(lines(newer(resample=resample)))
    assert drawn[~np.isnan(drawn)] == pytest.approx([1, 1, 5, 5])
    assert "share no range" in warnings_in(capsys.readouterr().err)[0]


def test_more_rows_than_can_be_drawn_are_averaged():
    steps = np.arange(100_000)
    stored((steps, steps % 20 == 7))
    (line,) = lines(newer())
    assert (len(line), np.mean(line)) == (50_000, pytest.approx(0.05, abs=0.001))


def test_a_single_row_is_a_point():
    stored(([3], [1]), ([3], [2]))
    assert lines(older(remove_outlier=True)) == [[1.5]]


@pytest.mark.parametrize(("spike", "rows"), [(1000, 199), (-1000, 200), (0, 200)])
def test_outliers_are_values_far_above_the_mean(spike, rows):
    stored((range(200), [0] * 50 + [spike] + [0] * 149))
    assert len(lines(older(resample=0, remove_outlier=True))[0]) == rows
    assert len(lines(older(resample=0))[0]) == 200


def test_rescaled_runs_end_together():
    stored((range(5), range(5)), (range(9), range(9)))
    assert newer(rescale_idx=4).axes[0].lines[0].get_xydata().tolist() == [[x, 1.5 * x] for x in range(5)]
