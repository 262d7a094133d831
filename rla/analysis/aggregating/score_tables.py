"""Scores as the tables of a paper."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy

from rla.analysis.aggregating import score_statistics
from rla.analysis.aggregating.estimators import check_choice
from rla.analysis.aggregating.score_statistics import AGGREGATES, Bootstrap
from rla.stored.reading.columns import Floats
from rla.text import tables

if TYPE_CHECKING:
    from rla.analysis.aggregating.scores import Scores

TITLES = dict(zip(AGGREGATES, ("IQM", "Mean", "Median", "Optimality gap"), strict=True))
KINDS = ("aggregates", "improvement", "environments")


def render(scores: Scores, bootstrap: Bootstrap, format: str, kind: str) -> str:
    check_choice("format", format, tables.FORMATS)
    check_choice("of", kind, KINDS)
    values = scores.values()
    if kind == "improvement":
        pairs = likelier_pairs(scores)
        cells = _intervals(numpy.array([pair[2:] for pair in pairs]).reshape(-1, 3), decimals=2)
        rows = [[first, second, cell] for (first, second, *_), cell in zip(pairs, cells, strict=True)]
        return tables.render(["X", "Y", "P(X > Y)"], rows, format, right=[2])
    if kind == "environments":
        header = ["Environment", *values]
        rows = [
            [name, *_intervals(numpy.array([_mean(sample[name], bootstrap) for sample in values.values()]))]
            for name in next(iter(values.values()))
        ]
    else:
        header = ["Group", "Runs", *TITLES.values()]
        estimates = estimates_of(scores)
        columns = [_intervals(estimates[:, index]) for index in range(len(AGGREGATES))]
        counts = [str(sum(map(len, sample.values()))) for sample in values.values()]
        rows = [list(row) for row in zip(values, counts, *columns, strict=True)]
    return tables.render(header, rows, format, right=range(1, len(header)))


def estimates_of(scores: Scores) -> Floats:
    """Shape (groups, aggregates, 3)."""
    return numpy.asarray(scores.aggregates()[["center", "low", "high"]], float).reshape(-1, len(AGGREGATES), 3)


def likelier_pairs(scores: Scores) -> list[tuple[str, str, float, float, float]]:
    """Each pair of groups once, with the likelier winner first."""
    rows = list(scores.improvement().itertuples(index=False, name=None))
    return [one if one[2] >= other[2] else other for one, other in zip(rows[::2], rows[1::2], strict=True)]


def _mean(runs: Floats, bootstrap: Bootstrap) -> Floats:
    return score_statistics.aggregates([runs], 0, bootstrap)[:, AGGREGATES.index("mean")]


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
