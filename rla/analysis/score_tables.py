"""The cells of a table of scores: their digits, their spread, and which are bold."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from rla.text.tables import Bold

CELLS = ("ci", "std", "sem")
MISSING = "\u2013"
_MAX_DECIMALS = 6

#: The likelier winner's label, the other's, and the chance with its interval.
Pair = tuple[str, str, float, float, float]


class Estimate(NamedTuple):
    center: float
    low: float
    high: float
    #: A standard deviation or error, if the cell is to show one and there is one.
    spread: float | None = None

    @property
    def interval(self) -> tuple[float, float]:
        if self.spread is None:
            return self.low, self.high
        return self.center - self.spread, self.center + self.spread


def cells(estimates: Sequence[Estimate | None], cell: str, best: str = "") -> list[str]:
    """For estimates that are compared with each other. `best` is "max" or "min", or empty for no bold."""
    present = [estimate for estimate in estimates if estimate]
    style = _number_style(present)
    winner = (max if best == "max" else min)(present, key=lambda estimate: estimate.center)
    texts = []
    for estimate in estimates:
        if estimate is None:
            texts.append(MISSING)
        elif best and estimate.interval[0] <= winner.interval[1] and winner.interval[0] <= estimate.interval[1]:
            texts.append(Bold(_text(estimate, cell, style)))
        else:
            texts.append(_text(estimate, cell, style))
    return texts


def of_pairs(pairs: Sequence[Pair], bold: bool) -> tuple[list[str], list[list[str]]]:
    """A chance is bold if its interval lies above a half."""
    rows = []
    for first, second, center, low, high in pairs:
        text = _text(Estimate(center, low, high), "ci", ".2f")
        rows.append([first, second, Bold(text) if bold and low > 0.5 else text])
    return ["X", "Y", "P(X > Y)"], rows


def _text(estimate: Estimate, cell: str, style: str) -> str:
    center, low, high, spread = estimate
    if cell == "ci":
        return f"{center:{style}} [{low:{style}}, {high:{style}}]"
    if spread is None:
        return f"{center:{style}}"
    return f"{center:{style}} \u00b1 {spread:{style}}"


def _number_style(estimates: Sequence[Estimate]) -> str:
    """They share their decimals: four digits of the largest, or more to show the smallest."""
    sizes = numpy.abs([estimate[:3] for estimate in estimates]).max(axis=1)
    sizes = sizes[(sizes > 0) & numpy.isfinite(sizes)]
    if not sizes.size:
        return ".0f"
    largest, smallest = sizes.max(), sizes.min()
    decimals = max(3 - math.floor(math.log10(largest)) - (largest < 10), 1 - math.floor(math.log10(smallest)), 0)
    # A spread must not be rounded away, unless it is only the noise of floats.
    spreads = [estimate.spread for estimate in estimates if estimate.spread and 1e-6 <= estimate.spread < 1]
    decimals = max([decimals, *(-math.floor(math.log10(spread)) for spread in spreads)])
    while decimals < _MAX_DECIMALS and _hides_a_difference(estimates, decimals):
        decimals += 1
    return ".3g" if decimals > _MAX_DECIMALS or largest > 1e9 else f".{decimals}f"


def _hides_a_difference(estimates: Sequence[Estimate], decimals: int) -> bool:
    """Whether two would look equal although their intervals lie apart."""
    return any(
        round(lower.center, decimals) == round(higher.center, decimals)
        and higher.interval[0] - lower.interval[1] > 10**-_MAX_DECIMALS
        for lower, higher in itertools.pairwise(sorted(estimates, key=lambda estimate: estimate.center))
    )
