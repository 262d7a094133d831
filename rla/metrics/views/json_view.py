"""`progress.json`: one strict JSON object per row."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import orjson

from rla.metrics.rows import Row, spell_non_finite
from rla.metrics.values import Histogram, Value
from rla.metrics.views.base import FileView

if TYPE_CHECKING:
    from rla.metrics.slab import Slab

JSON_FILE = "progress.json"


class JsonView(FileView):
    def render(self, row: Row) -> bytes:
        if row.is_simple:
            return row.line
        if len(cells := row.cells_for("json")) <= 2:
            return b""
        return orjson.dumps({key: plain_json(value) for key, value in cells.items()}) + b"\n"

    def render_slab(self, slab: Slab) -> bytes:
        return slab.json_lines(None) if slab.meta else slab.line


def plain_json(value: Value) -> Any:
    if isinstance(value, Histogram):
        return str(value)
    return spell_non_finite(value) if type(value) is float else value
