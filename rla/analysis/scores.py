"""One score per run, compared between groups over environments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy
import pandas

from rla.analysis.aggregating import score_statistics, series
from rla.analysis.aggregating.estimators import check_choice, check_count
from rla.analysis.aggregating.score_statistics import AGGREGATES, Bootstrap
from rla.analysis.selecting.groups import Group, Names, group_columns, group_runs, keeping, spell
from rla.errors import ConfigError, did_you_mean
from rla.store.paths import PathLike
from rla.stored.reading.columns import Floats
from rla.stored.run import StoredRun
from rla.text import tables
from rla.text.notices import warn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Ranges = Mapping[Any, Sequence[float]]

REDUCTIONS = ("last", "max", "min", "mean")
PROFILE_POINTS = 101
#: In the order of `AGGREGATES`.
TITLES = ("IQM", "Mean", "Median", "Optimality gap")
TABLES = ("aggregates", "improvement", "environments")
FIGURES = ("aggregates", "profile", "improvement")

_FULL_LENGTH = 0.9


class Scores:
    """Comes from `Runs.scores`. Higher is better."""

    def __init__(
        self, metric: str, groups: list[Group], samples: list[dict[str, Floats]], target: float, bootstrap: Bootstrap
    ) -> None:
        self._metric = metric
        self._groups = groups
        self._by_environment = samples
        self._samples = [list(sample.values()) for sample in samples]
        self._target = target
        self._bootstrap = bootstrap

    def __repr__(self) -> str:
        return self.table()

    def values(self) -> dict[str, dict[str, Floats]]:
        """The runs' scores, by the group's label and then by environment."""
        return {group.label: dict(sample) for group, sample in zip(self._groups, self._by_environment, strict=True)}

    def aggregates(self) -> pandas.DataFrame:
        """The `by` columns, `stat`, `center`, `low`, `high` and `n`: four rows per group."""
        estimates = [score_statistics.aggregates(sample, self._target, self._bootstrap) for sample in self._samples]
        return self._frame("stat", AGGREGATES, estimates)

    def profile(self, thresholds: Iterable[float] | None = None) -> pandas.DataFrame:
        """The `by` columns, `x`, `center`, `low`, `high` and `n`: the fraction of runs that score above `x`."""
        if thresholds is None:
            pooled = numpy.concatenate([runs for sample in self._samples for runs in sample])
            margin = 0.02 * (numpy.ptp(pooled) or 1)
            thresholds = numpy.linspace(pooled.min() - margin, pooled.max() + margin, PROFILE_POINTS)
        xs = numpy.array(list(thresholds), float)
        if not len(xs):
            raise ConfigError("A profile needs at least one threshold.")
        return self._frame("x", xs, [score_statistics.profile(sample, xs, self._bootstrap) for sample in self._samples])

    def improvement(self) -> pandas.DataFrame:
        """`first`, `second`, `center`, `low` and `high`: the chance that one group's run beats the other's."""
        rows = []
        for (one, first), (other, second) in itertools.combinations(zip(self._groups, self._samples, strict=True), 2):
            center, low, high = score_statistics.improvement(first, second, self._bootstrap)
            rows += [
                (one.label, other.label, center, low, high),
                (other.label, one.label, 1 - center, 1 - high, 1 - low),
            ]
        return pandas.DataFrame(rows, columns=["first", "second", "center", "low", "high"])

    def table(self, format: str = "text", of: str = "aggregates") -> str:
        """As "text", "markdown" or "latex": the "aggregates", the "improvement", or the means of the "environments"."""

        check_choice("format", format, tables.FORMATS)
        check_choice("of", of, TABLES)
        values = self.values()
        if of == "improvement":
            pairs = self._likelier_pairs()
            cells = _intervals(numpy.array([pair[2:] for pair in pairs]).reshape(-1, 3), decimals=2)
            rows = [[first, second, cell] for (first, second, *_), cell in zip(pairs, cells, strict=True)]
            return tables.render(["X", "Y", "P(X > Y)"], rows, format, right=[2])
        if of == "environments":
            header = ["Environment", *values]
            rows = [
                [name, *_intervals(numpy.array([self._mean(sample[name]) for sample in values.values()]))]
                for name in next(iter(values.values()))
            ]
        else:
            header = ["Group", "Runs", *TITLES]
            columns = map(_intervals, self._estimates().values())
            counts = [str(sum(map(len, sample.values()))) for sample in values.values()]
            rows = [list(row) for row in zip(values, counts, *columns, strict=True)]
        return tables.render(header, rows, format, right=range(1, len(header)))

    def plot(self, kind: str = "aggregates", *, save: PathLike | None = None) -> Figure:
        """A figure of the "aggregates", the "profile" or the "improvement"."""
        from rla.analysis.figures import canvas, scores

        check_choice("kind", kind, FIGURES)
        target = canvas.checked_target(save)
        labels = list(self.values())
        canvas.check_size(len(labels))
        interval = f"{self._bootstrap.confidence * 100:g}% stratified bootstrap CI"
        with canvas.paper_style():
            if kind == "aggregates":
                figure = scores.draw_aggregates(self._estimates(), labels, f"{self._metric}, with {interval}")
            elif kind == "profile":
                points = numpy.asarray(self.profile()[["x", "center", "low", "high"]], float)
                figure = scores.draw_profiles(points.reshape(len(labels), -1, 4), labels, self._metric, interval)
            else:
                scores.check_pairs(len(labels))
                figure = scores.draw_improvement(self._likelier_pairs(), labels, interval)
        canvas.save_figure(figure, target)
        return figure

    def _estimates(self) -> dict[str, Floats]:
        """By the aggregate's title, shape (groups, 3)."""
        estimates = numpy.asarray(self.aggregates()[["center", "low", "high"]], float)
        return {title: estimates[index :: len(TITLES)] for index, title in enumerate(TITLES)}

    def _likelier_pairs(self) -> list[tuple[str, str, float, float, float]]:
        """Each pair of groups once, with the likelier winner first."""
        rows = list(self.improvement().itertuples(index=False, name=None))
        return [one if one[2] >= other[2] else other for one, other in zip(rows[::2], rows[1::2], strict=True)]

    def _mean(self, runs: Floats) -> Floats:
        return score_statistics.aggregates([runs], 0, self._bootstrap)[:, AGGREGATES.index("mean")]

    def _frame(self, name: str, index: Sequence[str] | Floats, estimates: list[Floats]) -> pandas.DataFrame:
        columns = group_columns(self._groups, (name, "center", "low", "high", "n"))
        repeated = {key: [value for value in values for _ in index] for key, values in columns.items()}
        center, low, high = numpy.hstack(estimates)
        n = numpy.repeat([sum(map(len, sample)) for sample in self._samples], len(index))
        return pandas.DataFrame(
            repeated | {name: list(index) * len(estimates), "center": center, "low": low, "high": high, "n": n}
        )


