"""A report's lines with fewer digits, such that the page spells every value as it would from the full ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy
import orjson
from numpy.typing import NDArray

from rla.stored.reading.columns import Floats
from rla.viewer.wire import Answer, encode

#: Shorter lines stay as they are.
MIN_POINTS = 50
#: Below it, format.js writes an exponent.
_LEAST_PLAIN = 1e-3
#: And from here on.
_MOST_PLAIN = 1e12
#: Relative. Covers what a browser's arithmetic may do otherwise than numpy's.
_SLACK = 1e-12


class Precision(NamedTuple):
    #: The least digits that tooltip.js gives. It writes larger numbers out to the units.
    shown: int
    #: More digits, for a value that is read between two points.
    spare: int
    #: However little a line varies, its range keeps this many steps.
    levels: int


_CENTER, _BAND, _EXTREME = Precision(4, 2, 10_000), Precision(3, 2, 10_000), Precision(3, 0, 200)
_PRECISIONS = {"center": _CENTER, "low": _BAND, "high": _BAND, "lowest": _EXTREME, "highest": _EXTREME}


def shortened(lines: Sequence[Answer]) -> list[Answer]:
    """Hovering reads a line at the x of every line in its panel, and its extremes only at its own."""
    by_panel: dict[str, list[int]] = {}
    for place, line in enumerate(lines):
        by_panel.setdefault(line.get("panel", ""), []).append(place)
    short = list(lines)
    for places in by_panel.values():
        together = [lines[place] for place in places]
        hovered = numpy.unique(numpy.concatenate([line["x"] for line in together]))
        with numpy.errstate(all="ignore"):
            for place, is_close in zip(places, _are_close(together, hovered), strict=True):
                short[place] = _line(lines[place], hovered, hovered[is_close])
    return short


def _are_close(lines: Sequence[Answer], hovered: Floats) -> NDArray[numpy.bool_]:
    """Shape (lines, hovered): where a line may look equal to another, so that tooltip.js gives it more digits."""
    readings = numpy.array([numpy.interp(hovered, line["x"], line["center"], numpy.nan, numpy.nan) for line in lines])
    order = readings.argsort(axis=0)
    rising = numpy.take_along_axis(readings, order, axis=0)
    size = numpy.maximum(abs(rising[1:]), abs(rising[:-1]))
    unit = 10.0 ** (numpy.floor(numpy.log10(size)) + 1 - _CENTER.shown)
    unit = numpy.where(size < _MOST_PLAIN, numpy.minimum(unit, 1), unit)
    is_near_next = numpy.diff(rising, axis=0) <= unit + _SLACK * size
    is_near = numpy.pad(is_near_next, ((0, 1), (0, 0))) | numpy.pad(is_near_next, ((1, 0), (0, 0)))
    is_close = numpy.empty_like(is_near)
    numpy.put_along_axis(is_close, order, is_near, axis=0)
    return numpy.asarray(is_close)


def _line(line: Answer, hovered: Floats, exact_at: Floats) -> Answer:
    if len(line["x"]) < MIN_POINTS:
        return line
    short = dict(line)
    for name, precision in _PRECISIONS.items():
        if name in line:
            read_at = hovered if precision.spare else line["x"]
            short[name] = _values(line["x"], _as_sent(line[name]), read_at, exact_at, precision)
    return short


def _as_sent(values: Floats) -> Floats:
    """The page gets a float32 as its shortest decimal, which is another number."""
    if values.dtype != numpy.float32:
        return values
    return numpy.array(orjson.loads(encode(values)), float)


def _values(xs: Floats, ys: Floats, read_at: Floats, exact_at: Floats, precision: Precision) -> Floats:
    """A point keeps all its digits where fewer could change a reading next to it."""
    for_range = numpy.ceil(numpy.log10(precision.levels / numpy.ptp(ys)))
    scale = 10.0 ** numpy.maximum(_decimals(ys, precision.shown) + precision.spare, for_range)
    short = numpy.rint(ys * scale) / scale
    short = numpy.where(numpy.isfinite(short), short, ys)

    # Whichever points are put back, a reading stays between these two.
    low, high = (numpy.interp(read_at, xs, pick(ys, short)) for pick in (numpy.minimum, numpy.maximum))
    doubtful = numpy.concatenate([read_at[~_are_spelt_alike(low, high, precision.shown)], exact_at])
    beside = numpy.concatenate([xs.searchsorted(doubtful, "right") - 1, xs.searchsorted(doubtful)])
    beside = beside.clip(0, len(xs) - 1)
    short[beside] = ys[beside]
    return short


def _decimals(values: Floats, digits: int) -> Floats:
    return numpy.asarray(numpy.maximum(digits - 1 - numpy.floor(numpy.log10(abs(values))), 0))


def _are_spelt_alike(low: Floats, high: Floats, digits: int) -> NDArray[numpy.bool_]:
    slack = _SLACK * numpy.maximum(abs(low), abs(high))
    low, high = low - slack, high + slack
    scale = 10.0 ** _decimals(numpy.minimum(abs(low), abs(high)), digits)
    is_in_one_notation = (abs(low) < _LEAST_PLAIN) == (abs(high) < _LEAST_PLAIN)
    return numpy.asarray((numpy.rint(low * scale) == numpy.rint(high * scale)) & is_in_one_notation)
