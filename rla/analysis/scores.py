"""One score per run, compared between groups over environments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy
import pandas

from rla.analysis import score_tables
from rla.analysis.aggregating import score_statistics
from rla.analysis.aggregating.estimators import check_choice
from rla.analysis.aggregating.score_statistics import AGGREGATES, Bootstrap
from rla.analysis.aggregating.scoring import Scoring
from rla.analysis.naming import Naming
from rla.analysis.score_tables import Estimate
from rla.analysis.selecting.groups import Group, group_columns, labels_of
from rla.errors import ConfigError
from rla.store.paths import PathLike
from rla.stored.reading.columns import Floats
from rla.text import tables
from rla.text.notices import warn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PROFILE_POINTS = 101
#: In the order of `AGGREGATES`.
TITLES = ("IQM", "Mean", "Median", "Optimality gap")
TABLES = ("aggregates", "improvement", "environments")
FIGURES = ("aggregates", "profile", "improvement")


class Scores:
    """Comes from `Runs.scores`. Higher is better."""

    def __init__(
        self,
        scoring: Scoring,
        groups: list[Group],
        by_environment: dict[str, list[Floats]],
        target: float,
        bootstrap: Bootstrap,
    ) -> None:
        if not isinstance(target, int | float | numpy.number) or not math.isfinite(target):
            raise ConfigError(f"target is the score from which the optimality gap is measured, not {target!r}.")
        self._scoring = scoring
        self._groups = groups
        #: For each group an array, which is empty if the group has no run there.
        self._by_environment = by_environment
        self._shared = [name for name, samples in by_environment.items() if all(map(len, samples))]
        self._target = target
        self._bootstrap = bootstrap

    def __repr__(self) -> str:
        return self.table(of="aggregates" if self._shared else "environments")

    def values(self) -> dict[str, dict[str, Floats]]:
        """The runs' scores, by the group's label and then by environment, in those that every group has."""
        return {
            label: {name: self._by_environment[name][index] for name in self._shared}
            for index, label in enumerate(labels_of(self._groups))
        }

    def environments(self) -> pandas.DataFrame:
        """The `by` columns, `environment`, `center`, `low`, `high` and `n`: the mean, wherever a group has runs."""
        columns = ["environment", "center", "low", "high", "n"]
        labels = group_columns(self._groups, columns)
        rows = [
            (*(values[index] for values in labels.values()), name, *self._mean(samples[index]), len(samples[index]))
            for index in range(len(self._groups))
            for name, samples in self._by_environment.items()
            if len(samples[index])
        ]
        return pandas.DataFrame(rows, columns=[*labels, *columns])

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
        labelled = zip(labels_of(self._groups), self._samples, strict=True)
        for (one, first), (other, second) in itertools.combinations(labelled, 2):
            center, low, high = score_statistics.improvement(first, second, self._bootstrap)
            rows += [(one, other, center, low, high), (other, one, 1 - center, 1 - high, 1 - low)]
        return pandas.DataFrame(rows, columns=["first", "second", "center", "low", "high"])

    def table(
        self,
        format: str = "text",
        of: str = "aggregates",
        cell: str = "ci",
        bold: bool | str = False,
        names: Mapping[str, str] | None = None,
        *,
        mathtext: bool = False,
    ) -> str:
        """As "text", "markdown" or "latex": the "aggregates", the "improvement", or the means of the "environments".

        `cell` is "ci", or "std" or "sem" for a value after a plus-minus sign. `bold` marks the best, and those whose
        interval overlaps its; "min" takes the lowest for the best. `names` maps a text of the table to the one to show.
        With `mathtext`, `$...$` is not escaped.
        """
        check_choice("format", format, tables.FORMATS)
        check_choice("of", of, TABLES)
        check_choice("cell", cell, score_tables.CELLS)
        best = self._best(bold)
        naming = Naming(names)
        labels = naming.groups(self._groups)
        if of == "improvement":
            header, rows = score_tables.of_pairs(self._likelier_pairs(labels), bool(bold))
        elif of == "environments":
            header = ["Environment", *labels]
            rows = [
                [
                    naming.text(name),
                    *score_tables.cells([self._of_environment(runs, cell) for runs in samples], cell, best),
                ]
                for name, samples in self._by_environment.items()
            ]
        else:
            header = ["Group", "Runs", *TITLES]
            estimates = list(zip(*(self._of_aggregates(sample, cell) for sample in self._samples), strict=True))
            # The optimality gap is a shortfall, and says nothing if no group has one, or if low scores are best.
            has_gap = best == "max" and any(estimate.center for estimate in estimates[-1])
            bests = [best, best, best, "min" if has_gap else ""]
            columns = [score_tables.cells(column, cell, end) for column, end in zip(estimates, bests, strict=True)]
            counts = [str(sum(map(len, sample))) for sample in self._samples]
            rows = [list(row) for row in zip(labels, counts, *columns, strict=True)]
        header = list(map(naming.text, header)) if of != "environments" else [naming.text(header[0]), *labels]
        naming.check_used(self._by_environment)
        return tables.render(
            header, rows, format, right=range(2 if of == "improvement" else 1, len(header)), mathtext=mathtext
        )

    def plot(
        self,
        kind: str = "aggregates",
        *,
        save: PathLike | None = None,
        ax: Any = None,
        colors: Mapping[str, Any] | None = None,
        caption: bool | str = True,
        mathtext: bool = False,
        names: Mapping[str, str] | None = None,
    ) -> Figure:
        """A figure of the "aggregates", the "profile" or the "improvement". The rest is as in `Runs.plot`."""
        from rla.analysis.figures import canvas, scores

        check_choice("kind", kind, FIGURES)
        target = canvas.checked_target(save)
        canvas.check_size(len(self._groups))
        naming = Naming(names, colors, mathtext)
        labels = naming.groups(self._groups)
        styles = canvas.line_styles(naming.colours(self._groups), canvas.places_on(ax, labels))
        interval = naming.caption(caption, f"{self._bootstrap.confidence * 100:g}% stratified bootstrap CI")
        score = naming.text(self._scoring.title)
        with canvas.style_for(ax):
            if kind == "aggregates":
                estimates = {naming.text(title): values for title, values in self._estimates().items()}
                figure = scores.draw_aggregates(estimates, labels, styles, score, interval, ax)
            elif kind == "profile":
                points = numpy.asarray(self.profile()[["x", "center", "low", "high"]], float)
                figure = scores.draw_profiles(points.reshape(len(labels), -1, 4), labels, styles, score, interval, ax)
            else:
                scores.check_pairs(len(labels))
                figure = scores.draw_improvement(self._likelier_pairs(labels), labels, styles, interval, ax)
        naming.check_used(self._by_environment)
        canvas.save_figure(figure, target)
        return figure

    @property
    def _samples(self) -> list[list[Floats]]:
        """For each group, its scores in each environment that every group has."""
        if not self._shared:
            raise ConfigError(
                "No environment has runs in every group, so there is nothing to aggregate. "
                "Select fewer groups, or take the table of the environments."
            )
        return [list(sample.values()) for sample in self.values().values()]

    def _best(self, bold: bool | str) -> str:
        if bold not in (False, True, "min", "max"):
            raise ConfigError(
                f"bold is True, False, or 'min' or 'max' to say which end is best. It cannot be {bold!r}."
            )
        if bold is True and self._scoring.seems_lower_is_better:
            warn(
                f"bold marks the highest {self._scoring.metric!r} as the best. "
                "Say bold='min' (--bold-min) for the lowest, or bold='max' if that is meant."
            )
        return bold if isinstance(bold, str) else "max" * bold

    def _of_environment(self, runs: Floats, cell: str) -> Estimate | None:
        if not len(runs):
            return None
        center, low, high = self._mean(runs)
        return Estimate(center, low, high, None if cell == "ci" else score_statistics.spread_of_mean([runs], cell))

    def _of_aggregates(self, sample: list[Floats], cell: str) -> list[Estimate]:
        """Runs have a standard deviation about their mean, but about no other aggregate."""
        *intervals, errors = score_statistics.aggregates(sample, self._target, self._bootstrap, with_error=True)
        spread = None if cell == "ci" else score_statistics.spread_of_mean(sample, cell)
        has_errors = cell == "sem" and spread is not None
        spreads = [error if has_errors else None for error in errors]
        spreads[AGGREGATES.index("mean")] = spread
        return [Estimate(*numbers) for numbers in zip(*intervals, spreads, strict=True)]

    def _estimates(self) -> dict[str, Floats]:
        """By the aggregate's title, shape (groups, 3)."""
        estimates = numpy.asarray(self.aggregates()[["center", "low", "high"]], float)
        return {title: estimates[index :: len(TITLES)] for index, title in enumerate(TITLES)}

    def _likelier_pairs(self, labels: Sequence[str]) -> list[tuple[str, str, float, float, float]]:
        """Each pair of groups once, with the likelier winner first."""
        shown = dict(zip(labels_of(self._groups), labels, strict=True))
        pairs = self.improvement().itertuples(index=False, name=None)
        rows = [(shown[first], shown[second], center, low, high) for first, second, center, low, high in pairs]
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
