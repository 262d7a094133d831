"""From each run's rows to one score, sorted by environment and group."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy

from rla.analysis.aggregating import series
from rla.analysis.aggregating.estimators import check_choice, check_count
from rla.analysis.selecting.fields import Fields
from rla.analysis.selecting.groups import Group, Names, as_names, group_runs, keeping, spell
from rla.analysis.selecting.pooling import check_groups
from rla.errors import ConfigError, did_you_mean
from rla.stored.reading.columns import Floats
from rla.stored.run import StoredRun
from rla.text.notices import warn

REDUCTIONS = ("last", "max", "min", "mean", "auc")
#: The name of the one environment that there is without `env`.
POOLED = "all"

_FULL_LENGTH = 0.9
_COST = re.compile(r"(?i)(?<![a-z])(loss|mse|rmse|mae|nll|err|error|regret|perplexity)(?![a-z])")


@dataclass(frozen=True)
class Scoring:
    metric: str
    x: str
    reduce: str
    last: int
    at: float | None
    #: For each environment, the scores that count as 0 and 1.
    ranges: Mapping[Any, Sequence[float]] | None

    def __post_init__(self) -> None:
        check_choice("reduce", self.reduce, REDUCTIONS)
        check_count("last", self.last, 1, 10**9)
        if self.at is not None and not (isinstance(self.at, Real) and math.isfinite(self.at)):
            raise ConfigError(f"at is a value of x, such as 100_000. It cannot be {self.at!r}.")
        if self.ranges is not None and not isinstance(self.ranges, Mapping):
            raise ConfigError("normalize maps each environment to the two scores that count as 0 and 1.")

    @property
    def title(self) -> str:
        title = self.metric if self.ranges is None else f"normalised {self.metric}"
        if self.reduce == "auc":
            title += " (AUC)"
        return title if self.at is None else f"{title} at {self.at:,.12g}"

    @property
    def seems_lower_is_better(self) -> bool:
        return self.ranges is None and bool(_COST.search(self.metric))

    def score(self, rows: Floats) -> float | None:
        """From shape (2, rows), in the order of logging. None if the run had logged nothing by `at`."""
        xs, ys = self._counted(rows)
        if not len(ys):
            return None
        if self.reduce == "last":
            return float(ys[-self.last :].mean())
        if self.reduce == "auc":
            return _mean_height(xs, ys)
        return float(getattr(ys, self.reduce)())

    def span(self, rows: Floats) -> tuple[float, float]:
        xs = self._counted(rows)[0]
        return xs.min(), xs.max()

    def _counted(self, rows: Floats) -> Floats:
        return rows if self.at is None else rows[:, rows[0] <= self.at]

    def bounds(self, environment: str) -> tuple[float, float]:
        if self.ranges is None:
            return 0.0, 1.0
        by_name = {spell(key): pair for key, pair in self.ranges.items()}
        if environment not in by_name:
            hint = did_you_mean(environment, by_name)
            raise ConfigError(f"normalize has no range for the environment {environment!r}.{hint}")
        try:
            low, high = map(float, by_name[environment])
        except (TypeError, ValueError):
            low = high = math.nan
        if low == high or not math.isfinite(high - low):
            raise ConfigError(
                f"The range of {environment!r} must be two different numbers: the scores that count as 0 and 1."
            )
        return low, high


def collect_scores(
    runs: Sequence[StoredRun], by: Names, env: str | None, scoring: Scoring
) -> tuple[list[Group], dict[str, list[Floats]]]:
    """The groups, and for each environment the scores of each group, which may be none."""
    fields = Fields(runs)
    environments, groups = group_runs(runs, env, fields), group_runs(runs, by, fields)
    scores = _scores(runs, environments, scoring)
    groups = keeping(groups, scores)
    cells: dict[str, list[Group]] = {}
    for environment in keeping(environments, scores):
        inside = set(environment.runs)
        name = spell(environment.values[env]) if env else POOLED
        cells[name] = [group._replace(runs=[run for run in group.runs if run in inside]) for group in groups]
    counts = {name: sum(bool(cell.runs) for cell in row) for name, row in cells.items()}
    if len(groups) > 1 and env in as_names(by) and max(counts.values()) == 1:
        raise ConfigError(f"No value of {env!r} has runs in every group. Select fewer groups, or group by other names.")
    check_groups([cell for row in cells.values() for cell in row if cell.runs], fields)

    lacking = [name for name, count in counts.items() if count < len(groups)]
    if lacking:
        warn(f"left out of the aggregates because some group has no run there: {', '.join(map(repr, lacking))}.")
    samples = {}
    for name, row in cells.items():
        if name in lacking and scoring.ranges is not None and name not in map(spell, scoring.ranges):
            warn(f"left out of the table of environments too, for having no range in normalize: {name!r}.")
            continue
        low, high = scoring.bounds(name)
        samples[name] = [(numpy.array([scores[run] for run in cell.runs]) - low) / (high - low) for cell in row]
    return groups, samples


def _scores(runs: Sequence[StoredRun], environments: list[Group], scoring: Scoring) -> dict[StoredRun, float]:
    logged = series.read_all(runs, scoring.metric, scoring.x, as_logged=True)
    scores = {run: score for run, rows in logged.items() if (score := scoring.score(rows)) is not None}
    if not scores:
        first = min(xs.min() for xs, _ in logged.values())
        raise ConfigError(f"No run had logged {scoring.metric!r} by {scoring.at:g}. Choose at from {first:g} on.")
    late = [run for run in logged if run not in scores]
    if late:
        warn(f"left out for having no {scoring.metric!r} by {scoring.at:g}: {series.some_of(late, len(runs))}.")
    ends = [{run: logged[run][0].max() for run in group.runs if run in scores} for group in environments]
    _warn_of_short_runs(ends, scoring.at)
    if scoring.reduce == "auc":
        spans = [{run: scoring.span(logged[run]) for run in group.runs if run in scores} for group in environments]
        _warn_of_late_runs(spans)
    return scores


def _warn_of_late_runs(spans_by_environment: list[dict[StoredRun, tuple[float, float]]]) -> None:
    """The area under a curve that lacks its poor start is too high."""
    late = []
    for spans in filter(None, spans_by_environment):
        firsts, lasts = zip(*spans.values(), strict=True)
        limit = min(firsts) + (1 - _FULL_LENGTH) * (max(lasts) - min(firsts))
        late += [run for run, first in zip(spans, firsts, strict=True) if first > limit]
    if late:
        warn(
            "the area is over a shorter span, since their numbers begin later than those of comparable runs: "
            f"{series.some_of(late, sum(map(len, spans_by_environment)))}."
        )


def _warn_of_short_runs(ends_by_environment: list[dict[StoredRun, float]], at: float | None) -> None:
    """A run that crashed or diverged is scored by what it logged before, and the reader should know."""
    short = []
    for ends in ends_by_environment:
        full = max(ends.values(), default=0) if at is None else at
        short += [run for run, end in ends.items() if end < _FULL_LENGTH * full]
    if short:
        measure = "comparable runs" if at is None else f"{at:g}"
        warn(
            f"scored although their numbers end early, before {_FULL_LENGTH:.0%} of {measure}: "
            f"{series.some_of(short, sum(map(len, ends_by_environment)))}."
        )


def _mean_height(xs: Floats, ys: Floats) -> float:
    """The area under the straight lines between the points, divided by the span of x."""
    xs, position, counts = numpy.unique(xs, return_inverse=True, return_counts=True)
    ys = numpy.bincount(position, ys) / counts
    if len(xs) == 1:
        return float(ys[0])
    return float((ys[1:] + ys[:-1]) / 2 @ (numpy.diff(xs) / (xs[-1] - xs[0])))