def collect_scores(
    runs: Sequence[StoredRun], metric: str, by: Names, env: str | None, reduce: str, last: int, ranges: Ranges | None
) -> tuple[list[Group], list[dict[str, Floats]]]:
    """Each group's scores in the environments that every group has."""
    check_choice("reduce", reduce, REDUCTIONS)
    check_count("last", last, 1, 10**9)
    environments = group_runs(runs, env)
    name_of = {run: spell(group.values[env]) if env else "all" for group in environments for run in group.runs}
    groups = group_runs(runs, by)
    logged = series.read_all(runs, metric, as_logged=True)
    score = {run: _reduced(values, reduce, last) for run, (_, values) in logged.items()}
    _warn_of_short_runs([{run: logged[run][0].max() for run in group.runs if run in logged} for group in environments])
    groups = keeping(groups, score)
    names = list(dict.fromkeys(name for run, name in name_of.items() if run in score))
    shared = [name for name in names if all(any(name_of[run] == name for run in group.runs) for group in groups)]
    if not shared:
        raise ConfigError(f"No value of {env!r} has runs in every group. Select fewer groups, or group by other names.")
    if lacking := [name for name in names if name not in shared]:
        warn(f"left out because some group has no run there: {', '.join(map(repr, lacking))}.")
    bounds = {name: _bounds(ranges, name) for name in shared}
    return groups, [
        {
            name: (numpy.array([score[run] for run in group.runs if name_of[run] == name]) - low) / (high - low)
            for name, (low, high) in bounds.items()
        }
        for group in groups
    ]


def _warn_of_short_runs(last_steps: list[dict[StoredRun, float]]) -> None:
    """A run that crashed or diverged is scored by what it logged before, and the reader should know."""
    short = []
    for ends in last_steps:
        longest = max(ends.values(), default=0)
        short += [run for run, end in ends.items() if end < _FULL_LENGTH * longest]
    if short:
        warn(
            f"scored although their numbers end early, before {_FULL_LENGTH:.0%} of comparable runs: "
            f"{series.some_of(short, sum(map(len, last_steps)))}."
        )


def _reduced(values: Floats, reduce: str, last: int) -> float:
    return float(values[-last:].mean() if reduce == "last" else getattr(values, reduce)())


def _bounds(ranges: Ranges | None, name: str) -> tuple[float, float]:
    if ranges is None:
        return 0.0, 1.0
    if not isinstance(ranges, Mapping):
        raise ConfigError("normalize maps each environment to the two scores that count as 0 and 1.")
    by_name = {spell(key): pair for key, pair in ranges.items()}
    if name not in by_name:
        raise ConfigError(f"normalize has no range for the environment {name!r}.{did_you_mean(name, by_name)}")
    try:
        low, high = map(float, by_name[name])
    except (TypeError, ValueError):
        low = high = math.nan
    if low == high or not math.isfinite(high - low):
        raise ConfigError(f"The range of {name!r} must be two different numbers: the scores that count as 0 and 1.")
    return low, high


def _intervals(estimates: Floats, decimals: int | None = None) -> list[str]:
    """From shape (cells, 3). They share their decimals: four digits of the largest, or more to show the smallest."""
    sizes = numpy.abs(estimates[estimates != 0])
    if decimals is None and sizes.size:
        smallest = numpy.abs(estimates).max(axis=1)
        decimals = max(
            3 - math.floor(math.log10(sizes.max())) - (sizes.max() < 10),
            1 - math.floor(math.log10(smallest[smallest > 0].min())),
            0,
        )
    style = ".3g" if (decimals or 0) > 6 or (sizes > 1e9).any() else f".{decimals or 0}f"
    return [f"{center:{style}} [{low:{style}}, {high:{style}}]" for center, low, high in estimates]
