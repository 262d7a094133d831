"""Keeps each TensorBoard tag to one kind of data.

TensorBoard takes a tag's kind from its first value. Its loaders then drop, or fail on, values of another.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from rla.metrics import events
from rla.metrics.values import Histogram, Value, as_number

# The names of TensorBoard's plugins.
SCALARS, HISTOGRAMS, TEXT = "scalars", "histograms", "text"
_KIND_OF_FIELD = {"simple_value": SCALARS, "histo": HISTOGRAMS, "image": "images", "audio": "audio"}


class TagKinds:
    """A value that does not suit its tag goes to `<tag>/<kind>`."""

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}

    def claim_for_scalars(self, tags: Iterable[str]) -> bool:
        return all(self._kinds.setdefault(tag, SCALARS) == SCALARS for tag in tags)

    def add_cell(self, event: Any, key: str, value: Value) -> None:
        """So that a series has no holes: among scalars a histogram also counts as its mean, and the other way round."""
        kind = self._kinds.get(key)
        if kind == SCALARS and type(value) is float:
            event.summary.value.add(tag=key, simple_value=value)
            return
        number = as_number(value)
        if isinstance(value, Histogram):
            self._add(event, key, HISTOGRAMS, value)
            if kind == SCALARS:
                self._add(event, key, SCALARS, number)
        elif isinstance(value, str) and (number is None or kind == TEXT):
            self._add(event, key, TEXT, value)
        elif kind == HISTOGRAMS and number is not None and math.isfinite(number):
            self._add(event, key, HISTOGRAMS, Histogram(1, number, number, number, 0.0, [number, number], [1]))
        elif number is not None:
            self._add(event, key, SCALARS, number)

    def sort_out(self, event: Any) -> None:
        """For an event that was made elsewhere."""
        for value in event.summary.value:
            # TensorFlow names the plugin only in a tag's first value.
            if kind := _KIND_OF_FIELD.get(value.WhichOneof("value")) or value.metadata.plugin_data.plugin_name:
                value.tag = self._tag_for(value.tag, kind)

    def _add(self, event: Any, key: str, kind: str, value: Value) -> None:
        events.add_value(event, self._tag_for(key, kind), value)

    def _tag_for(self, tag: str, kind: str) -> str:
        while self._kinds.setdefault(tag, kind) != kind:
            tag += f"/{kind}"
        return tag
