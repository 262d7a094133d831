"""Lines of RFC 4180 CSV in which text stays text."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence

import orjson

from rla.metrics.values import Value

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class Layout:
    """Puts the values of rows with these keys into their columns. Empty columns cost only their commas."""

    def __init__(self, keys: Sequence[str], columns: Mapping[str, int]) -> None:
        """At least two keys must have a column. The others are left out."""
        places = sorted((columns[key], index) for index, key in enumerate(keys) if key in columns)
        self._pick = operator.itemgetter(*(index for _, index in places))
        self._has_gaps = places[-1][0] >= len(places)
        self._ending = b"," * (len(columns) - len(places)) + b"\r\n"
        slots = [b""] * len(columns)
        for column, _ in places:
            slots[column] = b"%b"
        self._template = b",".join(slots) + b"\r\n"

    def line(self, values: Sequence[Value]) -> bytes:
        return self._template % tuple(_cell(value).encode() for value in self._pick(values))

    def line_of_numbers(self, values: Sequence[float]) -> bytes:
        # A JSON array of numbers is nearly a CSV line, and orjson formats floats ten times faster.
        cells = orjson.dumps(self._pick(values))[1:-1]
        return self._template % tuple(cells.split(b",")) if self._has_gaps else cells + self._ending


def csv_line(values: list[Value]) -> bytes:
    return (",".join(map(_cell, values)) + "\r\n").encode()


def _cell(value: Value) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = as_text(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def as_text(value: str) -> str:
    # pandas and older csv modules stop at a NUL. The apostrophe keeps a spreadsheet from running text.
    return ("'" if _FORMULA.match(value) else "") + value.replace("\0", "\\0")
