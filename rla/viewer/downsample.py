"""Chooses which samples of a long system metric to draw, so that no peak is lost."""

from __future__ import annotations

import numpy
from numpy.typing import NDArray

from rla.stored.reading.columns import Floats


def keeping_spikes(values: Floats, most: int) -> NDArray[numpy.intp]:
    """At most `most` places, rising: both ends, and the lowest and highest value of each stretch."""
    places = numpy.arange(len(values))
    if len(values) <= most:
        return places
    stretches = numpy.array_split(places, (most - 2) // 2)
    extremes = [part[pick(values[part])] for part in stretches for pick in (numpy.argmin, numpy.argmax)]
    return numpy.unique([0, *extremes, len(values) - 1])
