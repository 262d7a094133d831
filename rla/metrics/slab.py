"""Many rows of numbers under the same keys, encoded together. The bytes are those that each row would get alone."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import orjson

from rla.metrics.rows import META, STEP, TIMESTAMP, Row, encode

Array = numpy.ndarray[Any, Any]

_NON_FINITE = ((numpy.isnan, b'"NaN"'), (numpy.isposinf, b'"Infinity"'), (numpy.isneginf, b'"-Infinity"'))
# Between these, Python and orjson write a float alike. Beyond, they differ in how they write the exponent.
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-4, 1e15


class Slab:
    """`values`, `cells` and `floats` all hold the rows end to end, each with its step and timestamp first."""

    def __init__(
        self, steps: Array, timestamp: float | Array, columns: Mapping[str, Array], meta: dict[str, Any] | None
    ) -> None:
        self.keys = (STEP, TIMESTAMP, *columns)
        self.steps = steps
        self.meta = meta
        self.count = count = len(steps)
        width = len(self.keys)

        self.floats = numpy.empty((count, width))
        self.floats[:, 0], self.floats[:, 1] = steps, timestamp
        with numpy.errstate(all="ignore"):
            self.floats[:, 2:] = numpy.array(list(columns.values()), float).T
        self.values: list[Any] = self.floats.ravel().tolist()
        self._bool_columns = []
        for index, column in [(0, steps), *enumerate(columns.values(), 2)]:
            if column.dtype.kind != "f":
                self.values[index::width] = column.tolist()
            if column.dtype.kind == "b":
                self._bool_columns.append(index)

        #: As the record spells them.
        self.cells = orjson.dumps(self.values)[1:-1].split(b",")
        self._is_finite = numpy.isfinite(self.floats)
        self._are_all_finite = bool(self._is_finite.all())
        if not self._are_all_finite:
            for find, text in _NON_FINITE:
                for index in numpy.flatnonzero(find(self.floats)).tolist():
                    self.cells[index] = text
        #: All the lines, for the record.
        self.line = self.json_lines(meta)

    def json_lines(self, meta: dict[str, Any] | None) -> bytes:
        ending = b"," + _literal(META) + b":" + _literal(meta) if meta else b""
        template = b"{" + _entries(self.keys) + ending + b"}\n"
        return (template * self.count) % tuple(self.cells)

    def printed_cells(self) -> list[bytes]:
        """For the CSV, where a row that is not simple has its values as `str` gives them."""
        if self.meta or self._bool_columns:
            in_other_row: Any = True
        elif self._are_all_finite:
            return self.cells
        else:
            in_other_row = ~self._is_finite.all(axis=1, keepdims=True)
        size = numpy.abs(self.floats)
        is_alike = (size == 0) | ((size >= _SMALLEST_PLAIN) & (size <= _LARGEST_PLAIN))
        is_alike[:, self._bool_columns] = False
        cells, values = self.cells.copy(), self.values
        for index in numpy.flatnonzero(~is_alike & in_other_row).tolist():
            cells[index] = b"%r" % values[index]
        return cells

    def rows(self) -> Iterator[Row]:
        return map(self.row, range(self.count))

    def row(self, index: int) -> Row:
        width = len(self.keys)
        return encode(dict(zip(self.keys, self.values[index * width : (index + 1) * width], strict=True)), self.meta)


@functools.lru_cache(maxsize=32)
def _entries(keys: tuple[str, ...]) -> bytes:
    return b",".join(_literal(key) + b":%b" for key in keys)


def _literal(value: Any) -> bytes:
    """As JSON, for a template."""
    return orjson.dumps(value).replace(b"%", b"%%")
